"""Degrades recordings to what a planned sensor would have measured."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, TypedDict

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError, UsageError
from ethotag.edge.signals.resampling import MAX_RATIO, RATE_TOLERANCE
from ethotag.edge.signals.samples import (
    ACCELERATION,
    GYRO,
    Chunk,
    Clock,
    Floats,
    Signal,
    get_kernel_counts_per_unit,
)
from ethotag.host.logs.recording import Recording
from ethotag.host.study.study import Study
from ethotag.host.timebase.bouts import Bout

_MAX_BITS = 16
_MAX_RATE_ERROR = 0.2
# The radius of the interpolation kernel, in samples at the lower of the two rates.
_KERNEL_RADIUS = 8
_MAX_BLOCK_WEIGHTS = 1 << 18


class SensorKeywords(TypedDict, total=False):
    """The fields of `PlannedSensor`, as keywords."""

    sensor_bits: int | None
    sensor_range_g: float | None
    sensor_rate_hz: float | None
    sensor_rate_error: float | None
    gyro: bool


@dataclass(frozen=True, kw_only=True)
class PlannedSensor:
    """The sensor that `replay` and `evaluate` degrade recordings to. A default leaves that property as it is.

    Attributes:
        sensor_bits: The accelerometer's resolution, from 2 to 16. It needs `sensor_range_g`.
        sensor_range_g: The accelerometer's full scale, such as 8 for ±8 g.
        sensor_rate_hz: The nominal sample rate, at most that of the recordings.
        sensor_rate_error: The actual over the nominal rate, minus 1: from -0.2 to 0.2.
        gyro: False for a sensor without a gyroscope.

    Raises:
        EthotagError: A value is out of range, or `sensor_bits` is given without `sensor_range_g`.
    """

    sensor_bits: int | None = None
    sensor_range_g: float | None = None
    sensor_rate_hz: float | None = None
    sensor_rate_error: float = 0.0
    gyro: bool = True

    def __post_init__(self) -> None:
        for name, low, high in (
            ("sensor_bits", 2, _MAX_BITS),
            ("sensor_range_g", 0.25, 400),
            ("sensor_rate_hz", 0.01, 100_000),
            ("sensor_rate_error", -_MAX_RATE_ERROR, _MAX_RATE_ERROR),
        ):
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise UsageError(
                    f"`{name}` is {value}", f"Use {low} to {high}", code=ErrorCode.INVALID_ARGUMENT
                )
        if self.sensor_bits is not None and self.sensor_range_g is None:
            raise UsageError(
                "`sensor_bits` needs the range that the bits span",
                "Give `sensor_range_g`",
                code=ErrorCode.INVALID_ARGUMENT,
            )


def format_sensor(sensor: PlannedSensor) -> str:
    """Return a phrase such as ``8 bits, ±8 g, no gyroscope``."""
    phrases = (
        sensor.sensor_bits and f"{sensor.sensor_bits} bits",
        sensor.sensor_range_g and f"±{sensor.sensor_range_g:g} g",
        sensor.sensor_rate_hz and f"{sensor.sensor_rate_hz:g} Hz",
        sensor.sensor_rate_error and f"a rate error of {100 * sensor.sensor_rate_error:+g}%",
        not sensor.gyro and "no gyroscope",
    )
    return ", ".join(str(phrase) for phrase in phrases if phrase)


def split_sensor_keywords(options: Mapping[str, Any]) -> tuple[PlannedSensor | None, dict[str, Any]]:
    """Return the sensor that `options` describe, or None if they change nothing, and the other options."""
    names = {field.name for field in fields(PlannedSensor)}
    sensor = PlannedSensor(**{name: options[name] for name in names if options.get(name) is not None})
    other_options = {name: value for name, value in options.items() if name not in names}
    return None if sensor == PlannedSensor() else sensor, other_options


class _SegmentInterpolator:
    """Samples a gap-free segment every `step` rows, with a Lanczos kernel that also prevents aliasing."""

    def __init__(self, step: float, channel_count: int) -> None:
        self._step, self._width = step, max(step, 1.0)
        self._radius = math.ceil(_KERNEL_RADIUS * self._width)
        self._values, self._times_s = np.empty((0, channel_count)), np.empty(0)
        self._first_row = self._output_count = 0

    def append_rows(self, values: Floats, times_s: Floats) -> None:
        self._values = np.concatenate([self._values, values])
        self._times_s = np.concatenate([self._times_s, times_s])

    def pop_outputs(self, is_final: bool) -> tuple[Floats, Floats]:
        """Return the values and times of the outputs whose source rows have all arrived."""
        last_row = self._first_row + len(self._values) - 1 - (0 if is_final else self._radius)
        stop = max(math.floor(last_row / self._step) + 1, self._output_count)
        positions = np.arange(self._output_count, stop) * self._step - self._first_row
        values = np.empty((len(positions), self._values.shape[1]))
        block_size = max(_MAX_BLOCK_WEIGHTS // (2 * self._radius), 1)
        for start in range(0, len(positions), block_size):
            values[start : start + block_size] = self._interpolate(positions[start : start + block_size])
        times_s = np.interp(positions, np.arange(len(self._times_s)), self._times_s)
        consumed_rows = max(math.floor(stop * self._step) - self._radius - self._first_row, 0)
        self._values, self._times_s = self._values[consumed_rows:], self._times_s[consumed_rows:]
        self._first_row, self._output_count = self._first_row + consumed_rows, stop
        return values, times_s

    def _interpolate(self, positions: Floats) -> Floats:
        rows = positions.astype(np.int64)[:, None] + np.arange(1 - self._radius, self._radius + 1)
        distances = (rows - positions[:, None]) / self._width
        weights = np.sinc(distances) * np.sinc(distances / _KERNEL_RADIUS) * (abs(distances) < _KERNEL_RADIUS)
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray((weights[:, None] @ self._values.take(rows, axis=0, mode="clip"))[:, 0])


def _iter_gap_free_chunks(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Split `chunks` so that only row 0 can follow a gap."""
    for chunk in chunks:
        for start, stop in pairwise(sorted({0, *chunk.gap_rows.tolist(), len(chunk)})):
            yield chunk.slice_rows(start, stop)


def _resample_chunks(chunks: Iterator[Chunk], sensor: PlannedSensor) -> Iterator[Chunk]:
    """Yield chunks in physical units at the sensor's actual rate. No output lies within a gap."""
    interpolator, pending_lost = None, 0
    parts = _iter_gap_free_chunks(chunks)
    chunk = next(parts, None)
    while chunk is not None:
        next_chunk, signal = next(parts, None), chunk.signal
        step = signal.rate_hz / (sensor.sensor_rate_hz or signal.rate_hz) / (1 + sensor.sensor_rate_error)
        if interpolator is None:
            interpolator = _SegmentInterpolator(step, len(signal.channels))
            pending_lost = math.ceil(chunk.gap_samples.sum() / step)
        interpolator.append_rows(np.asarray(chunk.counts, np.float64), chunk.times_s())
        is_final = next_chunk is None or next_chunk.epoch != chunk.epoch or len(next_chunk.gap_rows) > 0
        counts, times_s = interpolator.pop_outputs(is_final)
        if len(counts):
            gap_samples = np.array([pending_lost] if pending_lost else [], np.int64)
            yield Chunk(signal, counts, Clock(times_s), chunk.epoch, np.zeros_like(gap_samples), gap_samples)
            pending_lost = 0
        chunk, interpolator = next_chunk, None if is_final else interpolator


def _get_bits(sensor: PlannedSensor, channel: str) -> int:
    return (sensor.sensor_bits or _MAX_BITS) if channel in ACCELERATION else _MAX_BITS


def _degrade_signal(signal: Signal, sensor: PlannedSensor) -> Signal:
    """Return the sensor's signal. A channel that the sensor does not quantize is on the model's scale."""
    rate_hz = sensor.sensor_rate_hz or signal.rate_hz
    if not 1 - RATE_TOLERANCE <= signal.rate_hz / rate_hz <= MAX_RATIO:
        raise EthotagError(
            f"a recording at {signal.rate_hz:.6g} Hz cannot simulate a sensor at {rate_hz:.6g} Hz",
            f"Give a `sensor_rate_hz` from {signal.rate_hz / MAX_RATIO:.3g} to {signal.rate_hz:.6g}",
            code=ErrorCode.INCOMPATIBLE_SIGNAL,
        )
    scales = {}
    for channel, source_scale in zip(signal.channels, signal.units_per_count, strict=True):
        scale = 1 / get_kernel_counts_per_unit(channel)
        if channel in ACCELERATION and sensor.sensor_range_g:
            scale = sensor.sensor_range_g / 2 ** (_get_bits(sensor, channel) - 1)
        if sensor.gyro or channel not in GYRO:
            scales[channel] = math.copysign(scale, source_scale)  # The sign is that of an axis mapping.
    return replace(signal, channels=tuple(scales), rate_hz=rate_hz, units_per_count=tuple(scales.values()))


@dataclass(eq=False, kw_only=True)
class DegradedRecording(Recording):
    """The samples that `sensor` would have measured in place of `source`."""

    source: Recording
    sensor: PlannedSensor

    def chunks(self) -> Iterator[Chunk]:
        chunks = self.source.chunks()
        if self.sensor.sensor_rate_hz or self.sensor.sensor_rate_error:
            chunks = _resample_chunks(chunks, self.sensor)
        for chunk in chunks:
            signal = _degrade_signal(chunk.signal, self.sensor)
            values = chunk.values()[:, chunk.signal.find_columns(signal.channels)]
            limits = np.array([2 ** (_get_bits(self.sensor, channel) - 1) for channel in signal.channels])
            counts = np.rint(values / signal.units_per_count).clip(-limits, limits - 1)
            yield replace(chunk, signal=signal, counts=counts.astype(np.int16))
        self.problems = self.source.problems

    def bouts(self) -> list[Bout]:
        return self.source.bouts()


def degrade_study(study: Study, sensor: PlannedSensor) -> Study:
    """Return `study` as `sensor` would have recorded it. Resolve the study's axes first."""
    tracks = []
    for track in study.tracks:
        source = track.recording
        attributes = {field.name: getattr(source, field.name) for field in fields(Recording)}
        try:
            attributes["signal"] = _degrade_signal(source.signal, sensor)
        except EthotagError as error:
            raise error.with_path(source.path) from error
        tracks.append(replace(track, recording=DegradedRecording(**attributes, source=source, sensor=sensor)))
    return replace(study, tracks=tracks)
