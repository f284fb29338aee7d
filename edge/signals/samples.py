"""The sample, channel and clock types that files, devices and models share.

Acceleration (``ax ay az``) is in g and angular rate (``gx gy gz``) in deg/s. Times are float seconds; for a
dated source they count the device's wall clock from 1970-01-01, with no time zone. Intervals are half-open.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ethotag.edge.errors import ErrorCode, EthotagError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

ACCELERATION = ("ax", "ay", "az")
GYRO = ("gx", "gy", "gz")
CHANNELS = ACCELERATION + GYRO

# The kernel's fixed-point scale, the same for every device: int16 spans 16 g and 2048 deg/s.
COUNTS_PER_G = 2048
COUNTS_PER_DPS = 16
INT16_MIN, INT16_MAX = -32768, 32767
_MIN_LONG_CHUNK_ROWS = 10_000


def get_kernel_counts_per_unit(channel: str) -> int:
    return COUNTS_PER_G if channel in ACCELERATION else COUNTS_PER_DPS


def find_channel_indices(available: Sequence[str], required: Sequence[str]) -> list[int]:
    """Return the index in `available` of each `required` channel, or raise if one is missing."""
    missing = [name for name in required if name not in available]
    if missing:
        raise EthotagError(
            f"{', '.join(missing)} needed, but the data has only {', '.join(available)}",
            f"Use a model trained on the channels {','.join(available)}",
            code=ErrorCode.INCOMPATIBLE_SIGNAL,
        )
    return [available.index(name) for name in required]


@dataclass(frozen=True)
class Signal:
    """Describes the columns of a chunk.

    Attributes:
        channels: The channel name of each column.
        rate_hz: The nominal sample rate. The chunk's clock has the actual times.
        units_per_count: For each column, the g or deg/s of one count.
        is_remapped: Whether an axis mapping has been applied, so that a model's default axes must not be.
    """

    channels: tuple[str, ...]
    rate_hz: float
    units_per_count: tuple[float, ...]
    is_remapped: bool = field(default=False, compare=False, repr=False)

    def find_columns(self, channels: Sequence[str]) -> list[int]:
        """Look up columns by channel name.

        Args:
            channels: The channel names.

        Returns:
            The column index of each channel.

        Raises:
            EthotagError: The signal lacks one of `channels`.
        """
        return find_channel_indices(self.channels, channels)


@dataclass(frozen=True)
class Clock:
    """Maps the rows of a chunk to times, by linear interpolation between anchors.

    Attributes:
        times_s: The time of each anchor.
        rows: The row of each anchor, increasing and spanning at least the first to the last row. The rows on
            both sides of a gap are anchors. If None, every row is an anchor.
    """

    times_s: Floats
    rows: Floats | None = None

    @classmethod
    def even(cls, start_s: float, rate_hz: float, samples: int) -> Clock:
        """Create a clock with a constant rate.

        Args:
            start_s: The time of the first row.
            rate_hz: The sample rate.
            samples: The number of rows.

        Returns:
            The clock.
        """
        return cls(np.array([start_s, start_s + samples / rate_hz]), np.array([0.0, samples]))

    def get_times_s(self, rows: ArrayLike) -> Floats:
        """Look up times.

        Args:
            rows: Integer row indices.

        Returns:
            The time of each row.
        """
        if self.rows is None:
            return self.times_s[np.asarray(rows, np.int64)]
        return np.asarray(np.interp(np.asarray(rows, np.float64), self.rows, self.times_s))

    def slice_rows(self, start: int, stop: int) -> Clock:
        """Slice the clock.

        Args:
            start: The first row.
            stop: The end row, exclusive.

        Returns:
            A clock whose row 0 is `start`.
        """
        if self.rows is None:
            return Clock(self.times_s[start:stop])
        first = max(int(np.searchsorted(self.rows, start, "right")) - 1, 0)
        last = int(np.searchsorted(self.rows, stop - 1)) + 1
        return Clock(self.times_s[first:last], self.rows[first:last] - start)

    def get_anchors(self, samples: int) -> tuple[Floats, Floats]:
        """Clip the anchors to a chunk.

        Args:
            samples: The number of rows in the chunk.

        Returns:
            The rows and times of anchors that span exactly the first to the last row.
        """
        if self.rows is None:
            return np.arange(samples, dtype=np.float64), self.times_s
        inner_rows = self.rows[(self.rows > 0) & (self.rows < samples - 1)]
        rows = np.concatenate([[0.0], inner_rows, [samples - 1.0]])[:samples]
        return rows, self.get_times_s(rows)


@dataclass(frozen=True)
class Chunk:
    """One or more consecutive delivered samples, from a file or a live stream.

    Attributes:
        signal: The meaning of the columns.
        counts: ``[rows, channels]`` in the device's integers (or the file's finite floats). Any memory order
            works; column-major is fastest.
        clock: The time of each row. Times never decrease within an epoch.
        epoch: Increases whenever continuity is lost: at a restart, a backward clock step, a new connection or
            a change of `signal`.
        gap_rows: The rows that follow a gap. Row 0 may be one.
        gap_samples: The number of samples missing before each of `gap_rows`.
    """

    signal: Signal
    counts: NDArray[Any]
    clock: Clock
    epoch: int = 0
    gap_rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    gap_samples: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    def times_s(self) -> Floats:
        """Compute the sample times.

        Returns:
            The time of each row.
        """
        rows, anchor_times_s = self.clock.rows, self.clock.times_s
        if rows is None or len(self) < _MIN_LONG_CHUNK_ROWS:
            return self.clock.get_times_s(np.arange(len(self)))
        # Consecutive rows need no search for their anchors, which halves the time of `np.interp`.
        row_counts = np.diff(np.ceil(rows).clip(0, len(self)).astype(np.int64), append=len(self))
        times_s = np.arange(len(self), dtype=np.float64)
        times_s -= rows.repeat(row_counts)
        times_s *= np.append(np.diff(anchor_times_s) / np.diff(rows), 0).repeat(row_counts)
        times_s += anchor_times_s.repeat(row_counts)
        return times_s

    def values(self) -> Floats:
        """Convert the counts to physical units.

        Returns:
            ``[rows, channels]`` in g and deg/s.
        """
        return np.asarray(self.counts * np.array(self.signal.units_per_count), np.float64)

    def lost_before(self) -> Ints:
        """Expand the gap list.

        Returns:
            The number of samples missing immediately before each row.
        """
        lost_samples = np.zeros(len(self), np.int64)
        lost_samples[self.gap_rows] = self.gap_samples
        return lost_samples

    def slice_rows(self, start: int, stop: int) -> Chunk:
        """Slice the chunk.

        Args:
            start: The first row.
            stop: The end row, exclusive.

        Returns:
            Those rows, with the gaps that precede them.
        """
        gap_rows, gap_samples = self.gap_rows, self.gap_samples
        if len(gap_rows):  # Fast path: a replay slices millions of packets, nearly all without gaps.
            gaps = slice(*gap_rows.searchsorted((start, stop)))
            gap_rows, gap_samples = gap_rows[gaps] - start, gap_samples[gaps]
        clock = self.clock.slice_rows(start, stop)
        return Chunk(self.signal, self.counts[start:stop], clock, self.epoch, gap_rows, gap_samples)

    @classmethod
    def concatenate_chunks(cls, chunks: Sequence[Chunk]) -> Chunk:
        """Concatenate chunks.

        Args:
            chunks: One or more consecutive chunks of the same epoch.

        Returns:
            A chunk with all their rows.
        """
        if len(chunks) == 1:
            return chunks[0]
        offsets = list(accumulate(map(len, chunks[:-1]), initial=0))
        if all(chunk.clock.rows is None for chunk in chunks):
            clock = Clock(np.concatenate([chunk.clock.times_s for chunk in chunks]))
        else:
            rows, times_s = zip(*(chunk.clock.get_anchors(len(chunk)) for chunk in chunks), strict=True)
            clock = Clock(
                np.concatenate(times_s), np.concatenate(list(map(np.add, rows, offsets, strict=False)))
            )
        first = chunks[0]
        shape = (offsets[-1] + len(chunks[-1]), first.counts.shape[1])
        counts = np.empty(shape, np.result_type(*{chunk.counts.dtype for chunk in chunks}), order="F")
        np.concatenate([chunk.counts for chunk in chunks], out=counts)
        chunks_with_gaps = [
            (chunk, offset) for chunk, offset in zip(chunks, offsets, strict=True) if len(chunk.gap_rows)
        ]
        chunks_with_gaps = chunks_with_gaps or [(first, 0)]
        gap_rows = np.concatenate([chunk.gap_rows + offset for chunk, offset in chunks_with_gaps])
        gap_samples = np.concatenate([chunk.gap_samples for chunk, _ in chunks_with_gaps])
        return cls(first.signal, counts, clock, first.epoch, gap_rows, gap_samples)

    def to_kernel_counts(self, channels: Sequence[str]) -> tuple[NDArray[np.int16], int]:
        """Convert channels to the kernel's scale: 2048 per g and 16 per deg/s.

        Args:
            channels: The channel names.

        Returns:
            int16 ``[channels, rows]``, and the number of values that were saturated.

        Raises:
            EthotagError: The signal lacks one of `channels`.
        """
        scaled = np.empty((len(channels), len(self)), np.int16)
        saturated = 0
        for out, name, column in zip(scaled, channels, self.signal.find_columns(channels), strict=True):
            counts = self.counts[:, column]
            gain = self.signal.units_per_count[column] * get_kernel_counts_per_unit(name)
            low, high = sorted((float(counts.min()) * gain, float(counts.max()) * gain))
            fits_int16 = low >= INT16_MIN and high <= INT16_MAX
            if fits_int16 and counts.dtype == np.int16 and gain == int(gain) and abs(gain) <= INT16_MAX:
                np.multiply(counts, int(gain), out=out)
                continue
            # An int16 times a gain of 8 significant bits, as an AX6's are, is exact in float32.
            is_float32_exact = counts.dtype == np.int16 and abs(gain.as_integer_ratio()[0]) < 256
            rounded = np.multiply(counts, gain, dtype=np.float32 if is_float32_exact else np.float64)
            np.rint(rounded, out=rounded)
            if not fits_int16:
                saturated += int(np.count_nonzero((rounded < INT16_MIN) | (rounded > INT16_MAX)))
                rounded = rounded.clip(INT16_MIN, INT16_MAX)
            out[:] = rounded
        return scaled, saturated
