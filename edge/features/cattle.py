"""The 20 features of "A Pilot Study Using Accelerometers to Characterise the Licking Behaviour of Penned
Cattle at a Mineral Block Supplement": four statistics of each axis, and the eight formulas of its Table 2.

Interpretation of that table:

- The "(i)" that ends its formulas is an index, not a factor.
- The standard deviation divides by n - 1, as R does.
- Entropy is the mean of u ln u with u = (1 + x + y + z)^2, and 0 where u is 0.
- Angles are taken per sample and then averaged, discontinuities included. Inclination is +90 at z = 0, and
  every angle of a zero vector is 0.
"""

import math
from collections.abc import Iterator

from ethotag.edge.features.definition import Feature, Window
from ethotag.edge.kernel import maths
from ethotag.edge.kernel.maths import COUNTS_PER_DEGREE, mean
from ethotag.edge.kernel.ops import Value, isqrt, where
from ethotag.edge.signals.samples import ACCELERATION, COUNTS_PER_G

_GAIN = 16
_SCALED_COUNTS_PER_G = COUNTS_PER_G * _GAIN
# The scale of entropy and energy. They saturate a classifier's input at 4096 (energy: a steady 8 g).
_ENERGY_SCALE = 4096


def cattle(window: Window) -> Iterator[Feature]:
    """Define the ``cattle`` feature set."""
    x, y, z = axes = [window[name] for name in ACCELERATION]
    for letter, axis in zip("xyz", axes, strict=True):
        yield Feature(f"min_{letter}", axis.min(), COUNTS_PER_G)
        yield Feature(f"max_{letter}", axis.max(), COUNTS_PER_G)
        yield Feature(f"avg_{letter}", mean(axis, _GAIN), _SCALED_COUNTS_PER_G)
        yield Feature(f"sd_{letter}", maths.standard_deviation(axis, _GAIN), _SCALED_COUNTS_PER_G)

    squared = x * x + y * y + z * z
    yield Feature("mag", mean(isqrt(squared), _GAIN), _SCALED_COUNTS_PER_G)
    yield Feature("mva", _compute_mean_l1_norm(*map(maths.diff, axes)), _SCALED_COUNTS_PER_G)
    yield Feature("sma", _compute_mean_l1_norm(*axes), _SCALED_COUNTS_PER_G)
    yield Feature("ent", _compute_entropy(x, y, z), _ENERGY_SCALE)
    reduced_square = squared >> 8  # the fourth power of a full-scale magnitude would overflow
    yield Feature(
        "eng",
        maths.divide(mean(reduced_square * reduced_square), (COUNTS_PER_G**2 >> 8) ** 2 // _ENERGY_SCALE),
        _ENERGY_SCALE,
    )

    log_x, log_y, log_z = map(maths.log_size, axes)
    pitch = maths.negate_where(x > 0, maths.arctan(log_x, maths.log_hypot(log_y, log_z)))
    unsigned_roll = maths.arctan(log_y, log_z)
    roll = maths.negate_where(y < 0, where(z < 0, 180 * COUNTS_PER_DEGREE - unsigned_roll, unsigned_roll))
    inclination = maths.negate_where(z < 0, maths.arctan(maths.log_hypot(log_x, log_y), log_z))
    for name, angle in (("pit", pitch), ("rol", roll), ("inc", inclination)):
        yield Feature(name, mean(angle, _GAIN), COUNTS_PER_DEGREE * _GAIN)


def _compute_mean_l1_norm(x: Value, y: Value, z: Value) -> Value:
    return mean(abs(x) + abs(y) + abs(z), _GAIN)


def _compute_entropy(x: Value, y: Value, z: Value) -> Value:
    """u ln u is s^2 log2(s) times 2 ln 2, where s = |1 + x + y + z|."""
    abs_sum = abs(x + y + z + COUNTS_PER_G)
    log = maths.log2(abs_sum, 12) - round(math.log2(COUNTS_PER_G) * _ENERGY_SCALE)
    terms = maths.divide(abs_sum * abs_sum * log, COUNTS_PER_G**2)
    return maths.divide(mean(terms, round(2 * math.log(2) * 2**14)), 2**14)
