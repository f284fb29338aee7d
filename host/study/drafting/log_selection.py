"""Groups a directory's logs into [[recordings]] tables, and infers each table's pattern and animals."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.progress import track_progress
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.registry import open_logs
from ethotag.host.parsing.names import casefold_name
from ethotag.host.parsing.toml import format_toml_line
from ethotag.host.study.config.glob_patterns import Captures, escape_pattern, find_files
from ethotag.host.study.drafting.file_name_animals import find_file_name_animals, iter_file_name_patterns
from ethotag.host.study.drafting.pattern_inference import iter_candidate_patterns, narrow_pattern
from ethotag.host.study.wear_periods import build_unique_names

type OpenResults = dict[Path, list[Recording] | EthotagError]


@dataclass(frozen=True)
class FileSelection:
    """The animal and label that each log's path gives, and a pattern that matches only those logs, if any."""

    pattern: str | None
    captures: dict[Path, Captures]


class LogSelector:
    """Selects `logs`, which are below `directory`, with paths relative to the directory of `study_path`."""

    def __init__(self, study_path: Path, directory: Path, logs: list[Path], annotations: list[Path]) -> None:
        self._study_directory = study_path.parent
        self._data_directory = directory
        self._log_paths = logs
        self._annotation_paths = annotations
        self._default_animals = build_unique_names(logs)

    def format_relative_path(self, path: Path) -> str:
        try:
            relative_path = os.path.relpath(
                path.parent.resolve() / path.name, self._study_directory.resolve()
            )
        except ValueError:  # `path` is on another Windows drive.
            return path.resolve().as_posix()
        return Path(relative_path).as_posix()

    def group_logs(self, subjects: Collection[str]) -> Iterator[OpenResults]:
        """Yield the logs of each [[recordings]] table: those with one extension and one directory depth."""
        groups: defaultdict[object, OpenResults] = defaultdict(dict)
        for path in track_progress(self._log_paths, "Opening logs", len(self._log_paths)):
            result = capture_error(open_logs, path)
            has_animal_column = isinstance(result, list) and bool(result[0].animal)
            groups[len(path.parts), path.suffix.lower(), has_animal_column][path] = result
        for group in groups.values():
            # Logs that fail differently need different settings, and so separate tables. A group whose
            # pattern captures the animal stays whole, because splitting it could lose that capture.
            _, animals = self.infer_selection_and_animals(group, subjects)
            if animals != [self._default_animals[path] for path in group]:
                yield group
                continue
            by_error_code: defaultdict[ErrorCode | None, OpenResults] = defaultdict(dict)
            for path, result in group.items():
                by_error_code[result.code if isinstance(result, EthotagError) else None][path] = result
            yield from by_error_code.values()

    def infer_selection_and_animals(
        self, logs: OpenResults, subjects: Collection[str]
    ) -> tuple[FileSelection, list[str]]:
        """Return the selection of `logs`, and the animals that a study with that selection has."""
        column_animals = [recording.animal for recording in get_recordings(logs) if recording.animal]
        selection = self._select_files(list(logs), None if column_animals else subjects)
        path_animals = [
            selection.captures[path].get("animal") or self._default_animals[path] for path in logs
        ]
        return selection, column_animals or path_animals

    def _find_logs(self, patterns: Sequence[str]) -> dict[Path, Captures]:
        """Expand `patterns` as `load_study` does, which excludes the annotation files."""
        annotation_paths = {path.resolve() for path in self._annotation_paths}
        files = find_files(self._study_directory, patterns)
        return {
            path.resolve(): captures
            for path, captures in files.items()
            if path.resolve() not in annotation_paths
        }

    def _match_logs(self, pattern: str, paths: Sequence[Path]) -> tuple[dict[Path, Captures], bool] | None:
        """Return the captures of `paths` and whether nothing else matches, or None if one does not match."""
        matches = capture_error(self._find_logs, [pattern])
        if not isinstance(matches, dict) or any(path.resolve() not in matches for path in paths):
            return None
        return {path: matches[path.resolve()] for path in paths}, len(matches) == len(paths)

    def _select_files(self, paths: Sequence[Path], subjects: Collection[str] | None) -> FileSelection:
        """Infer the animal and label of each of `paths`, and find a pattern that matches only those files."""
        components = [self.format_relative_path(path).split("/") for path in paths]
        prefix_length = len(Path(self.format_relative_path(self._data_directory)).parts)
        captures: dict[Path, Captures] = {path: {} for path in paths}
        patterns = []
        for pattern in iter_candidate_patterns(components, prefix_length, subjects):
            match = self._match_logs(pattern, paths)
            if match:
                captures, patterns = match[0], [pattern]
                break
        animals = None if subjects is None else find_file_name_animals(paths)
        if animals and _prefers_file_name_animals(animals, captures, patterns, subjects or ()):
            captures = {path: {"animal": animal} for path, animal in animals.items()}
            directories = [
                names[0] if len(set(names)) == 1 else "*" for names in zip(*components, strict=True)
            ][:-1]
            patterns += ("/".join([*directories, name]) for name in iter_file_name_patterns(animals))
        for pattern in (
            *patterns,
            *(narrow_pattern(other, [path.name for path in paths]) for other in patterns),
        ):
            if self._match_logs(pattern, paths) == (captures, True):
                return FileSelection(pattern, captures)
        return FileSelection(None, captures)

    def iter_table_keys(self, selection: FileSelection) -> Iterator[list[str]]:
        """Yield the keys of each table: one with the pattern, or else a list of files for each animal."""
        if selection.pattern:
            yield [format_toml_line("files", selection.pattern)]
            return
        files_by_keys = defaultdict(list)
        for path, captures in selection.captures.items():
            keys = tuple(
                format_toml_line(key, value)
                for key, value in captures.items()
                if (key, value) != ("animal", self._default_animals[path])
            )
            files_by_keys[keys].append(escape_pattern(self.format_relative_path(path)))
        for keys, files in files_by_keys.items():
            yield [format_toml_line("files", files[0] if len(files) == 1 else files), *keys]


def _prefers_file_name_animals(
    animals: dict[Path, str],
    captures: dict[Path, Captures],
    patterns: Sequence[str],
    subjects: Collection[str],
) -> bool:
    """Return whether `animals` replace the `captures` of the first of `patterns`."""
    if any(
        "label" in values or casefold_name(values.get("animal", "")) in subjects
        for values in captures.values()
    ):
        return False
    is_directory_captured = bool(patterns) and "{animal}" in patterns[0].rpartition("/")[0]
    return not is_directory_captured or all(path.parent.name == animal for path, animal in animals.items())


def get_recordings(logs: OpenResults) -> list[Recording]:
    return [recording for result in logs.values() if isinstance(result, list) for recording in result]


def capture_error[T](function: Callable[..., T], *args: object) -> T | EthotagError:
    """Return the result of `function`, or its error, which the draft turns into a to-do item."""
    try:
        return function(*args)
    except EthotagError as error:
        return error
