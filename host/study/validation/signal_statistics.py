"""Whole-recording signal statistics, computed in one pass."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import ACCELERATION, Chunk, Floats
from ethotag.host.study.validation.block_statistics import MagnitudeHistogram, is_clipping_level
from ethotag.host.timebase.intervals import get_segment_intervals_s, merge_intervals

type _Hashes = NDArray[np.uint64]

_GRAVITY_WINDOW_S = 4.0
_SHINGLE_SAMPLES = 16
_MIN_SHINGLE_CHANGES = 12
_MAX_FINGERPRINTS = 30_000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing


class Extremum(NamedTuple):
    """The magnitude of a channel's maximum or minimum, and how many samples have that value."""

    magnitude: float
    sample_count: int


@dataclass
class SignalStatistics:
    """What `check_study` needs to know about the samples of one track."""

    sample_count: int = 0
    segments_s_by_epoch: dict[int, Floats] = field(default_factory=dict)
    """The recorded intervals of each epoch, without any gap."""
    recorded_s: float = 0.0
    fingerprints: _Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    """The lowest hashes of content-defined runs of samples, which a cropped or shifted copy shares."""
    saturated_count: int = 0
    """The number of values beyond a model's fixed-point range."""
    magnitudes: MagnitudeHistogram = field(default_factory=MagnitudeHistogram)
    gravity_magnitudes_g: list[float] = field(default_factory=list)
    """The magnitude of the mean acceleration in the first seconds of each chunk."""
    _extrema: dict[tuple[str, int], Extremum] = field(default_factory=dict)

    @classmethod
    def from_chunks(cls, chunks: Iterable[Chunk]) -> SignalStatistics:
        statistics = cls()
        intervals_s_by_epoch: dict[int, list[Floats]] = {}
        for chunk in chunks:
            statistics.sample_count += len(chunk)
            intervals_s = get_segment_intervals_s(chunk)
            statistics.recorded_s += float(np.diff(intervals_s).sum())
            intervals_s_by_epoch.setdefault(chunk.epoch, []).append(intervals_s)
            statistics._update_extrema(chunk)
            if set(ACCELERATION) <= set(chunk.signal.channels):
                statistics._add_acceleration(chunk)
        statistics.segments_s_by_epoch = {
            epoch: merge_intervals(np.concatenate(batches), 0)
            for epoch, batches in intervals_s_by_epoch.items()
        }
        return statistics

    def find_clipping_levels(self) -> dict[str, Extremum]:
        """Return the level of each channel that clips, with the clipped samples of both signs counted."""
        levels: dict[str, Extremum] = {}
        for (channel, _), (magnitude, sample_count) in self._extrema.items():
            if is_clipping_level(magnitude, sample_count, is_gyro=channel not in ACCELERATION):
                other_sign_count = levels[channel].sample_count if channel in levels else 0
                levels[channel] = Extremum(magnitude, sample_count + other_sign_count)
        return levels

    def _update_extrema(self, chunk: Chunk) -> None:
        signal = chunk.signal
        for channel, scale, counts in zip(
            signal.channels, signal.units_per_count, chunk.counts.T, strict=True
        ):
            for sign, peak in ((1, counts.max()), (-1, counts.min())):
                magnitude = sign * float(peak) * abs(scale)
                previous = self._extrema.get((channel, sign), Extremum(magnitude, 0))
                if magnitude >= previous.magnitude:
                    sample_count = int((counts == peak).sum())
                    if magnitude == previous.magnitude:
                        sample_count += previous.sample_count
                    self._extrema[channel, sign] = Extremum(magnitude, sample_count)

    def _add_acceleration(self, chunk: Chunk) -> None:
        counts, saturated_count = chunk.to_kernel_counts(ACCELERATION)
        self.saturated_count += saturated_count
        self.magnitudes.add_chunk(chunk)
        mean_counts = chunk.counts[: math.ceil(_GRAVITY_WINDOW_S * chunk.signal.rate_hz)].mean(axis=0)
        mean_g = (mean_counts * chunk.signal.units_per_count)[chunk.signal.find_columns(ACCELERATION)]
        self.gravity_magnitudes_g.append(float(np.linalg.norm(mean_g)))
        hashes = _hash_shingles(counts)
        if len(self.fingerprints) == _MAX_FINGERPRINTS:
            hashes = hashes[hashes < self.fingerprints[-1]]
        merged = np.sort(np.concatenate([self.fingerprints, hashes]), kind="stable")  # Faster than `union1d`.
        self.fingerprints = np.delete(merged, np.flatnonzero(merged[1:] == merged[:-1]))[:_MAX_FINGERPRINTS]


def _hash_shingles(counts: NDArray[np.int16]) -> _Hashes:
    """Hash the runs of samples that start where a sample's own hash selects it, about one in 16."""
    # The squared magnitude is invariant when axes are swapped.
    keys = np.square(counts, dtype=np.int32).sum(axis=0, dtype=np.int64).view(np.uint64)
    start_keys = keys[: max(len(keys) - _SHINGLE_SAMPLES + 1, 0)]
    start_rows = np.flatnonzero((start_keys * _HASH_MULTIPLIER) >> np.uint64(60) == 1)
    hashes = np.zeros(len(start_rows), np.uint64)
    change_counts = np.zeros(len(start_rows), np.int64)
    previous_keys = keys[start_rows]
    for offset in range(_SHINGLE_SAMPLES):
        current_keys = keys[start_rows + offset]
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ current_keys) * _HASH_MULTIPLIER
        change_counts += current_keys != previous_keys
        previous_keys = current_keys
    return hashes[change_counts >= _MIN_SHINGLE_CHANGES]  # Two sensors at rest can agree by chance.
