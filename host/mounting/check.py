"""Refuses recordings whose placement, gravity or orientation differs from a model's training data."""

from collections.abc import Iterable

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.mounting.assessment import GravityMismatch, find_gravity_mismatch, find_orientation
from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.axes import IDENTITY_AXES
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.mounting.pooling import TrackPool, TrackPools
from ethotag.host.parsing.names import format_list, is_same_name
from ethotag.host.study.study import Track

_MAX_LISTED_ERRORS = 8


def check_placements(model: Model, tracks: Iterable[Track]) -> None:
    """Raise if a track names a placement, and the model was trained only on others."""
    training_placements = model.metadata.provenance.get("placements") if model.metadata.mounting else None
    if not training_placements:
        return
    for track in tracks:
        if track.placement and not any(is_same_name(name, track.placement) for name in training_placements):
            raise EthotagError(
                f"the placement of {track.animal} is {track.placement},"
                f" but the model was trained on {format_list(training_placements)}",
                f"Select matching recordings with `placement`, or train a model for {track.placement}."
                " If both names mean one placement, use the model's name",
                track.recording.path,
                code=ErrorCode.MODEL_MISMATCH,
            )


def make_gravity_error(mismatch: GravityMismatch, track: Track) -> EthotagError:
    remedy = "Correct `units` or `columns`"
    return EthotagError(str(mismatch), remedy, track.recording.path, code=ErrorCode.INCOMPATIBLE_SIGNAL)


class MountingCheck:
    """Assesses the window samples that classification collects, so that no log is read twice."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._pools = TrackPools(model.spec)
        self._errors: list[EthotagError] = []

    def add_track(self, track: Track, sample: WindowSample) -> None:
        if not self._model.metadata.mounting:
            return
        mismatch = find_gravity_mismatch(self._model, sample)
        path = track.recording.path
        if mismatch and mismatch.is_labelled_unknown:
            emit_warning("implausible_gravity", f"The labels are unknown, because {mismatch}.", path)
        elif mismatch:
            self._errors.append(make_gravity_error(mismatch, track))
        elif not track.is_axes_stated:
            pool = self._pools.add_track(track, sample)
            if pool:
                self._check_orientation(pool)

    def raise_if_mismatched(self) -> None:
        """Call this once, after the last track. The error lists the refused recordings."""
        for pool in self._pools:
            self._check_orientation(pool)
        if len(self._errors) == 1:
            raise self._errors[0]
        if self._errors:
            lines = list(map(str, self._errors[:_MAX_LISTED_ERRORS]))
            if len(self._errors) > len(lines):
                lines.append(
                    f"There are {len(self._errors) - len(lines)} more. `ethotag orient` lists all axes."
                )
            raise EthotagError("\n".join(lines), code=self._errors[0].code)

    def _check_orientation(self, pool: TrackPool) -> None:
        orientation, track = find_orientation(self._model, pool.sample), pool.tracks[0]
        path, assumed_axes = track.recording.path, track.axes or IDENTITY_AXES
        if orientation.is_intermittent:
            message = (
                f"The sensor of {track.animal} is oriented as in training for only part of the time."
                " If it was remounted, give each wear period its own axes."
            )
            emit_warning("mounting_changed", message, path)
        if orientation.is_suspect:
            message = (
                f"The sensor of {track.animal} may be mounted differently than in training, but the model"
                " has too few training animals to tell. Check the mounting, and state its axes."
            )
            emit_warning("mounting_unclear", message, path)
        if not orientation.rotation or not orientation.is_mismatch:
            return
        pooled_note = f" (assessed over {len(pool.tracks)} logs)" if len(pool.tracks) > 1 else ""
        self._errors.append(
            EthotagError(
                f"the sensor of {track.animal} is mounted differently than in training{pooled_note},"
                f" which changes {orientation.changed_fraction:.0%} of its labels",
                f'Set `axes` to "{orientation.rotation.compose_after(assumed_axes)}" or "auto",'
                f' or to "{assumed_axes}" to keep these labels. With a study, set axes in the file',
                path,
                code=ErrorCode.MODEL_MISMATCH,
            )
        )
