"""Saves the delivered samples around a finding as a stream log, and verifies that it reproduces the finding.

An excerpt starts at a sample that starts a window of each model, which preserves the window alignment and
the resampler's phase. The decoder and the detachment rule also depend on earlier windows, so the excerpt is
replayed, and extended backwards until the result is the same.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.axes import Axes
from ethotag.edge.signals.samples import Chunk, Ints
from ethotag.edge.signals.windowing import Windower
from ethotag.firmware_sim.replaying.findings import (
    FINDING_KINDS,
    MAX_FINDINGS_PER_KIND,
    DifferenceRun,
    FindingKind,
)
from ethotag.firmware_sim.replaying.jobs import (
    EXCERPT_KEY,
    ExcerptAlignment,
    RecordingTask,
    ReplaySetup,
    create_tasks,
    get_firmware_axes,
)
from ethotag.firmware_sim.replaying.link import Conditions, PacketLossModel
from ethotag.firmware_sim.replaying.registry import GATEWAY_TARGET
from ethotag.firmware_sim.replaying.window_table import TIME_TOLERANCE_S
from ethotag.firmware_sim.replaying.worker import RecordingReplay
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.host.logs.formats import etlog
from ethotag.host.logs.formats.etlog_bouts import BoutStart
from ethotag.host.study.load import load_study

# The default decoder's history is 8 windows, and the resampler distorts the first.
_MIN_HISTORY_WINDOWS, _HISTORY_GROWTH_FACTOR = 10, 4
_MAX_RUN_WINDOWS = 10
# At the model's rate. It covers the resampler's look-ahead.
_TRAILING_SAMPLES = 16


def format_log_name(kind: FindingKind, number: int) -> str:
    return f"{kind}-{number}{etlog.SUFFIX}"


def list_log_names() -> list[str]:
    """Return every file name that a replay may save."""
    return [
        format_log_name(kind, number + 1) for kind in FINDING_KINDS for number in range(MAX_FINDINGS_PER_KIND)
    ]


@dataclass(frozen=True)
class _WindowStarts:
    """For each of a model's windows, the delivered row at or before its start, and whether it is exact."""

    rows: Ints
    is_exact: NDArray[np.bool_]


class ExcerptWriter:
    """Writes excerpts of one recording. Rows count its delivered samples."""

    def __init__(self, setup: ReplaySetup, task: RecordingTask, animal: str, overrun_indices: Ints) -> None:
        self._setup, self._task, self._animal, self._overrun_indices = setup, task, animal, overrun_indices
        self._models = [setup.model, *([setup.baseline] if setup.baseline else [])]
        # Without `axes`, a replay applies each model's default axes. Store samples that those map correctly.
        default_axes = [model.metadata.default_axes for model in self._models]
        self._inverse_axes = default_axes[0].compute_inverse()
        self._stated_axes: Axes | None = None
        if setup.c_source or default_axes[-1].compose_after(self._inverse_axes) != task.axes_to_baseline:
            self._inverse_axes = task.axes.compute_inverse()
            self._stated_axes = (
                None if [task.axes, task.baseline_axes] == [default_axes[0], default_axes[-1]] else task.axes
            )
        self._window_starts = [self._find_window_starts(model) for model in self._models]

    def _iter_delivered_chunks(self) -> Iterator[tuple[int, Chunk]]:
        """Repeat the replay's losses and overruns, and yield each chunk with its first row."""
        loss_model, packet_index, row = PacketLossModel(), 0, 0
        for packets in self._task.generate_batches(self._task.recording.chunks(), self._setup.conditions):
            bounds = self._overrun_indices.searchsorted([packet_index, packet_index + len(packets)])
            is_accepted = np.ones(len(packets), bool)
            is_accepted[self._overrun_indices[slice(*bounds)] - packet_index] = False
            packet_index += len(packets)
            kept = bool(is_accepted.all()) or np.repeat(is_accepted, packets.sample_counts)
            if (chunk := loss_model.select_samples(packets.chunk, kept)) is not None:
                yield row, chunk
                row += len(chunk)

    def _find_window_starts(self, model: Model) -> _WindowStarts:
        starts_by_epoch: dict[int, list[float]] = {}
        # One channel is enough to find the windows.
        spec = msgspec.structs.replace(model.spec, channels=self._task.recording.signal.channels[:1])
        for batch in Windower(spec).iter_batches(chunk for _, chunk in self._iter_delivered_chunks()):
            for epoch, start_s in zip(batch.epoch.tolist(), batch.start_s.tolist(), strict=True):
                starts_by_epoch.setdefault(epoch, []).append(start_s)
        arrays_by_epoch = {epoch: np.array(starts_s) for epoch, starts_s in starts_by_epoch.items()}
        rows, is_exact = [np.zeros(0, np.int64)], [np.zeros(0, bool)]
        for first_row, chunk in self._iter_delivered_chunks():
            times_s, starts_s = chunk.times_s(), arrays_by_epoch.get(chunk.epoch, np.zeros(0))
            start_count = starts_s.searchsorted(times_s[-1] + TIME_TOLERANCE_S)
            starts_s, arrays_by_epoch[chunk.epoch] = starts_s[:start_count], starts_s[start_count:]
            chunk_rows = times_s.searchsorted(starts_s + TIME_TOLERANCE_S) - 1
            rows.append(first_row + chunk_rows)
            is_exact.append(np.abs(times_s[chunk_rows] - starts_s) <= TIME_TOLERANCE_S)
        return _WindowStarts(np.concatenate(rows), np.concatenate(is_exact))

    def _find_row(self, epoch: int, time_s: float) -> int:
        """Return the first row of `epoch` at or after `time_s`, or else the row after that epoch."""
        row = 0
        for first_row, chunk in self._iter_delivered_chunks():
            if chunk.epoch > epoch:
                break
            row = first_row + len(chunk)
            if chunk.epoch == epoch and chunk.clock.get_times_s(len(chunk) - 1) >= time_s:
                return first_row + int(chunk.times_s().searchsorted(time_s))
        return row

    def _list_start_rows(self, finding_row: int, model_count: int) -> list[int]:
        """Return the rows at which an excerpt may start, for the first `model_count` models, latest first."""
        aligned_rows = in_phase_rows = self._window_starts[0].rows
        for model, starts in zip(self._models[:model_count], self._window_starts, strict=False):
            rule = model.postprocessor.parameters.detachment
            is_checked = np.arange(len(starts.rows)) % (rule.stride_windows if rule else 1) == 0
            aligned_rows = np.intersect1d(aligned_rows, starts.rows[starts.is_exact])
            in_phase_rows = np.intersect1d(in_phase_rows, starts.rows[starts.is_exact & is_checked])
        start_rows, history_windows, latest_row = {0}, _MIN_HISTORY_WINDOWS, finding_row
        while latest_row > 0:
            for starts in self._window_starts[:model_count]:
                index = starts.rows.searchsorted(finding_row) - history_windows
                latest_row = min(latest_row, starts.rows[index] if index >= 0 else 0)
            for rows in (aligned_rows, in_phase_rows):
                start_rows.update(rows[rows <= latest_row][-1:].tolist())
            history_windows *= _HISTORY_GROWTH_FACTOR
        return sorted(start_rows, reverse=True)

    def save_run(self, run: DifferenceRun, path: Path) -> bool:
        """Write the shortest excerpt that reproduces `run` and return True, or else the shortest one."""
        spec, epoch, start_s = self._setup.model.spec, int(run.first["epoch"]), float(run.first["start_s"])
        models = self._models[:1] if run.kind == "mismatch" else self._models
        margin_s = max(model.spec.window_s + _TRAILING_SAMPLES / model.spec.rate_hz for model in models)
        end_s = min(run.end_s, run.first["end_s"] + _MAX_RUN_WINDOWS * spec.hop_samples / spec.rate_hz)
        finding_row, stop_row = self._find_row(epoch, start_s), self._find_row(epoch, end_s + margin_s)
        markers = (
            self._list_markers(epoch, start_s - margin_s, end_s + margin_s)
            if run.kind == "regression"
            else []
        )
        start_rows = self._list_start_rows(finding_row, len(models))
        for start_row in start_rows:
            self._write_log(path, range(start_row, stop_row), finding_row, markers)
            if self._is_reproduced(run, path):
                return True
        self._write_log(path, range(start_rows[0], stop_row), finding_row, markers)
        return False

    def _list_markers(self, epoch: int, start_s: float, end_s: float) -> list[BoutStart]:
        """Return the annotations of that period, in the baseline's classes."""
        runs = self._task.baseline_timeline.runs[epoch].intersect_intervals(np.array([[start_s, end_s]]))
        markers = []
        for bout_start_s, bout_end_s, code in zip(
            runs.starts_s, runs.ends_s, runs.codes.tolist(), strict=True
        ):
            label = self._models[-1].classes[code]
            markers += [BoutStart(float(bout_start_s), label), BoutStart(float(bout_end_s), None)]
        return markers

    def _iter_row_range(self, rows: range) -> Iterator[tuple[int, Chunk]]:
        """Yield the chunks of `rows`, each with the number of rows before it since its epoch began."""
        epoch, epoch_row = None, 0
        for first_row, chunk in self._iter_delivered_chunks():
            if first_row >= rows.stop:
                return
            if chunk.epoch != epoch:
                epoch, epoch_row = chunk.epoch, first_row
            start, stop = max(rows.start - first_row, 0), min(rows.stop - first_row, len(chunk))
            if start < stop:
                yield first_row + start - epoch_row, chunk.slice_rows(start, stop)

    def _write_log(self, path: Path, rows: range, finding_row: int, markers: Iterable[BoutStart]) -> None:
        spec, packet_samples = self._setup.model.spec, self._setup.conditions.packet_samples
        with path.open("wb") as file:
            for index, (epoch_offset, chunk) in enumerate(self._iter_row_range(rows)):
                if not index:
                    hop_rows = spec.hop_samples * chunk.signal.rate_hz / spec.rate_hz
                    first_packet_samples = self._task.alignment.first_packet_samples or 0
                    alignment = ExcerptAlignment(
                        (first_packet_samples - epoch_offset - 1) % packet_samples + 1,
                        (finding_row - rows.start) / hop_rows - _MIN_HISTORY_WINDOWS,
                    )
                    note = {"animal": self._animal, EXCERPT_KEY: msgspec.to_builtins(alignment)}
                    file.write(etlog.HEADER + etlog.encode_note(note))
                file.write(etlog.encode_chunks([self._inverse_axes.remap_chunk(chunk)]))
            file.writelines(etlog.encode_note({"bout": msgspec.to_builtins(marker)}) for marker in markers)

    def _is_reproduced(self, run: DifferenceRun, path: Path) -> bool:
        """Replay `path` as `format_command` does, and look for the first window of `run`."""
        model, baseline = self._setup.model, None if run.kind == "mismatch" else self._setup.baseline
        with collect_diagnostics():
            study = load_study(path, axes=str(self._stated_axes)) if self._stated_axes else load_study(path)
            _, tasks = create_tasks(model, baseline, study)
            setup = replace(
                self._setup,
                baseline=baseline,
                conditions=_create_lossless_conditions(self._setup.conditions),
                firmware_axes=get_firmware_axes(model, tasks),
                recording_count=1,
                uplink_loss=None,
                uplink_form=None,
            )
            if baseline:
                setup = replace(setup, target=GATEWAY_TARGET, clock_mhz=None, c_source=None)
            excerpt_replay = RecordingReplay(setup, tasks[0], *setup.open_device())
            excerpt_replay.run()
        table, fields = excerpt_replay.differences[run.kind], ["epoch", "expected", "actual", "difference"]
        is_same_time = np.abs(table["start_s"] - run.first["start_s"]) <= TIME_TOLERANCE_S
        return run.first[fields].item() in table[is_same_time][fields].tolist()

    def format_command(self, run: DifferenceRun, path: Path) -> str:
        """Return the command that replays the excerpt at `path`, and fails on `run`."""
        setup, defaults = self._setup, Conditions()
        conditions = _create_lossless_conditions(setup.conditions)
        options: Sequence[tuple[str, object]] = [
            ("--packet", conditions.packet_samples != defaults.packet_samples and conditions.packet_samples),
            ("--buffer", conditions.buffer_samples != defaults.buffer_samples and conditions.buffer_samples),
            ("--axes", self._stated_axes),
        ]
        if run.kind == "mismatch":
            target = setup.target != GATEWAY_TARGET and setup.target
            options = [*options, ("--target", target), ("--c-source", setup.c_source)]
        else:
            options = [*options, ("--baseline", self._models[-1].path or "BASELINE"), ("--max-changed", "0")]
        words = [str(word) for option in options if option[1] for word in option]
        return shlex.join(["ethotag", "replay", str(setup.model.path or "MODEL"), str(path), *words])


def _create_lossless_conditions(conditions: Conditions) -> Conditions:
    """An excerpt already has the gaps of its replay, so only the packet size carries over."""
    buffer_samples = max(Conditions().buffer_samples, conditions.packet_samples)
    return Conditions(packet_samples=conditions.packet_samples, buffer_samples=buffer_samples)
