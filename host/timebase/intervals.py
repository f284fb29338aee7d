"""Arithmetic on half-open time intervals, stored as ``[n, 2]`` arrays of start and end."""

import numpy as np
from numpy.typing import ArrayLike

from ethotag.edge.signals.samples import Chunk, Floats, Ints

# BORIS stops a state 1 ms before the state that excludes it starts.
MERGE_TOLERANCE_S = 0.002


def merge_intervals(intervals_s: ArrayLike, gap_s: float = MERGE_TOLERANCE_S) -> Floats:
    """Sort `intervals_s`, and merge those that overlap or are at most `gap_s` apart."""
    pairs_s = np.asarray(intervals_s, np.float64).reshape(-1, 2)
    if not len(pairs_s):
        return pairs_s
    starts_s, ends_s = pairs_s[np.argsort(pairs_s[:, 0])].T
    ends_s = np.maximum.accumulate(ends_s)
    has_gap = starts_s[1:] > ends_s[:-1] + gap_s
    return np.column_stack([starts_s[np.r_[True, has_gap]], ends_s[np.r_[has_gap, True]]])


def compute_cumulative_overlap_s(merged_s: Floats, times_s: Floats) -> Floats:
    """Return how many seconds of the sorted, disjoint intervals `merged_s` precede each of `times_s`."""
    if not len(merged_s):
        return np.zeros_like(times_s)
    cumulative_s = np.cumsum(np.r_[0, merged_s[:, 1] - merged_s[:, 0]])
    cumulative_at_edges_s = np.repeat(cumulative_s, 2)[1:-1]
    return np.asarray(np.interp(times_s, merged_s.ravel(), cumulative_at_edges_s))


def contains_times(merged_s: Floats, times_s: Floats) -> Ints:
    """Return 1 for each of `times_s` inside the sorted, disjoint intervals `merged_s`, and otherwise 0."""
    return np.searchsorted(merged_s.ravel(), times_s, "right") % 2


def get_row_intervals_s(chunk: Chunk, start_rows: Ints) -> Floats:
    """Return the time interval of the samples from each of `start_rows` up to the next."""
    last_rows = np.append(start_rows[1:], len(chunk)) - 1
    period_s = 1 / chunk.signal.rate_hz
    return np.column_stack(
        [chunk.clock.get_times_s(start_rows), chunk.clock.get_times_s(last_rows) + period_s]
    )


def get_segment_intervals_s(chunk: Chunk) -> Floats:
    """Return the time interval of each gap-free segment of `chunk`."""
    return get_row_intervals_s(chunk, np.union1d([0], chunk.gap_rows))
