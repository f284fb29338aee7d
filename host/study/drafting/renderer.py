"""Renders the commented text of a drafted study file."""

import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from ethotag.edge.errors import EthotagError
from ethotag.host.annotations.events import Annotations
from ethotag.host.annotations.registry import read_annotations
from ethotag.host.annotations.settings import AnnotationSettings
from ethotag.host.logs.recording import Recording
from ethotag.host.parsing.names import casefold_name, format_count, format_list
from ethotag.host.parsing.toml import format_toml_key, format_toml_line
from ethotag.host.study.config.glob_patterns import escape_pattern
from ethotag.host.study.config.schema import VERSION
from ethotag.host.study.drafting.log_selection import LogSelector, OpenResults, capture_error, get_recordings
from ethotag.host.study.drafting.sensor_files import read_column_names
from ethotag.host.study.labels import Ethogram

_MAX_ERRORS_PER_TABLE = 3
_MAX_COLUMN_LABEL_BYTES = 50_000_000
_BEHAVIOUR_COLUMN = re.compile(r"behaviou?rs?|activity|class|state|annotations?|labels", re.IGNORECASE)
_EXAMPLE_TIME = "2024-05-31 10:00:00"

_HEADER_TEMPLATE = f"""\
# An ethotag study. Paths are relative to this file, and a line that starts with # has no effect.
version = {VERSION}
# time_zone = "Europe/London"  # of cameras and notes, if they follow daylight saving and the loggers do not
# hours = "10:00-16:00"        # use only the labels in these hours of each day
# min_bout_s = 10              # leave out shorter bouts"""

_SETTINGS_TEMPLATE = """\
# columns = { ax = "x", ay = "y", az = "z" }
# units = { acceleration = "g", gyro = "deg/s" }
# rate_hz = 25                 # take rows as evenly spaced, and read no times"""

_WEAR_TEMPLATE = f"""\
# placement = "collar"
# axes = "x,y,z"               # "y,-x,z" for a sensor that was rotated by 90 degrees about z
# start = {_EXAMPLE_TIME}  # with end, the time that the sensor was worn"""


def _format_comment(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, 108, initial_indent="# ", subsequent_indent="# ", break_long_words=False)


class DraftRenderer:
    """Renders the text of a study file, and collects its `animals`, `labels` and `to_do` items."""

    def __init__(self, study_path: Path, directory: Path, logs: list[Path], annotations: list[Path]) -> None:
        self.animals: list[str] = []
        self.labels: list[str] = []
        self.to_do: list[str] = []
        self.needs_labelling = False
        self._has_label_column_hint = False
        self._selector = LogSelector(study_path, directory, logs, annotations)
        self._annotation_paths = annotations
        self._has_dated_log = False

    def render_study(self, videos: Sequence[Path], other_sensor_paths: Sequence[Path]) -> str:
        results = {
            path: capture_error(read_annotations, path, AnnotationSettings())
            for path in self._annotation_paths
        }
        events = [
            event for result in results.values() if isinstance(result, Annotations) for event in result.events
        ]
        self.labels += {event.label for event in events}
        subjects = {casefold_name(event.subject) for event in events if event.subject}
        sections = [_HEADER_TEMPLATE]
        if other_sensor_paths:
            names = format_list(map(self._selector.format_relative_path, other_sensor_paths))
            sections.append(
                _format_comment(f"Not used, as another sensor or a second form of acceleration: {names}.")
            )
        for logs in self._selector.group_logs(subjects):
            sections.append("\n".join(self._render_recordings_table(logs, subjects)))
        self.animals = list(dict.fromkeys(self.animals))
        for path, result in results.items():
            sections.append("\n".join(self._render_annotations_table(path, result)))
        self.labels = list(Ethogram.from_labels(self.labels).classes)
        self.needs_labelling = not (self.labels or results or self._has_label_column_hint)
        if self.needs_labelling:
            to_do = self._add_to_do(
                "No labels were found. Run `ethotag label` on this study to label some windows,"
                " or add annotation files."
            )
            sections.append(
                f'{to_do}\n# [[annotations]]\n# files = "labels.csv"\n# video_start = {_EXAMPLE_TIME}'
            )
        if videos and (self._has_dated_log or len(videos) > 1):
            names = format_list(video.name for video in videos)
            sections.append(self._add_to_do(f"For `ethotag label`, say when each video began: {names}."))
        sections += ("\n".join(self._render_videos_table(video)) for video in videos)
        sections.append("\n".join(self._render_example_ethogram()))
        return "\n\n".join(sections) + "\n"

    def _render_videos_table(self, path: Path) -> Iterator[str]:
        yield "[[videos]]"
        yield format_toml_line("files", escape_pattern(self._selector.format_relative_path(path)))
        animal = self._find_path_animal(path)
        yield (
            format_toml_line("animal", animal)
            if animal
            else '# animals = ["?"]              # those in view, by default all'
        )
        yield f"# video_start = {_EXAMPLE_TIME}"

    def _find_path_animal(self, path: Path) -> str | None:
        """Return the only animal that the file name or its directory names, or None."""
        path_words = {
            casefold_name(word)
            for component in (path.parent.name, path.stem)
            for word in (component, *re.split(r"[_ ]", component))
        }
        animals = {casefold_name(animal): animal for animal in self.animals}
        matches = path_words & animals.keys()
        return animals[matches.pop()] if len(matches) == 1 else None

    def _render_example_ethogram(self) -> Iterator[str]:
        yield _format_comment(
            "Without an ethogram every label is a class. One can merge labels and leave some out."
        )
        yield "# [ethograms.main]"
        for label in self.labels:
            yield f"# {format_toml_line(label, [label])}"
        if not self.labels:
            yield '# resting = ["lying", "standing"]'

    def _add_to_do(self, text: str) -> str:
        """Record a to-do item, and return it as a comment."""
        self.to_do.append(text)
        return _format_comment(f"TO DO: {text}")

    def _render_recordings_table(self, logs: OpenResults, subjects: Collection[str]) -> list[str]:
        recordings = get_recordings(logs)
        selection, animals = self._selector.infer_selection_and_animals(logs, subjects)
        self._has_dated_log |= any(recording.dated for recording in recordings)
        labels = [captures["label"] for captures in selection.captures.values() if "label" in captures]
        labels += _read_column_labels(recordings)
        self.labels += labels
        self.animals += animals
        formats = (
            format_list(recording.format for recording in recordings) if recordings else "not readable yet"
        )
        lines = [
            _format_comment(
                f"{format_count(len(logs), 'log')} ({formats}). Animals: {format_list(animals)}."
            ),
        ]
        table_keys = list(self._selector.iter_table_keys(selection))
        for keys in table_keys:
            lines += ["[[recordings]]", *keys]
        has_animal = "{animal}" in (selection.pattern or "") or any(each.animal for each in recordings)
        if len(table_keys[-1]) == 1 and not has_animal:
            lines.append('# animal = "name"              # or put {animal} where the path names the animal')
        if not labels and not self._annotation_paths:
            lines += self._render_label_column_hint(next(iter(logs)))
        error_by_code = {result.code: result for result in logs.values() if isinstance(result, EthotagError)}
        if error_by_code:
            lines += [
                self._add_to_do(str(error)) for error in list(error_by_code.values())[:_MAX_ERRORS_PER_TABLE]
            ]
            lines.append(_SETTINGS_TEMPLATE)
        return [*lines, _WEAR_TEMPLATE]

    def _render_label_column_hint(self, path: Path) -> Iterator[str]:
        """Suggest a column named like labels. It is not assumed, because it may be the tag's own output."""
        name = next(filter(_BEHAVIOUR_COLUMN.fullmatch, read_column_names(path) or ()), None)
        if name:
            self._has_label_column_hint = True
            setting = f"columns = {{ {format_toml_line('label', name)} }}"
            yield self._add_to_do(f"If the column {name} of {path.name} holds your labels, set {setting}.")
            yield f"# {setting}"

    def _render_annotations_table(self, path: Path, result: Annotations | EthotagError) -> Iterator[str]:
        if isinstance(result, Annotations):
            yield _format_comment(f"{format_count(len(result.events), 'bout')} ({result.format}).")
        yield "[[annotations]]"
        yield format_toml_line("files", escape_pattern(self._selector.format_relative_path(path)))
        if isinstance(result, EthotagError):
            yield self._add_to_do(str(result))
            return
        yield from self._render_subject_keys(path, {event.subject for event in result.events})
        observations = list(dict.fromkeys(event.observation for event in result.events))
        if len({event.label for event in result.events}) == 1:
            yield '# background = "other"         # the label of observed time that no event covers'
        if any(len(result.playlists.get(name, ())) > 1 for name in observations):
            yield from self._render_playlist_clocks(path, result, observations)
        elif result.dated or not self._has_dated_log:
            yield "# offset_s = 0                 # added to every label's time; `ethotag sync` finds it"
        elif len(observations) == 1:
            yield self._add_to_do(
                f"Say when the video of {path.name} began, or run `ethotag sync` to find out."
            )
            yield f"# video_start = {_EXAMPLE_TIME}"
        elif observations:
            yield self._add_to_do(
                f"Say when each video of {path.name} began, or run `ethotag sync` to find out."
            )
            for observation in filter(None, observations):
                yield f"# [[annotations.clocks]]\n# {format_toml_line('observation', observation)}"
                yield f"# video_start = {_EXAMPLE_TIME}"

    def _render_playlist_clocks(
        self, path: Path, annotations: Annotations, observations: Sequence[str | None]
    ) -> Iterator[str]:
        yield self._add_to_do(
            f"An observation of {path.name} has several videos. Say when each began, or run `ethotag sync` to"
            " find out. If they have no gaps between them, set contiguous = true and give only the first."
        )
        for observation in observations:
            playlist = annotations.playlists.get(observation, [])
            for file in playlist if len(playlist) > 1 else [None]:
                yield "# [[annotations.clocks]]"
                if observation:
                    yield f"# {format_toml_line('observation', observation)}"
                if file:
                    yield f"# {format_toml_line('video', file.path)}"
                yield f"# video_start = {_EXAMPLE_TIME}"

    def _render_subject_keys(self, path: Path, subjects: Collection[str | None]) -> Iterator[str]:
        """Yield the keys that map the subjects of one annotation file to animals, where any are needed."""
        animals = {casefold_name(animal): animal for animal in self.animals}
        unknown_subjects = sorted(
            subject for subject in subjects if subject and casefold_name(subject) not in animals
        )
        if unknown_subjects:
            names = format_list(unknown_subjects)
            yield self._add_to_do(f"Say which animals the subjects of {path.name} are: {names}.")
            pairs = ", ".join(f'{format_toml_key(subject)} = "?"' for subject in unknown_subjects)
            yield f"# subjects = {{ {pairs} }}"
        if subjects and not any(subjects) and len(animals) > 1:
            animal = self._find_path_animal(path)
            if animal:
                yield format_toml_line("animal", animal)
            else:
                yield self._add_to_do(f"Say which animal {path.name} is about.")
                yield '# animal = "?"'


def _read_column_labels(recordings: Iterable[Recording]) -> Iterator[str]:
    """Yield the values of the label column of each recording that is small enough to read quickly."""
    for recording in recordings:
        if recording.path.stat().st_size <= _MAX_COLUMN_LABEL_BYTES:
            bouts = capture_error(recording.bouts)
            if isinstance(bouts, list):
                yield from {bout.label for bout in bouts}
