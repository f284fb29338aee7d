"""Generates a synthetic cow's bouts and collar signal.

The parameters are invented to give a plausible learning problem. They do not model real cattle.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil, cos, radians, sin, tau

import numpy as np
from numpy.typing import NDArray

from ethotag.host.timebase.bouts import Bout

SignalBlock = NDArray[np.float32]

_MIN_BOUT_S = 12
_NOISE_SAMPLES = 1 << 18
_NOISE_BURST_INTERVAL_S = 90
_DPS_PER_G = 120  # The neck's angular rate for each g of dynamic acceleration.


@dataclass(frozen=True)
class BehaviourParameters:
    """The signal parameters of one behaviour."""

    median_bout_s: float
    pitch_deg: float
    """The neck pitch, which is negative with the head down."""
    lean_deg: float
    sway_deg: float
    rhythm_hz: float
    """The frequency of licking, chewing or breathing."""
    rhythm_g: tuple[float, float, float]
    noise_g: float


BEHAVIOURS = {
    "licking": BehaviourParameters(40, -24, 0, 4, 1.5, (0.13, 0.04, 0.07), 0.045),
    "eating": BehaviourParameters(70, -33, 0, 9, 1.0, (0.11, 0.09, 0.08), 0.075),
    "standing": BehaviourParameters(55, 0, 0, 4, 0.6, (0.016, 0.016, 0.01), 0.026),
    "lying": BehaviourParameters(95, 8, 15, 1.6, 0.45, (0.006, 0.006, 0.012), 0.012),
}


@dataclass(frozen=True)
class AnimalTraits:
    """The parameters that vary between animals and collars."""

    collar_pitch_deg: float = 0
    collar_roll_deg: float = 0
    gain: float = 1
    """The sensor's gain."""
    amplitude_factor: float = 1
    frequency_factor: float = 1
    rate_ratio: float = 1
    """The sensor's true rate divided by its nominal rate."""

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> AnimalTraits:
        lows, highs = (-7, -10, 0.98, 0.85, 0.88, 0.985), (7, 10, 1.02, 1.2, 1.12, 1.007)
        return cls(*rng.uniform(lows, highs).tolist())


def generate_bout_schedule(
    duration_s: float, rng: np.random.Generator, bout_length_factor: float = 1
) -> list[Bout]:
    """Return bouts from 0 to `duration_s`, in shuffled rounds so that a short log has every behaviour."""
    bouts: list[Bout] = []
    time_s = 0.0
    while time_s < duration_s:
        for label in rng.permutation(list(BEHAVIOURS)).tolist():
            if time_s < duration_s and not (bouts and bouts[-1].label == label):
                length_s = BEHAVIOURS[label].median_bout_s * bout_length_factor * rng.lognormal(sigma=0.55)
                end_s = min(time_s + max(length_s, _MIN_BOUT_S), duration_s)
                bouts.append(Bout(time_s, end_s, label))
                time_s = end_s
    return bouts


def generate_motion(
    bouts: Iterable[Bout], animal: AnimalTraits, rate_hz: float, rng: np.random.Generator, gyro: bool = False
) -> Iterator[SignalBlock]:
    """Yield ``[rows, channels]`` blocks in g and deg/s that cover `bouts`. `rate_hz` is the true rate."""
    # Blocks reuse slices of one noise buffer, because drawing noise would dominate the run time.
    noise = rng.standard_normal((6 if gyro else 3, _NOISE_SAMPLES), np.float32)
    for bout in bouts:
        remaining_rows = ceil(bout.end_s * rate_hz) - ceil(bout.start_s * rate_hz)
        while remaining_rows:
            row_count = min(remaining_rows, _NOISE_SAMPLES // 4)
            offset = rng.integers(_NOISE_SAMPLES - row_count)
            block_noise = noise[:, offset : offset + row_count]
            yield _generate_block(BEHAVIOURS[bout.label], animal, rate_hz, block_noise, rng).T
            remaining_rows -= row_count


def _generate_block(
    behaviour: BehaviourParameters,
    animal: AnimalTraits,
    rate_hz: float,
    noise: SignalBlock,
    rng: np.random.Generator,
) -> SignalBlock:
    """Return gravity plus a periodic component plus scaled `noise`, as ``[channels, rows]``."""
    times_s = np.arange(noise.shape[1], dtype=np.float32) / np.float32(rate_hz)

    def generate_drift(period_s: float) -> SignalBlock:
        """Return a slow sinusoid with a random phase and a period near `period_s`."""
        return np.asarray(np.sin(times_s * (tau / period_s / rng.lognormal(sigma=0.3)) + rng.uniform(0, tau)))

    amplitude = (1 + 0.35 * generate_drift(23)) * (animal.amplitude_factor * rng.lognormal(sigma=0.15))
    phase = times_s * (
        tau * behaviour.rhythm_hz * animal.frequency_factor * rng.lognormal(sigma=0.08)
    ) + 2 * generate_drift(11)
    rhythm = (np.sin(phase) + 0.3 * np.sin(2 * phase)) * amplitude
    noise_scale_g = behaviour.noise_g * amplitude
    for start in rng.integers(len(noise_scale_g), size=rng.poisson(times_s[-1] / _NOISE_BURST_INTERVAL_S)):
        noise_scale_g[start : start + int(rng.uniform(0.5, 2) * rate_hz)] += rng.uniform(0.02, 0.15)

    lean_deg = behaviour.lean_deg * (1 if rng.random() < 0.5 else -1)
    pitch = radians(behaviour.pitch_deg + animal.collar_pitch_deg + rng.normal(0, 4))
    roll = radians(lean_deg + animal.collar_roll_deg + rng.normal(0, 3))
    pitches, rolls = (angle + radians(behaviour.sway_deg) * generate_drift(17) for angle in (pitch, roll))
    pitch_cosines = np.cos(pitches)
    gravity = (np.sin(pitches), pitch_cosines * np.sin(rolls), pitch_cosines * np.cos(rolls))
    x_g, y_g, z_g = behaviour.rhythm_g
    rhythm_g = (x_g, y_g * cos(roll) + z_g * sin(roll), z_g * cos(roll) - y_g * sin(roll))

    values: SignalBlock = np.multiply(noise, noise_scale_g, dtype=np.float32)
    for axis in range(3):
        values[axis] += gravity[axis] + rhythm_g[axis] * rhythm
    if len(values) > 3:
        values[3:] += np.array([[y_g], [x_g], [z_g]], np.float32) * (np.cos(phase) * amplitude)
        values[3:] *= _DPS_PER_G
    values *= animal.gain
    return values
