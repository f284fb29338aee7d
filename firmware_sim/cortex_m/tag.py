"""A model's exported C, built into a small firmware and running on an emulated core."""

import re
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.kernel.c_backend.emitter import MATHS_HEADER
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import Ints, Signal
from ethotag.firmware_sim.cortex_m.emulator import SHARED_BYTES, SHARED_START, Emulator
from ethotag.firmware_sim.cortex_m.toolchain import Core, FirmwareImage, build_image
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.models.c_export.packaging import is_library_file
from ethotag.models.c_export.sensor import SENSOR_FILES, SENSOR_HEADER, SensorInput, create_kernel_signal
from ethotag.models.c_export.sources import HEADER, LIBRARY, render_c_sources

# These must match tag.c.
_SELF_TEST, _RESTART, _PUSH, _SKIP, _FLUSH, _GET_STATE_ADDRESS, _GET_STATE_BYTES = range(7)
_BLOCK_BYTES = 1 << 14
_REPORT_ADDRESS = SHARED_START + _BLOCK_BYTES
_SELF_TEST_TIMEOUT_S = 120
# The sample count that reports a gap of unknown length.
UNKNOWN_GAP_SAMPLES = 2**32 - 1


def _render_library(model: Model, axes: Axes | None, signal: Signal) -> dict[str, bytes]:
    sources = render_c_sources(model, axes, signal)
    return {name: text.encode() for name, text in sources.items() if is_library_file(name)}


def _read_library(model: Model, directory: Path, signal: Signal) -> dict[str, bytes]:
    """Read an earlier export. Files that it lacks, or that are for another sensor, are generated."""
    if (directory / "src" / HEADER).is_file():
        directory /= "src"
    required_names = (HEADER, MATHS_HEADER, *LIBRARY)
    if missing_name := next((name for name in required_names if not (directory / name).is_file()), None):
        raise EthotagError(
            f"`c_source` has no {missing_name}",
            "Give a directory that `ethotag export` wrote",
            directory,
            code=ErrorCode.INVALID_INPUT,
        )
    sources = {name: (directory / name).read_bytes() for name in required_names}
    if model.sha256.encode() not in sources[HEADER]:
        raise EthotagError(
            "this was exported from another model",
            "Export the model again",
            directory,
            code=ErrorCode.MODEL_MISMATCH,
        )
    axes_match = re.search(rb'#define ETHOTAG_AXES "([-xyz,]+)"', sources[HEADER])
    axes = Axes.parse(axes_match[1].decode()) if axes_match else IDENTITY_AXES
    generated = _render_library(model, axes, signal)
    sources |= {name: (directory / name).read_bytes() for name in generated if (directory / name).is_file()}
    sensor = SensorInput(model.spec, signal, axes)
    if f'"{sensor.signature}"'.encode() in sources.get(SENSOR_HEADER, b""):
        return generated | sources
    if SENSOR_HEADER in sources or sensor.resampler.radius:
        emit_warning(
            "sensor_code_generated",
            f"This export is not for the scale and rate ({signal.rate_hz:.6g} Hz) of the recording, so the "
            "replay uses a newly generated ethotag_sensor.c.",
            directory,
        )
    return generated | {name: content for name, content in sources.items() if name not in SENSOR_FILES}


def build_firmware(
    model: Model,
    core: Core,
    source_directory: str | PathLike[str] | None = None,
    axes: Axes | None = None,
    signal: Signal | None = None,
) -> FirmwareImage:
    """Build the firmware from a new export of `model` with `axes`, or from `source_directory`.

    `signal` describes the sensor, by default one with the model's scale and rate.
    """
    signal = signal or create_kernel_signal(model.spec)
    if source_directory is None:
        sources = _render_library(model, axes, signal)
    else:
        sources = _read_library(model, Path(source_directory), signal)
    sources |= {name: (files(__package__) / name).read_bytes() for name in ("tag.c", "tag_uplink.h")}
    return build_image(sources, core)


@dataclass(frozen=True)
class TagReport:
    """The result for one window."""

    row: int
    """The source row at or before the window's last sample, counted from the last reset."""
    phase: int
    """The distance from `row` to that sample, in units of one row over the resampler's `up`."""
    label: int
    scores: NDArray[np.int32]
    features: NDArray[np.int32]
    novelty_distance: int
    """0 if the model has no novelty detector."""


class EmulatedTag:
    """Drives the firmware in `emulator`, which must hold an image from `build_firmware`.

    Without `has_reports` the firmware classifies but returns nothing, for counting instructions.
    """

    def __init__(self, model: Model, emulator: Emulator, has_reports: bool = True) -> None:
        self._emulator, self._report_address = emulator, _REPORT_ADDRESS if has_reports else 0
        # The layout of window_report in tag.c.
        self._report_dtype = np.dtype(
            [
                ("row", "<u4"),
                ("phase", "<u4"),
                ("label", "<i4"),
                ("novelty_distance", "<i4"),
                ("scores", "<i4", (len(model.classes),)),
                ("features", "<i4", (len(model.metadata.features.names),)),
                ("name_address", "<u4"),
            ]
        )
        max_reports = (SHARED_BYTES - _BLOCK_BYTES) // self._report_dtype.itemsize
        self._max_block_rows = min(max_reports, _BLOCK_BYTES // (2 * len(model.spec.channels)))
        self.reset()

    def run_self_test(self) -> bool:
        return bool(self._emulator.call(_SELF_TEST, timeout_s=_SELF_TEST_TIMEOUT_S))

    def reset(self) -> None:
        self._emulator.call(_RESTART)

    def push_samples(self, samples: NDArray[np.int16], lost_before: Ints | None = None) -> list[TagReport]:
        """Push ``[rows, channels]`` of the sensor's counts, with the number of samples lost before each."""
        gap_rows = [] if lost_before is None else np.flatnonzero(lost_before).tolist()
        block_starts = sorted({*range(0, len(samples), self._max_block_rows), *gap_rows})
        reports = []
        for start, stop in pairwise([*block_starts, len(samples)]):
            if lost_before is not None and lost_before[start]:
                reports += self._run_command(_SKIP, min(int(lost_before[start]), UNKNOWN_GAP_SAMPLES))
            self._emulator.write(SHARED_START, samples[start:stop].astype("<i2").tobytes())
            reports += self._run_command(_PUSH, stop - start)
        return reports

    def flush(self) -> list[TagReport]:
        """Report a gap of unknown length. Return the windows that were waiting for the resampler."""
        return self._run_command(_FLUSH, 0)

    def copy_state_from(self, source: EmulatedTag) -> None:
        """Copy the ``ethotag_state`` of another image of the same model."""
        source_address = source._emulator.call(_GET_STATE_ADDRESS)
        content = source._emulator.read(source_address, source._emulator.call(_GET_STATE_BYTES))
        self._emulator.write(self._emulator.call(_GET_STATE_ADDRESS), content)

    def _run_command(self, command: int, sample_count: int) -> list[TagReport]:
        report_count = self._emulator.call(command, SHARED_START, sample_count, self._report_address)
        if not report_count:
            return []
        content = self._emulator.read(_REPORT_ADDRESS, report_count * self._report_dtype.itemsize)
        return [
            TagReport(
                int(record["row"]),
                int(record["phase"]),
                int(record["label"]),
                record["scores"],
                record["features"],
                int(record["novelty_distance"]),
            )
            for record in np.frombuffer(content, self._report_dtype)
        ]

    def classify_window(self, window: NDArray[np.int16]) -> TagReport:
        """Reset the firmware and classify one complete window at the model's rate."""
        self.reset()
        (report,) = self.push_samples(window)
        return report
