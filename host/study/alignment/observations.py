"""Reads a study's annotation files, and maps each event's subject to an animal."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timezone
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.events import Annotations, Event, MediaFile
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import casefold_name, format_list, is_same_name
from ethotag.host.study.alignment.background import Interval, find_observed_intervals_s
from ethotag.host.study.config.glob_patterns import Captures, matches_file_name
from ethotag.host.study.config.schema import AnnotationEntry, ClockEntry


@dataclass(frozen=True, eq=False)
class Observation:
    """Events that share a clock, usually those of one video."""

    entry: AnnotationEntry
    path: Path
    name: str | None
    dated: bool
    media: tuple[str, ...]
    events: dict[str, list[Event]]
    """The events of each animal."""
    clocks: list[ClockEntry]
    """The entries that match this file and name. The first holds the keys of the [[annotations]] table."""
    observed_s: dict[str, list[Interval]] = field(default_factory=dict)
    """The intervals in which each animal was observed. Empty unless the table has a `background`."""
    is_utc: bool = field(default=False, kw_only=True)
    zone: timezone | None = field(default=None, kw_only=True)
    video: str | None = None
    """The video of a playlist that this part of the observation covers. Times count from its start."""
    needs_own_clock: bool = False
    """True after a playlist's first video, where the observation's start time does not apply."""

    def __str__(self) -> str:
        text = f"observation {self.name!r} of {self.path.name}" if self.name else self.path.name
        return f"{self.video} in {text}" if self.video else text

    def make_error(self, cause: str, remedy: str, code: ErrorCode) -> EthotagError:
        """Return an error whose location is this observation."""
        return EthotagError(cause, remedy, self.path, f"observation {self.name!r}" if self.name else "", code)


@dataclass(eq=False)
class AnnotationFiles:
    """One [[annotations]] table. Its files are read when their labels are first needed."""

    entry: AnnotationEntry
    files: dict[Path, Captures]
    animals: Sequence[str] = ()
    """All animals of the study, including those that are not selected."""
    error: EthotagError | None = None
    """The error from listing or reading the files, which each access to `observations` raises."""

    @cached_property
    def observations(self) -> list[Observation]:
        from ethotag.host.annotations.registry import read_annotations

        if self.error:
            raise self.error
        observations: list[Observation] = []
        try:
            for path, captures in self.files.items():
                file_animal = self.entry.animal or captures.get("animal")
                observations += self._split_observations(read_annotations(path, self.entry), file_animal)
        except EthotagError as error:
            self.error = error
            raise
        return observations

    def _split_observations(self, annotations: Annotations, file_animal: str | None) -> Iterator[Observation]:
        """Group one file's events by observation and animal, and emit the file's problems as warnings."""
        path = annotations.path
        subjects = {event.subject for event in annotations.events}
        animal_by_subject = self._map_subjects_to_animals(subjects, file_animal, path)
        grouped_events: defaultdict[str | None, dict[str, list[Event]]] = defaultdict(dict)
        for event in annotations.events:
            if event.subject in animal_by_subject:
                grouped_events[event.observation].setdefault(animal_by_subject[event.subject], []).append(
                    event
                )
        for problem in annotations.problems:
            emit_warning("annotation_problem", problem, path)
        unmatched_subjects = subjects - animal_by_subject.keys()
        if unmatched_subjects:
            names = sorted(repr(subject or file_animal or "no subject") for subject in unmatched_subjects)
            message = (
                f"labels are skipped for {format_list(names)}, because the study's animals are"
                f" {format_list(self.animals)}. Map subjects to animals with the key or option subjects."
            )
            emit_warning("unmatched_subjects", message, path)
        for name, events_by_animal in grouped_events.items():
            media = tuple(annotations.media.get(name, ()))
            clocks = [
                clock
                for clock in self._clocks
                if (not clock.observation or is_same_name(clock.observation, name))
                and (not clock.file or matches_file_name(clock.file, path))
            ]
            observed_s = (
                find_observed_intervals_s(annotations, name, events_by_animal)
                if self.entry.background
                else {}
            )
            observation = Observation(
                self.entry,
                path,
                name,
                annotations.dated,
                media,
                events_by_animal,
                clocks,
                observed_s,
                is_utc=annotations.is_utc,
                zone=annotations.zone,
            )
            playlist = annotations.playlists.get(name, [])
            if len(playlist) > 1 and not self.entry.contiguous:
                yield from _split_playlist(observation, playlist)
            else:
                yield replace(observation, clocks=[clock for clock in clocks if not clock.video])

    @cached_property
    def _clocks(self) -> list[ClockEntry]:
        entry = self.entry
        table_clock = ClockEntry(
            log=entry.log, video_start=entry.video_start, marks=entry.marks, offset_s=entry.offset_s
        )
        return [table_clock, *entry.clocks]

    def _map_subjects_to_animals(
        self, subjects: set[str | None], file_animal: str | None, path: Path
    ) -> dict[str | None, str]:
        """Return the animal of each subject that has one. `file_animal` is set for the whole file."""
        study_animals = {casefold_name(animal): animal for animal in self.animals}
        aliases = {casefold_name(subject): animal for subject, animal in self.entry.subjects.items()}
        name_by_subject: dict[str | None, str] = {
            subject: aliases.get(casefold_name(subject), subject) for subject in subjects if subject
        }
        has_study_animal = any(casefold_name(name) in study_animals for name in name_by_subject.values())
        if file_animal and len(subjects) == 1 and not has_study_animal:
            name_by_subject = dict.fromkeys(subjects, file_animal)
        elif None in subjects and (file_animal or not name_by_subject):
            if not file_animal and len(study_animals) > 1:
                raise EthotagError(
                    "the labels do not say which animal they belong to",
                    "Give animal under [[annotations]], put {animal} in its files, or name the column "
                    'with columns = { animal = "NAME" }',
                    path,
                    code=ErrorCode.MISSING_SETTING,
                )
            name_by_subject[None] = file_animal or self.animals[0]
        return {
            subject: study_animals[casefold_name(name)]
            for subject, name in name_by_subject.items()
            if casefold_name(name) in study_animals
        }


def _split_playlist(observation: Observation, playlist: Sequence[MediaFile]) -> Iterator[Observation]:
    """Yield the part of `observation` in each video, because the videos may have gaps."""
    paths = [Path(PureWindowsPath(file.path).as_posix()) for file in playlist]
    starts_s = [file.start_s for file in playlist if file.start_s is not None]
    if len(starts_s) < len(playlist):
        raise observation.make_error(
            f"the times run on across {format_list(path.name for path in paths)}, of unknown durations",
            "Set `contiguous` (contiguous = true in a study) if the videos have no gaps between them."
            " Otherwise use the BORIS project, or export from BORIS 9",
            ErrorCode.MISSING_SETTING,
        )
    has_unique_names = len({casefold_name(path.name) for path in paths}) == len(paths)
    edges_s = [-math.inf, *starts_s[1:], math.inf]
    for index, path in enumerate(paths):
        video = path.name if has_unique_names else path.as_posix()
        clocks = [
            clock for clock in observation.clocks if not clock.video or matches_file_name(clock.video, path)
        ]
        is_named = any(clock.video for clock in clocks)
        # The observation's own start time refers to annotation time 0, even with a BORIS time offset.
        origin_s = starts_s[index] if index or is_named else 0.0
        limits_s = edges_s[index], edges_s[index + 1]
        events = {
            animal: [
                replace(event, start_s=start_s, end_s=end_s)
                for event in animal_events
                for start_s, end_s in _crop_intervals_s([(event.start_s, event.end_s)], limits_s, origin_s)
            ]
            for animal, animal_events in observation.events.items()
        }
        observed_s = {
            animal: _crop_intervals_s(intervals_s, limits_s, origin_s)
            for animal, intervals_s in observation.observed_s.items()
        }
        # The first part is kept so that the clocks of the whole observation still match something.
        if not index or is_named or any(events.values()) or any(observed_s.values()):
            yield replace(
                observation,
                media=(video,),
                events=events,
                clocks=clocks,
                observed_s=observed_s,
                video=video if origin_s == starts_s[index] else None,
                needs_own_clock=index > 0,
            )


def _crop_intervals_s(intervals_s: list[Interval], limits_s: Interval, origin_s: float) -> list[Interval]:
    """Return the parts of `intervals_s` within `limits_s`, relative to `origin_s`."""
    cropped_s = ((max(start_s, limits_s[0]), min(end_s, limits_s[1])) for start_s, end_s in intervals_s)
    return [(start_s - origin_s, end_s - origin_s) for start_s, end_s in cropped_s if start_s < end_s]
