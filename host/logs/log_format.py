"""The interface that a log format implements. `registry.FORMATS` lists the implementations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ethotag.edge.errors import EthotagError
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.settings import LogSettings
from ethotag.host.parsing.encoding import decode_head, read_head
from ethotag.host.parsing.xlsx import XLS_MAGIC, ZIP_MAGIC

HEAD_BYTES = 65_536


class DecodedHead(NamedTuple):
    text: str
    encoding: str


@dataclass(frozen=True)
class LogFile:
    """A file and its first `HEAD_BYTES`, after any gzip decompression."""

    path: Path
    head: bytes

    @classmethod
    def from_path(cls, path: Path) -> LogFile:
        return cls(path, read_head(path, HEAD_BYTES))

    @cached_property
    def decoded_head(self) -> DecodedHead | None:
        """The complete lines of `head`, or None if it is not text in a supported encoding."""
        if self.head.startswith((ZIP_MAGIC, XLS_MAGIC)):
            return None
        try:
            return DecodedHead(*decode_head(self.head, len(self.head) < HEAD_BYTES))
        except EthotagError:
            return None


@dataclass(frozen=True)
class LogFormat:
    """A log file format.

    Attributes:
        name: The name that messages show.
        detect: Returns whether a file has this format. It examines the head, never the file name.
        open: Returns one recording for each sensor in a detected file. A generic container returns an
            empty list if it has no table of numbers.
        supported_settings: The `LogSettings` fields that `open` applies. The registry rejects the others.
        supports_gzip: Whether `open` reads a gzipped file.
        has_samples: For a generic container such as CSV, returns whether a detected file looks like samples
            rather than labels or results. None if every detected file is a log.
    """

    name: str
    detect: Callable[[LogFile], bool]
    open: Callable[[LogFile, LogSettings], list[Recording]]
    supported_settings: tuple[str, ...] = ()
    supports_gzip: bool = True
    has_samples: Callable[[LogFile], bool] | None = None
