"""Report inputs from the output of `predict` or a gateway, which has labels but no signal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.jobs.progress import track_progress
from ethotag.host.output.records import find_recorded_origin
from ethotag.host.parsing.names import casefold_name, format_list, is_same_name, normalize_name
from ethotag.host.parsing.prediction_columns import PREDICTION_COLUMNS
from ethotag.host.parsing.tables import has_header_columns
from ethotag.host.report.calendar import Calendar
from ethotag.host.report.inputs.label_codes import find_label_index, to_label_codes
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.report.inputs.row_order import MIN_DATED_TIME_S, has_backward_step, restore_time_order
from ethotag.host.report.inputs.sources import (
    ReportInputs,
    SummaryCollection,
    SummarySource,
    select_one_placement,
)
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.config.value_types import Zone
from ethotag.host.study.recording_jobs import report_failures
from ethotag.host.study.relative_paths import RelativePaths
from ethotag.host.timebase.intervals import merge_intervals
from ethotag.host.timebase.label_intervals import find_window_runs
from ethotag.host.timebase.time_zones import get_utc_offsets_s
from ethotag.host.timebase.timestamps import to_datetime

if TYPE_CHECKING:
    from ethotag.host.predictions.reader import PredictionRows

_FILTER_SETTINGS = ("animal", "placement")
_ZONE_SETTINGS = ("time_zone", "logger_zone")
# A run that starts more than this before the end of an earlier one implies that the clock was set back.
_CLOCK_STEP_TOLERANCE_S = 1
# A longer step back starts another log, whose tag may be attached while the first has fallen off.
_MIN_LOG_OVERLAP_S = 60


class _TagRuns(NamedTuple):
    """The label runs of one tag in one file, in time order within each log."""

    path: Path
    animal: str
    placement: str | None
    intervals_s: Floats
    class_indices: Ints
    is_utc: bool
    recorded_zones: frozenset[str | None] = frozenset()
    """The zones of the animal's logs, if `predict` recorded them."""


class _TagKey(NamedTuple):
    animal: str
    placement: str | None
    is_utc: bool


def is_prediction_file(path: Path) -> bool:
    """Return whether the header of `path` has all the columns of a prediction table."""
    return has_header_columns(path, PREDICTION_COLUMNS)


def open_prediction_inputs(model: Model, paths: Sequence[Path], settings: StudyKeywords) -> ReportInputs:
    """Read the prediction files at `paths`, which `model` must have produced."""
    given_settings: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    _check_arguments(paths, given_settings)
    zone, logger_zone = (
        Zone(given_settings[key]).tzinfo if key in given_settings else None for key in _ZONE_SETTINGS
    )
    # Absolute, so that `RelativePaths.replace_paths` finds them in error messages.
    paths = [path.absolute() for path in paths]
    all_tags, failures = _read_files(model, paths)
    tags = _filter_tags(all_tags, given_settings, paths[0])
    zone = zone or _get_default_zone(tags)

    name_by_key: dict[str, str] = {}
    sources: list[SummarySource] = []
    for tag in compress(tags, select_one_placement([(tag.animal, tag.placement) for tag in tags], model)):
        animal = name_by_key.setdefault(casefold_name(tag.animal), tag.animal)
        sources += _iter_sources(tag._replace(animal=animal), zone, logger_zone)
    return ReportInputs(
        paths,
        sorted(name_by_key.values()),
        Calendar(zone),
        has_all_animals=not failures
        and name_by_key.keys() == {casefold_name(tag.animal) for tag in all_tags},
        read_summaries=partial(SummaryCollection, sources, has_signal=False, failures=failures),
        relative_paths=RelativePaths(paths, None),
    )


def _get_default_zone(tags: Sequence[_TagRuns]) -> tzinfo | None:
    """Return UTC if the predictions are in UTC, or None if they are in logger time."""
    utc_paths = [tag.path for tag in tags if tag.is_utc]
    if utc_paths and any(not tag.is_utc and tag.intervals_s.max() >= MIN_DATED_TIME_S for tag in tags):
        cause = "these predictions are in UTC, and others are in logger time"
        raise EthotagError(cause, "Give `time_zone`", utc_paths[0], code=ErrorCode.MISSING_SETTING)
    return UTC if utc_paths else None


def _check_arguments(paths: Sequence[Path], settings: Mapping[str, Any]) -> None:
    for path in paths:
        if path.suffix.lower() == ".toml":
            cause = "a study cannot be combined with prediction files"
            raise EthotagError(cause, "Give one or the other", path, code=ErrorCode.CONFLICTING_ARGUMENTS)
    unsupported_keys = sorted(settings.keys() - {*_FILTER_SETTINGS, *_ZONE_SETTINGS})
    if unsupported_keys:
        raise EthotagError(
            f"{format_list(f'`{key}`' for key in unsupported_keys)} cannot be applied to prediction files",
            "Give that setting to `predict`",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    if "logger_zone" in settings and "time_zone" not in settings:
        raise EthotagError("`logger_zone` requires `time_zone`", "Give both", code=ErrorCode.MISSING_SETTING)


def _filter_tags(tags: list[_TagRuns], settings: Mapping[str, Any], error_path: Path) -> list[_TagRuns]:
    """Apply the ``animal`` and ``placement`` settings. Each requested name must match a tag."""
    for key in _FILTER_SETTINGS:
        if key not in settings:
            continue
        names = settings[key] if isinstance(settings[key], list | tuple) else [settings[key]]
        for name in names:
            if not any(is_same_name(getattr(tag, key), str(name)) for tag in tags):
                cause = f"there is no {key} {name!r}"
                raise EthotagError(cause, "Check its spelling", error_path, code=ErrorCode.UNKNOWN_NAME)
        tags = [tag for tag in tags if any(is_same_name(getattr(tag, key), str(name)) for name in names)]
    return tags


def _read_files(model: Model, paths: Sequence[Path]) -> tuple[list[_TagRuns], list[EthotagError]]:
    """Return the tags of all readable files, and the errors of the others."""
    tags, errors = [], []
    hashes_by_path: dict[Path, set[str]] = defaultdict(set)
    for path in track_progress(paths, "Reading predictions", len(paths)):
        try:
            origin = find_recorded_origin(path, "predictions")
            if model.sha256 not in origin.model_hashes:  # Several models may have produced identical files.
                hashes_by_path[path] |= origin.model_hashes
            # A callback, because a file that fails later must still have its hashes checked.
            tags += [
                tag._replace(recorded_zones=origin.logger_zones_by_animal.get(tag.animal, frozenset()))
                for tag in _read_tags(model, path, hashes_by_path[path].update)
            ]
        except EthotagError as error:
            errors.append(error.with_path(path))
        except OSError as error:
            errors.append(EthotagError.from_os_error(error, path))
    _check_model_hashes(model, hashes_by_path)
    return tags, report_failures(errors, has_results=bool(tags))


def _check_model_hashes(model: Model, hashes_by_path: Mapping[Path, set[str]]) -> None:
    """Reject the report if a `model` cell or a record names another model, whose error rates differ."""
    mismatched_paths = [path for path, hashes in hashes_by_path.items() if hashes - {model.sha256}]
    if not mismatched_paths:
        return
    hashes = sorted({sha256 for file_hashes in hashes_by_path.values() for sha256 in file_hashes})
    raise EthotagError(
        f"the predictions were made by model {format_list(hashes)}, expected only {model.sha256}",
        "Give the model that made these predictions"
        if len(hashes) == 1
        else "Split the rows by model, and report on each part with its own model",
        mismatched_paths[0],
        code=ErrorCode.MODEL_MISMATCH,
    )


def _iter_sources(tag: _TagRuns, zone: tzinfo | None, logger_zone: tzinfo | None) -> Iterator[SummarySource]:
    """Split `tag` into its logs, wherever the timestamps go backwards, and yield a source for each."""
    starts_s, ends_s = tag.intervals_s.T
    is_dated = starts_s >= MIN_DATED_TIME_S
    if is_dated.any():
        intervals_s = tag.intervals_s[is_dated]
        if zone and not tag.is_utc:
            intervals_s = _convert_to_utc_s(
                intervals_s, zone, logger_zone or _get_recorded_zone(tag), tag.path
            )
        class_indices = tag.class_indices[is_dated]
        overlap_indices = np.flatnonzero(intervals_s[1:, 0] < intervals_s[:-1, 1] - _MIN_LOG_OVERLAP_S) + 1
        for rows in np.split(np.arange(len(intervals_s)), overlap_indices):
            load_summary = partial(_make_summary, intervals_s[rows], class_indices[rows])
            yield SummarySource(tag.animal, tag.path.name, True, load_summary)
    undated_rows = np.flatnonzero(~is_dated)
    if len(undated_rows):
        # Undated times restart with each log.
        restart_indices = np.flatnonzero(starts_s[undated_rows[1:]] < ends_s[undated_rows[:-1]]) + 1
        for log_number, rows in enumerate(np.split(undated_rows, restart_indices), 1):
            load_summary = partial(_make_summary, tag.intervals_s[rows], tag.class_indices[rows])
            yield SummarySource(tag.animal, f"log {log_number} in {tag.path.name}", False, load_summary)


def _get_recorded_zone(tag: _TagRuns) -> tzinfo | None:
    if len(tag.recorded_zones) > 1:
        raise EthotagError(
            f"the logs of {tag.animal} are in different time zones, which these predictions do not state",
            "Run `ethotag predict --utc`, and report on its output",
            tag.path,
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    return next((Zone(name).tzinfo for name in tag.recorded_zones), None)


def _convert_to_utc_s(intervals_s: Floats, zone: tzinfo, logger_zone: tzinfo | None, path: Path) -> Floats:
    """Convert `intervals_s` from `logger_zone`, or from `zone` if they span no daylight saving change.

    A gateway's clock follows daylight saving and a logger's does not, and the file does not say which it was.
    """
    starts_s, ends_s = intervals_s.T
    first_offsets_s, second_offsets_s = (
        get_utc_offsets_s(logger_zone or zone, starts_s, fold) for fold in (0, 1)
    )
    latest_ends_s = np.maximum.accumulate(ends_s)
    is_repeated_time = np.r_[False, starts_s[1:] < latest_ends_s[:-1] - _CLOCK_STEP_TOLERANCE_S]
    offsets_s = np.where(is_repeated_time, second_offsets_s, first_offsets_s)
    if not logger_zone and np.ptp([*offsets_s, *get_utc_offsets_s(zone, ends_s)]):
        initial_offset = to_datetime(starts_s[0]).replace(tzinfo=zone).strftime("%:z")
        raise EthotagError(
            f"the times span a daylight saving change in {zone}, and may or may not follow it",
            f'Give `logger_zone="{zone}"` if they are a gateway\'s, '
            f'or `logger_zone="{initial_offset}"` if a logger\'s',
            path,
            code=ErrorCode.MISSING_SETTING,
        )
    return intervals_s - offsets_s[:, None]


def _make_summary(intervals_s: Floats, class_indices: Ints) -> RecordingSummary:
    return RecordingSummary(
        recorded_s=merge_intervals(intervals_s), run_intervals_s=intervals_s, run_classes=class_indices
    )


def _read_tags(model: Model, path: Path, add_hashes: Callable[[frozenset[str]], None]) -> list[_TagRuns]:
    """Return the tags in `path`, and pass the values of its `model` column to `add_hashes`."""
    encode_runs = partial(find_window_runs, spec=model.spec)
    runs_by_tag = {
        key: encode_runs(runs)
        for key, runs in _read_by_tag(model, path, add_hashes, lambda _, windows: encode_runs(windows))
    }
    if not runs_by_tag:
        remedy = "Check that it was written completely"
        raise EthotagError("the file contains no predictions", remedy, code=ErrorCode.NO_DATA)
    unordered_keys = {key for key, runs in runs_by_tag.items() if has_backward_step(runs)}
    if unordered_keys:
        # Sorting needs every window in memory, so only these tags are read again.
        def select_windows(key: _TagKey, windows: Floats) -> Floats:
            return windows if key in unordered_keys else np.empty((0, 3))

        for key, windows in _read_by_tag(model, path, add_hashes, select_windows):
            if key in unordered_keys:
                runs_by_tag[key] = encode_runs(restore_time_order(windows, model.spec))
    return [
        _TagRuns(path, key.animal, key.placement, runs[:, :2], runs[:, 2].astype(np.int64), key.is_utc)
        for key, runs in runs_by_tag.items()
    ]


def _read_by_tag(
    model: Model,
    path: Path,
    add_hashes: Callable[[frozenset[str]], None],
    reduce_windows: Callable[[_TagKey, Floats], Floats],
) -> Iterator[tuple[_TagKey, Floats]]:
    """Yield each tag in `path`, with the concatenated results of `reduce_windows` for its batches."""
    from ethotag.host.predictions.reader import read_rows

    def summarise_rows(rows: PredictionRows) -> tuple[_TagKey, Floats] | None:
        add_hashes(rows.model_hashes)
        # Another model's classes and windows may differ, so the caller reports the hash instead.
        if rows.model_hashes - {model.sha256}:
            return None
        key, windows = _parse_windows(model, rows)
        return key, reduce_windows(key, windows)

    batches_by_tag = defaultdict(list)
    for key, batch in filter(None, read_rows(path, summarise_rows)):
        batches_by_tag[key].append(batch)
    for key, batches in batches_by_tag.items():
        yield key, np.concatenate(batches)


def _parse_windows(model: Model, rows: PredictionRows) -> tuple[_TagKey, Floats]:
    """Validate `rows` against `model`, and return their tag and each window's start, end and class."""
    label_indices = np.zeros(len(rows.labels), np.int64)
    for code in np.flatnonzero(np.bincount(rows.codes)):
        label_indices[code] = find_label_index(model, rows.labels[code])
    class_indices = to_label_codes(model, label_indices[rows.codes], rows.novelty)
    animal = normalize_name(rows.animal)
    if not animal:
        remedy = "Give the file as it was written"
        raise EthotagError("a row has no animal", remedy, code=ErrorCode.INVALID_VALUE)
    if np.median(np.diff(rows.intervals_s)) < model.spec.window_s / 2:
        raise EthotagError(
            f"the rows are shorter than this model's windows of {model.spec.window_s:.3g} s",
            "Give the file as it was written: a spreadsheet may change the times",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    key = _TagKey(animal, normalize_name(rows.placement) or None, rows.is_utc)
    return key, np.column_stack([rows.intervals_s, class_indices])
