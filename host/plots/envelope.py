"""Min-max decimation, which reduces a recording of any length to what a plot can show."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Chunk, Floats, Ints, Signal

TIME_COLUMN = -1
"""The column of an envelope's arrays that follows the channels, and holds the sample time."""
_MAX_BIN_COUNT = 2400
_MAX_GAP_SAMPLES = 2.5


class EnvelopeCurves(NamedTuple):
    minima: Floats
    means: Floats
    maxima: Floats


@dataclass(frozen=True)
class Envelope:
    """Statistics of time bins. Arrays are ``[bins, channels + 1]``; `sample_counts` is ``[bins, 1]``."""

    bin_width_s: float
    minima: Floats
    maxima: Floats
    sums: Floats
    sample_counts: Floats

    @property
    def time_range_s(self) -> tuple[float, float]:
        return float(self.minima[:, TIME_COLUMN].min()), float(self.maxima[:, TIME_COLUMN].max())

    def compute_curves(self, rate_hz: float) -> EnvelopeCurves:
        """Return the curves to draw, with a row of NaN wherever samples are missing or time steps back."""
        gaps_s = self.minima[1:, TIME_COLUMN] - self.maxima[:-1, TIME_COLUMN]
        max_gap_s = max(self.bin_width_s, _MAX_GAP_SAMPLES / rate_hz)
        break_rows = np.flatnonzero((gaps_s < 0) | (gaps_s > max_gap_s)) + 1
        curves = self.minima, self.sums / self.sample_counts, self.maxima
        return EnvelopeCurves(*(np.insert(curve, break_rows, np.nan, axis=0) for curve in curves))

    def append_bins(self, other: Envelope) -> Envelope:
        """Return these bins followed by those of `other`, with the bin width of `other`."""
        return Envelope(
            other.bin_width_s,
            np.concatenate([self.minima, other.minima]),
            np.concatenate([self.maxima, other.maxima]),
            np.concatenate([self.sums, other.sums]),
            np.concatenate([self.sample_counts, other.sample_counts]),
        )

    def merge_bins(self, bin_width_s: float) -> Envelope:
        start_rows = _find_bin_start_rows(self.minima[:, TIME_COLUMN], bin_width_s)
        return Envelope(
            bin_width_s,
            np.minimum.reduceat(self.minima, start_rows),
            np.maximum.reduceat(self.maxima, start_rows),
            np.add.reduceat(self.sums, start_rows),
            np.add.reduceat(self.sample_counts, start_rows),
        )


def compute_envelope(chunks: Iterable[Chunk], signal: Signal) -> Envelope | None:
    """Reduce `chunks` in one pass, doubling the bin width as needed. Returns None if there are none."""
    envelope: Envelope | None = None
    for chunk in chunks:
        bin_width_s = envelope.bin_width_s if envelope else 2.0 ** math.floor(math.log2(0.5 / signal.rate_hz))
        while len(chunk) / chunk.signal.rate_hz / bin_width_s > 2 * _MAX_BIN_COUNT:
            bin_width_s *= 2
        chunk_envelope = _compute_chunk_envelope(chunk, signal, bin_width_s)
        envelope = envelope.append_bins(chunk_envelope) if envelope else chunk_envelope
        envelope = envelope.merge_bins(bin_width_s)
        while len(envelope.sample_counts) > _MAX_BIN_COUNT:
            envelope = envelope.merge_bins(2 * envelope.bin_width_s)
    return envelope


def _find_bin_start_rows(times_s: Floats, bin_width_s: float) -> Ints:
    return np.flatnonzero(np.diff(np.floor(times_s / bin_width_s), prepend=np.nan))


def _compute_chunk_envelope(chunk: Chunk, signal: Signal, bin_width_s: float) -> Envelope:
    """Bin `chunk` in physical units. A channel of `signal` that it lacks is NaN."""
    times_s = chunk.times_s()
    start_rows = _find_bin_start_rows(times_s, bin_width_s)
    minima, maxima, sums = np.full((3, len(start_rows), len(signal.channels) + 1), np.nan)
    columns = [(TIME_COLUMN, times_s, 1.0)] + [
        (signal.channels.index(name), chunk.counts[:, index], chunk.signal.units_per_count[index])
        for index, name in enumerate(chunk.signal.channels)
        if name in signal.channels
    ]
    for column, values, scale in columns:
        low = np.minimum.reduceat(values, start_rows) * scale
        high = np.maximum.reduceat(values, start_rows) * scale
        minima[:, column], maxima[:, column] = (low, high) if scale > 0 else (high, low)
        sums[:, column] = np.add.reduceat(values, start_rows, dtype=np.float64) * scale
    sample_counts = np.diff(start_rows, append=len(chunk))[:, None].astype(np.float64)
    return Envelope(bin_width_s, minima, maxima, sums, sample_counts)
