"""Fixed-point statistics of a series, safe for any window length and for series of up to 17 bits.

Ratios are in units of 1/`ONE`, and are 0 for a constant series.
"""

from ethotag.edge.kernel.maths import clip, diff, mean
from ethotag.edge.kernel.ops import INT64_MAX, Value, isqrt, maximum

ONE = 1 << 12
# Amplitudes are scaled by this factor, because averages have sub-count precision.
GAIN = 16
_Z_SCORE_BITS = 7


def ratio(part: Value, whole: Value, limit: int = 1) -> Value:
    """Return `part` / `whole`, clipped to ±`limit`. `whole` must not be negative."""
    return clip(part * ONE // maximum(whole, 1), -limit * ONE if part.low < 0 else 0, limit * ONE)


def centred(values: Value) -> Value:
    """Return the series minus its rounded mean."""
    return values - mean(values)


def covariance(a: Value, b: Value) -> Value:
    """Return ``GAIN**2`` times the covariance (divided by n)."""
    n = a.length
    scaled_covariance = (a * b).sum() * n - a.sum() * b.sum()
    if a is b:
        scaled_covariance = maximum(scaled_covariance, 0)
    if max(-scaled_covariance.low, scaled_covariance.high) * GAIN**2 <= INT64_MAX:
        return scaled_covariance * GAIN**2 // n**2
    return scaled_covariance // n * GAIN**2 // n


def deviation(values: Value) -> Value:
    """Return `GAIN` times the standard deviation (divided by n)."""
    return isqrt(covariance(values, values))


def correlation(a: Value, b: Value) -> Value:
    """Return the Pearson correlation coefficient."""
    return ratio(covariance(a, b), deviation(a) * deviation(b))


def crossings(values: Value) -> Value:
    """Return the number of mean crossings."""
    above = values > mean(values)
    return abs(diff(above)).sum()


def _standardize(values: Value) -> Value:
    """Return z-scores with 7 fractional bits. Their magnitude is at most sqrt(length), or 128."""
    scale = (1 << (_Z_SCORE_BITS + 20)) // maximum(deviation(values), 1)
    return clip(((values * GAIN - mean(values, GAIN)) * scale + (1 << 19)) >> 20, -(1 << 14), 1 << 14)


def skewness(values: Value) -> Value:
    """Return the third standardised moment."""
    z_scores = _standardize(values)
    return mean(z_scores * z_scores * z_scores) // ((1 << 3 * _Z_SCORE_BITS) // ONE)


def kurtosis(values: Value) -> Value:
    """Return the fourth standardised moment: 3 for a normal distribution."""
    z_scores = _standardize(values)
    squares = (z_scores * z_scores) >> 4
    return mean(squares * squares) // ((1 << (4 * _Z_SCORE_BITS - 8)) // ONE)
