"""Opens a study's logs and splits them into wear periods."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from msgspec.structs import asdict

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.formats.etlog import StreamLog
from ethotag.host.logs.groups import open_log_group
from ethotag.host.logs.memory_source import MemorySource
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.registry import is_log, open_logs
from ethotag.host.logs.settings import LogSettings
from ethotag.host.parsing.names import casefold_name, format_list, is_same_name
from ethotag.host.study.alignment.alignment import SensorAssignment
from ethotag.host.study.alignment.logger_clock import LoggerClock
from ethotag.host.study.config.glob_patterns import Captures
from ethotag.host.study.config.schema import RecordingEntry, StudyFile, WearEntry
from ethotag.host.study.config.value_types import AxesSetting
from ethotag.host.study.cropped_recording import CroppedRecording


@dataclass(frozen=True)
class WearPeriod:
    """One period in which an animal wore a sensor, within one file."""

    assignment: SensorAssignment
    recording: Recording
    label: str | None
    interval_s: tuple[float, float]
    source_key: Hashable
    """Equal for periods that read the same rows and columns of one file."""
    axes: AxesSetting | None


def open_wear_periods(
    config: StudyFile,
    files_by_entry: Sequence[Mapping[Path, Captures]],
    skip_unreadable: bool,
    memory_sources: Mapping[Path, MemorySource],
) -> tuple[list[WearPeriod], list[EthotagError]]:
    """Open the files of each [[recordings]] table. Return their periods and the errors of skipped logs."""
    default_animals = build_unique_names([path for files in files_by_entry for path in files])
    default_animals |= {path: source.name for path, source in memory_sources.items()}
    builder = _WearPeriodBuilder(config, default_animals, skip_unreadable, memory_sources)
    periods = []
    for entry, files in zip(config.recordings, files_by_entry, strict=True):
        periods += builder.build_periods(entry, files)
    _check_no_shared_samples(periods)
    return periods, builder.open_errors


def build_unique_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Name each file by its stem, prefixed with as many parent directories as make it unique."""
    paths_by_stem = defaultdict(list)
    for path in dict.fromkeys(paths):
        paths_by_stem[Path(path.name.removesuffix(".gz")).stem].append(path)
    names = {}
    for stem, stem_paths in paths_by_stem.items():
        ancestors_by_path = {path: path.absolute().parent.parts[::-1] for path in stem_paths}
        directories = set(ancestors_by_path.values())
        depth = 0
        while len({ancestors[:depth] for ancestors in directories}) < len(directories):
            depth += 1
        for path, ancestors in ancestors_by_path.items():
            names[path] = "/".join([*reversed(ancestors[:depth]), stem])
    return names


class _WearPeriodBuilder:
    def __init__(
        self,
        config: StudyFile,
        default_animals: Mapping[Path, str],
        skip_unreadable: bool,
        memory_sources: Mapping[Path, MemorySource],
    ) -> None:
        self.open_errors: list[EthotagError] = []
        self._local_zone = config.time_zone.tzinfo if config.time_zone else None
        self._default_animals = default_animals
        self._skip_unreadable = skip_unreadable
        self._memory_sources = memory_sources
        self._first_spellings: dict[tuple[str, str], str] = {}

    def build_periods(self, entry: RecordingEntry, files: Mapping[Path, Captures]) -> list[WearPeriod]:
        """Return the wear periods of one [[recordings]] table."""
        if entry.logger_zone and not self._local_zone:
            raise EthotagError(
                "logger_zone has no effect without time_zone",
                "Give the time_zone of your cameras",
                code=ErrorCode.MISSING_SETTING,
            )
        logger_zone = entry.logger_zone.tzinfo if entry.logger_zone else None
        periods: list[WearPeriod] = []
        sensor_names = []
        settings = LogSettings(**{key: getattr(entry, key) for key in LogSettings.__struct_fields__})
        results = open_log_group(list(files), settings, self._open_recordings)
        for (path, captures), result in zip(files.items(), results, strict=True):
            if isinstance(result, EthotagError):
                self._record_open_error(_translate_open_error(result, path))
                continue
            for index, recording in enumerate(result):
                source_key = (path.resolve(), index, entry.columns.get("ax"), entry.columns.get("gx"))
                log = LoggerClock(recording, self._local_zone, logger_zone)
                periods += self._iter_periods(entry, log, captures, source_key)
                sensor_names.append(" ".join(filter(None, (recording.animal, recording.placement))))
        if sensor_names and not periods:
            raise EthotagError(
                f"the given animal or placement is not in {format_list(files)},"
                f" whose rows have {format_list(sensor_names)}",
                "Name one of those, or omit it to use the log's columns",
                code=ErrorCode.UNKNOWN_NAME,
            )
        return periods

    def _open_recordings(self, path: Path, settings: LogSettings) -> list[Recording]:
        if path in self._memory_sources:
            from ethotag.host.logs.memory_table import open_memory_source  # Imports pyarrow.

            return open_memory_source(self._memory_sources[path], settings)
        return open_logs(path, settings)

    def _record_open_error(self, error: EthotagError) -> None:
        if not self._skip_unreadable:
            raise error
        self.open_errors.append(error)

    def _iter_periods(
        self, entry: RecordingEntry, log: LoggerClock, captures: Captures, source_key: Hashable
    ) -> Iterator[WearPeriod]:
        """Yield the periods of `entry` that agree with the log's own animal and placement columns."""
        source = log.recording
        for wear_entry in entry.wear or [WearEntry()]:
            wear = WearEntry(
                **{key: value or getattr(entry, key) for key, value in asdict(wear_entry).items()}
            )
            animal = wear.animal or captures.get("animal")
            placement = wear.placement or captures.get("placement")
            name_pairs = ((animal, source.animal), (placement, source.placement))
            if any(given and logged and not is_same_name(given, logged) for given, logged in name_pairs):
                continue
            animal = self._get_first_spelling(
                "animal", animal or source.animal or self._default_animals[source.path]
            )
            placement = placement or source.placement
            if placement:
                placement = self._get_first_spelling("placement", placement)
            start_s = log.to_logger_s(wear.start, "start") if wear.start else -math.inf
            end_s = log.to_logger_s(wear.end, "end") if wear.end else math.inf
            if end_s <= start_s:
                cause = f"the wear period of {animal} ends before it starts"
                raise EthotagError(cause, "Correct start or end", code=ErrorCode.INVALID_VALUE)
            recording = source
            axes = wear.axes or _get_recorded_axes(source)
            mapping = axes.mapping if axes else None
            if wear.start or wear.end or mapping:
                recording = CroppedRecording.from_period(source, start_s, end_s, mapping)
            label = entry.label or captures.get("label")
            assignment = SensorAssignment(animal, placement, log)
            yield WearPeriod(assignment, recording, label and str(label), (start_s, end_s), source_key, axes)

    def _get_first_spelling(self, key: str, name: str) -> str:
        """Unify spellings of `name`, which would put one animal on both sides of a validation split."""
        return self._first_spellings.setdefault((key, casefold_name(name)), str(name).strip())


def _get_recorded_axes(recording: Recording) -> AxesSetting | None:
    """Return the axes of the device address that a stream log was recorded from. Its samples are unmapped."""
    if not isinstance(recording, StreamLog) or "axes" not in recording.metadata:
        return None
    return AxesSetting(recording.metadata["axes"])


def _translate_open_error(error: EthotagError, path: Path) -> EthotagError:
    """Return `error`, or a more specific one if `path` is an annotation file."""
    from ethotag.host.annotations.registry import is_annotation

    if not path.is_file() or is_log(path) or not is_annotation(path):
        return error.with_path(path)
    remedy = "Give a study, or a log with this file as `annotations`"
    return EthotagError(
        "the file contains labels, not samples", remedy, path, code=ErrorCode.UNSUPPORTED_FORMAT
    )


def _check_no_shared_samples(periods: Sequence[WearPeriod]) -> None:
    """Reject samples that are in two tracks: they would count twice, or leak from training into testing."""
    periods_by_source = defaultdict(list)
    for period in periods:
        periods_by_source[period.source_key].append(period)
    for source_periods in periods_by_source.values():
        for earlier, later in pairwise(sorted(source_periods, key=lambda period: period.interval_s)):
            if later.interval_s[0] < earlier.interval_s[1]:
                raise EthotagError(
                    f"{earlier.assignment.path} is used twice,"
                    f" for {earlier.assignment.animal} and {later.assignment.animal}",
                    "List it once, or give each wear period its own start and end",
                    code=ErrorCode.CONFLICTING_ARGUMENTS,
                )
