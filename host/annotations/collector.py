"""Collects the events that a reader finds, and records those that it skips."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timezone
from itertools import islice
from pathlib import Path, PureWindowsPath

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.events import Annotations, Event, MediaFile
from ethotag.host.annotations.settings import AnnotationSettings
from ethotag.host.parsing.names import format_count, format_list
from ethotag.host.parsing.tables import normalize_column_name
from ethotag.host.timebase.timestamps import format_duration

_MAX_OFFSETS_SHOWN = 10
_MAX_TIME_S = 1e11  # beyond any video, and beyond the year 5000
_MIN_UNIX_TIME_S = 1e9
_ROUNDING_TOLERANCE_S = 0.002  # tools round times to the millisecond


def to_name_list(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def resolve_name(kind: str, requested: str, names: Collection[str]) -> str:
    """Return the element of `names` that equals `requested`, exactly or after normalisation."""
    if requested in names:
        return requested
    matches = [name for name in names if normalize_column_name(name) == normalize_column_name(requested)]
    if not matches:
        raise EthotagError(
            f"there is no {kind} {requested!r}",
            f"The file has {format_list(map(repr, names))}",
            code=ErrorCode.UNKNOWN_NAME,
        )
    return matches[0]


class EventCollector:
    """The output of a reader. `build_annotations` filters, sorts and summarises it."""

    def __init__(self, settings: AnnotationSettings) -> None:
        self.settings = settings
        self.dated = False
        self.is_utc = False
        self.zone: timezone | None = None
        self.time_offsets_s: dict[str | None, float] = {}
        self.playlists: dict[str | None, list[MediaFile]] = {}
        self.observed_s: dict[str | None, tuple[float, float]] = {}
        self._events: list[Event] = []
        self._media: dict[str | None, dict[str, None]] = {}
        self._skipped_events: list[tuple[str | None, str, str]] = []
        self._notes: list[str] = []

    def add_event(self, event: Event, location: str) -> None:
        """Add `event`, or record it as skipped if it is invalid. `location` is its position in the file."""
        if not (abs(event.start_s) < _MAX_TIME_S and abs(event.end_s) < _MAX_TIME_S):
            self.skip_event("with an impossible time", location, event.observation)
        elif event.end_s < event.start_s:
            self.skip_event("ending before the start", location, event.observation)
        elif not event.label:
            self.skip_event("with no label", location, event.observation)
        else:
            self._events.append(event)

    def skip_event(self, reason: str, location: str, observation: str | None = None) -> None:
        self._skipped_events.append((observation, reason, location))

    def add_note(self, message: str) -> None:
        self._notes.append(message)

    def add_observation(self, observation: str | None, media_paths: Iterable[str] = ()) -> None:
        """Record that `observation` exists, and the names of its media files."""
        names = (PureWindowsPath(path.strip()).name for path in media_paths)  # Accepts both slashes.
        self._media.setdefault(observation, {}).update(dict.fromkeys(filter(None, names)))

    def build_annotations(self, path: Path, format: str) -> Annotations:
        """Return the events of the selected observations. Raise if all of their events were skipped."""
        observations = [event.observation for event in self._events] + list(self._media)
        names = dict.fromkeys(filter(None, observations))
        requested = {
            resolve_name("observation", name, names) for name in to_name_list(self.settings.observation)
        }

        def is_selected(observation: str | None) -> bool:
            return not requested or observation in requested

        order = {observation: rank for rank, observation in enumerate(dict.fromkeys(observations))}
        events = [event for event in self._events if is_selected(event.observation)]
        events.sort(
            key=lambda event: (
                order[event.observation],
                event.start_s,
                event.end_s,
                event.subject or "",
                event.label,
            )
        )
        locations_by_reason: defaultdict[str, list[str]] = defaultdict(list)
        for observation, reason, location in self._skipped_events:
            if is_selected(observation):
                locations_by_reason[reason].append(location)
        skip_notes = [
            f"Left out {format_count(len(locations), 'event')} {reason}: {format_list(locations)}."
            for reason, locations in locations_by_reason.items()
        ]
        if skip_notes and not events:
            raise EthotagError(f"no event can be used. {' '.join(skip_notes)}", code=ErrorCode.NO_DATA)
        states = [event for event in events if event.end_s > event.start_s]
        offsets_s = {name: offset_s for name, offset_s in self.time_offsets_s.items() if is_selected(name)}
        return Annotations(
            path=path,
            format=format,
            events=states,
            points=[event for event in events if event.end_s == event.start_s],
            dated=self.dated,
            is_utc=self.is_utc,
            zone=self.zone,
            media={name: list(files) for name, files in self._media.items() if files and is_selected(name)},
            time_offsets_s=offsets_s,
            notes=[*skip_notes, *self._notes, *self._iter_notes(states, offsets_s)],
            playlists={name: files for name, files in self.playlists.items() if is_selected(name)},
            observed_s={
                name: interval_s for name, interval_s in self.observed_s.items() if is_selected(name)
            },
            incomplete_observations={name for name, _, _ in self._skipped_events if is_selected(name)},
        )

    def _iter_notes(self, states: list[Event], offsets_s: Mapping[str | None, float]) -> Iterator[str]:
        for observation, offset_s in islice(offsets_s.items(), _MAX_OFFSETS_SHOWN):
            yield (
                f"The times of {observation!r} include its BORIS time offset of {offset_s:g} s:"
                " video_start is the time at which they would be 0."
            )
        overlaps_s = _sum_overlaps_s(states)
        if overlaps_s:
            pairs = format_list(f"{first} with {second}" for first, second in sorted(overlaps_s))
            yield f"States of one subject overlap for {format_duration(sum(overlaps_s.values()))}: {pairs}."
        if not self.dated and any(state.start_s > _MIN_UNIX_TIME_S for state in states):
            yield (
                "The times look like seconds since 1970. If so, video_start is 1970-01-01T00:00:00"
                " plus the hours by which the logger's clock was ahead of UTC."
            )


def _sum_overlaps_s(states: list[Event]) -> dict[tuple[str, str], float]:
    """Sum the overlap by pair of labels. Each state is compared with the earlier one that ends last."""
    totals_s: defaultdict[tuple[str, str], float] = defaultdict(float)
    latest_ending: dict[tuple[str | None, str | None], Event] = {}
    for state in states:
        earlier = latest_ending.setdefault((state.observation, state.subject), state)
        overlap_s = min(earlier.end_s, state.end_s) - state.start_s
        if earlier is not state and overlap_s > _ROUNDING_TOLERANCE_S:
            totals_s[min(earlier.label, state.label), max(earlier.label, state.label)] += overlap_s
        if state.end_s > earlier.end_s:
            latest_ending[state.observation, state.subject] = state
    return totals_s
