"""Matches observations to logs, and converts annotation times to logger time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.host.annotations.events import Event
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import format_list, is_same_name
from ethotag.host.study.alignment.logger_clock import LoggerClock
from ethotag.host.study.alignment.observations import Observation
from ethotag.host.study.config.glob_patterns import matches_file_name
from ethotag.host.study.config.schema import ClockEntry, SyncMark
from ethotag.host.timebase.time_zones import convert_utc_to_local_s

# Crystals drift by parts per million, but a log timed by its nominal rate can be off by a few percent.
_MAX_DRIFT_FRACTION = 0.05
_MAX_MARK_RESIDUAL_S = 1.0


@dataclass(frozen=True, eq=False)
class SensorAssignment:
    """The animal, placement and log of a track."""

    animal: str
    placement: str | None
    log: LoggerClock

    @property
    def path(self) -> Path:
        return self.log.recording.path


@dataclass(frozen=True, eq=False)
class Alignment:
    """An observation, a sensor assignment that it may label, and the clock entries for that pair."""

    observation: Observation
    assignment: SensorAssignment
    start_entry: ClockEntry | None
    """The last matching entry that has `video_start` or `marks`."""
    offset_entry: ClockEntry | None
    """The last matching entry that has `offset_s`."""
    is_log_named: bool
    """Whether a `log` key names this log."""

    @classmethod
    def from_pair(cls, observation: Observation, assignment: SensorAssignment) -> Alignment:
        clocks = [clock for clock in reversed(observation.clocks) if matches_assignment(clock, assignment)]
        start_clocks = [clock for clock in clocks if clock.video or not observation.needs_own_clock]
        return cls(
            observation,
            assignment,
            start_entry=next((clock for clock in start_clocks if clock.video_start or clock.marks), None),
            offset_entry=next((clock for clock in clocks if clock.offset_s is not None), None),
            is_log_named=any(clock.log for clock in clocks),
        )

    @property
    def clock_key(self) -> tuple[int, ...]:
        """Equal for alignments that the same entries of the study file define."""
        return id(self.observation.entry), id(self.start_entry), id(self.offset_entry)

    @property
    def is_relative_to_log_start(self) -> bool:
        """Whether the annotation times have no origin other than the log's first sample."""
        return not (self.start_entry or self.observation.dated)

    @property
    def has_clock(self) -> bool:
        """False if the annotation times are relative, the log has dates, and no key relates the two."""
        if self.observation.needs_own_clock:
            return bool(self.start_entry or (self.offset_entry and self.offset_entry.video))
        needs_offset = self.is_relative_to_log_start and self.assignment.log.recording.dated
        return not needs_offset or self.offset_entry is not None

    @property
    def offset_s(self) -> float:
        return float(self.offset_entry.offset_s or 0) if self.offset_entry else 0.0

    @property
    def events(self) -> list[Event]:
        return self.observation.events[self.assignment.animal]

    def get_event_intervals_s(self) -> Floats:
        """Return the start and end of each of `events`, in logger time."""
        return self.to_logger_s(
            np.array([(event.start_s, event.end_s) for event in self.events]).reshape(-1, 2)
        )

    def get_observed_intervals_s(self) -> Floats:
        """Return the intervals in which the animal was observed, in logger time."""
        return self.to_logger_s(np.array(self._observed_s).reshape(-1, 2))

    @property
    def has_labels(self) -> bool:
        """False for a video of a playlist in which this animal has no events and no background."""
        return bool(self.events or self._observed_s)

    @property
    def _observed_s(self) -> list[tuple[float, float]]:
        return self.observation.observed_s.get(self.assignment.animal, [])

    def to_logger_s(self, times_s: Floats) -> Floats:
        """Convert annotation times to logger time."""
        log = self.assignment.log
        try:
            if self.observation.is_utc:
                times_s = convert_utc_to_local_s(log.require_zone("aligning UTC labels"), times_s)
            elif self.observation.dated:
                log.require_dates("the labels have dates")
                times_s = log.zones.convert_local_times_s(times_s, self.observation.zone)
            if self.start_entry:
                times_s = self._apply_start_entry(self.start_entry, times_s)
            elif self.is_relative_to_log_start and log.recording.dated:
                times_s = times_s + log.first_s
        except EthotagError as error:
            raise self.observation.make_error(error.cause, error.remedy, error.code) from None
        return times_s + self.offset_s

    def _apply_start_entry(self, clock: ClockEntry, times_s: Floats) -> Floats:
        if clock.video_start is None:
            return self._apply_marks(clock.marks, times_s)
        if clock.marks or self.observation.dated:
            reason = "marks align the labels" if clock.marks else "the labels have dates"
            raise EthotagError(
                f"video_start has no effect, because {reason}",
                "Remove it. Use offset_s to shift the labels",
                code=ErrorCode.CONFLICTING_ARGUMENTS,
            )
        return times_s + self.assignment.log.to_logger_s(clock.video_start, "video_start")

    def _apply_marks(self, marks: Sequence[SyncMark], times_s: Floats) -> Floats:
        """Convert `times_s` with the least-squares line through `marks`."""
        log, dated = self.assignment.log, self.observation.dated
        if any((mark.video.date_time is not None) != dated for mark in marks):
            cause = f"a mark's video time must have {'a' if dated else 'no'} date, like the labels"
            raise EthotagError(cause, code=ErrorCode.INVALID_VALUE)
        video_s = np.array(
            [log.to_logger_s(mark.video, "video") if dated else mark.video.time_s for mark in marks]
        )
        logger_s = np.array(
            [log.to_logger_s(mark.logger, "a mark's logger time", local=False) for mark in marks]
        )
        centred_video_s, centred_logger_s = video_s - video_s.mean(), logger_s - logger_s.mean()
        slope = 1.0
        if len(marks) > 1:
            if not centred_video_s.any():
                cause = "all marks have the same video time"
                raise EthotagError(cause, "Look for a mistyped mark", code=ErrorCode.INVALID_VALUE)
            slope = float(centred_video_s @ centred_logger_s / (centred_video_s @ centred_video_s))
        if abs(slope - 1) > _MAX_DRIFT_FRACTION:
            raise EthotagError(
                f"the marks imply that one second of video lasts {slope:.4g} s on the logger",
                "Look for a mistyped mark, and choose marks that are far apart",
                code=ErrorCode.INVALID_VALUE,
            )
        max_residual_s = np.abs(centred_logger_s - slope * centred_video_s).max()
        if max_residual_s > _MAX_MARK_RESIDUAL_S:
            message = f"a mark is {max_residual_s:.1f} s off the linear fit. Look for a mistyped mark."
            emit_warning("sync_mark_outlier", f"{self.observation}: {message}")
        return np.asarray(logger_s.mean() + slope * (times_s - video_s.mean()), np.float64)


def matches_assignment(clock: ClockEntry, assignment: SensorAssignment) -> bool:
    """Return whether each of the `animal`, `placement` and `log` keys that `clock` has matches."""
    return (
        (not clock.animal or is_same_name(clock.animal, assignment.animal))
        and (not clock.placement or is_same_name(clock.placement, assignment.placement))
        and (not clock.log or matches_file_name(clock.log, assignment.path))
    )


def find_alignments(observation: Observation, assignments: Sequence[SensorAssignment]) -> list[Alignment]:
    """Align `observation` with each assignment that it may label.

    All `assignments` must have the same animal and placement.
    """
    log_name = observation.entry.log
    alignments = [
        Alignment.from_pair(observation, assignment)
        for assignment in assignments
        if not log_name or matches_file_name(log_name, assignment.path)
    ]
    explicit_alignments = [
        alignment
        for alignment in alignments
        if alignment.is_log_named or not alignment.is_relative_to_log_start
    ]
    if explicit_alignments:
        return explicit_alignments
    names = (observation.name, observation.path.stem)
    same_name_alignments = [
        alignment
        for alignment in alignments
        if any(is_same_name(name, alignment.assignment.path.stem) for name in names)
    ]
    return same_name_alignments or alignments


def require_clock(alignment: Alignment, peers: Sequence[Alignment]) -> None:
    """Raise if the clock of `alignment` is missing or ambiguous. `peers` have the same `clock_key`."""
    observation = alignment.observation
    if not alignment.has_clock and observation.needs_own_clock:
        raise observation.make_error(
            f"the observation has several videos, and the start time of {observation.video} is not set",
            f"Add [[annotations.clocks]] with video = {observation.video!r} and its video_start, or run"
            " `ethotag sync`. If the videos have no gaps between them, set `contiguous` (contiguous = true in"
            " a study)",
            ErrorCode.MISSING_SETTING,
        )
    if not alignment.has_clock:
        raise observation.make_error(
            "the times are seconds of video, and the video's start time is not set",
            "Give `video_start`, `offset_s` or `marks` (video_start, offset_s or marks in a study),"
            " or run `ethotag sync`",
            ErrorCode.MISSING_SETTING,
        )
    log_paths = {peer.assignment.path for peer in peers if _is_log_ambiguous(alignment, peer)}
    if len(log_paths) > 1:
        raise observation.make_error(
            f"the times count from the start of a log, which could be {format_list(sorted(log_paths))}",
            "Give video_start, name the log with the key log, or run `ethotag sync`",
            ErrorCode.AMBIGUOUS_INPUT,
        )
    for peer in peers:
        if peer.has_clock and _is_video_ambiguous(alignment, peer):
            raise observation.make_error(
                f"it would start at the same time as {peer.observation}",
                "Give each its own [[annotations.clocks]] table, or read only one with the key observation",
                ErrorCode.AMBIGUOUS_INPUT,
            )


def _is_log_ambiguous(alignment: Alignment, peer: Alignment) -> bool:
    """Return whether one offset would count from the start of both logs."""
    if alignment.observation is not peer.observation or not alignment.is_relative_to_log_start:
        return False
    first, second = alignment.assignment, peer.assignment
    is_same_sensor = (first.animal, first.placement) == (second.animal, second.placement)
    return is_same_sensor or first.log.recording.dated


def _is_video_ambiguous(alignment: Alignment, peer: Alignment) -> bool:
    """Return whether one clock would apply to two observations that may be different videos."""
    first, second = alignment.observation, peer.observation
    if first is second or first.dated:
        return False
    if first.media and first.media == second.media:
        return False
    if alignment.assignment is peer.assignment:
        return True
    if alignment.is_relative_to_log_start:
        return False
    return first.path == second.path or bool(first.media and second.media)
