"""A recording cropped to a wear period, with its axes remapped."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import Chunk, Floats
from ethotag.host.logs.recording import Recording
from ethotag.host.timebase.bouts import Bout


@dataclass(eq=False, kw_only=True)
class CroppedRecording(Recording):
    """The samples of `source` from `start_s` to `end_s`. It has no chunks if that period has no samples."""

    source: Recording
    start_s: float
    end_s: float
    axes: Axes | None
    may_be_empty: bool = True
    """Some of a sensor's files may lie outside the period. For a study's only file, that is an error."""

    @classmethod
    def from_period(
        cls, source: Recording, start_s: float, end_s: float, axes: Axes | None
    ) -> CroppedRecording:
        try:
            signal = axes.remap_signal(source.signal) if axes else source.signal
        except EthotagError as error:
            raise error.with_path(source.path) from None
        return cls(
            path=source.path,
            format=source.format,
            signal=signal,
            dated=source.dated,
            zone=source.zone,
            animal=source.animal,
            placement=source.placement,
            metadata=source.metadata,
            problems=source.problems,
            source=source,
            start_s=start_s,
            end_s=end_s,
            axes=axes,
        )

    def chunks(self) -> Iterator[Chunk]:
        is_empty = True
        for source_chunk in self.source.chunks():
            chunk = crop_chunk(source_chunk, self.start_s, self.end_s)
            if chunk is None:
                continue
            if self.axes:
                chunk = self.axes.remap_chunk(chunk)
            is_empty = False
            yield chunk
        self.problems = self.source.problems
        if is_empty and not self.may_be_empty:
            remedy = "Check them against the log's timestamps"
            raise EthotagError(
                "no sample lies between start and end", remedy, self.path, code=ErrorCode.NO_DATA
            )

    def bouts(self) -> list[Bout]:
        return [
            replace(bout, start_s=max(bout.start_s, self.start_s), end_s=min(bout.end_s, self.end_s))
            for bout in self.source.bouts()
            if bout.end_s > self.start_s and bout.start_s < self.end_s
        ]

    def read_battery_v(self) -> Floats:
        readings = self.source.read_battery_v()
        times_s = readings[:, 0]
        return readings[(times_s >= self.start_s) & (times_s < self.end_s)]


def crop_chunk(chunk: Chunk, start_s: float, end_s: float) -> Chunk | None:
    """Crop `chunk` to the interval from `start_s` to `end_s`. Return None if no sample remains."""
    first_s, last_s = chunk.clock.get_times_s([0, len(chunk) - 1])
    if last_s < start_s or first_s >= end_s:
        return None
    if first_s >= start_s and last_s < end_s:
        return chunk
    start_row, stop_row = np.searchsorted(chunk.times_s(), (start_s, end_s)).tolist()
    return chunk.slice_rows(start_row, stop_row) if stop_row > start_row else None


def remap_recording(recording: Recording, axes: Axes) -> CroppedRecording:
    """Apply `axes` after any mapping that `recording` already has."""
    if not isinstance(recording, CroppedRecording):
        return CroppedRecording.from_period(recording, -np.inf, np.inf, axes)
    axes = axes.compose_after(recording.axes or IDENTITY_AXES)
    remapped = CroppedRecording.from_period(recording.source, recording.start_s, recording.end_s, axes)
    return replace(remapped, may_be_empty=recording.may_be_empty)
