"""Assigns one animal's uplink totals to hours, days and weighings, as far as their resolution allows."""

from collections.abc import Iterator, Sequence

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.report.analysis.animal_summary import AnimalSummary, UndatedLog
from ethotag.host.report.analysis.findings import (
    DISTORTING_FAULTS,
    FindingKind,
    HealthFinding,
    merge_finding_intervals_s,
)
from ethotag.host.report.analysis.intake import WeighingBudgets
from ethotag.host.report.analysis.tag_faults import (
    MIN_UNKNOWN_FRACTION,
    MIN_UNKNOWN_PERIOD_S,
    find_flagged_periods,
    find_gaps,
)
from ethotag.host.report.calendar import HOUR_S, HOURS_PER_DAY, MINUTE_S, Calendar
from ethotag.host.report.inputs.sources import AnimalTotals
from ethotag.host.report.inputs.weighings import Weighing
from ethotag.host.timebase.intervals import contains_times, merge_intervals

# Dividing an interval between two days is a smaller error than omitting those hours from both.
_MAX_DIVISIBLE_INTERVAL_S = 6 * HOUR_S


def summarise_totals(totals: AnimalTotals, class_count: int, calendar: Calendar) -> AnimalSummary:
    """A long interval that includes midnight belongs to no day, and goes in the undated row."""
    starts_s, ends_s = totals.intervals_s.T
    lengths_s = ends_s - starts_s
    days = calendar.list_days(merge_intervals(totals.intervals_s + np.array([0, 2e-3])))
    edges_s = calendar.compute_hour_edges_s(days)
    day_starts_s = edges_s[:, 0]
    spans_midnight = day_starts_s.searchsorted(starts_s, "right") < day_starts_s.searchsorted(ends_s)
    is_dated = ~spans_midnight | (lengths_s <= _MAX_DIVISIBLE_INTERVAL_S)
    hourly_s = np.diff(totals.select_rows(is_dated).sum_until(edges_s), axis=1)

    first_indices = ends_s.searchsorted(edges_s[:, :-1].ravel(), "right")
    stop_indices = starts_s.searchsorted(edges_s[:, 1:].ravel())
    resolutions_s = [
        lengths_s[first:stop].max(initial=0) for first, stop in zip(first_indices, stop_indices, strict=True)
    ]
    undated_logs = []
    if not is_dated.all():
        undated_s = totals.label_s[~is_dated].sum(axis=0) / HOURS_PER_DAY
        hourly_s = np.concatenate([hourly_s, np.tile(undated_s, (1, HOURS_PER_DAY, 1))])
        edges_s = np.vstack([edges_s, np.zeros(HOURS_PER_DAY + 1)])
        resolutions_s += [lengths_s[~is_dated].max()] * HOURS_PER_DAY
        undated_logs = [UndatedLog("totals across midnight", 0, 0)]
    recorded_s = merge_intervals(totals.intervals_s)
    findings = [
        *find_gaps(recorded_s, "no totals were received"),
        *_find_unknown_periods(totals, recorded_s, class_count),
    ]
    return AnimalSummary(
        name=totals.name,
        calendar=calendar,
        days=days,
        hour_edges_s=edges_s,
        hourly_class_s=hourly_s[..., :class_count],
        hourly_unclassified_s=np.zeros(hourly_s.shape[:2]),
        hourly_unknown_s=hourly_s[..., class_count:].sum(axis=2),
        hourly_fallen_off_s=np.zeros(hourly_s.shape[:2]),
        hourly_recorded_s=hourly_s.sum(axis=2),
        minute_codes=None,
        vedba_g=np.full(len(hourly_s), np.nan),
        end_s=float(ends_s.max()),
        findings=sorted(findings, key=lambda finding: finding.start_s),
        undated_logs=undated_logs,
        bout_statistics=[],
        hourly_resolution_s=np.reshape(resolutions_s, (-1, HOURS_PER_DAY)),
    )


def _find_unknown_periods(
    totals: AnimalTotals, recorded_s: Floats, class_count: int
) -> Iterator[HealthFinding]:
    """Yield the periods in which most time is unknown. Totals cannot tell novelty from a detached tag."""
    times_s = np.concatenate([np.arange(start_s, end_s, MINUTE_S) for start_s, end_s in recorded_s])
    fractions = totals.label_s[:, class_count:].sum(axis=1) / totals.label_s.sum(axis=1).clip(1e-9)
    flags = fractions[totals.intervals_s[:, 0].searchsorted(times_s, "right") - 1]
    for start_s, end_s, fraction in find_flagged_periods(times_s, flags, MIN_UNKNOWN_FRACTION):
        if end_s - start_s >= MIN_UNKNOWN_PERIOD_S:
            detail = f"{fraction:.0%} of the time is unknown; the tag may have fallen off"
            yield HealthFinding(FindingKind.OUT_OF_RANGE, start_s, min(end_s, recorded_s.max()), detail)


def sum_weighing_totals(
    weighings: Sequence[Weighing], animal: AnimalSummary, totals: AnimalTotals
) -> WeighingBudgets:
    """Like `compute_weighing_budgets`. A long interval counts only if it lies wholly within the weighing."""
    class_count, budgets = animal.counted_s.shape[1], {}
    faults_s = merge_finding_intervals_s(animal.findings, DISTORTING_FAULTS)
    totals = totals.select_rows(contains_times(faults_s, totals.intervals_s.mean(axis=1)) == 0)
    starts_s, ends_s = totals.intervals_s.T
    for weighing in weighings:
        if animal.name in weighing.animals:
            is_inside = (starts_s >= weighing.start_s) & (ends_s <= weighing.end_s)
            used = totals.select_rows(is_inside | (ends_s - starts_s <= _MAX_DIVISIBLE_INTERVAL_S))
            (label_s,) = np.diff(used.sum_until(np.array([weighing.start_s, weighing.end_s])), axis=0)
            budgets[weighing, animal.name] = np.append(label_s[:class_count], label_s[class_count:].sum())
    return budgets
