"""What a worker needs to replay recordings, and how a study is divided among workers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import Chunk
from ethotag.firmware_sim.replaying.link import Conditions, SimulatedPacketBatch, generate_packet_batches
from ethotag.firmware_sim.replaying.registry import GATEWAY_TARGET
from ethotag.firmware_sim.replaying.targets import ReplayTarget, open_target
from ethotag.firmware_sim.replaying.uplink import UplinkSimulation
from ethotag.host.logs.recording import Recording
from ethotag.host.mounting.orient import resolve_axes
from ethotag.host.study.labels import Timeline
from ethotag.host.study.recording_jobs import estimate_classification_cpu_s
from ethotag.host.study.study import Study
from ethotag.models.data.class_mapping import match_ethogram

EXCERPT_KEY = "replay_excerpt"
# The CPU time of a replay over that of `predict`.
_GATEWAY_COST_FACTOR, _CORTEX_M_COST_FACTOR = 10, 400
# Each job loads the models, and for a Cortex-M it builds and profiles the firmware.
_MAX_JOB_COUNT, _MIN_CORTEX_M_JOB_CPU_S = 32, 20


class ExcerptAlignment(msgspec.Struct, frozen=True):
    """The metadata with which a saved excerpt is cut into the same packets as its source, and timed."""

    first_packet_samples: Annotated[int, msgspec.Meta(ge=1)] | None = None
    timed_from_hops: float = math.inf


@dataclass(frozen=True, kw_only=True)
class ReplaySetup:
    """The arguments of `replay` that all recordings share."""

    model: Model
    baseline: Model | None
    conditions: Conditions
    target: str
    clock_mhz: float | None
    c_source: Path | None
    uplink_loss: float | None
    uplink_form: str | None
    firmware_axes: Axes
    recording_count: int

    def open_device(self, first_index: int = 0) -> tuple[ReplayTarget, UplinkSimulation | None]:
        """Open the target, and its uplink if one is simulated, for the recordings from `first_index` on."""
        device = open_target(self.target, self.model, self.clock_mhz, self.c_source, self.firmware_axes)
        if self.uplink_loss is None and not self.uplink_form:
            return device, None
        loss, form, seed = (
            self.uplink_loss or 0,
            self.uplink_form or "ble",
            (self.conditions.seed, first_index),
        )
        return device, UplinkSimulation(self.model, device, loss, form, seed)


@dataclass(frozen=True, kw_only=True)
class RecordingTask:
    """One track. `recording` has been mapped by `axes`, and the baseline needs `baseline_axes`."""

    index: int
    recording: Recording
    timeline: Timeline
    axes: Axes
    baseline_timeline: Timeline
    baseline_axes: Axes

    @property
    def axes_to_baseline(self) -> Axes:
        return self.baseline_axes.compose_after(self.axes.compute_inverse())

    @property
    def alignment(self) -> ExcerptAlignment:
        try:
            return msgspec.convert(self.recording.metadata.get(EXCERPT_KEY, {}), ExcerptAlignment)
        except msgspec.ValidationError as error:
            cause = f"its {EXCERPT_KEY} metadata is invalid: {error}"
            raise EthotagError(
                cause, "Save it again", self.recording.path, code=ErrorCode.CORRUPT_DATA
            ) from error

    def generate_batches(
        self, chunks: Iterable[Chunk], conditions: Conditions
    ) -> Iterator[SimulatedPacketBatch]:
        """Send the recording's `chunks`. Every call loses the same samples, on any worker."""
        rng = np.random.default_rng((conditions.seed, self.index))
        return generate_packet_batches(chunks, conditions, rng, self.alignment.first_packet_samples)


def create_tasks(
    model: Model,
    baseline: Model | None,
    study: Study,
    ethogram: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> tuple[Study, list[RecordingTask]]:
    """Return `study` in the axes of `model`, and a task for each track."""
    resolved_study = resolve_axes(model, study, scheduler, workers)
    classes = baseline_classes = match_ethogram(model, resolved_study, ethogram)
    baseline_tracks = resolved_study.tracks
    if baseline:
        baseline_tracks = resolve_axes(baseline, study, scheduler, workers).tracks
        is_ethogram_shared = ethogram and set(baseline.classes) <= set(study.ethogram(ethogram).classes)
        baseline_classes = match_ethogram(baseline, study, ethogram if is_ethogram_shared else None)
    return resolved_study, [
        RecordingTask(
            index=index,
            recording=track.recording,
            timeline=track.timeline(classes),
            axes=track.axes or IDENTITY_AXES,
            baseline_timeline=track.timeline(baseline_classes) if baseline else Timeline(),
            baseline_axes=baseline_track.axes or IDENTITY_AXES,
        )
        for index, (track, baseline_track) in enumerate(
            zip(resolved_study.tracks, baseline_tracks, strict=True)
        )
    ]


def get_firmware_axes(model: Model, tasks: Sequence[RecordingTask]) -> Axes:
    """Return the mapping that all tasks share. If one firmware cannot apply it, the host does so instead."""
    axes, *other_axes = {task.axes for task in tasks}
    try:
        axes.map_channels(model.spec.channels)
    except EthotagError:
        return IDENTITY_AXES
    return IDENTITY_AXES if other_axes else axes


def group_tasks(tasks: Sequence[RecordingTask], target: str) -> tuple[list[list[RecordingTask]], float]:
    """Return jobs of consecutive tasks and their estimated CPU time. Neither depends on the worker count."""
    is_gateway = target == GATEWAY_TARGET
    cost_factor = _GATEWAY_COST_FACTOR if is_gateway else _CORTEX_M_COST_FACTOR
    costs_s = [cost_factor * estimate_classification_cpu_s([task.recording]) for task in tasks]
    min_job_s = max(sum(costs_s) / _MAX_JOB_COUNT, 0 if is_gateway else _MIN_CORTEX_M_JOB_CPU_S)
    jobs: list[list[RecordingTask]] = []
    job_s = math.inf
    for task, cost_s in zip(tasks, costs_s, strict=True):
        if job_s >= min_job_s:
            jobs.append([])
            job_s = 0
        jobs[-1].append(task)
        job_s += cost_s
    return jobs, cost_factor * estimate_classification_cpu_s(task.recording for task in tasks)
