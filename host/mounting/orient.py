"""Detects the axes of recordings from unlabelled data, and applies them or a model's default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model, load_model
from ethotag.edge.mounting.assessment import find_gravity_mismatch, find_orientation
from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.windowing import Windower, WindowSpec
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.executor import run_in_order
from ethotag.host.logs.recording import Recording
from ethotag.host.mounting.check import check_placements, make_gravity_error
from ethotag.host.mounting.pooling import TrackPool, TrackPools
from ethotag.host.parsing.names import format_list
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.cropped_recording import remap_recording
from ethotag.host.study.load import InputPath, InputPaths
from ethotag.host.study.recording_jobs import estimate_classification_cpu_s, load_study_for_jobs
from ethotag.host.study.study import Study, Track


@dataclass(frozen=True)
class DetectedAxes:
    """The result of `orient` for one recording.

    Attributes:
        animal: The animal's name.
        placement: The sensor's placement, if known.
        path: The log.
        axes: The value to give the study key ``axes``, or None if the data cannot tell.
    """

    animal: str
    placement: str | None
    path: Path
    axes: str | None

    def as_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-compatible values.

        Returns:
            An element of ``recordings`` in ``ethotag orient --json``.
        """
        return {"animal": self.animal, "placement": self.placement, "path": str(self.path), "axes": self.axes}


def orient(
    model: Model | InputPath,
    sources: InputPaths,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    **settings: Unpack[StudyKeywords],
) -> list[DetectedAxes]:
    """Find the axes that map each recording to a model's training orientation. No labels are needed.

    Args:
        model: A model, or the path of a model file.
        sources: A study, or one or more logs.
        scheduler: The address of a Dask scheduler to read the logs on.
        workers: The number of local processes; by default chosen from the size of the input.
        **settings: The study settings of `load_study`.

    Returns:
        One result for each track. Its axes refer to the sensor, so they replace any that the study states.

    Raises:
        EthotagError: The model has no mounting density, a log cannot be read, or its placement or gravity
            does not suit the model.
    """
    model, study = load_model(model), load_study_for_jobs(sources, **settings)
    if study.unreadable:
        raise study.unreadable[0]
    check_placements(model, study.tracks)
    tracks = [_apply_default_axes(model, track) for track in study.tracks]
    rotations, errors = _detect_rotations(model, tracks, scheduler, workers)
    if errors:
        raise errors[0]
    results = []
    for track in tracks:
        rotation = rotations.get(track)
        axes = str(rotation.compose_after(track.axes or IDENTITY_AXES)) if rotation else None
        results.append(DetectedAxes(track.animal, track.placement, track.recording.path, axes))
    return results


def resolve_axes(
    model: Model, study: Study, scheduler: str | None = None, workers: int | None = None
) -> Study:
    """Return `study` in the model's axes: ``auto`` is detected, and omitted axes are the model's default."""
    tracks = [_apply_default_axes(model, track) for track in study.tracks]
    default_axes = model.metadata.default_axes
    if default_axes != IDENTITY_AXES and not all(track.is_axes_stated for track in tracks):
        message = f'Recordings without axes are read with "{default_axes}", as the training data was.'
        emit_warning("default_axes_applied", message)
    auto_tracks = [track for track in tracks if track.has_auto_axes]
    if not auto_tracks:
        return replace(study, tracks=tracks)
    # The caller's own pass reports the logs that cannot be used.
    rotations, _ = _detect_rotations(model, auto_tracks, scheduler, workers)
    undetected_animals = [track.animal for track in auto_tracks if track not in rotations]
    if undetected_animals:
        message = f'The axes of {format_list(undetected_animals)} are unclear, so "{default_axes}" is used.'
        emit_warning("axes_not_detected", message)
    tracks = [_remap_track(track, rotations[track]) if track in rotations else track for track in tracks]
    return replace(study, tracks=[replace(track, has_auto_axes=False) for track in tracks])


def _apply_default_axes(model: Model, track: Track) -> Track:
    return track if track.axes else _remap_track(track, model.metadata.default_axes)


def _remap_track(track: Track, axes: Axes) -> Track:
    """Apply `axes` after any mapping that `track` already has."""
    if axes == IDENTITY_AXES:
        return track
    return replace(track, recording=remap_recording(track.recording, axes))


def _sample_recording(spec: WindowSpec, recording: Recording) -> WindowSample:
    sample = WindowSample.from_spec(spec)
    for batch in Windower(spec).iter_batches(recording.chunks()):
        sample.add_windows(batch.samples)
    return sample


def _detect_rotations(
    model: Model, tracks: Sequence[Track], scheduler: str | None, workers: int | None
) -> tuple[dict[Track, Axes], list[EthotagError]]:
    """Return the further rotation of each track whose data can tell, and the errors of unusable logs."""
    if not model.metadata.mounting or not model.metadata.mounting.density:
        raise EthotagError(
            "this model cannot detect axes, because it has no mounting density",
            "Train it again with this release, on ax,ay,az or on all six channels, or state the axes",
            model.path,
            code=ErrorCode.UNSUPPORTED_OPERATION,
        )
    rotations: dict[Track, Axes] = {}
    pools, errors, recordings = TrackPools(model.spec), [], [track.recording for track in tracks]

    def assess_pool(pool: TrackPool | None) -> None:
        rotation = find_orientation(model, pool.sample).rotation if pool else None
        if pool and rotation:
            rotations.update(dict.fromkeys(pool.tracks, rotation))

    for outcome in run_in_order(
        partial(_sample_recording, model.spec),
        recordings,
        scheduler=scheduler,
        workers=workers,
        estimated_cpu_s=estimate_classification_cpu_s(recordings),
        title="Detecting axes",
    ):
        track = tracks[outcome.index]
        if outcome.error:
            errors.append(outcome.error.with_path(track.recording.path))
            continue
        mismatch = find_gravity_mismatch(model, outcome.result())
        if mismatch:
            errors.append(make_gravity_error(mismatch, track))
        else:
            assess_pool(pools.add_track(track, outcome.result()))
    for pool in pools:
        assess_pool(pool)
    return rotations, errors
