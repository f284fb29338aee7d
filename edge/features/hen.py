"""The `hen` set: our reconstruction of the features in the hen paper on active learning.

The paper names mean, SD, variance, entropy, moving average, Pearson correlation and frequency features, but
our copy lacks its table of them. So the definitions are ours, and so are the additions. docs/features.md
lists them with their precision.

A window of more than 128 samples is split into the fewest equal segments of at most 128, and their spectra
are averaged (Bartlett's method), so no DFT table exceeds 16,384 entries.
"""

import math
from collections.abc import Iterator
from itertools import combinations, pairwise

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features import statistics
from ethotag.edge.features.definition import Feature, Window
from ethotag.edge.features.spectrum import DFT_OUTPUT_SCALE, compute_power_spectrum, find_peak_bin
from ethotag.edge.features.statistics import GAIN, ONE
from ethotag.edge.kernel.maths import approximate, clip, divide, log2, mean
from ethotag.edge.kernel.ops import Value, isqrt, maximum, sort
from ethotag.edge.signals.samples import ACCELERATION, GYRO, get_kernel_counts_per_unit
from ethotag.edge.system.arithmetic import ceil_div

MIN_SAMPLES = 16
_MAX_SEGMENT_SAMPLES = 128
_HISTOGRAM_BINS = 8
_SMOOTHING_SAMPLES = 5
# Variances are divided by this, so that they saturate a classifier's input only at 64 g^2.
_VARIANCE_DIVISOR = 16
_PROBABILITY_BITS = 16


def hen(window: Window) -> Iterator[Feature]:
    """Define the ``hen`` feature set."""
    spec = window.spec
    if spec.window_samples < MIN_SAMPLES:
        raise EthotagError(
            f"the hen features need {MIN_SAMPLES} samples, and the window holds {spec.window_samples}",
            "Increase `window_s`",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    for sensor in (ACCELERATION, GYRO):
        signals = {name: window[name] for name in sensor if name in spec.channels}
        for a, b in combinations(signals, 2):
            yield Feature(f"{a}_{b}_corr", statistics.correlation(signals[a], signals[b]), ONE)
        if len(signals) == len(sensor):
            x, y, z = signals.values()
            signals[f"{sensor[0][0]}m"] = (isqrt((x * x + y * y + z * z) * 4) + 1) >> 1
        counts_per_unit = get_kernel_counts_per_unit(sensor[0])
        for signal, values in signals.items():
            for name, value, scale in (
                *_iter_time_features(values, counts_per_unit),
                *_iter_frequency_features(values, counts_per_unit, spec.rate_hz),
            ):
                yield Feature(f"{signal}_{name}", value, scale)


def _iter_time_features(values: Value, counts_per_unit: int) -> Iterator[tuple[str, Value, float]]:
    yield "mean", mean(values, GAIN), counts_per_unit * GAIN
    yield "sd", statistics.deviation(values), counts_per_unit * GAIN
    yield (
        "var",
        divide(statistics.covariance(values, values), GAIN**2 * _VARIANCE_DIVISOR),
        counts_per_unit**2 / _VARIANCE_DIVISOR,
    )
    yield "min", values.min(), counts_per_unit
    for quarter, name in enumerate(("q1", "median", "q3"), 1):
        yield name, sort(values)[(values.length - 1) * quarter // 4], counts_per_unit
    yield "max", values.max(), counts_per_unit
    yield "skewness", statistics.skewness(values), ONE
    yield "kurtosis", statistics.kurtosis(values), ONE
    yield "crossings", statistics.crossings(values), 1
    yield "entropy", _compute_histogram_entropy(values), ONE
    length = values.length - _SMOOTHING_SAMPLES + 1
    total = sum((values[lag : lag + length] for lag in range(1, _SMOOTHING_SAMPLES)), values[:length])
    yield "ma_sd", statistics.deviation(divide(total, _SMOOTHING_SAMPLES)), counts_per_unit * GAIN


def _compute_histogram_entropy(values: Value) -> Value:
    n, lowest = values.length, values.min()
    scaled, width = (values - lowest) * _HISTOGRAM_BINS, values.max() - lowest
    cumulative_counts = [(scaled < width * edge).sum() for edge in range(1, _HISTOGRAM_BINS)]
    counts = [
        cumulative_counts[0],
        *(upper - lower for lower, upper in pairwise(cumulative_counts)),
        n - cumulative_counts[-1],
    ]

    def compute_entropy_term(count: int) -> float:
        return max(count / n * math.log2(n / count) * ONE, 0) if count else 0

    first, *others = (
        approximate(compute_entropy_term, clip(count, 0, n), ceil_div(n, 256)) for count in counts
    )
    return sum(others, first)


def _iter_frequency_features(
    values: Value, counts_per_unit: int, rate_hz: float
) -> Iterator[tuple[str, Value, float]]:
    length = values.length // ceil_div(values.length, _MAX_SEGMENT_SAMPLES)
    power = compute_power_spectrum(values, length)
    for band, (low, high) in enumerate(pairwise([0, *(length // divisor for divisor in (16, 8, 4, 2))]), 1):
        energy = divide(power[low:high].sum(), (DFT_OUTPUT_SCALE * length) ** 2 // 2 * _VARIANCE_DIVISOR)
        yield f"band{band}", energy, counts_per_unit**2 / _VARIANCE_DIVISOR

    yield "peak_hz", find_peak_bin(power), length / rate_hz

    power = clip(power // ((power.max() >> 30) + 1), 0, 1 << 30)  # Headroom for the fractional bits.
    probabilities = clip((power << _PROBABILITY_BITS) // maximum(power.sum(), 1), 0, 1 << _PROBABILITY_BITS)
    information = _PROBABILITY_BITS * ONE - log2(probabilities, ONE.bit_length() - 1)
    yield "spectral_entropy", divide((probabilities * information).sum(), 1 << _PROBABILITY_BITS), ONE
