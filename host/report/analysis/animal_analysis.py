"""Combines one animal's recording summaries into its time by day and hour, its bouts and its tag faults."""

from collections.abc import Sequence
from datetime import tzinfo
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats
from ethotag.host.report.analysis.animal_summary import (
    UNDATED_ORIGIN_S,
    UNDATED_SPACING_S,
    AnimalSummary,
    BoutStatistics,
    ClassBouts,
    UndatedLog,
)
from ethotag.host.report.analysis.detachment import find_fallen_off_intervals_s
from ethotag.host.report.analysis.rotation import find_rotations
from ethotag.host.report.analysis.tag_faults import (
    find_gaps,
    find_label_faults,
    find_overlaps,
    find_signal_faults,
    find_unchanging_labels,
    merge_attached_records,
)
from ethotag.host.report.calendar import HOURS_PER_DAY, MINUTES_PER_DAY, Calendar
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.report.inputs.sources import SummarySource
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, merge_intervals
from ethotag.host.timebase.label_intervals import (
    DETACHED,
    MISSING,
    UNCLASSIFIED,
    UNKNOWN,
    LabelIntervals,
    merge_by_priority,
)
from ethotag.host.timebase.time_zones import get_utc_offsets_s

_MINUTES_PER_HOUR = 60


class AnimalAnalysis(NamedTuple):
    """An animal's summary, and the details that are too large to keep for a whole herd."""

    summary: AnimalSummary
    timeline: LabelIntervals
    bouts_by_class: list[ClassBouts]


def analyse_animal(
    sources: Sequence[SummarySource],
    model: Model,
    calendar: Calendar,
    *,
    merge_s: float,
    fallen_after_s: float,
    has_signal: bool,
) -> AnimalAnalysis | None:
    """Combine the `sources` of one animal. Returns None if they contain no samples."""
    dated, undated, undated_logs = _load_in_report_time(sources)
    summaries = [*dated, *undated]
    if not summaries:
        return None
    classes, rule = model.classes, model.postprocessor.parameters.detachment
    # With the signal, the start of a still period is measured and need not be inferred.
    timeout_s = rule.timeout_s if rule and not has_signal else 0
    fallen_off_by_summary_s = find_fallen_off_intervals_s(summaries, fallen_after_s, timeout_s)
    recorded_s = merge_intervals(np.concatenate([summary.recorded_s for summary in summaries]))
    timeline = _build_timeline(summaries, fallen_off_by_summary_s, recorded_s)
    findings = list(find_label_faults(timeline))
    if has_signal:
        findings += find_signal_faults(summaries, fallen_off_by_summary_s)
        findings += find_rotations(summaries, fallen_off_by_summary_s)
    else:
        findings += find_unchanging_labels(timeline, classes)

    days, hour_edges_s = np.empty(0, np.int64), np.empty((0, HOURS_PER_DAY + 1))
    if dated:
        recorded_starts_s, _ = recorded_s.T
        dated_recorded_s = recorded_s[recorded_starts_s >= dated[0].start_s]
        findings += [*find_gaps(dated_recorded_s, "nothing was recorded"), *find_overlaps(dated)]
        days = calendar.list_days(dated_recorded_s)
        hour_edges_s = calendar.compute_hour_edges_s(days)
    if undated:
        undated_edges_s = np.linspace(UNDATED_ORIGIN_S - 1, undated[-1].end_s + 1, HOURS_PER_DAY + 1)
        hour_edges_s = np.vstack([hour_edges_s, undated_edges_s])

    def compute_hourly_s(intervals_s: Floats) -> Floats:
        return np.diff(compute_cumulative_overlap_s(intervals_s, hour_edges_s))

    vedba = merge_attached_records([summary.vedba for summary in summaries], fallen_off_by_summary_s)
    class_indices = range(len(classes))
    bouts_by_class = [_find_bouts(timeline, index, merge_s) for index in class_indices]
    summary = AnimalSummary(
        name=sources[0].animal,
        calendar=calendar,
        days=days,
        hour_edges_s=hour_edges_s,
        hourly_class_s=np.dstack(
            [compute_hourly_s(timeline.get_intervals_s(index)) for index in class_indices]
        ),
        hourly_unclassified_s=compute_hourly_s(timeline.get_intervals_s(UNCLASSIFIED)),
        hourly_unknown_s=compute_hourly_s(timeline.get_intervals_s(UNKNOWN)),
        hourly_fallen_off_s=compute_hourly_s(timeline.get_intervals_s(DETACHED)),
        hourly_recorded_s=compute_hourly_s(recorded_s),
        minute_codes=_sample_minute_codes(timeline, hour_edges_s[: len(days)]),
        vedba_g=_compute_period_means(vedba["time_s"], vedba["vedba_g"], hour_edges_s[:, ::HOURS_PER_DAY]),
        end_s=float(recorded_s.max()),
        findings=sorted(findings, key=lambda finding: finding.start_s),
        undated_logs=undated_logs,
        bout_statistics=list(map(_compute_bout_statistics, bouts_by_class)),
    )
    return AnimalAnalysis(summary, timeline, bouts_by_class)


def _sample_minute_codes(timeline: LabelIntervals, hour_edges_s: Floats) -> NDArray[np.int16]:
    """Return ``[days, 1440]`` codes. An hour that daylight saving skips is missing."""
    hour_lengths_s = np.diff(hour_edges_s)[..., None]
    midpoints = (np.arange(_MINUTES_PER_HOUR) + 0.5) / _MINUTES_PER_HOUR
    codes = timeline.find_codes(hour_edges_s[:, :-1, None] + hour_lengths_s * midpoints)
    return np.where(hour_lengths_s > 0, codes, MISSING).astype(np.int16).reshape(-1, MINUTES_PER_DAY)


def _compute_period_means(times_s: Floats, values: Floats, periods_s: Floats) -> Floats:
    """Return the mean of `values` in each of `periods_s`, or NaN. `times_s` must be sorted."""
    bounds = times_s.searchsorted(periods_s).tolist()
    return np.array([values[start:stop].mean() if stop > start else np.nan for start, stop in bounds])


def _build_timeline(
    summaries: Sequence[RecordingSummary], fallen_off_by_summary_s: Sequence[Floats], recorded_s: Floats
) -> LabelIntervals:
    """Give each recorded instant one code. An attached tag has priority over one that has fallen off."""
    layers = [
        summary.to_label_intervals().subtract_intervals(fallen_off_s)
        for summary, fallen_off_s in zip(summaries, fallen_off_by_summary_s, strict=True)
    ]
    all_fallen_off_s = merge_intervals(np.concatenate(fallen_off_by_summary_s))
    layers.append(LabelIntervals.from_intervals(all_fallen_off_s, DETACHED))
    layers.append(LabelIntervals.from_intervals(recorded_s, UNCLASSIFIED))
    return merge_by_priority(layers).intersect_intervals(recorded_s)


def _find_bouts(timeline: LabelIntervals, class_index: int, merge_s: float) -> ClassBouts:
    intervals_s, labelled_s = timeline.find_bouts(class_index, merge_s)
    starts_s, ends_s = intervals_s.T
    return ClassBouts(starts_s, ends_s, labelled_s)


def _compute_bout_statistics(bouts: ClassBouts) -> BoutStatistics:
    bout_count = len(bouts.starts_s)
    return BoutStatistics(bout_count, float(np.median(bouts.durations_s)) if bout_count else np.nan)


def _load_in_report_time(
    sources: Sequence[SummarySource],
) -> tuple[list[RecordingSummary], list[RecordingSummary], list[UndatedLog]]:
    """Return the dated summaries in start order, the undated summaries, and the positions of the latter."""
    dated, undated, undated_logs = [], [], []
    next_start_s = UNDATED_ORIGIN_S
    for source in sources:
        summary = source.load_summary()
        if not len(summary.recorded_s):
            continue
        if not source.dated:
            undated_logs.append(UndatedLog(source.log_name, next_start_s, summary.start_s))
            undated.append(
                summary.shift_times(partial(np.full_like, fill_value=next_start_s - summary.start_s))
            )
            next_start_s = undated[-1].end_s + UNDATED_SPACING_S
        elif source.logger_zone:
            dated.append(_convert_to_utc(summary, source.logger_zone))
        else:
            dated.append(summary)
    return sorted(dated, key=lambda summary: summary.start_s), undated, undated_logs


def _convert_to_utc(summary: RecordingSummary, logger_zone: tzinfo) -> RecordingSummary:
    return summary.shift_times(lambda times_s: -get_utc_offsets_s(logger_zone, times_s))
