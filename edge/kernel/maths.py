"""Fixed-point functions built from the primitives, so they need no code in any back end."""

import itertools
import math
from collections.abc import Callable

from ethotag.edge.kernel.ops import Operand, Value, isqrt, lookup, maximum, minimum, where

COUNTS_PER_DEGREE = 128
# Angles are computed from base-2 logarithms of magnitudes. These constants keep their differences in int16.
_LOG_BITS = 10
_OCTAVE = 1 << _LOG_BITS
_LOG_OF_ZERO = -14 * _OCTAVE
_GUARD_BITS = 3


def clip(value: Operand, low: int, high: int) -> Value:
    """Return `value` limited to the range from `low` to `high`."""
    return minimum(maximum(value, low), high)


def divide(value: Value, divisor: int) -> Value:
    """Return the quotient, rounded to the nearest integer."""
    return (value + divisor // 2) // divisor


def mean(values: Value, gain: int = 1) -> Value:
    """Return `gain` times the mean, rounded. A gain above 1 preserves sub-count precision."""
    return divide(values.sum() * gain, values.length)


def standard_deviation(values: Value, gain: int = 1) -> Value:
    """Return `gain` times the sample standard deviation (divided by n - 1), rounded down."""
    n, total = values.length, values.sum()
    scaled_variance = maximum((values * values).sum() * n - total * total, 0)
    return isqrt(scaled_variance // n * (gain * gain) // (n - 1))


def diff(values: Value, lag: int = 1) -> Value:
    """Return the differences between elements that are `lag` apart."""
    return values[lag:] - values[:-lag]


def approximate(function: Callable[[int], float], value: Value, step: int) -> Value:
    """Return `function` of `value`, rounded, by linear interpolation in a table with spacing `step`."""
    knots = [round(function(x) * 2**_GUARD_BITS) for x in range(value.low, value.high + step + 1, step)]
    slopes = [after - before for before, after in itertools.pairwise(knots)]
    offset = value - value.low
    index = offset // step
    remainder = clip(offset - index * step, 0, step - 1)
    return divide(lookup(index, knots[:-1]) * step + lookup(index, slopes) * remainder, step << _GUARD_BITS)


def log2(value: Value, fraction_bits: int) -> Value:
    """Return the base-2 logarithm times ``2**fraction_bits``, within 0.0001 before rounding; 0 below 1."""
    top_bit = max(value.high.bit_length() - 1, 6)
    mantissa = maximum(value, 1)
    exponent: Operand = top_bit
    # Normalise the mantissa by binary search, and then interpolate its logarithm.
    for shift in (1 << power for power in reversed(range(top_bit.bit_length()))):
        limit = 1 << (top_bit + 1 - shift)
        is_below_limit = mantissa < limit
        mantissa = where(is_below_limit, minimum(mantissa, limit - 1) << shift, mantissa)
        exponent = exponent - is_below_limit * shift
    dropped_bits = max(top_bit - 15, 0)
    one = 1 << (top_bit - dropped_bits)
    mantissa = maximum(mantissa >> dropped_bits, one)
    fraction = approximate(lambda m: math.log2(m / one) * 2**fraction_bits, mantissa, one // 64)
    return clip(
        fraction + exponent * (1 << fraction_bits), 0, round(math.log2(max(value.high, 1)) * 2**fraction_bits)
    )


def log_size(value: Value) -> Value:
    """Return the log-magnitude of a 16-bit value, for `log_hypot` and `arctan`. Negative only for zero."""
    magnitude = abs(value)
    return where(magnitude > 0, log2(magnitude, _LOG_BITS), _LOG_OF_ZERO)


def log_hypot(a: Value, b: Value) -> Value:
    """Return the `log_size` of a vector's norm, given that of its two components."""
    log_difference = minimum(abs(a - b), 6 * _OCTAVE)
    return maximum(a, b) + approximate(
        lambda d: math.log2(1 + 4 ** (-d / _OCTAVE)) / 2 * _OCTAVE, log_difference, 64
    )


def arctan(opposite: Value, adjacent: Value) -> Value:
    """Return the angle, 0 to 90 degrees, given the `log_size` of two sides. It is 0 if `opposite` is zero.

    A ratio is a difference of logarithms, so this needs no division and its error is independent of the
    vector's magnitude: at most 0.04 degrees.
    """
    ratio = clip(opposite - adjacent, -14 * _OCTAVE, 14 * _OCTAVE)
    angle = approximate(lambda r: math.degrees(math.atan(2 ** (r / _OCTAVE))) * COUNTS_PER_DEGREE, ratio, 64)
    return clip(angle, 0, 90 * COUNTS_PER_DEGREE) * (opposite > -1)


def negate_where(condition: Value, value: Value) -> Value:
    return value * (1 - 2 * condition)
