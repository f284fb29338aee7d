"""The types that every annotation reader returns."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timezone
from pathlib import Path

from ethotag.host.parsing.names import format_count, format_list


@dataclass(frozen=True, slots=True)
class Event:
    """`subject` shows `label` from `start_s` up to `end_s`, in the annotation file's own time."""

    start_s: float
    end_s: float
    label: str
    subject: str | None = None
    observation: str | None = None


@dataclass(frozen=True, slots=True)
class MediaFile:
    """A video of a playlist. It begins at `start_s` in annotation time, which is None if unknown."""

    path: str
    start_s: float | None


@dataclass(kw_only=True)
class Annotations:
    """The contents of one annotation file.

    Attributes:
        path: The file.
        format: The name of its format, such as ``BORIS project``.
        events: The state events, which have a duration, sorted by observation and time. They may overlap.
        points: The events with no duration, which label no window.
        dated: True if times are wall-clock dates and times, and False if they are seconds of a video.
        is_utc: True for predictions that were written in UTC.
        zone: The UTC offset of dated times, if the file states one. Otherwise they are local times.
        media: The video file names of each observation. The key is None in a format without observations.
        time_offsets_s: The offset that BORIS added to the times of each observation that has one.
        playlists: The videos that each BORIS observation plays in sequence. Its times run on across them.
        observed_s: The start and end of each observation for which the file states them.
        incomplete_observations: The observations in which an event was skipped.
        notes: One sentence for each kind of skipped event or suspicious value.
    """

    path: Path
    format: str
    events: list[Event]
    points: list[Event] = field(default_factory=list)
    dated: bool = False
    is_utc: bool = False
    zone: timezone | None = None
    media: dict[str | None, list[str]] = field(default_factory=dict)
    time_offsets_s: dict[str | None, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    playlists: dict[str | None, list[MediaFile]] = field(default_factory=dict)
    observed_s: dict[str | None, tuple[float, float]] = field(default_factory=dict)
    incomplete_observations: set[str | None] = field(default_factory=set)

    @property
    def problems(self) -> list[str]:
        """Warnings about the file: `notes`, and whether it has point events or lacks state events."""
        problems = list(self.notes)
        if self.points:
            labels = format_list(sorted({point.label for point in self.points}))
            problems.append(
                f"No window is labelled by the {format_count(len(self.points), 'point event')}: {labels}."
            )
        return problems if self.events else [*problems, "There are no states, so nothing is labelled."]

    def seconds_by_label(self) -> dict[str, float]:
        """Sum the durations of the state events.

        Returns:
            The seconds of each label, sorted by label. Overlapping events all count.
        """
        totals_s: defaultdict[str, float] = defaultdict(float)
        for event in self.events:
            totals_s[event.label] += event.end_s - event.start_s
        return {label: round(total_s, 6) for label, total_s in sorted(totals_s.items())}
