"""Signal quality measures that `check` and the report share: clipping, stillness and magnitude."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import (
    ACCELERATION,
    COUNTS_PER_DPS,
    COUNTS_PER_G,
    GYRO,
    INT16_MIN,
    Chunk,
    Floats,
    Ints,
)
from ethotag.host.timebase.intervals import get_row_intervals_s

# No sensor's range ends below 2 g or 125 deg/s, so a peak that repeats below these is not clipping.
_MIN_CLIPPING_LEVEL_G = 1.9
_MIN_CLIPPING_LEVEL_DPS = 120.0
_MIN_CLIPPING_REPEAT_COUNT = 3
_CLIPPED_FRACTION_OF_LEVEL = 0.99
# A detached tag records only sensor noise, which spans up to 0.08 g on an AX3. So can a lying animal, but its
# posture drifts: the mean changes between blocks by more than the noise explains.
_MAX_STILL_RANGE_G = 0.11
_MAX_STILL_DRIFT_G = 0.003
_MAX_DRIFT_TO_NOISE_RATIO = 1.2
_MAX_MAGNITUDE_SAMPLES_PER_CHUNK = 20_000
_LOG10_G_BIN_EDGES = np.linspace(-4, 5, 1801)


@dataclass(frozen=True)
class BlockStatistics:
    """Statistics of consecutive blocks of samples. Each array has one row for each block."""

    intervals_s: Floats
    sample_counts: Ints
    means_g: Floats
    """``[blocks, 3]``: the mean acceleration along x, y and z."""
    ranges_g: Floats
    """The largest peak-to-peak range among the three axes."""
    peaks_g: Floats
    peaks_dps: Floats
    """The largest absolute angular rate, or 0 without a gyroscope."""

    @classmethod
    def from_chunk(cls, chunk: Chunk, start_rows: Ints) -> BlockStatistics:
        """Summarise the blocks that begin at `start_rows`. `chunk` must have all acceleration channels."""
        signal = chunk.signal
        sample_counts = np.diff(start_rows, append=len(chunk))
        scales = np.array(signal.units_per_count)[:, None]
        minima = np.array([np.minimum.reduceat(counts, start_rows) for counts in chunk.counts.T]) * scales
        maxima = np.array([np.maximum.reduceat(counts, start_rows) for counts in chunk.counts.T]) * scales
        peaks = np.maximum(np.abs(minima), np.abs(maxima))
        axes = signal.find_columns(ACCELERATION)
        sums = [np.add.reduceat(chunk.counts[:, axis], start_rows, dtype=np.float32) for axis in axes]
        return cls(
            intervals_s=get_row_intervals_s(chunk, start_rows),
            sample_counts=sample_counts,
            means_g=(np.array(sums) * scales[axes] / sample_counts).T,
            ranges_g=np.abs(maxima - minima)[axes].max(axis=0),
            peaks_g=peaks[axes].max(axis=0),
            peaks_dps=peaks[np.isin(signal.channels, GYRO)].max(axis=0, initial=0),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[BlockStatistics]) -> BlockStatistics:
        """Join `batches`, which may be empty, in order."""
        if not batches:
            empty = np.empty(0)
            return cls(np.empty((0, 2)), np.empty(0, np.int64), np.empty((0, 3)), empty, empty, empty)
        columns = ([getattr(batch, field.name) for batch in batches] for field in fields(cls))
        return cls(*map(np.concatenate, columns))

    def find_still_blocks(self) -> NDArray[np.bool_]:
        """Return a mask of the blocks whose range and drift are explained by sensor noise."""
        drifts_g = np.abs(np.diff(self.means_g, axis=0, prepend=self.means_g[:1])).max(axis=1)
        noise_g = _MAX_DRIFT_TO_NOISE_RATIO * self.ranges_g / np.sqrt(self.sample_counts)
        return (self.ranges_g <= _MAX_STILL_RANGE_G) & (drifts_g <= np.maximum(noise_g, _MAX_STILL_DRIFT_G))

    def find_clipped_blocks(self) -> NDArray[np.bool_]:
        """Return a mask of the blocks that reach the sensor's range or a model's fixed-point range."""
        return _find_clipped(self.peaks_g, is_gyro=False) | _find_clipped(self.peaks_dps, is_gyro=True)


def is_clipping_level(peak: float, repeat_count: int, is_gyro: bool) -> bool:
    """Return whether `peak`, the largest absolute value, repeats often enough to be the sensor's limit."""
    min_level = _MIN_CLIPPING_LEVEL_DPS if is_gyro else _MIN_CLIPPING_LEVEL_G
    return repeat_count >= _MIN_CLIPPING_REPEAT_COUNT and peak >= min_level


def _find_clipped(peaks: Floats, is_gyro: bool) -> NDArray[np.bool_]:
    threshold = -INT16_MIN / (COUNTS_PER_DPS if is_gyro else COUNTS_PER_G)
    max_peak = peaks.max(initial=0)
    if is_clipping_level(max_peak, int((peaks == max_peak).sum()), is_gyro):
        threshold = min(threshold, _CLIPPED_FRACTION_OF_LEVEL * max_peak)
    return np.asarray(peaks >= threshold)


class MagnitudeHistogram:
    """A logarithmic histogram of the acceleration magnitude, with a resolution of about 1%."""

    def __init__(self) -> None:
        self._weights = np.zeros(len(_LOG10_G_BIN_EDGES) - 1)

    def add_chunk(self, chunk: Chunk) -> None:
        """Add a subsample of `chunk`, weighted to represent all of its rows."""
        stride = max(len(chunk) // _MAX_MAGNITUDE_SAMPLES_PER_CHUNK, 1)
        values = chunk.counts[::stride] * np.array(chunk.signal.units_per_count)
        magnitudes_g = np.linalg.norm(values[:, chunk.signal.find_columns(ACCELERATION)], axis=1)
        bin_counts, _ = np.histogram(np.log10(magnitudes_g.clip(2e-4, 5e4)), _LOG10_G_BIN_EDGES)
        self._weights += bin_counts * (len(chunk) / len(values))

    def get_quantile_g(self, quantile: float) -> float | None:
        """Return the magnitude at `quantile`, or None if the histogram is empty."""
        cumulative_weights = self._weights.cumsum()
        if not cumulative_weights[-1]:
            return None
        index = np.searchsorted(cumulative_weights, cumulative_weights[-1] * quantile)
        return round(float(10 ** _LOG10_G_BIN_EDGES[index : index + 2].mean()), 2)
