"""Reduces a recording, in one pass, to the arrays that a report needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.inference.sequence import ScoredWindows, SequenceClassifier
from ethotag.edge.mounting.assessment import find_rotated_segment
from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.samples import Chunk, Floats, Ints
from ethotag.edge.signals.windowing import MAX_DROPOUT_FRACTION, Windows
from ethotag.host.jobs.executor import map_on_spare_cores
from ethotag.host.logs.recording import Recording
from ethotag.host.report.inputs.label_codes import to_label_codes
from ethotag.host.report.inputs.signal_monitor import MINUTE_DTYPE, Records, SignalMonitor
from ethotag.host.report.inputs.window_monitor import (
    RANGE_CHECK_DTYPE,
    VEDBA_DTYPE,
    WindowMonitor,
    WindowSamples,
    enumerate_batches,
    find_still_intervals_s,
)
from ethotag.host.study.recording_jobs import load_cached_model
from ethotag.host.study.windows import iter_recording_windows
from ethotag.host.timebase.intervals import contains_times
from ethotag.host.timebase.label_intervals import DETACHED, UNKNOWN, LabelIntervals, find_window_runs

_BATTERY_DTYPE = np.dtype([("time_s", float), ("voltage_v", float)])
_MIN_DROPOUT_TOLERANCE_S = 1.0
_MIN_ROTATION_TEST_S = 3 * 3600


@dataclass(frozen=True, kw_only=True)
class RecordingSummary:
    """The predictions and signal statistics of one recording.

    Attributes:
        recorded_s: The ``[n, 2]`` intervals that have samples.
        run_intervals_s: The ``[n, 2]`` intervals of consecutive windows of one class, in recording order.
        run_classes: The class index of each run, or `UNKNOWN` or `DETACHED`.
        still_s: The ``[n, 2]`` intervals without movement.
        rotated_s: The ``[n, 2]`` intervals that are rotated according to the model's mounting density.
        minutes: The signal statistics of each minute, as `MINUTE_DTYPE`.
        range_checks: For a sample of the windows, whether their features are outside the training range.
            Empty for a model with a novelty detector.
        vedba: The VeDBA of a sample of the windows.
        battery: The battery readings.
    """

    recorded_s: Floats = field(default_factory=lambda: np.empty((0, 2)))
    run_intervals_s: Floats = field(default_factory=lambda: np.empty((0, 2)))
    run_classes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    still_s: Floats = field(default_factory=lambda: np.empty((0, 2)))
    rotated_s: Floats = field(default_factory=lambda: np.empty((0, 2)))
    minutes: Records = field(default_factory=lambda: np.empty(0, MINUTE_DTYPE))
    range_checks: Records = field(default_factory=lambda: np.empty(0, RANGE_CHECK_DTYPE))
    vedba: Records = field(default_factory=lambda: np.empty(0, VEDBA_DTYPE))
    battery: Records = field(default_factory=lambda: np.empty(0, _BATTERY_DTYPE))

    @property
    def start_s(self) -> float:
        """The time of the first sample. The summary must not be empty."""
        return float(self.recorded_s.min())

    @property
    def end_s(self) -> float:
        return float(self.recorded_s.max())

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {array_field.name: getattr(self, array_field.name) for array_field in fields(self)}

    def to_label_intervals(self) -> LabelIntervals:
        """Return the runs, with detached ones as `UNKNOWN`: the analysis decides which have fallen off."""
        codes = np.where(self.run_classes == DETACHED, UNKNOWN, self.run_classes)
        return LabelIntervals.from_runs(np.column_stack([self.run_intervals_s, codes]))

    def shift_times(self, get_offsets_s: Callable[[Floats], Floats]) -> RecordingSummary:
        """Return a copy with ``get_offsets_s(start times)`` added to the times of each row."""

        def shift_intervals(intervals_s: Floats) -> Floats:
            starts_s, _ = intervals_s.T
            return intervals_s + get_offsets_s(starts_s)[:, None]

        def shift_records(records: Records) -> Records:
            shifted = records.copy()
            shifted["time_s"] += get_offsets_s(records["time_s"])
            return shifted

        return RecordingSummary(
            recorded_s=shift_intervals(self.recorded_s),
            run_intervals_s=shift_intervals(self.run_intervals_s),
            run_classes=self.run_classes,
            still_s=shift_intervals(self.still_s),
            rotated_s=shift_intervals(self.rotated_s),
            minutes=shift_records(self.minutes),
            range_checks=shift_records(self.range_checks),
            vedba=shift_records(self.vedba),
            battery=shift_records(self.battery),
        )


@dataclass(eq=False, kw_only=True)
class _MonitoredRecording(Recording):
    """Passes the chunks of `source` through `monitor`, so that the file is read only once."""

    source: Recording
    monitor: SignalMonitor

    def chunks(self) -> Iterator[Chunk]:
        yield from self.monitor.monitor_chunks(self.source.chunks())
        self.problems = self.source.problems


def summarise_recording(model_content: bytes, recording: Recording) -> tuple[RecordingSummary, WindowSample]:
    """Classify `recording` with the serialised model, and compute its signal statistics and window sample."""
    model = load_cached_model(model_content)
    spec, classifier = model.spec, SequenceClassifier(model)
    monitor = SignalMonitor(max(_MIN_DROPOUT_TOLERANCE_S, 2 * MAX_DROPOUT_FRACTION * spec.window_s))
    monitored = _MonitoredRecording(
        path=recording.path,
        format=recording.format,
        signal=recording.signal,
        dated=recording.dated,
        source=recording,
        monitor=monitor,
    )

    window_monitor, mounting_sample = WindowMonitor(model), WindowSample.from_spec(spec)

    def score_batch(batch: tuple[Windows, int]) -> tuple[ScoredWindows, WindowSamples]:
        windows, first_index = batch
        scored = classifier.score_windows(windows)
        return scored, window_monitor.measure_batch(windows, first_index, scored)

    window_batches, sample_batches = [np.empty((0, 3))], []
    batches = enumerate_batches(mounting_sample.collect_batches(iter_recording_windows(monitored, spec)))
    for scored, batch_samples in map_on_spare_cores(score_batch, batches):
        classified = classifier.decode_scores(scored)
        codes = to_label_codes(model, classified.labels, classified.novelty)
        window_batches.append(np.column_stack([classified.start_s, classified.end_s, codes]))
        sample_batches.append(batch_samples)
    windows = np.concatenate(window_batches)
    starts_s, ends_s, run_classes = find_window_runs(windows, spec).T
    checks, vedba, range_checks = WindowSamples.concatenate(sample_batches)
    if window_monitor.rule:
        still_s = find_still_intervals_s(window_monitor.rule, checks["time_s"], checks["values"])
    else:
        still_s = monitor.find_still_intervals_s()
    summary = RecordingSummary(
        recorded_s=monitor.get_recorded_intervals_s(),
        run_intervals_s=np.column_stack([starts_s, ends_s]),
        run_classes=run_classes.astype(np.int64),
        still_s=still_s,
        rotated_s=_find_rotated_intervals_s(model, mounting_sample, windows[:, :2], still_s),
        minutes=monitor.compute_minute_statistics(),
        range_checks=range_checks,
        vedba=vedba,
        battery=_read_battery(recording),
    )
    return summary, mounting_sample


def _find_rotated_intervals_s(
    model: Model, sample: WindowSample, windows_s: Floats, still_s: Floats
) -> Floats:
    """Return the rotated segment of `sample`. `windows_s` has the intervals of all windows."""
    if sample.get_duration_s(model.spec) < _MIN_ROTATION_TEST_S:
        return np.empty((0, 2))
    # A tag that has fallen off lies at any angle.
    is_moving = contains_times(still_s, windows_s[:: sample.stride, 0]) == 0
    rows = find_rotated_segment(model, sample.windows[is_moving])
    if rows is None:
        return np.empty((0, 2))
    # Each sampled window represents the windows up to the next one.
    indices = np.flatnonzero(is_moving)[rows] * sample.stride
    stop_index = min(indices[-1] + sample.stride, len(windows_s))
    return np.array([[windows_s[indices[0], 0], windows_s[stop_index - 1, 1]]], np.float64)


def _read_battery(recording: Recording) -> Records:
    readings = recording.read_battery_v()
    battery = np.empty(len(readings), _BATTERY_DTYPE)
    battery["time_s"], battery["voltage_v"] = readings.T
    return battery
