"""The base class of what every log reader returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timezone
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Chunk, Floats, Signal
from ethotag.host.timebase.bouts import Bout

MEMORY_BYTES_KEY = "memory_bytes"
"""The `Recording.metadata` key for the size of a table in memory. A recording with it has no file."""


class UnitEvidence(NamedTuple):
    """What gravity indicates about a table that states no unit of acceleration."""

    column_names: tuple[str, ...]
    unit: str | None
    gravity: float
    """In the unit of the file."""


@dataclass(eq=False, kw_only=True)
class Recording(ABC):
    """One sensor's samples in one file. It keeps no file open and can be read repeatedly.

    Attributes:
        path: The log file.
        format: The name of its format.
        signal: The channels, nominal rate and scales of the first chunk.
        dated: False if times are seconds from the start of the file, or from midnight of an unknown date.
        zone: The fixed UTC offset of the times, if the file states one.
        animal: The animal that the file names, if any.
        placement: The sensor placement that the file names, if any.
        unit_evidence: The basis of the acceleration unit, if the file and the settings state none.
        metadata: Format-specific header fields, such as the device ID.
        problems: One sentence for each corruption or interruption. The list is complete only after
            `chunks` has been exhausted.
    """

    path: Path
    format: str
    signal: Signal
    dated: bool
    zone: timezone | None = None
    animal: str | None = None
    placement: str | None = None
    unit_evidence: UnitEvidence | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """Iterate over all valid samples in file order.

        Yields:
            Non-empty chunks of bounded size.

        Raises:
            EthotagError: If the file cannot be read further, for example because its rate changes.
        """

    def bouts(self) -> list[Bout]:
        """Read the bouts in the file's own label column.

        Returns:
            One bout for each run of equal labels. The list is empty if there is no label column.
        """
        return []

    def read_battery_v(self) -> Floats:
        """Read the battery voltages that the log contains.

        Returns:
            A ``[readings, 2]`` array of times in seconds and volts. It is empty if the format stores none.
        """
        return np.empty((0, 2))
