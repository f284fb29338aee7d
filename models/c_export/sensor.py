"""The sensor that exported C reads, and the constants that convert its counts as the host does."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ethotag.edge.errors import ErrorCode, UsageError
from ethotag.edge.signals.axes import Axes
from ethotag.edge.signals.resampling import TAP_BITS, Resampler, get_resampler
from ethotag.edge.signals.samples import (
    ACCELERATION,
    GYRO,
    INT16_MIN,
    Ints,
    Signal,
    get_kernel_counts_per_unit,
)
from ethotag.edge.signals.windowing import WindowSpec, compute_max_dropout_samples
from ethotag.edge.system.arithmetic import ceil_div

SENSOR_HEADER = "ethotag_sensor.h"
SENSOR_FILES = (SENSOR_HEADER, "ethotag_sensor.c")
# The kernel counts for one sensor count. Within this range no shift in the C code reaches 64 bits.
_MIN_GAIN, _MAX_GAIN = 2**-10, 2**12
_MAX_RATIO_TERM = 2**16 - 1
_MANTISSA_BITS = 53


class Conversion(NamedTuple):
    """Multiplies a count by a positive gain, with the result that float64 gives on the host.

    If `is_ratio`, the gain is ``multiplier / divisor``. Otherwise float64 breaks ties differently from that
    ratio, so the C code repeats its two roundings on the exact gain, ``multiplier / 2**shift``.
    """

    is_ratio: bool
    multiplier: int
    divisor: int = 1
    shift: int = 0

    @classmethod
    def from_gain(cls, gain: float) -> Conversion:
        ratio = Fraction(gain).limit_denominator(_MAX_RATIO_TERM)
        if ratio.numerator <= _MAX_RATIO_TERM:
            counts = np.arange(-INT16_MIN + 1)
            quotients, remainders = np.divmod(counts * ratio.numerator, ratio.denominator)
            rounded = quotients + (2 * remainders + (quotients & 1) > ratio.denominator)
            if np.array_equal(rounded.clip(max=-INT16_MIN), np.rint(counts * gain).clip(max=-INT16_MIN)):
                return cls(True, ratio.numerator, ratio.denominator)
        fraction, exponent = math.frexp(gain)
        return cls(False, int(fraction * 2**_MANTISSA_BITS), shift=_MANTISSA_BITS - exponent)


def is_convertible(signal: Signal) -> bool:
    """Return whether the C code supports the scale of every channel."""
    return all(_MIN_GAIN <= abs(gain) <= _MAX_GAIN for gain in _compute_gains(signal))


def _compute_gains(signal: Signal) -> list[float]:
    scales = zip(signal.channels, signal.units_per_count, strict=True)
    return [scale * get_kernel_counts_per_unit(channel) for channel, scale in scales]


def create_kernel_signal(spec: WindowSpec, rate_hz: float | None = None) -> Signal:
    """Return the signal of a sensor on the model's scale, by default at the model's rate."""
    scales = tuple(1 / get_kernel_counts_per_unit(channel) for channel in spec.channels)
    return Signal(spec.channels, rate_hz or spec.rate_hz, scales)


def create_sensor_signal(
    spec: WindowSpec, sensor_rate_hz: float | None, counts_per_g: float | None, counts_per_dps: float | None
) -> Signal | None:
    """Validate the sensor arguments of `export_c`. Return None if there are none."""
    if sensor_rate_hz is None and counts_per_g is None and counts_per_dps is None:
        return None
    if sensor_rate_hz is None or not 0 < sensor_rate_hz < math.inf:
        raise UsageError(
            "a sensor needs a positive `sensor_rate_hz`",
            f"Give its output data rate, {spec.rate_hz:.6g} Hz or more",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    spec.check_signal(spec.channels, sensor_rate_hz)
    scale_by_channel: dict[str, float] = {}
    for name, counts_per_unit, channels in (
        ("counts_per_g", counts_per_g, ACCELERATION),
        ("counts_per_dps", counts_per_dps, GYRO),
    ):
        if not set(channels) & set(spec.channels):
            continue
        kernel_counts = get_kernel_counts_per_unit(channels[0])
        low, high = kernel_counts / _MAX_GAIN, kernel_counts / _MIN_GAIN
        if counts_per_unit is None or not low <= counts_per_unit <= high:
            raise UsageError(
                f"the model reads {','.join(spec.channels)} and needs `{name}` from {low:g} to {high:.0f}",
                "Give the sensitivity from the sensor's data sheet",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        scale_by_channel |= dict.fromkeys(channels, 1 / counts_per_unit)
    return Signal(spec.channels, sensor_rate_hz, tuple(map(scale_by_channel.__getitem__, spec.channels)))


@dataclass(frozen=True)
class SensorInput:
    """The conversion from `signal`, which has the channels of `spec` in the sensor's axes."""

    spec: WindowSpec
    signal: Signal
    axes: Axes

    @property
    def resampler(self) -> Resampler:
        return get_resampler(self.signal.rate_hz, self.spec.rate_hz)

    @property
    def signature(self) -> str:
        """Equal for two sensors if their C code is equivalent, apart from `axes`."""
        gains = " ".join(map(repr, map(float, _compute_gains(self.signal))))
        return f"{self.resampler.up}/{self.resampler.down} {gains}"

    @property
    def taps(self) -> Ints:
        """The filter's rows, ordered by the fractional position of their output."""
        up, down = self.resampler.up, self.resampler.down
        return np.asarray(self.resampler.taps[np.argsort(np.arange(up) * down % up)], np.int64)

    def get_conversions(self) -> dict[float, Conversion]:
        """Return the conversion for each distinct absolute gain."""
        return {gain: Conversion.from_gain(gain) for gain in set(map(abs, _compute_gains(self.signal)))}

    def build_template_context(self) -> dict[str, Any]:
        spec, resampler = self.spec, self.resampler
        columns, _ = self.axes.map_channels(spec.channels)
        gains = _compute_gains(self.axes.remap_signal(self.signal))
        conversions = self.get_conversions()
        max_lost_samples = compute_max_dropout_samples(spec.window_samples * resampler.down / resampler.up)
        return {
            "sensor": self,
            "resampler": resampler,
            "tap_bits": TAP_BITS,
            "sensor_max_lost_samples": max_lost_samples,
            "lost_count_type": f"{np.min_scalar_type(max_lost_samples).name}_t",
            "open_window_count": ceil_div(spec.window_samples, spec.hop_samples),
            "needs_conversion": columns != sorted(columns) or set(gains) != {1},
            "channel_conversions": [
                (column, gain < 0, conversions[abs(gain)])
                for column, gain in zip(columns, gains, strict=True)
            ],
            "conversion_kinds": {conversion.is_ratio for conversion in conversions.values()},
        }
