"""The emulated tag as the target of a replay."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.inference.model import Model
from ethotag.edge.inference.runtime import Result
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import Chunk, Signal
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.firmware_sim.cortex_m.emulator import CountingEmulator, Emulator
from ethotag.firmware_sim.cortex_m.metrics import DeviceMetrics, merge_device_metrics
from ethotag.firmware_sim.cortex_m.tag import EmulatedTag, TagReport, build_firmware
from ethotag.firmware_sim.cortex_m.toolchain import Core, FirmwareImage
from ethotag.firmware_sim.cortex_m.uplink import EmulatedUplink
from ethotag.models.c_export.sensor import SensorInput, create_kernel_signal, is_convertible

# An assumption: loads and taken branches take two or three cycles, and most other instructions one.
CYCLES_PER_INSTRUCTION = 1.5
# Counting is slow, so after window k the next to be counted is about k times this.
_SAMPLING_GROWTH_FACTOR = 1.1


class _InstructionProfiler:
    """Counts instructions on a sample of windows, by running them again on a second core."""

    def __init__(self, model: Model, image: FirmwareImage, core: Core, sensor: SensorInput) -> None:
        self._emulator = CountingEmulator(image, core)
        self._tag = EmulatedTag(model, self._emulator, has_reports=False)
        resampler = sensor.resampler
        self._lookahead_rows = resampler.radius
        self._window_rows = (model.spec.window_samples - 1) * resampler.down // resampler.up + 1
        self._hop_rows = model.spec.hop_samples * resampler.down / resampler.up
        self._window_count = self._next_counted = 0
        self.counts: list[float] = []
        """For each window counted: its classification, and the pushes since the window before."""
        self.per_sample = self.per_classification = 0.0

    def profile_window(self, counts: NDArray[np.int16]) -> None:
        """Profile the window that starts at row 0 of the sensor's `counts`."""
        if self._window_count == self._next_counted:
            self._next_counted = int(self._window_count * _SAMPLING_GROWTH_FACTOR) + 1
            rows = counts.take(range(self._lookahead_rows + self._window_rows), axis=0, mode="clip")
            self._tag.reset()
            self._count_instructions(rows[: self._lookahead_rows])
            self.per_sample = self._count_instructions(rows[self._lookahead_rows : -1]) / (
                self._window_rows - 1
            )
            self.per_classification = self._count_instructions(rows[-1:]) - self.per_sample
            self.counts.append(self.per_classification + self.per_sample * self._hop_rows)
        self._window_count += 1

    def _count_instructions(self, rows: NDArray[np.int16]) -> int:
        self._tag.push_samples(rows)
        return self._emulator.pop_instruction_count()


class _SensorFirmware:
    """The firmware for one sensor, on its emulated core."""

    def __init__(self, model: Model, image: FirmwareImage, core: Core, sensor: SensorInput) -> None:
        self.image, self.resampler, self.emulator = image, sensor.resampler, Emulator(image, core)
        self.tag = EmulatedTag(model, self.emulator)
        self.profiler = _InstructionProfiler(model, image, core, sensor)
        self.self_test_passed = self.tag.run_self_test()


def _select_sensor_counts(chunk: Chunk, spec: WindowSpec) -> Chunk:
    """Return the model's channels as int16: the log's own counts if it has any, else on the model's scale."""
    columns = chunk.signal.find_columns(spec.channels)
    scales = tuple(chunk.signal.units_per_count[column] for column in columns)
    signal = Signal(spec.channels, chunk.signal.rate_hz, scales)
    if np.can_cast(chunk.counts.dtype, np.int16) and is_convertible(signal):
        return replace(chunk, signal=signal, counts=chunk.counts[:, columns].astype(np.int16))
    counts, _ = chunk.to_kernel_counts(spec.channels)
    return replace(chunk, signal=create_kernel_signal(spec, signal.rate_hz), counts=counts.T)


class CortexMTarget:
    """Passes each packet's raw counts and gaps to the exported C, which converts, resamples and windows.

    The C is generated for one sensor, so there is a firmware for each scale and rate among the recordings.
    """

    def __init__(
        self,
        model: Model,
        core: Core,
        clock_mhz: float | None,
        source_directory: str | PathLike[str] | None,
        axes: Axes = IDENTITY_AXES,
    ) -> None:
        """Chunks have been mapped by `axes`. The tag receives unmapped samples, as from its sensor."""
        self._model, self._spec, self._clock_mhz = model, model.spec, clock_mhz or core.clock_mhz
        self._core, self._source_directory = core, source_directory
        self._axes, self._inverse_axes = axes, axes.compute_inverse()
        self._firmware_by_signature: dict[str, _SensorFirmware] = {}
        self._firmware: _SensorFirmware | None = None
        self.uplink = EmulatedUplink()
        self._epoch_and_signal: tuple[int, Signal] | None = None
        # The latest delivered rows, from `_first_row` on, for finding the window that a report refers to.
        self._counts = np.empty((0, len(self._spec.channels)), np.int16)
        self._times_s = np.empty(0)
        self._first_row = 0

    def push(self, chunk: Chunk | None) -> tuple[Sequence[Result], float]:
        results = []
        if chunk is not None:
            chunk = _select_sensor_counts(chunk, self._spec)
            if self._axes != IDENTITY_AXES:
                chunk = self._inverse_axes.remap_chunk(chunk)
        firmware = self._firmware
        if firmware and (chunk is None or (chunk.epoch, chunk.signal) != self._epoch_and_signal):
            results += [self._make_result(firmware, report) for report in firmware.tag.flush()]
        if chunk is None:
            self._firmware = self._epoch_and_signal = None
        else:
            firmware = self._firmware = self._select_firmware(chunk)
            self._append_rows(firmware, chunk)
            reports = firmware.tag.push_samples(chunk.counts, chunk.lost_before())
            results += [self._make_result(firmware, report) for report in reports]
        if firmware is None:
            return results, 0.0
        profiler, row_count = firmware.profiler, 0 if chunk is None else len(chunk)
        instructions = row_count * profiler.per_sample + len(results) * profiler.per_classification
        return results, self._estimate_duration_s(instructions)

    def _select_firmware(self, chunk: Chunk) -> _SensorFirmware:
        if self._firmware and (chunk.epoch, chunk.signal) == self._epoch_and_signal:
            return self._firmware
        self._epoch_and_signal = chunk.epoch, chunk.signal
        sensor = SensorInput(self._spec, chunk.signal, self._axes)
        if sensor.signature not in self._firmware_by_signature:
            image = build_firmware(self._model, self._core, self._source_directory, self._axes, chunk.signal)
            self._firmware_by_signature[sensor.signature] = _SensorFirmware(
                self._model, image, self._core, sensor
            )
        firmware = self._firmware_by_signature[sensor.signature]
        if firmware is not self._firmware:
            firmware.tag.reset()
            self.uplink.attach_emulator(firmware.emulator)
            self._counts, self._times_s, self._first_row = self._counts[:0], self._times_s[:0], 0
            if self._firmware:  # Within a recording, the detached-tag counter continues.
                firmware.tag.copy_state_from(self._firmware.tag)
        return firmware

    def _append_rows(self, firmware: _SensorFirmware, chunk: Chunk) -> None:
        resampler = firmware.resampler
        retained_rows = self._spec.window_samples * resampler.down // resampler.up + resampler.radius + 1
        dropped_rows = max(len(self._times_s) - retained_rows, 0)
        self._counts = np.concatenate([self._counts[dropped_rows:], chunk.counts])
        self._times_s = np.concatenate([self._times_s[dropped_rows:], chunk.times_s()])
        self._first_row += dropped_rows

    def _make_result(self, firmware: _SensorFirmware, report: TagReport) -> Result:
        up, down = firmware.resampler.up, firmware.resampler.down
        last_position = (report.row - self._first_row) * up + report.phase
        rows = np.array([last_position - (self._spec.window_samples - 1) * down, last_position]) / up
        start_s, last_s = np.interp(rows, np.arange(len(self._times_s)), self._times_s).tolist()
        firmware.profiler.profile_window(self._counts[max(int(rows[0]), 0) :])
        confidence = self._model.confidence(Predictions(np.array([report.label]), report.scores[None]))[0]
        label, scores = self._model.label_names[report.label], tuple(report.scores.tolist())
        detector = self._model.postprocessor.parameters.novelty
        novelty = report.novelty_distance / detector.threshold if detector else None
        return Result(start_s, last_s + 1 / self._spec.rate_hz, label, float(confidence), scores, novelty)

    def _estimate_duration_s(self, instructions: float) -> float:
        return instructions * CYCLES_PER_INSTRUCTION / (self._clock_mhz * 1e6)

    def get_metrics(self) -> DeviceMetrics:
        return merge_device_metrics(list(map(self._measure_firmware, self._firmware_by_signature.values())))

    def _measure_firmware(self, firmware: _SensorFirmware) -> DeviceMetrics:
        counts = firmware.profiler.counts
        mean = sum(counts) / max(len(counts), 1)
        return {
            "self_test_passed": firmware.self_test_passed,
            "flash_bytes": firmware.image.flash_bytes,
            "ram_bytes": firmware.image.static_ram_bytes + firmware.emulator.stack_bytes,
            "stack_bytes": firmware.emulator.stack_bytes,
            "instructions_per_window": round(max(counts, default=0)),
            "mean_instructions_per_window": round(mean),
            "counted_windows": len(counts),
            "resampled_on_host": False,
            "clock_mhz": self._clock_mhz,
            "cycles_per_instruction": CYCLES_PER_INSTRUCTION,
            "duty_cycle": self._estimate_duration_s(mean) * self._spec.rate_hz / self._spec.hop_samples,
            "estimates": ["latency_ms", "duty_cycle"],
        }
