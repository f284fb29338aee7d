"""Assigns times, gaps and epochs to rows, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timezone
from itertools import chain, pairwise

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk, Clock, Floats, Ints, Signal
from ethotag.host.logs.problem_log import ProblemLog, describe_gap
from ethotag.host.logs.rows.batch import RowBatch, join_rows
from ethotag.host.logs.rows.burst_schedule import BurstSchedule
from ethotag.host.logs.rows.duplicates import (
    find_duplicate_rows,
    has_duplicate_rows,
    make_duplicate_rows_error,
)
from ethotag.host.logs.rows.timestamp_model import PerSampleTimestamps
from ethotag.host.timebase.timestamps import format_time

MAX_CONTEXT_ROWS = 400_000
EARLIEST_S, LATEST_S = -2.2e9, 7.2e9  # About the years 1900 and 2200.
_MIN_STEP_S = 2e-6  # Keeps times strictly increasing at float64 resolution.


@dataclass(frozen=True)
class TimeScale:
    """Converts a file's timestamps to seconds: ``origin_s + timestamp * unit_s``."""

    dated: bool
    unit_s: float = 1.0
    origin_s: float = 0.0
    rollover_s: float | None = None
    """The period after which timestamps wrap to zero, such as 86,400 for a time of day."""
    zone: timezone | None = None
    """The UTC offset of the resulting times, if the file states one."""

    def to_seconds(self, timestamps: Floats) -> Floats:
        return (
            timestamps if (self.unit_s, self.origin_s) == (1, 0) else timestamps * self.unit_s + self.origin_s
        )

    def find_valid_rows(self, rows: RowBatch) -> Ints | None:
        """Return the indices of valid rows dated about 1900 to 2200, or None if all rows are."""
        return rows.find_valid_rows(
            *((limit_s - self.origin_s) / self.unit_s for limit_s in (EARLIEST_S, LATEST_S))
        )


class RowChunkBuilder:
    """The state of one pass over one sensor's rows."""

    def __init__(
        self,
        signal: Signal,
        scale: TimeScale,
        timestamp_model: PerSampleTimestamps,
        is_burst_sampled: bool = False,
    ) -> None:
        self._signal, self._scale, self._timestamp_model = signal, scale, timestamp_model
        self._context_rows = int(
            min(max(timestamp_model.context_s / timestamp_model.period_s, 256), MAX_CONTEXT_ROWS)
        )
        self._epoch = 0
        self._rollover_offset_s = 0.0
        self._last_s = -np.inf
        self._context_timestamps_s: Floats = np.empty(0)
        self._context_row_indices: Ints = np.empty(0, np.int64)
        self._problem_log = ProblemLog()
        self._duplicate_count = self._filler_count = 0
        self.schedule = BurstSchedule(timestamp_model.period_s, is_burst_sampled)

    def get_problems(self) -> list[str]:
        """Describe the first problems of each kind, and count the remainder."""
        # The pauses between bursts are not problems, so a schedule reports only its short gaps.
        omitted_kind = "gaps" if self.schedule.describe_schedule() else "gaps within bursts"
        problems = self._problem_log.get_problems(omitted_kind)
        if self._filler_count:
            problems.append(
                f"Rows left out as filler for times when nothing was logged: {self._filler_count:,}."
            )
        if self._duplicate_count:
            problems.append(f"Rows left out as copies of the row before: {self._duplicate_count:,}.")
        return problems

    def _format_time(self, time_s: float) -> str:
        return f"{format_time(time_s, self._scale.dated)}{'' if self._scale.dated else ' s'}"

    def build_chunks(self, batches: Iterable[RowBatch]) -> Iterator[tuple[Chunk, RowBatch]]:
        """Yield each chunk with the rows that it was built from."""
        for current, following in pairwise(chain(self._iter_valid_batches(batches), [None])):
            assert current
            rows, row_indices = current
            timestamp_parts = [self._context_timestamps_s, self._compute_timestamps_s(rows, row_indices)]
            index_parts = [self._context_row_indices, row_indices]
            if following:
                next_rows, next_indices = following
                lookahead = slice(self._context_rows)
                index_parts.append(next_indices[lookahead])
                timestamp_parts.append(
                    self._compute_timestamps_s(next_rows[lookahead], next_indices[lookahead])
                )
            yield from self._split_into_epochs(
                rows,
                np.concatenate(timestamp_parts),
                np.concatenate(index_parts),
                len(self._context_row_indices),
            )

    def _compute_timestamps_s(self, rows: RowBatch, row_indices: Ints) -> Floats:
        if rows.timestamps is None:
            return self._scale.to_seconds(row_indices / self._signal.rate_hz)
        timestamps_s = self._scale.to_seconds(rows.timestamps)
        return timestamps_s + self._rollover_offset_s if self._rollover_offset_s else timestamps_s

    def _drop_duplicates(self, batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
        """Drop duplicate rows if each sample has its own timestamp. Otherwise raise on duplicates."""
        last: RowBatch | None = None
        for rows in batches:
            if self._timestamp_model.is_per_sample:
                duplicates = find_duplicate_rows(rows)
                if last and len(find_duplicate_rows(join_rows([last, rows[:1]]))):
                    duplicates = np.append(0, duplicates)
                last = rows[-1:]
                self._duplicate_count += len(duplicates)
                if len(duplicates) < len(rows):
                    yield rows.drop_rows(duplicates)
            elif has_duplicate_rows(rows):
                raise make_duplicate_rows_error()
            else:
                yield rows

    def _iter_valid_batches(self, batches: Iterable[RowBatch]) -> Iterator[tuple[RowBatch, Ints]]:
        """Yield valid rows and their indices, in batches long enough to be context for their neighbours."""
        pending_batches: list[RowBatch] = []
        row_indices: list[Ints] = []
        row_count = pending_row_count = 0
        for rows in self._drop_duplicates(batches):
            indices = np.arange(row_count, row_count + len(rows))
            row_count += len(rows)
            valid_rows = self._scale.find_valid_rows(rows)
            if valid_rows is not None:
                invalid_indices = np.delete(indices, valid_rows)
                if rows.is_filler is not None:
                    self._filler_count += int(rows.is_filler.sum())
                    invalid_indices = invalid_indices[~np.delete(rows.is_filler, valid_rows)]
                self._problem_log.add_problems(
                    "rows that cannot be read",
                    invalid_indices,
                    lambda index: f"Row {index + 1:,} of the samples is incomplete or cannot be read.",
                )
                rows, indices = rows[valid_rows], indices[valid_rows]
            if len(rows):
                pending_batches.append(rows)
                row_indices.append(indices)
                pending_row_count += len(rows)
            if pending_row_count >= self._context_rows:
                yield join_rows(pending_batches), np.concatenate(row_indices)
                pending_batches, row_indices, pending_row_count = [], [], 0
        if pending_batches:
            yield join_rows(pending_batches), np.concatenate(row_indices)

    def _split_into_epochs(
        self, rows: RowBatch, timestamps_s: Floats, row_indices: Ints, first: int
    ) -> Iterator[tuple[Chunk, RowBatch]]:
        """Yield one chunk for each epoch in `rows`.

        `timestamps_s` and `row_indices` include context on both sides, and `rows` starts at their index
        `first`.
        """
        last = first + len(rows)
        epoch_starts = _find_backward_steps(timestamps_s)
        if len(epoch_starts):
            self._interpolate_outlier_timestamps(timestamps_s, epoch_starts, last)
            self._unwrap_rollovers(timestamps_s, last)
            epoch_starts = _find_backward_steps(timestamps_s)
        context = slice(max(last - self._context_rows, 0), last)
        self._context_timestamps_s, self._context_row_indices = (
            timestamps_s[context].copy(),
            row_indices[context],
        )
        for start, stop in pairwise([0, *epoch_starts.tolist(), len(timestamps_s)]):
            low, high = max(start, first), min(stop, last)
            if low >= high:
                continue
            if low == start > 0:
                self._start_epoch(timestamps_s[start - 1], timestamps_s[start])
            self._check_rate(timestamps_s[start:stop])
            times_s = self._timestamp_model.compute_times_s(
                timestamps_s[start:stop], row_indices[start:stop]
            )[low - start : high - start]
            epoch_rows = rows[low - first : high - first]
            yield self._build_chunk(epoch_rows, times_s, row_indices[max(low - 1, start) : high]), epoch_rows

    def _interpolate_outlier_timestamps(self, timestamps_s: Floats, backward_steps: Ints, last: int) -> None:
        """Replace each isolated outlier in `timestamps_s` with the mean of its two consistent neighbours."""
        max_neighbour_step_s = 2 * self._timestamp_model.gap_threshold_s
        rows = np.union1d(backward_steps - 1, backward_steps)
        rows = rows[(rows > 0) & (rows < len(timestamps_s) - 1)]
        neighbour_steps_s = timestamps_s[rows + 1] - timestamps_s[rows - 1]
        is_outlier = np.abs(timestamps_s[rows] - timestamps_s[rows - 1]) > 2 * max_neighbour_step_s
        rows = rows[is_outlier & (neighbour_steps_s >= 0) & (neighbour_steps_s <= max_neighbour_step_s)]
        timestamps_s[rows] = (timestamps_s[rows - 1] + timestamps_s[rows + 1]) / 2
        self._problem_log.add_problems(
            "stray times",
            rows[rows < last],
            lambda row: f"One stray time was replaced by {self._format_time(timestamps_s[row])}.",
        )

    def _unwrap_rollovers(self, timestamps_s: Floats, last: int) -> None:
        """Add the rollover period to `timestamps_s`, in place, after each wrap to zero."""
        if rollover_s := self._scale.rollover_s:
            offsets_s = rollover_s * np.cumsum(
                np.diff(timestamps_s, prepend=timestamps_s[0]) < -rollover_s / 2
            )
            timestamps_s += offsets_s
            self._rollover_offset_s += offsets_s[last - 1]

    def _start_epoch(self, from_s: float, to_s: float) -> None:
        self._epoch += 1
        self._last_s = -np.inf
        message = f"The clock steps back from {self._format_time(from_s)} to {self._format_time(to_s)}."
        self._problem_log.add_problem("steps back of the clock", message)

    def _check_rate(self, timestamps_s: Floats) -> None:
        """Reject a rate change that produces no gaps: a higher rate, or a slightly lower one."""
        boundaries_s = timestamps_s[:: self._context_rows]
        duration_ratios = np.diff(boundaries_s) / (self._context_rows * self._timestamp_model.period_s)
        is_per_sample = self._timestamp_model.is_per_sample  # Otherwise the error can be a tick or a burst.
        for interval in np.flatnonzero(
            np.abs(duration_ratios - 1) > (0.15 if is_per_sample else 0.4)
        ).tolist():
            steps_s = np.diff(
                timestamps_s[interval * self._context_rows : (interval + 1) * self._context_rows + 1]
            )
            is_contiguous = steps_s <= self._timestamp_model.gap_threshold_s
            ratio = float(duration_ratios[interval])
            if is_per_sample and ratio > 2 and is_contiguous.mean() > 0.75:
                # Pauses between bursts dominate the duration, so the rate is measured within bursts.
                ratio = steps_s[is_contiguous].mean() / self._timestamp_model.period_s
                has_rate_changed = bool(abs(ratio - 1) > 0.15)
            else:
                has_rate_changed = ratio < 1 or (is_per_sample and bool(is_contiguous.all()))
            if has_rate_changed:
                raise EthotagError(
                    f"near {self._format_time(boundaries_s[interval])} the sample rate is much "
                    f"{'higher' if ratio < 1 else 'lower'} than the "
                    f"{self._signal.rate_hz:g} Hz that the file starts with",
                    "Split the file where the rate changes",
                    code=ErrorCode.INCOMPATIBLE_SIGNAL,
                )

    def _build_chunk(self, rows: RowBatch, times_s: Floats, row_indices: Ints) -> Chunk:
        """Detect gaps and build a chunk. `row_indices` starts with the previous row of the epoch, if any."""
        period_s = self._timestamp_model.period_s
        previous_s = self._last_s if self._last_s > -np.inf else times_s[0] - period_s
        steps_s = np.diff(times_s, prepend=previous_s)
        if steps_s.min() < _MIN_STEP_S:
            min_offsets_s = _MIN_STEP_S * np.arange(1, len(times_s) + 1)
            times_s = np.maximum.accumulate(np.maximum(times_s - min_offsets_s, previous_s)) + min_offsets_s
        is_gap = steps_s > self._timestamp_model.gap_threshold_s
        if row_indices[-1] - row_indices[0] >= len(row_indices):
            # An invalid row is a gap only if time advanced. Otherwise it was a comment or a repeated header.
            is_gap[1 - len(row_indices) :] |= (np.diff(row_indices) > 1) & (
                steps_s[1 - len(row_indices) :] > 1.25 * period_s
            )
        gap_rows = np.flatnonzero(is_gap)
        gap_samples = np.maximum(np.rint(steps_s[gap_rows] / period_s).astype(np.int64) - 1, 1)

        def describe(gap: int) -> str:
            return describe_gap(gap_samples[gap], period_s, self._format_time(times_s[gap_rows[gap]]))

        self._problem_log.add_problems("gaps", range(len(gap_rows)), describe)
        short_gaps = self.schedule.add_gaps(len(rows), gap_rows, gap_samples)
        self._problem_log.add_problems("gaps within bursts", short_gaps, describe)
        self._last_s = times_s[-1]
        return Chunk(self._signal, rows.values, Clock(times_s), self._epoch, gap_rows, gap_samples)


def _find_backward_steps(timestamps_s: Floats) -> Ints:
    return np.flatnonzero(timestamps_s[1:] < timestamps_s[:-1]) + 1
