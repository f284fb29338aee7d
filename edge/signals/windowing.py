"""Splits chunks into windows. Files and live streams share this code, and chunk boundaries do not affect
the result.

Window length is counted in delivered samples, as in firmware. A window tolerates dropouts that total 5% of
its length. The dropout that exceeds this limit starts a new window, and so does a new epoch.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.resampling import Resampler, get_resampler
from ethotag.edge.signals.samples import CHANNELS, Chunk, Floats, Ints, Signal, find_channel_indices
from ethotag.edge.system.arithmetic import ceil_div

MAX_DROPOUT_FRACTION = 0.05
MIN_WINDOW_SAMPLES, MAX_WINDOW_SAMPLES = 4, 16_384
MAX_OVERLAP = 64
# Tolerance for treating two windows as adjacent: their boundary times differ because of clock jitter.
ADJACENCY_TOLERANCE_S = 0.1
# Large batches need fewer NumPy calls. The limit on windows bounds the memory of their features.
_BATCH_SAMPLES, _BATCH_WINDOWS = 1 << 21, 1 << 13


def compute_max_dropout_samples(window_samples: float) -> int:
    """Return the number of missing samples that a window of `window_samples` tolerates."""
    return math.floor(window_samples * MAX_DROPOUT_FRACTION + 1e-9)


class WindowSpec(msgspec.Struct, frozen=True):
    """The shape of a model's input windows.

    Attributes:
        channels: Distinct channel names, from ``ax ay az gx gy gz``.
        rate_hz: The sample rate of the windows.
        window_samples: The window length, from 4 to 16,384 samples.
        hop_samples: The distance between window starts, from 1/64 of the length to the whole length.

    Raises:
        EthotagError: A value is outside these limits.
    """

    channels: tuple[str, ...]
    rate_hz: float
    window_samples: int
    hop_samples: int

    def __post_init__(self) -> None:
        if not self.channels or len(set(self.channels) & set(CHANNELS)) < len(self.channels):
            raise EthotagError(
                f"'{','.join(self.channels)}' is not a list of distinct channels",
                f"Choose from {','.join(CHANNELS)}",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if not 0 < self.rate_hz < math.inf:
            raise EthotagError(
                f"the rate {self.rate_hz} Hz is invalid",
                "Give a positive number",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if not MIN_WINDOW_SAMPLES <= self.window_samples <= MAX_WINDOW_SAMPLES:
            raise EthotagError(
                f"the window holds {self.window_samples:,} samples at {self.rate_hz:.6g} Hz",
                f"Set `window_s` or `model_rate_hz` to give {MIN_WINDOW_SAMPLES} to {MAX_WINDOW_SAMPLES:,}",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if not self.window_samples / MAX_OVERLAP <= self.hop_samples <= self.window_samples:
            raise EthotagError(
                f"windows of {self.window_samples} samples cannot start every {self.hop_samples}",
                f"Set `hop_s` between 1/{MAX_OVERLAP} of the window and the whole window",
                code=ErrorCode.INVALID_ARGUMENT,
            )

    @classmethod
    def from_seconds(
        cls, channels: Sequence[str], rate_hz: float, window_s: float, hop_s: float | None = None
    ) -> WindowSpec:
        """Create a spec from durations, rounded to whole samples.

        Args:
            channels: The channel names.
            rate_hz: The sample rate of the windows.
            window_s: The window length.
            hop_s: The distance between window starts, by default `window_s`.

        Returns:
            The spec.

        Raises:
            EthotagError: A value is not finite, or is outside the limits of `WindowSpec`.
        """
        samples = (window_s * rate_hz, (window_s if hop_s is None else hop_s) * rate_hz)
        if not all(map(math.isfinite, samples)):
            raise EthotagError(
                "the window, hop and rate must be finite numbers", code=ErrorCode.INVALID_ARGUMENT
            )
        return cls(tuple(channels), float(rate_hz), round(samples[0]), round(samples[1]))

    @property
    def window_s(self) -> float:
        """The window length in seconds."""
        return self.window_samples / self.rate_hz

    def check_signal(self, channels: Sequence[str], rate_hz: float | None) -> None:
        """Check that a signal can be converted to these windows.

        Args:
            channels: The signal's channels.
            rate_hz: The signal's nominal rate, or None if it is not yet known.

        Raises:
            EthotagError: A channel is missing, or the rate cannot be resampled to the windows' rate.
        """
        find_channel_indices(channels, self.channels)
        if rate_hz:
            get_resampler(rate_hz, self.rate_hz)

    def check(self, windows: NDArray[Any]) -> None:
        """Check the type and shape of an array of windows.

        Args:
            windows: The array to check.

        Raises:
            EthotagError: `windows` is not int16 ``[N, window_samples, channels]``.
        """
        if windows.dtype != np.int16 or windows.shape[1:] != (self.window_samples, len(self.channels)):
            raise EthotagError(
                f"the windows are {windows.dtype} {list(windows.shape)}",
                f"Pass int16 [N, {self.window_samples}, {len(self.channels)}], 2048 per g and 16 per deg/s",
                code=ErrorCode.INVALID_ARGUMENT,
            )


@dataclass(frozen=True)
class Windows:
    """A batch of N windows.

    Attributes:
        samples: int16 ``[N, samples, channels]``.
        start_s: The time of each window's first sample.
        last_s: The time of its last sample.
        end_s: Its end, exclusive.
        epoch: Its epoch.
        starts_sequence: True unless the windower emitted the window exactly one hop after its predecessor:
            at the start, in a new epoch, and after a dropout that restarted windowing. Indexing does not
            update it.
    """

    samples: NDArray[np.int16]
    start_s: Floats
    last_s: Floats
    end_s: Floats
    epoch: Ints
    starts_sequence: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Windows:
        return Windows(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Windows]) -> Windows:
        if len(batches) == 1:
            return batches[0]
        return cls(
            *(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls))
        )


@dataclass
class WindowingStatistics:
    """The amount of input to a windower, and how much of it is covered by windows."""

    recorded_s: float = 0.0
    """From the first sample of each epoch to its last, gaps included."""
    windowed_s: float = 0.0
    saturated_values: int = 0

    @property
    def coverage(self) -> float:
        return min(self.windowed_s / self.recorded_s, 1.0) if self.recorded_s else 0.0


def _get_batch_size(spec: WindowSpec) -> int:
    return min(_BATCH_SAMPLES // spec.window_samples, _BATCH_WINDOWS)


class _SegmentWindower:
    """Extracts the windows of a segment with no gap above the dropout limit. Rows count from its start."""

    def __init__(
        self,
        spec: WindowSpec,
        resampler: Resampler,
        max_dropout_samples: int,
        statistics: WindowingStatistics,
    ) -> None:
        self._spec, self._resampler, self._max_dropout_samples = spec, resampler, max_dropout_samples
        self._statistics = statistics
        self._scaled_chunks: list[Chunk] = []  # On the kernel's scale, starting at `_first_row`
        self._pending_chunks: list[Chunk] = []  # In the source's units
        self._first_row = self._row_count = 0
        self._next_start = 0  # In samples at the model's rate
        self._sequence_next_start = -1  # The start that would continue the current sequence
        self._covered_to_s = -math.inf

    def _get_floor_row(self, sample: Any) -> Any:
        return sample * self._resampler.down // self._resampler.up

    def _get_ceiling_row(self, sample: Any) -> Any:
        return -self._get_floor_row(-sample)

    def push(self, chunk: Chunk) -> list[Windows]:
        self._pending_chunks.append(chunk)
        self._row_count += len(chunk)
        return self._extract_windows(self._row_count - self._resampler.radius)

    def finish(self) -> list[Windows]:
        return self._extract_windows(self._row_count)

    def _extract_windows(self, ready_rows: int) -> list[Windows]:
        """Return the windows whose source rows all precede `ready_rows`."""
        if self._get_ceiling_row(self._next_start + self._spec.window_samples - 1) >= ready_rows:
            return []
        buffer = Chunk.concatenate_chunks(self._scaled_chunks + self._scale_pending_chunks())
        self._pending_chunks = []
        starts = self._plan_window_starts(
            buffer, (ready_rows - 1) * self._resampler.up // self._resampler.down
        )
        batch_size = _get_batch_size(self._spec)
        batches = [
            self._build_windows(buffer, starts[first : first + batch_size])
            for first in range(0, len(starts), batch_size)
        ]
        consumed_rows = min(
            max(self._get_floor_row(self._next_start) - self._resampler.radius - self._first_row, 0),
            len(buffer),
        )
        self._scaled_chunks = (
            [buffer.slice_rows(consumed_rows, len(buffer))] if consumed_rows < len(buffer) else []
        )
        self._first_row += consumed_rows
        return batches

    def _scale_pending_chunks(self) -> list[Chunk]:
        if not self._pending_chunks:
            return []
        pending = Chunk.concatenate_chunks(self._pending_chunks)
        counts, saturated = pending.to_kernel_counts(self._spec.channels)
        self._statistics.saturated_values += saturated
        return [replace(pending, counts=counts.T)]

    def _plan_window_starts(self, buffer: Chunk, last_sample: int) -> Ints:
        """Return the starts of the windows that end by `last_sample`."""
        length, hop = self._spec.window_samples, self._spec.hop_samples
        gap_rows = (buffer.gap_rows + self._first_row).tolist()
        lost_before = [0, *buffer.gap_samples.cumsum().tolist()]
        starts = []
        while gap_rows and self._next_start + length - 1 <= last_sample:
            first_gap = bisect_right(gap_rows, self._get_floor_row(self._next_start))
            # The first gap at which the window's missing samples would exceed the limit.
            excess_gap = bisect_right(lost_before, lost_before[first_gap] + self._max_dropout_samples) - 1
            if excess_gap == len(gap_rows):
                break
            if gap_rows[excess_gap] <= self._get_ceiling_row(self._next_start + length - 1):
                self._next_start = ceil_div(gap_rows[excess_gap] * self._resampler.up, self._resampler.down)
            else:
                starts.append(self._next_start)
                self._next_start += hop
        remaining_starts = np.arange(self._next_start, last_sample - length + 2, hop)
        self._next_start += len(remaining_starts) * hop
        return np.concatenate([np.array(starts, np.int64), remaining_starts])

    def _build_windows(self, buffer: Chunk, starts: Ints) -> Windows:
        length, hop = self._spec.window_samples, self._spec.hop_samples
        first, stop = int(starts[0]), int(starts[-1]) + length
        resampled = self._resampler.apply(buffer.counts.T, self._first_row, first, stop)
        all_windows = np.lib.stride_tricks.sliding_window_view(resampled, length, axis=1)
        is_regular = bool((np.diff(starts) == hop).all())
        samples = all_windows[:, ::hop] if is_regular else all_windows[:, starts - first]

        # Interpolate the times of each window's first and last sample between source rows.
        ends = np.stack([starts, starts + length - 1])
        before, after = (
            self._get_floor_row(ends) - self._first_row,
            self._get_ceiling_row(ends) - self._first_row,
        )
        fraction = ends * self._resampler.down % self._resampler.up / self._resampler.up
        before_s = buffer.clock.get_times_s(before)
        start_s, last_s = before_s + (buffer.clock.get_times_s(after) - before_s) * fraction
        cumulative_lost = np.concatenate([[0], buffer.gap_samples.cumsum()])[
            buffer.gap_rows.searchsorted(before, "right")
        ]
        periods = (
            length - 1 + (cumulative_lost[1] - cumulative_lost[0]) * self._resampler.up / self._resampler.down
        )
        end_s = last_s + (last_s - start_s) / periods

        previous_end_s = np.concatenate([[self._covered_to_s], end_s[:-1]])
        self._statistics.windowed_s += float((end_s - np.maximum(start_s, previous_end_s)).sum())
        self._covered_to_s = end_s[-1]
        starts_sequence = starts != np.concatenate([[self._sequence_next_start], starts[:-1] + hop])
        self._sequence_next_start = int(starts[-1]) + hop
        epoch = np.full(len(starts), buffer.epoch)
        return Windows(samples.transpose(1, 2, 0), start_s, last_s, end_s, epoch, starts_sequence)


class Windower:
    """Converts chunks to windows on the kernel's scale and at the model's rate.

    Args:
        spec: The windows to produce.
        tally: The statistics object to update, by default a new one.
    """

    def __init__(self, spec: WindowSpec, tally: WindowingStatistics | None = None) -> None:
        self.spec, self.tally = spec, tally or WindowingStatistics()
        self._segment: _SegmentWindower | None = None
        self._epoch_and_signal: tuple[int, Signal] | None = None
        self._max_dropout_samples = 0
        self._recorded_to_s = 0.0

    def push(self, chunk: Chunk) -> list[Windows]:
        """Process the next samples.

        Args:
            chunk: The samples that follow those already pushed.

        Returns:
            Batches of the windows that `chunk` completes.

        Raises:
            EthotagError: The chunk's signal fails `WindowSpec.check_signal`.
        """
        if not len(chunk):
            return []
        batches = []
        if (chunk.epoch, chunk.signal) != self._epoch_and_signal:
            batches += self.finish()
            self._begin_epoch(chunk)
        end_s = float(chunk.clock.get_times_s(len(chunk) - 1)) + 1 / chunk.signal.rate_hz
        self.tally.recorded_s += end_s - self._recorded_to_s
        self._recorded_to_s = end_s

        start = 0
        long_gap_rows = []
        if len(chunk.gap_rows):
            long_gap_rows = chunk.gap_rows[chunk.gap_samples > self._max_dropout_samples].tolist()
        for stop in long_gap_rows:
            if stop > start:
                batches += self._push_to_segment(chunk.slice_rows(start, stop))
            batches += self.finish()
            start = stop
        return batches + self._push_to_segment(chunk.slice_rows(start, len(chunk)) if start else chunk)

    def finish(self) -> list[Windows]:
        """End the current segment.

        Returns:
            Batches of the windows that were waiting for the resampler's look-ahead.
        """
        segment, self._segment = self._segment, None
        return segment.finish() if segment else []

    def iter_batches(self, chunks: Iterable[Chunk]) -> Iterator[Windows]:
        """Process a whole recording.

        Args:
            chunks: The recording's chunks, in order.

        Yields:
            All windows, in batches large enough for efficient vectorised processing.

        Raises:
            EthotagError: A chunk's signal fails `WindowSpec.check_signal`.
        """
        pending_batches: list[Windows] = []
        window_count = 0
        for chunk in chunks:
            for batch in self.push(chunk):
                pending_batches.append(batch)
                window_count += len(batch)
                if 2 * window_count >= _get_batch_size(self.spec):
                    yield Windows.concatenate_batches(pending_batches)
                    pending_batches, window_count = [], 0
        pending_batches += self.finish()
        if pending_batches:
            yield Windows.concatenate_batches(pending_batches)

    def _begin_epoch(self, chunk: Chunk) -> None:
        self.spec.check_signal(chunk.signal.channels, chunk.signal.rate_hz)
        resampler = get_resampler(chunk.signal.rate_hz, self.spec.rate_hz)
        source_samples = self.spec.window_samples * resampler.down / resampler.up
        self._max_dropout_samples = compute_max_dropout_samples(source_samples)
        self._epoch_and_signal = chunk.epoch, chunk.signal
        self._recorded_to_s = float(chunk.clock.get_times_s(0))

    def _push_to_segment(self, chunk: Chunk) -> list[Windows]:
        if self._segment is None:
            resampler = get_resampler(chunk.signal.rate_hz, self.spec.rate_hz)
            self._segment = _SegmentWindower(self.spec, resampler, self._max_dropout_samples, self.tally)
        return self._segment.push(chunk)
