"""Distinguishes a schedule of bursts from sample loss."""

from collections import Counter

import numpy as np

from ethotag.edge.signals.samples import Ints
from ethotag.host.parsing.names import format_count
from ethotag.host.timebase.timestamps import format_duration

_MIN_PAUSE_S = 0.9
_MIN_PAUSE_SAMPLES = 5
_MIN_BURST_COUNT = 3
_MIN_REGULAR_FRACTION = 0.7


class BurstSchedule:
    """Counts the lengths of the runs of samples between pauses. A pause is a gap of about 1 s or more."""

    def __init__(self, period_s: float, is_declared: bool) -> None:
        self._period_s = period_s
        self._is_declared = is_declared
        self._burst_lengths = Counter[int]()
        self._pause_lengths = Counter[int]()
        self._current_length = 0

    def add_gaps(self, row_count: int, gap_rows: Ints, gap_samples: Ints) -> Ints:
        """Add a chunk of `row_count` rows. Return the indices of the gaps that are too short to be pauses."""
        is_pause = gap_samples >= max(_MIN_PAUSE_S / self._period_s, _MIN_PAUSE_SAMPLES)
        lengths = np.diff(gap_rows[is_pause], prepend=-self._current_length, append=row_count)
        self._burst_lengths.update(lengths[:-1].tolist())
        self._pause_lengths.update(gap_samples[is_pause].tolist())
        self._current_length = int(lengths[-1])
        return np.flatnonzero(~is_pause)

    def describe_schedule(self) -> str | None:
        """Return one phrase if most bursts have one length and are followed by a long pause, else None."""
        if not self._pause_lengths:
            return None
        lengths = self._burst_lengths + Counter([self._current_length])
        burst_length, pause_length = _compute_median(lengths), _compute_median(self._pause_lengths)
        tolerance = 1 + 0.05 * burst_length
        regular_count = sum(
            count for length, count in lengths.items() if abs(length - burst_length) <= tolerance
        )
        is_regular = (
            regular_count >= max(_MIN_BURST_COUNT, _MIN_REGULAR_FRACTION * lengths.total())
            and burst_length > 1
            and 2 * pause_length >= burst_length
        )
        if not (is_regular or self._is_declared):
            return None
        description = (
            f"{format_count(lengths.total(), 'burst')} of {format_count(burst_length, 'sample')}, "
            f"one every {format_duration((burst_length + pause_length) * self._period_s)}"
        )
        if max(self._pause_lengths) > 1.5 * pause_length:
            description += (
                f"; the longest pause is {format_duration(max(self._pause_lengths) * self._period_s)}"
            )
        return description


def _compute_median(counts: Counter[int]) -> int:
    values = sorted(counts)
    return values[np.searchsorted(np.cumsum([counts[value] for value in values]), counts.total() / 2)]
