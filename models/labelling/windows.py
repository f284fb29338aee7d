"""The table of windows that can be queried or are already labelled."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.edge.signals.windowing import Windows, WindowSpec
from ethotag.host.jobs.progress import track_progress
from ethotag.host.study.alignment.alignment import SensorAssignment
from ethotag.host.study.labels import NO_CLASS, Ethogram, Timeline
from ethotag.host.study.study import Study, Track
from ethotag.host.study.videos import Video
from ethotag.host.study.windows import iter_recording_windows, make_no_windows_error
from ethotag.host.timebase.bouts import Bout
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, contains_times, merge_intervals
from ethotag.models.data.dataset import WindowIntervals

MAX_WINDOWS = 15_000_000
NO_VIDEO = -1
# An overlap below this fraction of a window is treated as rounding error.
_OVERLAP_TOLERANCE = 0.01


@dataclass(frozen=True)
class WindowTable:
    """One row per window, ordered by track and then by recording order."""

    spec: WindowSpec
    tracks: Sequence[Track]
    videos: Mapping[SensorAssignment, Sequence[Video]]
    samples: NDArray[np.int16]
    """Memory-mapped from a temporary file, because few windows are displayed or planned with."""
    track: Ints
    epoch: Ints
    start_s: Floats
    end_s: Floats
    video: NDArray[np.int32]
    """An index into the track's videos."""
    annotated: Ints
    """The class index from the study's annotations."""
    queryable: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.track)

    def get_spans(self, rows: Ints) -> WindowIntervals:
        clock = self.track[rows] * (self.epoch[rows].max() + 1) + self.epoch[rows]
        return WindowIntervals(clock, np.column_stack([self.start_s[rows], self.end_s[rows]]))

    def get_video(self, row: int) -> Video | None:
        assignment = self.tracks[self.track[row]].wearer
        return None if self.video[row] == NO_VIDEO else self.videos[assignment][self.video[row]]

    def get_track_rows(self, track: int) -> Ints:
        return np.arange(*self.track.searchsorted([track, track + 1]))

    def find_neighbours(self, rows: Ints, radius: int) -> Ints:
        """Return `rows` and the rows within `radius` windows of them in time."""
        neighbours = (rows[:, None] + np.arange(-radius, radius + 1)).clip(0, len(self) - 1)
        is_close = (
            np.abs(self.start_s[neighbours] - self.start_s[rows, None]) < (radius + 0.5) * self.spec.window_s
        )
        is_same_epoch = (self.track[neighbours] == self.track[rows, None]) & (
            self.epoch[neighbours] == self.epoch[rows, None]
        )
        return np.unique(neighbours[is_close & is_same_epoch])

    @property
    def tolerance_s(self) -> float:
        return _OVERLAP_TOLERANCE * self.spec.window_s

    def filter_contained(self, rows: Ints, start_s: float, end_s: float) -> Ints:
        """Return those of `rows` whose window lies between `start_s` and `end_s`."""
        is_contained = (self.start_s[rows] > start_s - self.tolerance_s) & (
            self.end_s[rows] < end_s + self.tolerance_s
        )
        return np.asarray(rows[is_contained])

    def find_overlapping_rows(self, track: int, epoch: int, start_s: float, end_s: float) -> Ints:
        """Return the rows of `track` and `epoch` that overlap the interval from `start_s` to `end_s`."""
        first, stop = self.track.searchsorted([track, track + 1])
        first, stop = first + self.epoch[first:stop].searchsorted([epoch, epoch + 1])
        return np.arange(
            first + self.end_s[first:stop].searchsorted(start_s + self.tolerance_s),
            first + self.start_s[first:stop].searchsorted(end_s - self.tolerance_s),
        )

    def split_runs(self, rows: Ints) -> list[Ints]:
        """Split the sorted `rows` of one track and epoch wherever they are not contiguous in time."""
        gaps_s = self.start_s[rows[1:]] - self.end_s[rows[:-1]]
        return np.split(rows, np.flatnonzero(gaps_s > self.spec.window_s / 2) + 1) if len(rows) else []


def read_windows(
    study: Study,
    spec: WindowSpec,
    ethogram: Ethogram | None,
    videos: Mapping[SensorAssignment, Sequence[Video]],
) -> WindowTable:
    """Build the window table of `study`.

    A window is queryable if it is within the study's hours, is on a video if there are any, and overlaps no
    annotation. If `ethogram` is None, annotations are ignored.
    """
    column_batches, count = [], 0
    with tempfile.TemporaryFile() as samples_file:
        for index, track in enumerate(track_progress(study.tracks, "Cutting windows", len(study.tracks))):
            timeline = Timeline.from_bouts(track.annotated, ethogram) if ethogram else Timeline()
            for batch in iter_recording_windows(track.recording, spec):
                batch_columns = _build_columns(track, batch, timeline, videos, spec, samples_file)
                column_batches.append({"track": np.full(len(batch_columns["epoch"]), index)} | batch_columns)
                count += len(batch_columns["epoch"])
                if count > MAX_WINDOWS:
                    cause = f"there are more than {MAX_WINDOWS:,} windows to choose among"
                    raise EthotagError(
                        cause,
                        "Select fewer animals with `animal`, or set `hours` in the study",
                        study.path,
                        code=ErrorCode.LIMIT_EXCEEDED,
                    )
        if not column_batches:
            raise make_no_windows_error(study, spec)
        if not count:
            cause = (
                "no window lies within the study's videos" if videos else "no window lies within the hours"
            )
            raise EthotagError(
                cause,
                "Check their times against `ethotag info` on the logs",
                study.path,
                code=ErrorCode.NO_DATA,
            )
        samples_file.flush()
        samples = np.memmap(
            samples_file, np.int16, "r", shape=(count, len(spec.channels), spec.window_samples)
        ).transpose(0, 2, 1)
    columns = {
        name: np.concatenate([batch_columns.pop(name) for batch_columns in column_batches])
        for name in list(column_batches[0])
    }
    table = WindowTable(spec, study.tracks, videos, samples, **columns)
    # Where sample times are uneven, a window's estimated end can pass the next one's start.
    is_consecutive = (table.track[1:] == table.track[:-1]) & (table.epoch[1:] == table.epoch[:-1])
    np.minimum(table.end_s[:-1], table.start_s[1:], out=table.end_s[:-1], where=is_consecutive)
    return table


def find_repeated_times(track: Track, first_s: Floats, last_s: Floats) -> NDArray[np.bool_]:
    """Flag windows whose time occurs in several epochs after a clock reset, so their video is ambiguous."""
    starts_s, ends_s = np.sort(list(track.extents_s.values()), axis=0).T
    return np.asarray(starts_s.searchsorted(last_s) - ends_s.searchsorted(first_s, "right") > 1)


def _build_columns(
    track: Track,
    batch: Windows,
    timeline: Timeline,
    videos: Mapping[SensorAssignment, Sequence[Video]],
    spec: WindowSpec,
    samples_file: IO[bytes],
) -> dict[str, NDArray[Any]]:
    """Return the table columns for `batch`, and append its samples to `samples_file`."""
    video = np.full(len(batch), NO_VIDEO, np.int32)
    for number, candidate in reversed(list(enumerate(videos.get(track.wearer, ())))):
        video[candidate.contains_intervals(batch.start_s, batch.end_s)] = number
    if videos:
        video[find_repeated_times(track, batch.start_s, batch.last_s)] = NO_VIDEO
    in_hours = np.ones(len(batch), bool)
    hours_s = track.get_hours_s([Bout(batch.start_s.min(), batch.end_s.max(), "")])
    if hours_s is not None:
        in_hours = (
            contains_times(merge_intervals(hours_s), batch.start_s)
            & contains_times(merge_intervals(hours_s), batch.end_s)
        ) == 1
    annotated = timeline.get_window_classes(batch.start_s, batch.last_s, batch.epoch)
    visible = (video != NO_VIDEO) | (not videos)
    queryable = visible & in_hours
    for epoch in timeline.runs.keys() & set(np.unique(batch.epoch).tolist()):
        runs = timeline.runs[epoch]
        labelled_s = merge_intervals(np.column_stack([runs.starts_s, runs.ends_s]))
        overlap_s = compute_cumulative_overlap_s(labelled_s, batch.end_s) - compute_cumulative_overlap_s(
            labelled_s, batch.start_s
        )
        queryable &= (batch.epoch != epoch) | (overlap_s < _OVERLAP_TOLERANCE * spec.window_s)
    answered_s = merge_intervals([(answer.start_s, answer.end_s) for answer in track.answers])
    answered = contains_times(answered_s, (batch.start_s + batch.end_s) / 2) == 1
    kept = in_hours & (visible | answered | (annotated != NO_CLASS))
    # Channel-major order is the batch's own, so writing needs no transposition.
    samples_file.write(batch.samples.transpose(0, 2, 1)[kept].tobytes())
    columns: dict[str, NDArray[Any]] = {
        "epoch": batch.epoch,
        "start_s": batch.start_s,
        "end_s": batch.end_s,
        "video": video,
        "annotated": annotated,
        "queryable": queryable,
    }
    return {name: column[kept] for name, column in columns.items()}
