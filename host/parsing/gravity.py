"""Measures gravity in acceleration of an unknown unit, and infers the unit from it."""

from dataclasses import dataclass

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.parsing.units import GRAVITY_M_S2, get_unit_scale

_BLOCK_S = 4.0
_MIN_BLOCK_ROWS = 8
# Limits on the magnitude of a block's mean, as a fraction of its RMS magnitude.
_MIN_STEADY_RATIO = 0.6
_MAX_REMOVED_RATIO = 0.4
# Acceleration that varies more than this has negative values. Activity counts and absolute values have none.
_MIN_UNSIGNED_STEADY_RATIO = 0.93
_MIN_GRAVITY_G, _MAX_GRAVITY_G = 0.3, 2.9


def is_plausible_gravity(magnitude: float, unit: str) -> bool:
    """Return whether `magnitude`, in `unit`, can be the mean acceleration of a moving animal."""
    return _MIN_GRAVITY_G <= magnitude * abs(get_unit_scale("acceleration", unit) or 0) <= _MAX_GRAVITY_G


@dataclass(frozen=True)
class GravityEstimate:
    """Gravity in the unit of the samples, from their means over blocks of a few seconds."""

    magnitude: float
    is_steady: bool
    """Whether enough blocks have a mean that dominates their movement, with a consistent magnitude."""
    is_removed: bool
    """Whether the means are near zero compared with the movement."""
    is_integer: bool

    def infer_unit(self, allow_axivity_counts: bool) -> str | None:
        """Return the unit in which steady gravity measures 1 g, or None if there is no unique match."""
        if not self.is_steady:
            return None
        if 0.75 <= self.magnitude <= 1.25:
            return "g"
        if 0.8 <= self.magnitude / GRAVITY_M_S2 <= 1.2:
            return "m/s2"
        # Integers could also be raw counts at 1024 per g, so their tolerance is narrower.
        if abs(self.magnitude / 1000 - 1) <= (0.012 if self.is_integer else 0.2):
            return "mg"
        if allow_axivity_counts and self.is_integer:
            for counts_per_g in (256, 2048, 4096, 8192, 16384):
                if abs(self.magnitude / counts_per_g - 1) <= 0.15:
                    return f"1/{counts_per_g} g"
        return None


def estimate_gravity(acceleration: Floats, times_s: Floats) -> GravityEstimate:
    """Estimate gravity from ``[rows, 3]`` acceleration. No block spans a pause in `times_s`."""
    steps_s = np.diff(times_s)
    positive_steps_s = np.sort(steps_s[steps_s > 0])
    tick_s = positive_steps_s[len(positive_steps_s) // 2] if len(positive_steps_s) else 1.0
    is_pause = np.abs(steps_s) > max(_MIN_BLOCK_ROWS * tick_s, 0.9)
    period_s = float(np.abs(steps_s[~is_pause]).sum()) / len(times_s) or tick_s
    block_rows = int(min(max(_BLOCK_S / period_s, _MIN_BLOCK_ROWS), len(times_s)))
    indices = np.arange(len(times_s))
    segment_starts = np.maximum.accumulate(np.where(np.append(True, is_pause), indices, 0))
    starts = np.flatnonzero((indices - segment_starts) % block_rows == 0)
    row_counts = np.diff(starts, append=len(times_s))
    is_full = 2 * row_counts > row_counts.max()
    magnitudes = (np.linalg.norm(np.add.reduceat(acceleration, starts), axis=1) / row_counts)[is_full]
    rms = np.sqrt(np.add.reduceat(np.square(acceleration).sum(axis=1), starts) / row_counts)[is_full]
    min_ratio = _MIN_STEADY_RATIO if acceleration.min() < 0 else _MIN_UNSIGNED_STEADY_RATIO
    steady_magnitudes = magnitudes[magnitudes > min_ratio * rms]
    is_steady = 3 * len(steady_magnitudes) >= len(magnitudes)
    magnitude = float(np.median(steady_magnitudes if is_steady else magnitudes))
    return GravityEstimate(
        magnitude,
        is_steady=is_steady and bool(np.mean(np.abs(steady_magnitudes / magnitude - 1) <= 0.25) > 0.5),
        is_removed=not is_steady and bool(np.mean(magnitudes < _MAX_REMOVED_RATIO * rms) > 0.5),
        is_integer=bool(np.all(acceleration == np.rint(acceleration))),
    )
