"""The windows at which a replay found a difference, grouped into runs of consecutive windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ethotag.firmware_sim.replaying.window_table import WindowTable

type FindingKind = Literal["mismatch", "regression", "change"]
type DifferenceTable = NDArray[np.void]

FINDING_KINDS: tuple[FindingKind, ...] = ("mismatch", "regression", "change")
MAX_FINDINGS_PER_KIND = 5
DIFFERENCES = ("label", "scores", "novelty", "start", "missing window", "extra window")
NO_LABEL = -1
_FIELDS = [
    *((name, "f8") for name in ("start_s", "end_s")),
    *((name, "i4") for name in ("epoch", "index", "expected", "actual", "difference")),
]


@dataclass(frozen=True, kw_only=True)
class ReplayFinding:
    """A run of consecutive windows that differ. The labels and `difference` are those of its first window.

    Attributes:
        kind: ``mismatch`` between the device and the host; ``regression``, where the baseline is right and
            the candidate is wrong; or any other ``change`` of label from the baseline.
        recording: The log's name, relative to the study file if there is one.
        animal: The animal.
        start: The start of the first window: the logger's wall clock, or seconds if the log has no dates.
        end: The end of the last window.
        windows: The number of windows.
        expected: The label of the host or of the baseline, or None if it has no such window.
        actual: The label of the device or of the candidate, or None if it has no such window.
        difference: ``label``, ``scores``, ``novelty``, ``start``, ``missing window`` or ``extra window``.
        log: With ``save_logs``, the path of an excerpt of the recording.
        command: The command that reproduces the finding from `log`, or None if a trial did not reproduce it.
    """

    kind: FindingKind
    recording: str
    animal: str
    start: str | float
    end: str | float
    windows: int
    expected: str | None
    actual: str | None
    difference: str
    log: str | None = None
    command: str | None = None

    @property
    def location(self) -> str:
        """The recording, animal and time, as text."""
        start = self.start[:-3].replace("T", " ") if isinstance(self.start, str) else f"{self.start:.3f} s"
        return f"{self.recording} ({self.animal}) at {start}"

    def __str__(self) -> str:
        detail = self.difference
        if detail == "label":
            detail = f"{self.expected} became {self.actual}"
        elif self.expected and self.actual:
            detail = f"different {detail}"
        return f"{self.kind} in {self.location}, {self.windows:,} window(s): {detail}"


@dataclass(frozen=True)
class DifferenceRun:
    """A finding in the terms of the replay. `first` is the row of its first window."""

    kind: FindingKind
    track_index: int
    first: np.void
    end_s: float
    window_count: int


def tabulate_differences(
    windows: WindowTable, indices: ArrayLike, expected: ArrayLike, actual: ArrayLike, difference: ArrayLike
) -> DifferenceTable:
    """`indices` count windows from the start of the recording, and `difference` indexes `DIFFERENCES`."""
    table = np.zeros(len(windows), _FIELDS)
    columns = windows["start_s"], windows["end_s"], windows["epoch"], indices, expected, actual, difference
    for (name, _), column in zip(_FIELDS, columns, strict=True):
        table[name] = column
    return table


def select_runs(runs: Sequence[DifferenceRun]) -> list[DifferenceRun]:
    """Keep the first mismatches, since one may cause the next, and the longest runs of the other kinds.

    The longest run of each baseline label takes precedence, so that frequent labels do not hide a rare one.
    """
    selected_runs = []
    for kind in FINDING_KINDS:
        kind_runs = [run for run in runs if run.kind == kind]
        if kind != "mismatch":
            kind_runs.sort(key=lambda run: -run.window_count)
            longest_ids = {int(run.first["expected"]): id(run) for run in reversed(kind_runs)}.values()
            kind_runs.sort(key=lambda run: id(run) not in longest_ids)
        selected_runs += kind_runs[:MAX_FINDINGS_PER_KIND]
    return selected_runs


def find_runs(kind: FindingKind, track_index: int, table: DifferenceTable) -> list[DifferenceRun]:
    """Return the runs in one recording's `table` that `select_runs` keeps."""
    starts = np.flatnonzero(
        (np.diff(table["index"], prepend=-2) != 1) | (np.diff(table["epoch"], prepend=-1) != 0)
    )
    lengths = np.diff(starts, append=len(table))
    return select_runs(
        [
            DifferenceRun(kind, track_index, table[start], float(table["end_s"][start + length - 1]), length)
            for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)
        ]
    )
