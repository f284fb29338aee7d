"""The findings of a report: tag faults and unusual days."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from enum import StrEnum

from ethotag.edge.signals.samples import Floats
from ethotag.host.timebase.intervals import merge_intervals


class FindingKind(StrEnum):
    """The values of the ``finding`` column of health.csv, in descending order of severity."""

    FALLEN_OFF = "fallen off"
    UNUSUAL_DAY = "unusual day"
    UNCHANGING_LABEL = "unchanging"
    ROTATED = "turned"
    LOW_BATTERY = "low battery"
    OUT_OF_RANGE = "unfamiliar"
    CLIPPING = "clipping"
    OVERLAP = "overlap"
    GAP = "gap"


@dataclass(frozen=True)
class HealthFinding:
    """One row of health.csv, in report time."""

    kind: FindingKind
    start_s: float
    end_s: float
    detail: str


DISTORTING_FAULTS = frozenset({FindingKind.ROTATED, FindingKind.CLIPPING, FindingKind.OUT_OF_RANGE})
"""The faults during which labels are counted, but are unreliable."""


def merge_finding_intervals_s(findings: Iterable[HealthFinding], kinds: Container[FindingKind]) -> Floats:
    """Return the merged intervals of those `findings` that have one of `kinds`."""
    return merge_intervals(
        [(finding.start_s, finding.end_s) for finding in findings if finding.kind in kinds]
    )
