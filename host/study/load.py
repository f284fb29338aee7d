"""Loads a study from a study file, or from logs and keyword settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Unpack, cast

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError, UsageError
from ethotag.host.logs.memory_source import ArrowStream, MemorySource, SampleTable
from ethotag.host.parsing.names import format_list, is_same_name, suggest_name
from ethotag.host.study.alignment.annotation_index import AnnotationIndex
from ethotag.host.study.alignment.observations import AnnotationFiles
from ethotag.host.study.answer_matching import extend_ethogram, group_answers_by_assignment
from ethotag.host.study.answers import get_answer_paths, list_audit_paths, read_answers
from ethotag.host.study.config.glob_patterns import Captures, find_files
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.config.schema import AnnotationEntry, RecordingEntry, StudyFile, parse_keys, read_keys
from ethotag.host.study.cropped_recording import CroppedRecording
from ethotag.host.study.labels import Ethogram
from ethotag.host.study.study import Study, Track
from ethotag.host.study.videos import warn_of_shifted_answers
from ethotag.host.study.wear_periods import open_wear_periods

InputPath = str | PathLike[str]
Source = InputPath | SampleTable | MemorySource
InputPaths = Source | Sequence[Source]

_TOP_LEVEL_KEYS = ("time_zone", "hours", "min_bout_s")
_SELECTOR_KEYS = ("animal", "placement")
# Marks a key that both logs and annotations have as meant for annotations, as in annotation_columns.
_ANNOTATION_PREFIX = "annotation_"


class _ResolvedConfig(NamedTuple):
    """A parsed study file, and the files that each of its tables matches."""

    config: StudyFile
    log_files: list[dict[Path, Captures]]
    annotation_tables: list[AnnotationFiles]


def load_study(
    sources: InputPaths, *, skip_unreadable: bool = False, **settings: Unpack[StudyKeywords]
) -> Study:
    """Open a study file, or logs instead of one. Samples and labels are read later, on demand.

    Args:
        sources: One study file (``.toml``), or one or more logs. A log is a path, a pandas, polars or
            Arrow table, or a NumPy array with ``rate_hz``.
        skip_unreadable: List a log that cannot be opened in `Study.unreadable` instead of raising.
        **settings: With logs, the keys that a study file would give them; ``annotations`` names their
            annotation files. With a study file, ``animal`` and ``placement`` select tracks, and
            ``time_zone``, ``hours`` and ``min_bout_s`` override its keys.

    Returns:
        The study, with one track for each animal, sensor and file.

    Raises:
        EthotagError: A file cannot be opened, or a key or setting is invalid.
    """
    resolved_sources = resolve_sources(sources)
    paths = _validate_paths(resolved_sources)
    memory_sources = {source.path: source for source in resolved_sources if isinstance(source, MemorySource)}
    given_settings: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    study_path = next((path for path in paths if path.suffix.lower() == ".toml"), None)
    if not study_path:
        for key in _SELECTOR_KEYS:
            if key in given_settings:
                given_settings[key] = _get_single_name(key, given_settings[key])
    try:
        if study_path and len(paths) > 1:
            cause = "a study file cannot be combined with other files"
            raise EthotagError(cause, "List them all in one study", code=ErrorCode.CONFLICTING_ARGUMENTS)
        if study_path:
            resolved = _resolve_study_file(study_path, given_settings)
        else:
            resolved = _resolve_logs(paths, given_settings)
        study = _build_study(paths, study_path, resolved, skip_unreadable, memory_sources)
        tracks = _select_tracks(study.tracks, given_settings) if study_path else study.tracks
    except EthotagError as error:
        raise error.with_path(study_path) from None
    if len(tracks) == 1 and isinstance(tracks[0].recording, CroppedRecording):
        tracks = [replace(tracks[0], recording=replace(tracks[0].recording, may_be_empty=False))]
    study = replace(study, tracks=tracks)
    warn_of_shifted_answers(study)
    return study


def _build_study(
    paths: Sequence[Path],
    study_path: Path | None,
    resolved: _ResolvedConfig,
    skip_unreadable: bool,
    memory_sources: Mapping[Path, MemorySource],
) -> Study:
    """Open the logs, read the answers files, and create a track for every wear period."""
    config = resolved.config
    periods, open_errors = open_wear_periods(config, resolved.log_files, skip_unreadable, memory_sources)
    assignments = [period.assignment for period in periods]
    animals = list(dict.fromkeys(assignment.animal for assignment in assignments))
    tables = [replace(table, animals=animals) for table in resolved.annotation_tables]
    # Every pickled track carries the index, so the assignments are omitted when there are no annotations.
    index = AnnotationIndex(study_path, tables, assignments if tables else [])
    answer_paths = [path for path in get_answer_paths(study_path) if path.is_file()] if study_path else []
    answers = read_answers(*answer_paths)
    answers_by_assignment = (
        group_answers_by_assignment(answers, assignments, study_path) if study_path else {}
    )
    tracks = [
        Track(
            wearer=period.assignment,
            recording=period.recording,
            label=period.label,
            scoring=index,
            hours=config.hours,
            min_bout_s=float(config.min_bout_s or 0),
            answers=answers_by_assignment.get(period.assignment, ()),
            is_axes_stated=period.axes is not None,
            has_auto_axes=period.axes is not None and period.axes.mapping is None,
        )
        for period in periods
    ]
    log_paths = [path for files in resolved.log_files for path in files]
    annotation_paths = [path for table in tables for path in table.files]
    return Study(
        path=study_path,
        tracks=tracks,
        files=list(dict.fromkeys([*paths, *log_paths, *annotation_paths, *answer_paths])),
        ethograms={
            name: extend_ethogram(_build_ethogram(name, labels_by_class), answers)
            for name, labels_by_class in config.ethograms.items()
        },
        scoring=index,
        unreadable=open_errors,
        videos=config.videos,
        animal_attributes=config.animals,
    )


def _get_single_name(key: str, value: object) -> object:
    """Without a study file, a selector assigns one name to all logs, so a list must have one element."""
    if not isinstance(value, list | tuple):
        return value
    if len(value) != 1:
        raise UsageError(
            f"`{key}` has {len(value)} values, expected 1 without a study file",
            "Give it once, or list the logs in a study (`ethotag init`)",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    return value[0]


def resolve_sources(sources: InputPaths) -> list[Path | MemorySource]:
    """Convert one source or several to a list. Tables are named table, or table1, table2 and so on."""
    is_single = isinstance(sources, str | PathLike | np.ndarray | ArrowStream | Mapping)
    is_collection = not is_single and isinstance(sources, Iterable)
    items = list(cast("Iterable[object]", sources)) if is_collection else [sources]
    resolved: list[Path | MemorySource] = []
    # A repeated table is used once, like a repeated path: as two animals it would leak across folds.
    for number, item in enumerate({id(item): item for item in items}.values(), 1):
        if isinstance(item, str | PathLike):
            resolved.append(Path(item))
        elif isinstance(item, MemorySource):
            resolved.append(item)
        elif isinstance(item, np.ndarray | ArrowStream):
            resolved.append(MemorySource.from_table(f"table{number}" if len(items) > 1 else "table", item))
        else:
            raise EthotagError(
                f"a source has the type {type(item).__name__}",
                "Give a path, a pandas, polars or Arrow table, a NumPy array, or a list of those",
                code=ErrorCode.INVALID_ARGUMENT,
            )
    return resolved


def _validate_paths(sources: Sequence[Path | MemorySource]) -> list[Path]:
    paths = [source if isinstance(source, Path) else source.path for source in sources]
    if not paths:
        raise EthotagError(
            "no files were given", "Give a study file or logs", code=ErrorCode.INVALID_ARGUMENT
        )
    for path in paths:
        if path.is_dir():
            remedy = f"Draft a study from it with `ethotag init {path}`"
            if (path / "study.toml").is_file():
                remedy = f"Give its study file, {path / 'study.toml'}"
            raise EthotagError(
                "this is a directory, expected a file", remedy, path, code=ErrorCode.INVALID_ARGUMENT
            )
    return paths


def _resolve_study_file(path: Path, settings: Mapping[str, Any]) -> _ResolvedConfig:
    """Parse the study file, apply the top-level `settings`, and expand its file patterns."""
    unsupported_keys = [key for key in settings if key not in (*_TOP_LEVEL_KEYS, *_SELECTOR_KEYS)]
    if unsupported_keys:
        raise EthotagError(
            f"{format_list(f'`{key}`' for key in unsupported_keys)} cannot be combined with a study file",
            f"Set {format_list(unsupported_keys)} in the file",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    overrides = {key: settings[key] for key in _TOP_LEVEL_KEYS if key in settings}
    config = parse_keys(read_keys(path) | overrides, path)
    tables = []
    for entry in config.annotations:
        try:
            tables.append(AnnotationFiles(entry, find_files(path.parent, entry.files)))
        except EthotagError as error:
            tables.append(AnnotationFiles(entry, {}, error=error.with_path(path)))
    non_log_paths = {path, get_answer_paths(path)[0], *(file for table in tables for file in table.files)}
    non_log_paths.update(list_audit_paths(path))
    log_files = []
    for number, recording_entry in enumerate(config.recordings, 1):
        matched_files = find_files(path.parent, recording_entry.files)
        files = {file: captures for file, captures in matched_files.items() if file not in non_log_paths}
        if not files:
            cause = "all matching files are annotations"
            raise EthotagError(
                cause, "Correct files", location=f"recordings {number}", code=ErrorCode.NO_DATA
            )
        log_files.append(files)
    return _ResolvedConfig(config, log_files, tables)


def _resolve_logs(paths: Sequence[Path], settings: Mapping[str, Any]) -> _ResolvedConfig:
    """Build the study that has one [[recordings]] table for `paths` and at most one [[annotations]] table."""
    recording_keys: dict[str, Any] = {"files": [str(path) for path in paths]}
    annotation_keys: dict[str, Any] = {}
    study_keys: dict[str, Any] = {"recordings": [recording_keys]}
    for key, value in settings.items():
        unprefixed_key = key.removeprefix(_ANNOTATION_PREFIX)
        if key in (*_TOP_LEVEL_KEYS, "ethograms"):
            study_keys[key] = value
        elif key == "annotations":
            annotation_keys["files"] = [str(path) for path in _validate_paths(resolve_sources(value))]
        elif key in RecordingEntry.__struct_fields__ and key != "files":
            recording_keys[key] = value
        elif unprefixed_key in AnnotationEntry.__struct_fields__ and unprefixed_key != "files":
            annotation_keys[unprefixed_key] = value
        else:
            remedy = suggest_name(key, StudyKeywords.__optional_keys__)
            raise EthotagError(f"unknown setting {key!r}", remedy, code=ErrorCode.UNKNOWN_NAME)
    if annotation_keys:
        if "files" not in annotation_keys:
            cause = f"{format_list(annotation_keys)} has no effect without annotations"
            raise EthotagError(cause, "Give a file as `annotations`", code=ErrorCode.MISSING_SETTING)
        if "date_order" in recording_keys:
            annotation_keys.setdefault("date_order", recording_keys["date_order"])
        study_keys["annotations"] = [annotation_keys]
    config = parse_keys(study_keys, None)
    tables = [
        AnnotationFiles(entry, {Path(file): {} for file in entry.files}) for entry in config.annotations
    ]
    return _ResolvedConfig(config, [{path: {} for path in paths}], tables)


def _select_tracks(tracks: list[Track], settings: Mapping[str, Any]) -> list[Track]:
    """Keep the tracks whose animal and placement are among those that `settings` names."""
    for key in _SELECTOR_KEYS:
        if key not in settings:
            continue
        values = settings[key] if isinstance(settings[key], list | tuple) else [settings[key]]
        requested_names = [str(value) for value in values]
        track_names = [getattr(track, key) for track in tracks]
        for name in requested_names:
            if not any(is_same_name(name, track_name) for track_name in track_names):
                remedy = f"The study has {format_list(filter(None, track_names))}"
                raise EthotagError(f"there is no {key} {name!r}", remedy, code=ErrorCode.UNKNOWN_NAME)
        tracks = [
            track
            for track in tracks
            if any(is_same_name(name, getattr(track, key)) for name in requested_names)
        ]
    return tracks


def _build_ethogram(name: str, labels_by_class: Mapping[str, Sequence[str]]) -> Ethogram:
    class_by_label: dict[str, str] = {}
    location = f"ethogram {name}"
    for class_name, labels in labels_by_class.items():
        for label in labels:
            if class_by_label.setdefault(label, class_name) != class_name:
                cause = f"{label!r} is in both {class_by_label[label]} and {class_name}"
                raise EthotagError(
                    cause, "Keep it in one class", location=location, code=ErrorCode.DUPLICATE_NAME
                )
    if not class_by_label:
        remedy = 'Give each class its labels: resting = ["lying"]'
        raise EthotagError(
            "the ethogram has no labels", remedy, location=location, code=ErrorCode.INVALID_VALUE
        )
    return Ethogram(name, {key: tuple(map(str, labels)) for key, labels in labels_by_class.items()})
