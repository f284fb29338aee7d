"""Finds a study's videos and aligns each with the loggers' clocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.host.jobs.diagnostics import collect_diagnostics, emit_warning
from ethotag.host.parsing.names import format_count, format_list, is_same_name
from ethotag.host.study.alignment.alignment import Alignment, SensorAssignment, find_alignments
from ethotag.host.study.alignment.observations import Observation
from ethotag.host.study.answer_records import Answer
from ethotag.host.study.config.glob_patterns import find_files, format_relative_path
from ethotag.host.study.config.schema import AnnotationEntry, ClockEntry, VideoEntry
from ethotag.host.study.study import Study

# The video time at which the slope of the linear clock mapping is measured.
_SLOPE_BASELINE_S = 10_000
_DEFAULT_FRAME_RATE_HZ = 25
_MAX_CLOCK_SHIFT_S = 0.05
REALIGN_REMEDY = "Run `ethotag label` on the study, and choose whether they move with the video."


@dataclass(frozen=True)
class Video:
    """A video aligned with one track. It begins at `start_s` in logger time."""

    path: Path
    duration_s: float
    start_s: float
    clock_ratio: float = 1
    """Logger seconds per video second."""
    first_timestamp_s: float = 0
    """The container's timestamp of the first frame. Video time counts from that frame."""
    frame_rate_hz: float = _DEFAULT_FRAME_RATE_HZ

    def to_video_time_s(self, logger_s: Floats) -> Floats:
        return (logger_s - self.start_s) / self.clock_ratio

    def contains_intervals(self, start_s: Floats, end_s: Floats) -> NDArray[np.bool_]:
        """Return a mask of the intervals, in logger time, that lie wholly inside the video."""
        return (self.to_video_time_s(start_s) >= 0) & (self.to_video_time_s(end_s) <= self.duration_s)


class ShiftedAnswer(NamedTuple):
    """An answer whose video's clock has changed since it was given."""

    track: int
    answer: Answer
    video: Video
    shift_s: float
    """The current logger time of the frames that were labelled, minus the answer's time."""


def find_videos(study: Study) -> dict[SensorAssignment, list[Video]]:
    """Return the videos of each track in the order of the study file. Warn of any that overlap no log."""
    videos_by_assignment = _align_videos(study)
    paths = dict.fromkeys(video.path for videos in videos_by_assignment.values() for video in videos)
    properties = {path: _read_properties(path) for path in paths}
    for videos in videos_by_assignment.values():
        videos[:] = [
            replace(properties[video.path], start_s=video.start_s, clock_ratio=video.clock_ratio)
            for video in videos
        ]
    for track in study.tracks:
        for video in videos_by_assignment.get(track.wearer, ()):
            extents_s = video.to_video_time_s(np.array([*track.extents_s.values()]).reshape(-1, 2))
            if ((extents_s[:, 0] < video.duration_s) & (extents_s[:, 1] > 0)).any():
                paths.pop(video.path, None)
    if paths:
        names = format_list(format_relative_path(path, study.path) for path in paths)
        emit_warning("video_outside_logs", f"No log overlaps the video {names}. Check its video_start.")
    return videos_by_assignment


def find_shifted_answers(study: Study) -> list[ShiftedAnswer]:
    """Compare each answer's video position with the study's current clocks. No video is opened."""
    if not any(answer.video for track in study.tracks for answer in track.answers):
        return []
    with collect_diagnostics():  # `find_videos` reports these.
        videos_by_assignment = _align_videos(study)
    shifted = []
    for index, track in enumerate(study.tracks):
        videos_by_name: defaultdict[str | None, list[Video]] = defaultdict(list)
        for video in videos_by_assignment.get(track.wearer, ()):
            videos_by_name[format_relative_path(video.path, study.path)].append(video)
        for answer in track.answers:
            if answer.video in videos_by_name and answer.video_s is not None:
                shifts_s = {
                    video: video.start_s + answer.video_s * video.clock_ratio - answer.start_s
                    for video in videos_by_name[answer.video]
                }
                video, shift_s = min(shifts_s.items(), key=lambda item: abs(item[1]))
                if abs(shift_s) > _MAX_CLOCK_SHIFT_S:
                    shifted.append(ShiftedAnswer(index, answer, video, shift_s))
    return shifted


def format_shifted_answers(shifted: Sequence[ShiftedAnswer]) -> str:
    names = format_list(item.video.path.name for item in shifted)
    shift_s = max((item.shift_s for item in shifted), key=abs)
    return (
        f"The clock of {names} has changed by up to {shift_s:+.4g} s since "
        f"{format_count(len(shifted), 'answer')}, so their samples no longer match the video."
    )


def warn_of_shifted_answers(study: Study) -> None:
    # A missing video is an error only for the commands that play or check it.
    with suppress(EthotagError):
        if shifted := find_shifted_answers(study):
            message = f"{format_shifted_answers(shifted)} {REALIGN_REMEDY}"
            emit_warning("video_clock_changed", message, study.path)


def _align_videos(study: Study) -> dict[SensorAssignment, list[Video]]:
    """Return the videos of each track, with their clocks but with an infinite duration."""
    videos_by_assignment = defaultdict(list)
    for number, entry in enumerate(study.videos, 1):
        try:
            alignments = list(_iter_alignments(study, entry))
            _check_unambiguous(alignments)
        except EthotagError as error:
            raise EthotagError(
                error.cause, error.remedy, study.path, f"videos {number}", error.code
            ) from None
        for alignment in alignments:
            start_s, baseline_end_s = alignment.to_logger_s(np.array([0.0, _SLOPE_BASELINE_S])).tolist()
            slope = (baseline_end_s - start_s) / _SLOPE_BASELINE_S
            video = Video(alignment.observation.path, np.inf, start_s, slope)
            videos_by_assignment[alignment.assignment].append(video)
    return dict(videos_by_assignment)


def _iter_alignments(study: Study, entry: VideoEntry) -> Iterator[Alignment]:
    """Align each video of `entry` as an observation that has no events."""
    assert study.path
    assignments_by_sensor = defaultdict(list)
    for track in study.tracks:
        assignments_by_sensor[track.animal, track.placement].append(track.wearer)
    clock = ClockEntry(
        log=entry.log, video_start=entry.video_start, marks=entry.marks, offset_s=entry.offset_s
    )
    annotation_entry = AnnotationEntry(files=entry.files, log=entry.log)
    unused_names = []
    for path, captures in find_files(study.path.parent, entry.files).items():
        observation = Observation(
            annotation_entry, path, name=None, dated=False, media=(), events={}, clocks=[clock]
        )
        visible_animals = [name for name in (*entry.animals, entry.animal or captures.get("animal")) if name]
        alignments = [
            alignment
            for (animal, _), assignments in assignments_by_sensor.items()
            if not visible_animals or any(is_same_name(name, animal) for name in visible_animals)
            for alignment in find_alignments(observation, assignments)
        ]
        if not alignments:
            unused_names.append(path.name)
        yield from alignments
    if unused_names:
        emit_warning(
            "unused_video", f"No selected animal or log matches the video {format_list(unused_names)}."
        )


def _check_unambiguous(alignments: Sequence[Alignment]) -> None:
    """Raise unless each video has its own clock, measured from at most one log."""
    videos_by_assignment, origin_logs_by_video = defaultdict(list), defaultdict(set)
    for alignment in alignments:
        if not alignment.has_clock:
            cause = f"the start time of {alignment.observation} is not set"
            raise EthotagError(cause, "Give video_start, marks or offset_s", code=ErrorCode.MISSING_SETTING)
        videos_by_assignment[alignment.assignment].append(alignment.observation)
        if alignment.is_relative_to_log_start or not alignment.assignment.log.recording.dated:
            origin_logs_by_video[alignment.observation].add(alignment.assignment.path)
    for videos in videos_by_assignment.values():
        if len(videos) > 1:
            cause = f"{format_list(videos)} would begin at the same time"
            raise EthotagError(cause, "Give each its own [[videos]] table", code=ErrorCode.AMBIGUOUS_INPUT)
    for video, log_paths in origin_logs_by_video.items():
        if len(log_paths) > 1:
            raise EthotagError(
                f"{video} counts from the start of a log, which could be {format_list(sorted(log_paths))}",
                "Name the log with the key log, or give animal or video_start",
                code=ErrorCode.AMBIGUOUS_INPUT,
            )


def _read_properties(path: Path) -> Video:
    from pymediainfo import MediaInfo

    media = MediaInfo.parse(path)
    durations_ms = [
        track.duration for track in (*media.video_tracks, *media.general_tracks) if track.duration
    ]
    if not media.video_tracks or not durations_ms:
        cause = "this is not a video, or its duration cannot be read"
        raise EthotagError(cause, "Convert it to MP4", path, code=ErrorCode.UNSUPPORTED_FORMAT)
    track, duration_s = media.video_tracks[0], float(durations_ms[0]) / 1000
    delay_s = max(float(track.delay or 0) / 1000, 0)
    # An MP4 delays its first frame with an empty edit, which MediaInfo counts in the duration.
    if float(track.source_delay or 0) > 0 and delay_s < duration_s:
        duration_s -= delay_s
    frame_rate_hz = float(track.frame_rate or 0) or _DEFAULT_FRAME_RATE_HZ
    return Video(path, duration_s, 0, first_timestamp_s=delay_s, frame_rate_hz=frame_rate_hz)
