"""Detects the faults of one animal's tags. docs/report.md states each rule."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.report.analysis.detachment import MAX_DISTURBANCE_S
from ethotag.host.report.analysis.findings import FindingKind, HealthFinding
from ethotag.host.report.calendar import HOUR_S, MINUTE_S
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.report.inputs.signal_monitor import Records
from ethotag.host.timebase.intervals import contains_times, merge_intervals
from ethotag.host.timebase.label_intervals import DETACHED, UNKNOWN, LabelIntervals

_MIN_GAP_OR_OVERLAP_S = 60
_LOW_BATTERY_V = 3.65
_MIN_UNCHANGING_S = 8 * HOUR_S
_MIN_OBSERVATIONS_PER_HOUR = 3
_MIN_CLIPPED_FRACTION = 0.05
MIN_UNKNOWN_FRACTION = 0.5
# Handling the tag just before it is removed, or after it is fitted, is no fault.
MIN_UNKNOWN_PERIOD_S = 600


class _FlaggedPeriod(NamedTuple):
    start_s: float
    end_s: float
    flagged_fraction: float


def find_label_faults(timeline: LabelIntervals) -> Iterator[HealthFinding]:
    """Yield the periods in which the tag had fallen off, and those in which most labels are unknown."""
    for start_s, end_s in merge_intervals(timeline.get_intervals_s(DETACHED), MAX_DISTURBANCE_S).tolist():
        detail = "no movement at all; left out of the budgets"
        yield HealthFinding(FindingKind.FALLEN_OFF, start_s, end_s, detail)
    unknown_s = merge_intervals(timeline.get_intervals_s(UNKNOWN), 2 * HOUR_S)
    minute_ranges_s = (
        np.arange(start // HOUR_S * HOUR_S, end + HOUR_S, MINUTE_S) for start, end in unknown_s
    )
    times_s = np.unique(np.concatenate([np.empty(0), *minute_ranges_s]))
    codes = timeline.find_codes(times_s)
    is_labelled = (codes >= 0) | (codes == UNKNOWN)
    flags = (codes[is_labelled] == UNKNOWN).astype(float)
    for period in find_flagged_periods(times_s[is_labelled], flags, MIN_UNKNOWN_FRACTION):
        if period.end_s - period.start_s >= MIN_UNKNOWN_PERIOD_S:
            detail = (
                f"{period.flagged_fraction:.0%} of windows are labelled unknown; left out of the behaviours"
            )
            yield HealthFinding(FindingKind.OUT_OF_RANGE, period.start_s, period.end_s, detail)


def find_signal_faults(
    summaries: Sequence[RecordingSummary], fallen_off_by_summary_s: Sequence[Floats]
) -> Iterator[HealthFinding]:
    """Yield the faults that the signal and battery show, in dated or undated logs."""
    for summary in summaries:
        yield from _find_low_battery(summary)
    minutes = merge_attached_records([summary.minutes for summary in summaries], fallen_off_by_summary_s)
    checks = merge_attached_records([summary.range_checks for summary in summaries], fallen_off_by_summary_s)
    for period in find_flagged_periods(minutes["time_s"], minutes["clipped_fraction"], _MIN_CLIPPED_FRACTION):
        detail = f"{period.flagged_fraction:.0%} of 10 s blocks reach the end of the sensor's range"
        yield HealthFinding(FindingKind.CLIPPING, period.start_s, period.end_s, detail)
    out_of_range = checks["is_out_of_range"].astype(float)
    for period in find_flagged_periods(checks["time_s"], out_of_range, MIN_UNKNOWN_FRACTION):
        detail = f"{period.flagged_fraction:.0%} of windows are unlike the training data"
        yield HealthFinding(FindingKind.OUT_OF_RANGE, period.start_s, period.end_s, detail)


def find_gaps(recorded_s: Floats, detail: str) -> Iterator[HealthFinding]:
    """Yield the gaps in the merged `recorded_s`."""
    recorded_starts_s, recorded_ends_s = recorded_s.T
    gaps_s = np.column_stack([recorded_ends_s[:-1], recorded_starts_s[1:]])
    for start_s, end_s in _select_long_intervals(gaps_s, _MIN_GAP_OR_OVERLAP_S).tolist():
        yield HealthFinding(FindingKind.GAP, start_s, end_s, detail)


def find_overlaps(dated_summaries: Sequence[RecordingSummary]) -> Iterator[HealthFinding]:
    """Yield the periods that were classified more than once."""
    starts_s, ends_s = np.concatenate([summary.run_intervals_s for summary in dated_summaries]).T
    order = np.argsort(starts_s)
    starts_s, ends_s = starts_s[order], ends_s[order]
    overlap_starts_s = starts_s[1:]
    overlap_ends_s = np.minimum(ends_s[1:], np.maximum.accumulate(ends_s)[:-1])
    overlaps_s = np.column_stack([overlap_starts_s, overlap_ends_s])[overlap_ends_s > overlap_starts_s]
    overlaps_s = merge_intervals(overlaps_s, _MIN_GAP_OR_OVERLAP_S)
    for start_s, end_s in _select_long_intervals(overlaps_s, _MIN_GAP_OR_OVERLAP_S).tolist():
        yield HealthFinding(FindingKind.OVERLAP, start_s, end_s, "recorded more than once; counted once")


def find_unchanging_labels(timeline: LabelIntervals, classes: Sequence[str]) -> Iterator[HealthFinding]:
    """Yield very long runs of one class: without the signal, the only sign of a tag that has fallen off."""
    is_long = timeline.ends_s - timeline.starts_s >= _MIN_UNCHANGING_S
    for index in np.flatnonzero(is_long & (timeline.codes >= 0)):
        detail = (
            f"nothing but {classes[timeline.codes[index]]}, and still counted; the tag may have fallen off"
        )
        start_s, end_s = float(timeline.starts_s[index]), float(timeline.ends_s[index])
        yield HealthFinding(FindingKind.UNCHANGING_LABEL, start_s, end_s, detail)


def _select_long_intervals(intervals_s: Floats, min_duration_s: float) -> Floats:
    starts_s, ends_s = intervals_s.T
    return np.asarray(intervals_s[ends_s - starts_s >= min_duration_s])


def merge_attached_records(batches: Sequence[Records], fallen_off_by_batch_s: Sequence[Floats]) -> Records:
    """Concatenate `batches` in time order, without the records from when the tag had fallen off."""
    records = np.concatenate(
        [
            batch[contains_times(fallen_off_s, batch["time_s"]) == 0]
            for batch, fallen_off_s in zip(batches, fallen_off_by_batch_s, strict=True)
        ]
    )
    return records[np.argsort(records["time_s"], kind="stable")]


def _find_low_battery(summary: RecordingSummary) -> Iterator[HealthFinding]:
    low_readings = summary.battery[summary.battery["voltage_v"] < _LOW_BATTERY_V]
    if not len(low_readings) or not len(summary.recorded_s):
        return
    times_s = low_readings["time_s"]
    has_recovered = summary.battery["voltage_v"][-1] >= _LOW_BATTERY_V
    end_s = times_s.max() if has_recovered else max(summary.end_s, times_s.max())
    detail = f"down to {low_readings['voltage_v'].min():.2f} V"
    yield HealthFinding(FindingKind.LOW_BATTERY, times_s.min(), end_s, detail)


def find_flagged_periods(
    times_s: Floats, flags: Floats, min_fraction: float, max_gap_s: float = HOUR_S
) -> Iterator[_FlaggedPeriod]:
    """Yield each run of hours in which the mean of `flags`, from 0 to 1, is at least `min_fraction`."""
    hours, hour_indices, counts = np.unique(times_s // HOUR_S, return_inverse=True, return_counts=True)
    is_flagged = np.bincount(hour_indices, flags) >= min_fraction * counts
    flagged_hours = hours[is_flagged & (counts >= _MIN_OBSERVATIONS_PER_HOUR)]
    hour_intervals_s = np.column_stack([flagged_hours, flagged_hours + 1]) * HOUR_S
    for interval_s in merge_intervals(hour_intervals_s, max_gap_s):
        rows = slice(*times_s.searchsorted(interval_s))
        flagged_times_s = times_s[rows][flags[rows] > 0]
        start_s, end_s = float(flagged_times_s[0]), float(flagged_times_s[-1]) + MINUTE_S
        yield _FlaggedPeriod(start_s, end_s, float(flags[rows].mean()))
