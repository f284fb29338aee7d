"""Finds the time during which a tag had fallen off, from the signal and from the model's labels."""

from collections.abc import Sequence

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, contains_times, merge_intervals
from ethotag.host.timebase.label_intervals import DETACHED

MAX_DISTURBANCE_S = 300
"""Movement up to this long, such as a kick, does not end a fallen-off interval."""


def find_fallen_off_intervals_s(
    summaries: Sequence[RecordingSummary], fallen_after_s: float, model_timeout_s: float
) -> list[Floats]:
    """For each summary, return its part of any still period of `fallen_after_s`, which may span files.

    A model labels a tag as detached only after it has been still for `model_timeout_s`.
    """
    inferred_s = [_extend_detached_runs(summary, summaries, model_timeout_s) for summary in summaries]
    # A gateway's results may be split over several files, so a still period may begin in an earlier one.
    earlier_s = np.concatenate(
        [
            _clip_intervals(intervals_s, -np.inf, summary.start_s)
            for summary, intervals_s in zip(summaries, inferred_s, strict=True)
        ]
    )
    still_by_summary_s = [
        merge_intervals(
            _clip_intervals(np.vstack([summary.still_s, own_s, earlier_s]), summary.start_s, summary.end_s),
            MAX_DISTURBANCE_S,
        )
        for summary, own_s in zip(summaries, inferred_s, strict=True)
    ]
    still_s = merge_intervals(np.vstack([*still_by_summary_s, earlier_s]), MAX_DISTURBANCE_S)
    fallen_off_s = still_s[np.diff(still_s).ravel() >= fallen_after_s]
    return [
        intervals_s[contains_times(fallen_off_s, intervals_s[:, 0]) == 1]
        for intervals_s in still_by_summary_s
    ]


def _extend_detached_runs(
    summary: RecordingSummary, summaries: Sequence[RecordingSummary], timeout_s: float
) -> Floats:
    """Extend the detached runs of `summary` backwards by `timeout_s` of recorded time, skipping gaps."""
    runs_s = merge_intervals(summary.run_intervals_s[summary.run_classes == DETACHED], MAX_DISTURBANCE_S)
    if not len(runs_s):
        return runs_s
    earlier_s = [_clip_intervals(other.recorded_s, -np.inf, summary.start_s) for other in summaries]
    recorded_s = merge_intervals(np.vstack([*earlier_s, summary.recorded_s]))
    starts_s, ends_s = runs_s.T
    # A novel window hides the detached flag, so the timeout may have expired in the unknown run just before.
    unknown_starts_s, _ = merge_intervals(summary.run_intervals_s[summary.run_classes < 0]).T
    starts_s = np.maximum(
        unknown_starts_s[unknown_starts_s.searchsorted(starts_s, "right") - 1], starts_s - MAX_DISTURBANCE_S
    )
    edges_s = recorded_s.ravel()
    elapsed_s, edge_elapsed_s = (
        compute_cumulative_overlap_s(recorded_s, at_s) for at_s in (starts_s, edges_s)
    )
    return np.column_stack([np.interp(elapsed_s - timeout_s, edge_elapsed_s, edges_s), ends_s])


def _clip_intervals(intervals_s: Floats, start_s: float, end_s: float) -> Floats:
    clipped_s = intervals_s.clip(start_s, end_s)
    return np.asarray(clipped_s[np.diff(clipped_s).ravel() > 0])
