"""Maps the columns of a table to roles such as ``time``, ``ax`` and ``label``."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, GYRO
from ethotag.host.logs.questions import make_question
from ethotag.host.logs.settings import LogSettings, format_setting_hint
from ethotag.host.parsing.tables import normalize_column_name
from ethotag.host.parsing.units import get_unit_scale

ColumnIndices = dict[str, int]
"""The column index for each role of `settings.ROLES` that is read."""

_ACCELERATION_STEM = "(?:raw)?(?:a|acc|accel|acceleration|accelerometer)(?:raw)?"
_GYRO_STEM = "(?:g|w|as|gyr|gyro|gyroscope|angularvelocity|rotationrate)"
# Patterns for each role in order of preference. They match only the letters and digits of a name.
_NAME_PATTERNS_BY_ROLE = {
    "time": [
        "time|timestamp|datetime|dateandtime",
        "t|times|chiptime|utctime|timeutc|localtime|unixtime|epochtime|elapsedtime|timeofday|millis|micros",
        "seconds|secondselapsed|elapsed",
        "utctimestamp|timestamputc|utcdatetime|datetimeutc",
    ],
    "date": ["date", "utcdate|dateutc"],
    **{f"a{x}": [f"{_ACCELERATION_STEM}{x}|{x}{_ACCELERATION_STEM}", f"{x}|{x}axis"] for x in "xyz"},
    **{f"g{x}": [f"{_GYRO_STEM}{x}|{x}{_GYRO_STEM}"] for x in "xyz"},
    "label": ["label"],
    "animal": ["animal", "animalid|individuallocalidentifier"],
    "placement": ["placement"],
    "device": ["device|devicename|deviceid", "sensorid|tagid|taglocalidentifier"],
}
_PATTERNS = [
    (role, rank, re.compile(name))
    for role, names in _NAME_PATTERNS_BY_ROLE.items()
    for rank, name in enumerate(names)
]
_BRACKETED = re.compile(r"(.*?)[(\[](.*)[)\]]")
_MULTIPLIED = re.compile(r"(a[xyz]) ?\* ?(\d+)")
_MAX_NAME_LENGTH = 200


def get_quantity(role: str) -> str:
    return "acceleration" if role in ACCELERATION else "gyro" if role in GYRO else role


def _split_name_and_unit(name: str) -> tuple[str, str]:
    """Return the letters and digits of `name`, and its unit: ``Accel-X (g)``, ``time_ms``, ``Ax*256``."""
    name = normalize_column_name(name[:_MAX_NAME_LENGTH])
    unit = ""
    if match := _MULTIPLIED.fullmatch(name):
        name, unit = match[1], f"1/{match[2]} g"
    elif match := _BRACKETED.fullmatch(name):
        name, unit = match[1], match[2]
    else:
        for space in re.finditer("[ /]", name):
            rest = name[space.end() :]
            if any(get_unit_scale(quantity, rest) for quantity in ("acceleration", "gyro", "time")):
                name, unit = name[: space.start()], rest
                break
    return re.sub(r"\W", "", name), unit.strip()


def parse_header_unit(name: str) -> str:
    return _split_name_and_unit(name)[1]


@lru_cache(maxsize=4096)
def _match_role(name: str) -> tuple[str, int] | None:
    """Return the role that `name` matches and the rank of the matching pattern, or None."""
    stem = _split_name_and_unit(name)[0]
    return next(((role, rank) for role, rank, pattern in _PATTERNS if pattern.fullmatch(stem)), None)


def find_columns_by_role(names: Sequence[str], role: str) -> list[int]:
    """Return the indices of the columns whose names match `role` with the best rank."""
    rank_by_index = {}
    for index, name in enumerate(names):
        matched_role, rank = _match_role(name) or (None, 0)
        if matched_role == role:
            rank_by_index[index] = rank
    best_rank = min(rank_by_index.values(), default=0)
    return [index for index, rank in rank_by_index.items() if rank == best_rank]


def _find_columns_by_name(names: Sequence[str], column: str | int) -> list[int]:
    """Return the indices that `column` matches: exactly, normalised, without a unit, or as a number."""
    if isinstance(column, str):
        for normalize in (str.strip, normalize_column_name, lambda name: _split_name_and_unit(name)[0]):
            requested = normalize(column)
            indices = [index for index, name in enumerate(names) if normalize(name) == requested]
            if requested and indices:
                return indices
    number = int(column) if re.fullmatch(r"\d{1,9}", str(column)) else 0
    return [number - 1] if 1 <= number <= len(names) else []


def is_header(names: Sequence[str], settings: LogSettings) -> bool:
    """Return whether `names` includes all three acceleration axes."""
    for role in ACCELERATION:
        column = str(settings.columns.get(role, ""))
        if not (
            _find_columns_by_name(names, column)
            if column and not column.isdigit()
            else find_columns_by_role(names, role)
        ):
            return False
    return True


def find_axis_triples(names: Sequence[str]) -> list[list[str]]:
    """Return the groups of three names that differ only in an x, y or z."""
    original_names = {normalize_column_name(name): name for name in names if len(name) <= _MAX_NAME_LENGTH}
    triples = [
        [name[: x.start()] + axis + name[x.end() :] for axis in "xyz"]
        for name in original_names
        for x in re.finditer("x", name)
    ]
    return [
        [original_names[name] for name in triple]
        for triple in triples
        if original_names.keys() >= set(triple)
    ]


def _describe_columns(names: Sequence[str]) -> str:
    if not any(names):
        return f"The file has {len(names)} columns and no header"
    return f"The columns are {', '.join(name[:40] for name in names[:40])}{', ...' if names[40:] else ''}"


def choose_columns(
    names: Sequence[str],
    settings: LogSettings,
    candidates: Mapping[str, list[int]] | None = None,
    has_stated_rate: bool = False,
) -> ColumnIndices:
    """Assign roles to the columns of a table with one sample in each row, and validate them."""
    roles = assign_roles(names, settings, candidates or {}, _NAME_PATTERNS_BY_ROLE)
    return _validate_roles(roles, names, settings, has_stated_rate)


def assign_roles(
    names: Sequence[str],
    settings: LogSettings,
    candidates: Mapping[str, list[int]],
    detected_roles: Iterable[str],
) -> ColumnIndices:
    """Assign roles from `settings`, then from the layout's `candidates`, then from the column names."""
    roles: ColumnIndices = {}
    for role, column in settings.columns.items():
        indices = _find_columns_by_name(names, column)
        if not indices:
            raise EthotagError(
                f"there is no column {column!r} for {role}. {_describe_columns(names)}",
                f"Correct {format_setting_hint('columns', f'{role}=NAME')}",
                code=ErrorCode.MISSING_COLUMN,
            )
        roles[role] = _require_single_column(indices, names, role)
    excluded_roles = {"time", "date"} if settings.rate_hz else set()
    if roles.keys() >= set(ACCELERATION) and "gyro" not in settings.units and roles.keys().isdisjoint(GYRO):
        excluded_roles.update(GYRO)
    for role in detected_roles:
        if role not in roles and role not in excluded_roles:
            indices = candidates.get(role) or find_columns_by_role(names, role)
            indices = [index for index in indices if index not in roles.values()]
            if indices:
                roles[role] = _require_single_column(indices, names, role)
    return roles


def _require_single_column(indices: list[int], names: Sequence[str], role: str) -> int:
    if len(indices) > 1:
        options = " and ".join(f"{index + 1} ({names[index]})" for index in indices[:3])
        raise make_question(
            f"columns {options} could each be {role}",
            f"Choose with {format_setting_hint('columns', f'{role}={indices[0] + 1}')}",
            ErrorCode.AMBIGUOUS_INPUT,
            columns={role: indices[0] + 1},
        )
    return indices[0]


def _validate_roles(
    roles: ColumnIndices, names: Sequence[str], settings: LogSettings, has_stated_rate: bool
) -> ColumnIndices:
    """Check that the required roles have distinct columns. Drop an incomplete gyro that was not requested."""
    is_gyro_requested = "gyro" in settings.units or not settings.columns.keys().isdisjoint(GYRO)
    if not is_gyro_requested and not roles.keys() >= set(GYRO):
        roles = {role: index for role, index in roles.items() if role not in GYRO}
    required_roles = ACCELERATION + GYRO if is_gyro_requested else ACCELERATION
    missing = [role for role in required_roles if role not in roles]
    if missing:
        triples = find_axis_triples(names)
        raise make_question(
            f"no column is identified for {', '.join(missing)}. {_describe_columns(names)}",
            f"Name them with {format_setting_hint('columns', ','.join(f'{role}=NAME' for role in missing))}",
            ErrorCode.MISSING_COLUMN,
            columns=dict(zip(ACCELERATION, triples[0], strict=True)) if len(triples) == 1 else {},
        )
    if "time" not in roles and "date" in roles and "date" not in settings.columns:
        roles = {"time" if role == "date" else role: index for role, index in roles.items()}
    if "time" not in roles and not (settings.rate_hz or has_stated_rate):
        raise make_question(
            f"there is no time column. {_describe_columns(names)}",
            f"Give {format_setting_hint('rate_hz', 'HZ')}, "
            f"or name one with {format_setting_hint('columns', 'time=NAME')}",
            ErrorCode.MISSING_SETTING,
            rate_hz=25,
        )
    sample_columns = [
        index for role, index in roles.items() if role in ("time", "date", *ACCELERATION, *GYRO)
    ]
    if repeated_columns := [index for index in sample_columns if list(roles.values()).count(index) > 1]:
        raise EthotagError(
            f"column {repeated_columns[0] + 1} is given twice",
            "Correct `columns` (columns in a study)",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    return roles
