"""An animal's findings as the page lists them, and the one-day timelines that they link to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.findings import FindingKind, HealthFinding
from ethotag.host.report.calendar import HOUR_S, HOURS_PER_DAY, MINUTES_PER_DAY
from ethotag.host.report.render.formatting import format_total_duration

# Of more findings of one kind, the page lists the latest and refers to health.csv for the others.
_MAX_LISTED_COUNT = 10
_MAX_LISTED_COUNT_BY_KIND = {FindingKind.GAP: 3, FindingKind.OVERLAP: 3}
_NON_TAG_KINDS = (FindingKind.UNUSUAL_DAY, FindingKind.GAP, FindingKind.OVERLAP)
_KINDS_WITH_STATE_LANE = (FindingKind.FALLEN_OFF, FindingKind.GAP)
_ONGOING_TOLERANCE_S = HOUR_S


@dataclass(frozen=True)
class FindingView:
    kind: str
    start: str
    duration: str
    detail: str
    row: int | None
    """The day on which it starts, or None if it is undated."""
    is_ongoing: bool
    """Whether it is a tag fault that lasts until the end of the animal's data."""
    omitted_count: int
    """The number of earlier findings of this kind that are not listed. Only the first listed has it."""


class Lane(NamedTuple):
    """One row of a timeline. `path` is SVG path data, with x in minutes of the day."""

    name: str
    colour: str
    path: str


class FindingTimeline(NamedTuple):
    row: int
    date: str
    lanes: list[Lane]
    finding_lanes: list[Lane]


def build_finding_views(animal: AnimalSummary) -> list[FindingView]:
    """Return one view for each listed finding. Separate findings are never merged into one period."""
    findings_by_kind = defaultdict(list)
    for finding in animal.findings:
        findings_by_kind[finding.kind].append(finding)
    views = []
    for kind, findings in findings_by_kind.items():
        listed = findings[-_MAX_LISTED_COUNT_BY_KIND.get(kind, _MAX_LISTED_COUNT) :]
        views += [
            _build_finding_view(animal, finding, 0 if index else len(findings) - len(listed))
            for index, finding in enumerate(listed)
        ]
    return views


def _build_finding_view(animal: AnimalSummary, finding: HealthFinding, omitted_count: int) -> FindingView:
    starts_s = np.array([finding.start_s])
    (start,), (log_name,) = animal.format_times(starts_s, "m"), animal.find_log_names(starts_s)
    is_at_end = finding.end_s >= animal.end_s - _ONGOING_TOLERANCE_S
    return FindingView(
        kind=finding.kind.value,
        start=f"{start:,.0f} s into {log_name}" if log_name else str(start),
        duration=format_total_duration(finding.end_s - finding.start_s),
        detail=finding.detail,
        row=None if log_name else max(animal.find_rows(starts_s).item(), 0),
        is_ongoing=is_at_end and finding.kind not in _NON_TAG_KINDS,
        omitted_count=omitted_count,
    )


def build_timelines(
    animal: AnimalSummary, rows: Iterable[int], lane_styles: Mapping[int, tuple[str, str]]
) -> list[FindingTimeline]:
    """Return the timeline of each of `rows`. `lane_styles` has a name and colour for each label code."""
    if animal.minute_codes is None:
        return []
    timelines = []
    for row in sorted(set(rows)):
        lanes = []
        for code, (name, colour) in lane_styles.items():
            edges = np.flatnonzero(np.diff(animal.minute_codes[row] == code, prepend=False, append=False))
            if code >= 0 or len(edges):
                lanes.append(Lane(name, colour, _format_path(edges.reshape(-1, 2).astype(float))))
        timelines.append(FindingTimeline(row, animal.dates[row], lanes, _build_finding_lanes(animal, row)))
    return timelines


def _build_finding_lanes(animal: AnimalSummary, row: int) -> list[Lane]:
    day_start_s, day_end_s = animal.day_intervals_s[row].tolist()
    intervals_by_kind_s = defaultdict(list)
    for finding in animal.findings:
        is_on_day = finding.start_s < day_end_s and finding.end_s > day_start_s
        if is_on_day and finding.kind not in _KINDS_WITH_STATE_LANE:
            intervals_by_kind_s[finding.kind].append((finding.start_s, finding.end_s))
    hour_minutes = np.linspace(0, MINUTES_PER_DAY, HOURS_PER_DAY + 1)
    return [
        Lane(
            kind.value,
            "#9c2235",
            _format_path(np.interp(intervals_s, animal.hour_edges_s[row], hour_minutes)),
        )
        for kind, intervals_s in intervals_by_kind_s.items()
    ]


def _format_path(intervals_min: Floats) -> str:
    return "".join(f"M{start:.0f} 0h{max(end - start, 1):.0f}" for start, end in intervals_min.tolist())
