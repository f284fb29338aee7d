"""Labelled time intervals that do not overlap, for both annotations and predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.edge.signals.windowing import ADJACENCY_TOLERANCE_S, WindowSpec
from ethotag.host.timebase.intervals import contains_times

# Class codes count from 0.
UNCLASSIFIED = -2
DETACHED = -1
# Time that no interval covers. In `merge_by_priority`, an interval with this code erases lower layers.
MISSING = -3
# Windows that the model labelled unknown.
UNKNOWN = -4


@dataclass(frozen=True)
class LabelIntervals:
    """Sorted, disjoint intervals. A code is a class index, `UNCLASSIFIED`, `DETACHED` or `UNKNOWN`."""

    starts_s: Floats
    ends_s: Floats
    codes: Ints

    @classmethod
    def from_intervals(cls, intervals_s: Floats, code: int) -> LabelIntervals:
        """Give one `code` to all of the sorted, disjoint `intervals_s`."""
        return cls(intervals_s[:, 0], intervals_s[:, 1], np.full(len(intervals_s), code))

    @classmethod
    def from_runs(cls, runs: Floats) -> LabelIntervals:
        """Convert the result of `find_window_runs`. Where timestamps repeat, the first occurrence wins."""
        backward_step_rows = np.flatnonzero(runs[1:, 0] < runs[:-1, 1]) + 1
        layers = []
        for monotonic_runs in np.split(runs, backward_step_rows):
            starts_s, ends_s, codes = monotonic_runs.T
            layers.append(cls(starts_s, ends_s, codes.astype(np.int64)))
        return merge_by_priority(layers)

    def get_lengths_s(self) -> Floats:
        return self.ends_s - self.starts_s

    def get_intervals_s(self, code: int) -> Floats:
        """Return the ``[n, 2]`` intervals that have `code`."""
        has_code = self.codes == code
        return np.column_stack([self.starts_s[has_code], self.ends_s[has_code]])

    def find_codes(self, times_s: Floats) -> Ints:
        """Return the code at each of `times_s`, or `MISSING`."""
        if not len(self.codes):
            return np.full(times_s.shape, MISSING)
        rows = self.starts_s.searchsorted(times_s, "right") - 1
        return np.where((rows >= 0) & (times_s < self.ends_s[rows]), self.codes[rows], MISSING)

    def subtract_intervals(self, merged_s: Floats) -> LabelIntervals:
        """Remove the time inside the sorted, disjoint intervals `merged_s`."""
        if not len(merged_s):
            return self
        return merge_by_priority([LabelIntervals.from_intervals(merged_s, MISSING), self])

    def intersect_intervals(self, merged_s: Floats) -> LabelIntervals:
        """Keep only the time inside the sorted, disjoint intervals `merged_s`."""
        complement_s = np.r_[-np.inf, merged_s.ravel(), np.inf].reshape(-1, 2)
        return self.subtract_intervals(complement_s)

    def find_bouts(self, code: int, merge_s: float) -> tuple[Floats, Floats]:
        """Return the ``[n, 2]`` bouts of `code`, and the seconds within each that have that code.

        Two intervals form one bout if they are at most `merge_s` apart and other classes fill the gap.
        """
        intervals_s = self.get_intervals_s(code)
        if not len(intervals_s):
            return intervals_s, np.empty(0)
        starts_s, ends_s = intervals_s.T
        is_interruption = (self.codes < 0) | (self.starts_s > np.roll(self.ends_s, 1))
        interruption_counts = np.cumsum(is_interruption)[self.codes == code]
        is_boundary = (starts_s[1:] - ends_s[:-1] > merge_s) | (np.diff(interruption_counts) > 0)
        first_rows = np.flatnonzero(np.r_[True, is_boundary])
        last_rows = np.flatnonzero(np.r_[is_boundary, True])
        bouts_s = np.column_stack([starts_s[first_rows], ends_s[last_rows]])
        return bouts_s, np.add.reduceat(ends_s - starts_s, first_rows)


def merge_by_priority(layers: Sequence[LabelIntervals]) -> LabelIntervals:
    """Overlay `layers` with a sweep over all their edges. Where they overlap, the earliest layer wins."""
    layers = [layer for layer in layers if len(layer.codes)]
    layer_edges_s = [np.r_[layer.starts_s, layer.ends_s] for layer in layers]
    edges_s = np.unique(np.concatenate([np.empty(0), *layer_edges_s]))
    # One code for each segment between consecutive edges.
    codes = np.full(max(len(edges_s) - 1, 0), MISSING)
    for layer in reversed(layers):
        segments = slice(*edges_s.searchsorted([layer.starts_s[0], layer.ends_s[-1]]))
        rows = layer.starts_s.searchsorted(edges_s[segments], "right") - 1
        is_covered = edges_s[segments] < layer.ends_s[rows]
        codes[segments] = np.where(is_covered, layer.codes[rows], codes[segments])
    change_indices = np.flatnonzero(np.diff(codes, prepend=MISSING, append=MISSING))
    is_present = codes[change_indices[:-1]] != MISSING
    start_indices, end_indices = change_indices[:-1][is_present], change_indices[1:][is_present]
    return LabelIntervals(edges_s[start_indices], edges_s[end_indices], codes[start_indices])


def find_conflicts_s(merged_s_by_code: Mapping[int, Floats]) -> Floats:
    """Return the sorted, disjoint intervals that more than one code covers."""
    edges_s = np.unique(np.concatenate([np.empty((0, 2)), *merged_s_by_code.values()]))
    segments_s = np.column_stack([edges_s[:-1], edges_s[1:]])
    code_counts = np.zeros(len(segments_s), np.int64)
    for merged_s in merged_s_by_code.values():
        code_counts += contains_times(merged_s, edges_s[:-1])
    return np.asarray(segments_s[code_counts > 1])


def find_window_runs(windows: Floats, spec: WindowSpec) -> Floats:
    """Run-length encode `windows`. Input and result rows are start, end and class, in the order given.

    A window that overlaps the next one ends where that starts. A window that starts more than half a hop
    early comes from another log or follows a clock reset; `LabelIntervals.from_runs` resolves that overlap.
    """
    if not len(windows):
        return windows
    starts_s, ends_s, codes = windows.T
    overlaps_s = ends_s[:-1] - starts_s[1:]
    max_overlap_s = max((spec.window_samples - spec.hop_samples / 2) / spec.rate_hz, ADJACENCY_TOLERANCE_S)
    is_contiguous = (starts_s[1:] > starts_s[:-1]) & (overlaps_s >= -ADJACENCY_TOLERANCE_S)
    is_contiguous &= overlaps_s <= max_overlap_s
    ends_s = np.r_[np.where(is_contiguous, starts_s[1:], ends_s[:-1]), ends_s[-1]]
    is_boundary = ~is_contiguous | (codes[1:] != codes[:-1])
    is_first, is_last = np.r_[True, is_boundary], np.r_[is_boundary, True]
    return np.column_stack([starts_s[is_first], ends_s[is_last], codes[is_first]])
