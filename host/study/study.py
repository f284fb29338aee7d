"""A loaded study and its tracks."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import mode

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.axes import Axes
from ethotag.edge.signals.samples import Chunk, Floats
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.logs.recording import Recording
from ethotag.host.parsing.names import format_list, is_same_name
from ethotag.host.study.alignment.alignment import SensorAssignment
from ethotag.host.study.alignment.annotation_index import AnnotationIndex
from ethotag.host.study.answer_records import Answer
from ethotag.host.study.config.schema import VideoEntry
from ethotag.host.study.config.value_types import Hours
from ethotag.host.study.cropped_recording import CroppedRecording
from ethotag.host.study.labels import Ethogram, Timeline
from ethotag.host.timebase.bouts import Bout
from ethotag.host.timebase.intervals import (
    compute_cumulative_overlap_s,
    get_segment_intervals_s,
    merge_intervals,
)
from ethotag.host.timebase.timestamps import DAY_S, format_duration

_MIN_REPORTED_SKIP_S = 0.1
_MAX_DROPOUT_S = 1.0


@dataclass(eq=False, kw_only=True)
class Track:
    """One animal wearing one sensor in one file.

    Attributes:
        wearer: The sensor assignment: the animal, the placement and the log.
        recording: The log, cropped to the wear period and with its axes remapped.
        label: The label of the whole recording, if the study gives one.
        scoring: The study's annotation index.
        hours: The daily observation hours, if the study restricts them.
        min_bout_s: The length below which annotated bouts are ignored.
        answers: The answers that `ethotag label` stored for this log.
        is_axes_stated: Whether the study or the log gives the axes, which overrides the orientation check.
        has_auto_axes: Whether the axes are ``auto`` and no model has detected them yet.
    """

    wearer: SensorAssignment
    recording: Recording
    label: str | None
    scoring: AnnotationIndex
    hours: Hours | None
    min_bout_s: float
    answers: Sequence[Answer] = ()
    is_axes_stated: bool = False
    has_auto_axes: bool = False
    _extents_s: dict[int, tuple[float, float]] | None = field(default=None, init=False)
    _recorded_intervals_s: Floats = field(default_factory=lambda: np.empty((0, 2)), init=False)

    @property
    def animal(self) -> str:
        """The name of the animal."""
        return self.wearer.animal

    @property
    def placement(self) -> str | None:
        """The position of the sensor on the animal, if known."""
        return self.wearer.placement

    @property
    def axes(self) -> Axes | None:
        """The axis mapping that `recording` applies, if any."""
        return self.recording.axes if isinstance(self.recording, CroppedRecording) else None

    def __repr__(self) -> str:
        return f"Track({self.animal!r}, {self.placement!r}, {str(self.recording.path)!r})"

    def chunks(self) -> Iterator[Chunk]:
        """Read the recording. A complete pass also caches `extents_s` and `recorded_intervals_s`.

        Yields:
            The chunks of `recording`, in file order.

        Raises:
            EthotagError: The log cannot be read.
        """
        extents_s: dict[int, tuple[float, float]] = {}
        intervals_s = [np.empty((0, 2))]
        for chunk in self.recording.chunks():
            first_s, last_s = chunk.clock.get_times_s([0, len(chunk) - 1]).tolist()
            start_s = extents_s[chunk.epoch][0] if chunk.epoch in extents_s else first_s
            extents_s[chunk.epoch] = start_s, last_s + 1 / chunk.signal.rate_hz
            intervals_s.append(merge_intervals(get_segment_intervals_s(chunk), _MAX_DROPOUT_S))
            yield chunk
        self._recorded_intervals_s = merge_intervals(np.concatenate(intervals_s), _MAX_DROPOUT_S)
        self._extents_s = extents_s

    @property
    def extents_s(self) -> dict[int, tuple[float, float]]:
        """The start and end of each epoch."""
        self._read_once()
        return self._extents_s or {}

    @property
    def recorded_intervals_s(self) -> Floats:
        """``[n, 2]``: the intervals that have samples, merged across dropouts of up to 1 s."""
        self._read_once()
        return self._recorded_intervals_s

    def _read_once(self) -> None:
        if self._extents_s is None:
            deque(self.chunks(), maxlen=0)

    @cached_property
    def bouts(self) -> list[Bout]:
        """The annotated and the answered bouts, within the recorded time."""
        return [*self.annotated, *self.answered]

    @cached_property
    def answered(self) -> list[Bout]:
        """The bouts from `answers` that overlap the recording."""
        bouts = []
        skipped_bouts = set()
        for answer in self.answers:
            if not answer.label:
                continue
            bout = Bout(answer.start_s, answer.end_s, answer.label, answer.epoch)
            start_s, end_s = self.extents_s.get(answer.epoch, (0, 0))
            if bout.start_s < end_s and bout.end_s > start_s:
                bouts.append(bout)
            else:
                skipped_bouts.add(bout)
        # Answers outside a cropped recording may belong to another wear period of the same log.
        if skipped_bouts and self.recording is self.wearer.log.recording:
            skipped_s = sum(bout.end_s - bout.start_s for bout in skipped_bouts)
            self._warn_skipped_labels(skipped_s, "they are answers for times that the log no longer has")
        return bouts

    @cached_property
    def annotated(self) -> list[Bout]:
        """The bouts from the study file, the log's label column and the annotation files."""
        if self.label is None:
            log_bouts = self.recording.bouts()
        else:
            log_bouts = [Bout(*extent_s, self.label, epoch) for epoch, extent_s in self.extents_s.items()]
        return [*log_bouts, *self._clip_to_recording(self.scoring.get_bouts(self.wearer))]

    def timeline(self, ethogram: Ethogram) -> Timeline:
        """Build the timeline of classes, with a warning if different classes overlap.

        Args:
            ethogram: The mapping from labels to classes.

        Returns:
            The class at each time, in logger time.

        Raises:
            EthotagError: The labels cannot be read or aligned with the log.
        """
        timeline = Timeline.from_bouts(
            self.annotated, ethogram, self.min_bout_s, self.get_hours_s(), self.answered
        )
        if timeline.overlap_s >= _MIN_REPORTED_SKIP_S:
            self._warn_skipped_labels(timeline.overlap_s, "different classes overlap there")
        return timeline

    def _clip_to_recording(self, bouts: list[Bout]) -> Iterator[Bout]:
        """Yield the parts of `bouts` that exactly one epoch covers, each with that epoch."""
        if not bouts:
            return
        bouts_s = np.array([(bout.start_s, bout.end_s) for bout in bouts])
        extents_s = np.array(list(self.extents_s.values())).reshape(-1, 2)
        edges_s = np.unique(extents_s)
        segments_s = np.column_stack([edges_s[:-1], edges_s[1:]])
        started_counts = np.searchsorted(np.sort(extents_s[:, 0]), edges_s[:-1], "right")
        ended_counts = np.searchsorted(np.sort(extents_s[:, 1]), edges_s[:-1], "right")
        epoch_counts = started_counts - ended_counts
        cumulative_s = compute_cumulative_overlap_s(merge_intervals(bouts_s), segments_s[epoch_counts > 1])
        repeated_s = np.diff(cumulative_s).sum()
        if repeated_s >= _MIN_REPORTED_SKIP_S:
            self._warn_skipped_labels(repeated_s, "those timestamps occur twice in the log")
        unique_segments_s = segments_s[epoch_counts == 1]
        for epoch, extent_s in self.extents_s.items():
            rows = slice(*np.searchsorted(unique_segments_s[:, 0], extent_s))
            for start_s, end_s in unique_segments_s[rows].tolist():
                for index in np.flatnonzero((bouts_s[:, 0] < end_s) & (bouts_s[:, 1] > start_s)):
                    bout = bouts[index]
                    yield Bout(max(bout.start_s, start_s), min(bout.end_s, end_s), bout.label, epoch)

    def _warn_skipped_labels(self, duration_s: float, reason: str) -> None:
        message = f"{format_duration(duration_s)} of {self.animal}'s labels are skipped, because {reason}."
        emit_warning("skipped_labels", message, self.recording.path)

    def get_hours_s(self, bouts: Sequence[Bout] = ()) -> Floats | None:
        """Convert the daily observation hours to logger time.

        Args:
            bouts: The bouts whose days to cover, by default the track's own.

        Returns:
            ``[n, 2]`` intervals, or None if the study does not restrict the hours or there are no bouts.

        Raises:
            EthotagError: The log's timestamps have no date.
        """
        if self.hours is None:
            return None
        bouts = bouts or self.bouts
        if not bouts:
            return None
        log = self.wearer.log
        log.require_dates("the study restricts the hours of each day")
        # The margin allows for a time zone offset, and for hours that run past midnight.
        days = {
            day
            for bout in bouts
            for day in range(int(bout.start_s // DAY_S) - 2, int(bout.end_s // DAY_S) + 2)
        }
        midnights_s = np.array(sorted(days), np.float64) * DAY_S
        return log.zones.convert_local_times_s(
            (midnights_s[:, None, None] + self.hours.intervals_s).reshape(-1, 2)
        )


@dataclass(eq=False, kw_only=True)
class Study:
    """The result of `load_study`.

    Attributes:
        path: The study file, or None if the study was loaded from logs.
        tracks: The selected tracks.
        files: Every file that the study reads, including the study file.
        ethograms: The ethograms that the study defines, by name.
        scoring: The annotation index, which all tracks share.
        unreadable: The error of each log that was skipped under ``skip_unreadable``.
        videos: The [[videos]] tables.
        animal_attributes: The [animals.NAME] tables, with names as the study file spells them.
    """

    path: Path | None
    tracks: list[Track]
    files: list[Path]
    ethograms: dict[str, Ethogram]
    scoring: AnnotationIndex
    unreadable: list[EthotagError] = field(default_factory=list)
    videos: Sequence[VideoEntry] = ()
    animal_attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def answered_window_s(self) -> float | None:
        """The most common window length among the answers, or None if there are none."""
        lengths_s = [answer.window_s for track in self.tracks for answer in track.answers if answer.label]
        return mode(lengths_s) if lengths_s else None

    def ethogram(self, name: str | None = None) -> Ethogram:
        """Get an ethogram by name.

        Args:
            name: The name, in any letter case. By default the study's first ethogram.

        Returns:
            The ethogram. If `name` is None and the study defines none, it has one class for each label.

        Raises:
            EthotagError: No ethogram has `name`, or the labels cannot be read.
        """
        if name is None:
            if self.ethograms:
                return next(iter(self.ethograms.values()))
            return Ethogram.from_labels({bout.label for track in self.tracks for bout in track.bouts})
        if name in self.ethograms:
            return self.ethograms[name]
        for ethogram in self.ethograms.values():
            if is_same_name(ethogram.name, name):
                return ethogram
        remedy = f"The study has {format_list(self.ethograms)}"
        raise EthotagError(f"there is no ethogram {name!r}", remedy, self.path, code=ErrorCode.UNKNOWN_NAME)
