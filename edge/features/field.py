"""The `field` set: the movement metrics that field studies report, per window.

- Static acceleration is a centred 2 s running mean of each axis, and dynamic acceleration is the remainder
  (Wilson et al. 2006, J. Anim. Ecol. 75:1081; Shepard et al. 2008, Aquat. Biol. 4:235). A feature has no
  samples from outside its window, so the first and last second use the nearest complete running mean.
- ODBA is the L1 norm of dynamic acceleration, and VeDBA its L2 norm (Qasem et al. 2012, PLoS ONE 7:e31187).
- ENMO is the norm of acceleration minus 1 g, with negative values set to zero before averaging (van Hees
  et al. 2013, PLoS ONE 8:e61691).
- Pitch and roll are those of the window's mean acceleration. Averaging angles would fail at a roll of 180.
- The dominant frequency maximises the sum of the axes' power spectra, so it is independent of the mounting.
"""

from collections.abc import Iterator, Sequence

from ethotag.edge.features.definition import Feature, Window
from ethotag.edge.features.spectrum import compute_power_spectrum, find_peak_bin
from ethotag.edge.kernel import maths
from ethotag.edge.kernel.maths import COUNTS_PER_DEGREE, divide, mean
from ethotag.edge.kernel.ops import Value, isqrt, maximum, where
from ethotag.edge.signals.samples import ACCELERATION, COUNTS_PER_G
from ethotag.edge.system.arithmetic import ceil_div

SMOOTHING_S = 2
_MAX_SEGMENT_SAMPLES = 1024
# Sub-count precision keeps the relative error small for an animal at rest.
_GAIN = 256
_SCALED_COUNTS_PER_G = COUNTS_PER_G * _GAIN


def field(window: Window) -> Iterator[Feature]:
    """Define the ``field`` feature set."""
    x, y, z = axes = [window[name] for name in ACCELERATION]
    sample_count, rate_hz = window.spec.window_samples, window.spec.rate_hz
    smoothing_samples = min(max(round(SMOOTHING_S * rate_hz), 2), sample_count)
    odba, vedba = _sum_dynamic_norms(axes, smoothing_samples)
    yield Feature("odba", divide(odba, sample_count), _SCALED_COUNTS_PER_G)
    yield Feature("vedba", divide(vedba, sample_count), _SCALED_COUNTS_PER_G)
    norm = isqrt((x * x + y * y + z * z) * _GAIN**2)
    yield Feature("enmo", mean(maximum(norm - _SCALED_COUNTS_PER_G, 0)), _SCALED_COUNTS_PER_G)

    mean_x, mean_y, mean_z = (mean(axis, _GAIN) for axis in axes)
    log_x, log_y, log_z = map(maths.log_size, (mean_x, mean_y, mean_z))
    unsigned_pitch, acute_roll = (
        maths.arctan(log_x, maths.log_hypot(log_y, log_z)),
        maths.arctan(log_y, log_z),
    )
    unsigned_roll = where(mean_z < 0, 180 * COUNTS_PER_DEGREE - acute_roll, acute_roll)
    yield Feature("pitch", maths.negate_where(mean_x < 0, unsigned_pitch), COUNTS_PER_DEGREE)
    yield Feature("roll", maths.negate_where(mean_y < 0, unsigned_roll), COUNTS_PER_DEGREE)

    segment_samples = sample_count // ceil_div(sample_count, _MAX_SEGMENT_SAMPLES)
    power_x, power_y, power_z = (compute_power_spectrum(axis, segment_samples) for axis in axes)
    yield Feature("dominant_hz", find_peak_bin(power_x + power_y + power_z), segment_samples / rate_hz)


def _compute_running_sum(values: Value, length: int) -> Value:
    """Return the sum of every `length` consecutive elements, with a logarithmic number of additions."""
    if length == 1:
        return values
    half = length // 2
    half_sums = _compute_running_sum(values, half)
    sums = half_sums[:-half] + half_sums[half:]
    return sums[:-1] + values[length - 1 :] if length % 2 else sums


def _sum_dynamic_norms(axes: Sequence[Value], smoothing_samples: int) -> tuple[Value, Value]:
    """Return `_GAIN` times the sums over the window of the L1 and L2 norms of dynamic acceleration."""
    static = [
        divide(_compute_running_sum(axis, smoothing_samples) * _GAIN, smoothing_samples) for axis in axes
    ]
    start = smoothing_samples // 2
    stop = start + static[0].length
    parts = [(slice(start), [axis[0] for axis in static]), (slice(start, stop), static)]
    if stop < axes[0].length:
        parts.append((slice(stop, None), [axis[-1] for axis in static]))
    l1_sums, l2_sums = [], []
    for rows, part_static in parts:
        x, y, z = (axis[rows] * _GAIN - offset for axis, offset in zip(axes, part_static, strict=True))
        l1_sums.append((abs(x) + abs(y) + abs(z)).sum())
        l2_sums.append(isqrt(x * x + y * y + z * z).sum())
    return sum(l1_sums[1:], l1_sums[0]), sum(l2_sums[1:], l2_sums[0])
