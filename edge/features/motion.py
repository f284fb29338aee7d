"""The default features: posture, and the amplitude, rhythm and shape of movement.

There are no angles, so no feature is discontinuous when a tag rotates. Most amplitudes are sums of absolute
differences, which need no multiplication and are robust to a single impact.
docs/default-model.md lists every feature.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

from ethotag.edge.features.definition import CLASSIFIER_INPUT_MAX, Feature, Window
from ethotag.edge.features.statistics import (
    GAIN,
    ONE,
    correlation,
    covariance,
    crossings,
    deviation,
    ratio,
)
from ethotag.edge.kernel.maths import clip, diff, divide, mean
from ethotag.edge.kernel.ops import Value, isqrt, maximum, minimum, sort
from ethotag.edge.signals.samples import ACCELERATION, GYRO, INT16_MAX, INT16_MIN, get_kernel_counts_per_unit

_PERCENTILES = (10, 25, 50, 75, 90)
# Octaves are added until the sample period reaches one second, within these limits.
_MIN_OCTAVES, _MAX_OCTAVES = 4, 8
_MIN_OCTAVE_SAMPLES = 6
_LOOP_LAG_S = 0.12
_MAX_RATIO = 256


def motion(window: Window) -> Iterator[Feature]:
    """Define the ``motion`` feature set."""
    means = [mean(window[name], GAIN) for name in ACCELERATION]
    gravity = isqrt(_sum_values([component * component for component in means]))
    up = [ratio(component, gravity) for component in means]
    yield Feature("gravity", gravity, get_kernel_counts_per_unit("ax") * GAIN)
    for letter, component in zip("xyz", up, strict=True):
        yield Feature(f"up_{letter}", component, ONE)
    for names in (ACCELERATION, GYRO):
        if set(names) <= set(window.spec.channels):
            yield from _SensorFeatures(window, names, up).iter_features()


def _sum_values(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def _make_ratio_feature(name: str, numerator: Value, denominator: Value, scale: float = 1) -> Feature:
    """Return `scale` times a ratio of amplitudes. `scale` goes into the unit, which saves a division."""
    return Feature(name, minimum(numerator * ONE // (denominator + 1), _MAX_RATIO * ONE), ONE / scale)


class _SeriesStatistics:
    """A series and the statistics of it that several features use."""

    def __init__(self, name: str, values: Value) -> None:
        self.name, self.values = name, values
        self.sd = deviation(values)
        self.differences = diff(values)
        self.total_variation = abs(self.differences).sum()


class _SensorFeatures:
    """The features of an accelerometer or a gyro. Their names start with ``a`` or ``g``."""

    def __init__(self, window: Window, names: Sequence[str], up: Sequence[Value]) -> None:
        self._prefix, self._counts_per_unit = names[0][0], get_kernel_counts_per_unit(names[0])
        self._sample_count, self._rate_hz = window.spec.window_samples, window.spec.rate_hz
        axes = [window[name] for name in names]
        self._axes = list(map(_SeriesStatistics, names, axes, strict=False))
        projection = divide(
            _sum_values([axis * component for axis, component in zip(axes, up, strict=True)]), ONE
        )
        self._vertical = _SeriesStatistics(f"{self._prefix}v", clip(projection, INT16_MIN, INT16_MAX))
        self._magnitude = _SeriesStatistics(
            f"{self._prefix}m", isqrt(_sum_values([axis * axis for axis in axes]))
        )
        self._sd = isqrt(_sum_values([axis.sd * axis.sd for axis in self._axes]))

    def iter_features(self) -> Iterator[Feature]:
        yield from self._iter_posture_features()
        yield from self._iter_dispersion_features()
        yield from self._iter_jerk_features()
        yield from self._iter_octave_features()
        yield from self._iter_coupling_features()

    def _make_mean_feature(self, name: str, total: Value, count: int) -> Feature:
        """Return a mean: `total` with `count` folded into the unit, shifted to fit a classifier's input."""
        dropped_bits = (max(-total.low, total.high) // (CLASSIFIER_INPUT_MAX + 1)).bit_length()
        return Feature(name, total >> dropped_bits, self._counts_per_unit * count / 2**dropped_bits)

    def _iter_posture_features(self) -> Iterator[Feature]:
        """Yield posture features. Tree splits are axis-aligned, so the diagonals are included."""
        signals = [*self._axes, self._vertical, self._magnitude]
        series = [(signal.name, signal.values, signal.values.sum()) for signal in signals]
        for (a, a_values, a_sum), (b, b_values, b_sum) in combinations(series[:3], 2):
            series.append((f"{a}_plus_{b}", a_values + b_values, a_sum + b_sum))
            series.append((f"{a}_minus_{b}", a_values - b_values, a_sum - b_sum))
        for name, values, total in series:
            yield self._make_mean_feature(f"{name}_mean", total, self._sample_count)
            yield Feature(f"{name}_min", values.min(), self._counts_per_unit)
            yield Feature(f"{name}_max", values.max(), self._counts_per_unit)

    def _iter_dispersion_features(self) -> Iterator[Feature]:
        n, prefix = self._sample_count, self._prefix
        yield Feature(f"{prefix}_sd", self._sd, self._counts_per_unit * GAIN)
        for signal in (*self._axes, self._vertical, self._magnitude):
            yield Feature(f"{signal.name}_sd", signal.sd, self._counts_per_unit * GAIN)
            yield self._make_mean_feature(f"{signal.name}_step", signal.total_variation, n - 1)
            yield Feature(f"{signal.name}_crossings", crossings(signal.values))
        for signal in (self._vertical, self._magnitude):
            yield _make_ratio_feature(f"{signal.name}_sd_share", signal.sd, self._sd)
            yield _make_ratio_feature(
                f"{signal.name}_roughness", signal.total_variation * GAIN // (n - 1), signal.sd
            )

    def _iter_jerk_features(self) -> Iterator[Feature]:
        """Yield features of steady versus bursty movement. Jerk is the L1 norm of the first difference."""
        name, count = f"{self._prefix}_jerk", self._sample_count - 1
        total_variation = _sum_values([axis.total_variation for axis in self._axes])
        sorted_jerk = sort(_sum_values([abs(axis.differences) for axis in self._axes]))
        percentiles = {percent: sorted_jerk[count * percent // 100] for percent in _PERCENTILES}
        yield self._make_mean_feature(f"{name}_mean", total_variation, count)
        for percent, value in percentiles.items():
            yield Feature(f"{name}_p{percent}", value, self._counts_per_unit)
        yield _make_ratio_feature(f"{name}_evenness", percentiles[25] * GAIN, percentiles[90] * GAIN)
        yield _make_ratio_feature(f"{name}_median_roughness", percentiles[50] * GAIN, self._sd)
        yield _make_ratio_feature(f"{self._prefix}_roughness", total_variation * GAIN // count, self._sd)
        yield _make_ratio_feature(
            f"{self._magnitude.name}_step_share", self._magnitude.total_variation, total_variation
        )

        second_differences = _sum_values([abs(diff(axis.differences)) for axis in self._axes])
        size = max(second_differences.length // 4, 1)
        min_quarter, *quarters = [
            second_differences[i * size : (i + 1) * size].sum()
            for i in range(min(second_differences.length, 4))
        ]
        max_quarter = min_quarter
        for quarter in quarters:
            min_quarter, max_quarter = minimum(min_quarter, quarter), maximum(max_quarter, quarter)
        yield self._make_mean_feature(f"{self._prefix}_calmest_quarter", min_quarter, size)
        yield self._make_mean_feature(f"{self._prefix}_busiest_quarter", max_quarter, size)
        yield _make_ratio_feature(f"{self._prefix}_steadiness", min_quarter, max_quarter)

    def _iter_octave_features(self) -> Iterator[Feature]:
        """Yield a low-cost spectrum: the amplitude of the second difference as the rate is halved."""
        series, previous_octave = [axis.values for axis in self._axes], None
        names = [*(axis.name for axis in self._axes), self._prefix]
        for octave in range(_MAX_OCTAVES):
            count = (series[0].length - 2) << octave
            amplitudes = [abs(diff(diff(values))).sum() for values in series]
            total = _sum_values(amplitudes)
            amplitudes.append(total)
            name = f"{self._prefix}_octave{octave}"
            yield self._make_mean_feature(name, total, count)
            yield _make_ratio_feature(f"{name}_roughness", total * GAIN // count, self._sd)
            if octave < 2:
                for axis, size in zip(self._axes, amplitudes, strict=False):
                    yield _make_ratio_feature(f"{axis.name}_octave{octave}_share", size, total)
            if previous_octave is not None:
                previous_amplitudes, previous_count = previous_octave
                for name, size, previous_amplitude in zip(
                    names, amplitudes, previous_amplitudes, strict=True
                ):
                    yield _make_ratio_feature(
                        f"{name}_octave{octave}_slope", size, previous_amplitude, previous_count / count
                    )
            reached_one_hz = octave + 1 >= _MIN_OCTAVES and 2 ** (octave + 1) >= self._rate_hz
            if reached_one_hz or series[0].length // 2 < _MIN_OCTAVE_SAMPLES:
                return
            series, previous_octave = [values[:-1:2] + values[1::2] for values in series], (amplitudes, count)

    def _iter_coupling_features(self) -> Iterator[Feature]:
        """Yield features of axis pairs: in-phase movement, and phase-shifted movement that traces a loop."""
        slow_lag = min(max(round(_LOOP_LAG_S * self._rate_hz), 3), (self._sample_count - 2) // 2)
        for a, b in combinations(self._axes, 2):
            pair = f"{a.name}_{b.name}"
            yield _make_ratio_feature(
                f"{pair}_in_step",
                abs(a.differences + b.differences).sum(),
                abs(a.differences - b.differences).sum(),
            )
            for name, lag in (("loop", 1), ("slow_loop", slow_lag)):
                swept_area = covariance(a.values[lag:-lag], diff(b.values, 2 * lag))
                yield Feature(f"{pair}_{name}", ratio(swept_area, a.sd * b.sd, _MAX_RATIO), ONE)
        for axis in self._axes:
            name = f"{axis.name}_{self._magnitude.name}_corr"
            yield Feature(name, correlation(axis.values, self._magnitude.values), ONE)
