"""The schema of a study file, and its parser."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.host.annotations.settings import AnnotationSettings
from ethotag.host.logs.settings import LogSettings
from ethotag.host.parsing.encoding import read_text
from ethotag.host.parsing.names import normalize_name, suggest_name
from ethotag.host.study.config.value_types import AxesSetting, Hours, Seconds, TimeValue, VideoTime, Zone

VERSION = 1
_MAX_BYTES = 8_000_000

Patterns = Annotated[str, msgspec.Meta(min_length=1)] | Annotated[list[str], msgspec.Meta(min_length=1)]


class Name(str):
    """A name or label. An integer is accepted too, so that it needs no quotes."""

    def __new__(cls, value: object) -> Name:
        if not isinstance(value, str | int) or isinstance(value, bool) or not normalize_name(str(value)):
            raise EthotagError(
                f"{str(value)[:40]!r} is not a name", "Write text in quotes", code=ErrorCode.INVALID_VALUE
            )
        return super().__new__(cls, normalize_name(str(value)))


class AttributeValue(str):
    """The value of an animal's attribute, as text. A number, date or boolean is accepted too."""

    def __new__(cls, value: object) -> AttributeValue:
        if isinstance(value, Mapping | list | tuple):
            cause, remedy = "an attribute must be one value", 'Write it like treatment = "control"'
            raise EthotagError(cause, remedy, code=ErrorCode.INVALID_VALUE)
        return super().__new__(
            cls, str(value).lower() if isinstance(value, bool) else normalize_name(str(value))
        )


AnimalTables = dict[str, dict[str, AttributeValue]]


class _AnimalsFile(msgspec.Struct, frozen=True):
    animals: AnimalTables


class WearEntry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One wear period. An omitted key is inherited from the [[recordings]] table."""

    animal: Name | None = None
    placement: Name | None = None
    axes: AxesSetting | None = None
    start: TimeValue | None = None
    end: TimeValue | None = None


class RecordingEntry(LogSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    files: Patterns
    animal: Name | None = None
    label: Name | None = None
    placement: Name | None = None
    axes: AxesSetting | None = None
    start: TimeValue | None = None
    end: TimeValue | None = None
    wear: list[WearEntry] = []  # noqa: RUF012 (msgspec copies it)
    logger_zone: Zone | None = None


class SyncMark(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One instant, in both annotation time and logger time."""

    video: VideoTime
    logger: TimeValue


class ClockEntry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Sets `video_start`, `marks` or `offset_s` for the labels and logs that match its other keys."""

    file: Name | None = None
    observation: Name | None = None
    video: Name | None = None
    animal: Name | None = None
    placement: Name | None = None
    log: Name | None = None
    video_start: TimeValue | None = None
    marks: list[SyncMark] = []
    offset_s: Seconds | None = None


class AnnotationEntry(AnnotationSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    files: Patterns
    animal: Name | None = None
    subjects: dict[str, Name] = {}  # noqa: RUF012
    log: Name | None = None
    video_start: TimeValue | None = None
    marks: list[SyncMark] = []  # noqa: RUF012
    offset_s: Seconds | None = None
    clocks: list[ClockEntry] = []  # noqa: RUF012
    contiguous: bool = False
    background: Name | None = None


class VideoEntry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    files: Patterns
    animal: Name | None = None
    animals: list[Name] = []
    log: Name | None = None
    video_start: TimeValue | None = None
    marks: list[SyncMark] = []
    offset_s: Seconds | None = None


class StudyFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    recordings: Annotated[list[RecordingEntry], msgspec.Meta(min_length=1)]
    annotations: list[AnnotationEntry] = []
    videos: list[VideoEntry] = []
    ethograms: dict[str, dict[str, list[Name]]] = {}
    animals: AnimalTables = {}
    version: int = VERSION
    time_zone: Zone | None = None
    hours: Hours | None = None
    min_bout_s: Seconds | None = None

    def __post_init__(self) -> None:
        if (self.min_bout_s or 0) < 0:
            raise EthotagError("min_bout_s cannot be negative", code=ErrorCode.INVALID_VALUE)


_STRUCT_BY_TABLE: dict[str, type[msgspec.Struct]] = {
    "": StudyFile,
    "recordings": RecordingEntry,
    "annotations": AnnotationEntry,
    "videos": VideoEntry,
    "wear": WearEntry,
    "clocks": ClockEntry,
    "marks": SyncMark,
}
_REMEDY_BY_KEY = {
    "recordings": "Write each as [[recordings]]",
    "annotations": "Write each as [[annotations]]",
    "videos": "Write each as [[videos]]",
    "animals": 'Write each as [animals.cow1], with keys such as treatment = "control" under it',
    "date": "Write it like 2024-05-31",
}
_TYPE_REMEDY = (
    "See docs/study.md. A str is text in quotes, an array is a [list], and an object is a { table }"
)


class _ValueParseError(ValueError):
    """Carries an `EthotagError` through msgspec, which adds a location only to a `ValueError`."""

    def __init__(self, error: EthotagError) -> None:
        super().__init__(str(error))
        self.error = error


def read_keys(path: Path) -> dict[str, Any]:
    """Parse the TOML in `path` and check its format version. The other keys are not validated."""
    try:
        keys = tomllib.loads(re.sub("\r\n?", "\n", read_text(path, _MAX_BYTES)))
    except (ValueError, RecursionError) as error:
        detail = str(error) if isinstance(error, ValueError) else "nested too deeply"
        remedy = (
            "Give each key and table once, put text in straight quotes, use / in paths,"
            " and give times with seconds"
        )
        raise EthotagError(f"not valid TOML: {detail}", remedy, path, code=ErrorCode.CORRUPT_DATA) from None
    version = keys.get("version")
    if isinstance(version, int):
        check_format_version(version, VERSION, path)
    return keys


def parse_keys(keys: Mapping[str, Any], path: Path | None) -> StudyFile:
    """Validate `keys` against the schema. `path` is None if they come from keyword settings."""
    _check_key_names(keys, "", [], path)
    try:
        return msgspec.convert(keys, StudyFile, strict=False, dec_hook=_parse_value)
    except msgspec.ValidationError as error:
        raise _convert_validation_error(error, path) from None
    except EthotagError as error:
        raise error.with_path(path) from None


def read_animal_tables(path: Path) -> AnimalTables:
    """Read only the [animals.NAME] tables of the TOML file at `path`, which need not be a study."""
    keys = read_keys(path)
    if not keys.get("animals"):
        cause = "the file has no animal tables"
        raise EthotagError(cause, _REMEDY_BY_KEY["animals"], path, code=ErrorCode.MISSING_SETTING)
    try:
        return msgspec.convert(keys, _AnimalsFile, dec_hook=_parse_value).animals
    except msgspec.ValidationError as error:
        raise _convert_validation_error(error, path) from None


def _parse_value(value_type: type, value: object) -> object:
    try:
        return value_type(value)
    except EthotagError as error:
        raise _ValueParseError(error) from None


def _check_key_names(keys: Mapping[str, Any], table: str, parents: list[str], path: Path | None) -> None:
    """Reject an unknown or missing key in `table` and in the tables nested in it."""
    struct = _STRUCT_BY_TABLE[table]
    location = _format_location(parents, path)
    for key, value in keys.items():
        if key not in struct.__struct_fields__:
            remedy = _suggest_key(str(key), struct.__struct_fields__)
            raise EthotagError(f"unknown key {key!r}", remedy, path, location, ErrorCode.UNKNOWN_NAME)
        if key in _STRUCT_BY_TABLE and isinstance(value, list | tuple):
            for number, child in enumerate(value, 1):
                if isinstance(child, Mapping):
                    _check_key_names(child, key, [*parents, f"{key} {number}"], path)
    for key in _get_required_keys(table):
        if key not in keys:
            remedy = "" if table else 'Start with [[recordings]] and, under it, files = "{animal}.cwa"'
            raise EthotagError(
                f"the key {key!r} is missing", remedy, path, location, ErrorCode.MISSING_SETTING
            )


@cache
def _get_required_keys(table: str) -> list[str]:
    return [field.name for field in msgspec.structs.fields(_STRUCT_BY_TABLE[table]) if field.required]


def _convert_validation_error(error: msgspec.ValidationError, path: Path | None) -> EthotagError:
    """Keep msgspec's message, and convert its JSON path, such as ``$.wear[1].start``, to a location."""
    cause, _, json_path = str(error).partition(" - at `")
    steps = re.findall(r"\.(\w+)(?:\[(\d+)\])?", json_path)
    location = _format_location([f"{key} {int(index) + 1}" if index else key for key, index in steps], path)
    if isinstance(error.__cause__, _ValueParseError):
        value_error = error.__cause__.error
        return EthotagError(value_error.cause, value_error.remedy, path, location, value_error.code)
    key = steps[-1][0] if steps else ""
    is_video_key = key == "animals" and len(steps) > 1
    remedy = _TYPE_REMEDY if is_video_key else _REMEDY_BY_KEY.get(key, _TYPE_REMEDY)
    # In an error message, backticks would mark a type name as a parameter.
    return EthotagError(cause.replace("`", ""), remedy, path, location, ErrorCode.INVALID_VALUE)


def _format_location(steps: list[str], path: Path | None) -> str:
    """Join `steps`. Without a study file, the outermost table is implicit and is omitted."""
    return ", ".join(steps if path else steps[1:])


def _suggest_key(key: str, valid_keys: tuple[str, ...]) -> str:
    for table, struct in _STRUCT_BY_TABLE.items():
        if key in struct.__struct_fields__:
            return f"It belongs under {table}" if table else "It belongs at the top, above the first table"
    return suggest_name(key, valid_keys) or f"The keys here are {', '.join(valid_keys)}"
