"""Signal statistics for tag fault detection: recorded time, stillness, clipping and orientation."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import ACCELERATION, Chunk, Floats, Ints
from ethotag.host.study.validation.block_statistics import BlockStatistics
from ethotag.host.timebase.intervals import get_segment_intervals_s, merge_intervals

Records = NDArray[np.void]
"""A structured array with a ``time_s`` field."""

MINUTE_DTYPE = np.dtype(
    [
        ("time_s", float),  # The start of the minute.
        ("mean_g", float, 3),  # The mean acceleration along x, y and z.
        ("activity_g", float),  # The mean of its blocks' peak-to-peak ranges.
        ("clipped_fraction", float),  # The fraction of its blocks that clip.
    ]
)
_BLOCK_S = 10
MIN_STILL_S = 300


class SignalMonitor:
    """Accumulates statistics of a chunk stream, in 10 s blocks aligned to the start of each epoch.

    Args:
        max_dropout_s: The longest gap between samples that still counts as recorded time.
    """

    def __init__(self, max_dropout_s: float) -> None:
        self._max_dropout_s = max_dropout_s
        self._recorded_batches_s = [np.empty((0, 2))]
        self._block_batches: list[BlockStatistics] = []

    def monitor_chunks(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Yield `chunks` unchanged. The statistics are complete once the iterator is exhausted."""
        open_block: Chunk | None = None  # The last block so far, which the next chunk may extend.
        for chunk in chunks:
            segments_s = get_segment_intervals_s(chunk)
            self._recorded_batches_s.append(merge_intervals(segments_s, self._max_dropout_s))
            if open_block is not None and open_block.epoch != chunk.epoch:
                self._add_blocks(open_block)
                open_block = None
            if set(ACCELERATION) <= set(chunk.signal.channels):
                joined = Chunk.concatenate_chunks([chunk] if open_block is None else [open_block, chunk])
                last_block_start = _get_block_start_rows(joined)[-1]
                if last_block_start:
                    self._add_blocks(joined.slice_rows(0, last_block_start))
                open_block = joined.slice_rows(last_block_start, len(joined))
            yield chunk
        if open_block is not None:
            self._add_blocks(open_block)

    def _add_blocks(self, chunk: Chunk) -> None:
        self._block_batches.append(BlockStatistics.from_chunk(chunk, _get_block_start_rows(chunk)))

    def get_recorded_intervals_s(self) -> Floats:
        return merge_intervals(np.concatenate(self._recorded_batches_s), self._max_dropout_s)

    def find_still_intervals_s(self) -> Floats:
        """Return the intervals of at least `MIN_STILL_S` without movement, by peak-to-peak range.

        Only a model that lacks an acceleration channel needs this, because `WindowMonitor` cannot test it.
        """
        blocks = BlockStatistics.concatenate(self._block_batches)
        intervals_s = merge_intervals(blocks.intervals_s[blocks.find_still_blocks()], self._max_dropout_s)
        starts_s, ends_s = intervals_s.T
        return np.asarray(intervals_s[ends_s - starts_s >= MIN_STILL_S])

    def compute_minute_statistics(self) -> Records:
        """Return a `MINUTE_DTYPE` record for each minute in which a block starts."""
        blocks = BlockStatistics.concatenate(self._block_batches)
        starts_s, _ = blocks.intervals_s.T
        minute_numbers, minute_indices = np.unique(starts_s // 60, return_inverse=True)

        def compute_minute_means(values: NDArray[np.float64 | np.bool_]) -> Floats:
            return np.bincount(minute_indices, values) / np.bincount(minute_indices)

        minutes = np.empty(len(minute_numbers), MINUTE_DTYPE)
        minutes["time_s"] = minute_numbers * 60
        minutes["mean_g"] = np.column_stack([compute_minute_means(axis_g) for axis_g in blocks.means_g.T])
        minutes["activity_g"] = compute_minute_means(blocks.ranges_g)
        minutes["clipped_fraction"] = compute_minute_means(blocks.find_clipped_blocks())
        return minutes


def _get_block_start_rows(chunk: Chunk) -> Ints:
    """Return each block's first row. The last block takes the remainder, as a short one has a noisy mean."""
    block_samples = max(round(_BLOCK_S * chunk.signal.rate_hz), 2)
    return np.arange(max(len(chunk) // block_samples, 1)) * block_samples
