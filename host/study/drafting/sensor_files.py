"""Finds the files of other sensors, which some loggers write beside each file of acceleration."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ethotag.edge.errors import EthotagError
from ethotag.host.parsing.encoding import decode_head, read_head
from ethotag.host.parsing.tables import parse_table

ACCELERATION_WORDS = (
    r"(?:(?:total|linear|user|raw)[ _-]?)?(?:acceleromet(?:er|re)|acceleration|accel|acc)"
    r"(?:[ _-]?uncalibrated)?"
)
OTHER_SENSOR_WORDS = (
    r"(?:gyroscope|gyro|magnetometer|magnetic[ _-]?field|barometer|orientation|quaternions?|euler[ _-]?angles"
    r"|rotation[ _-]?vector|angular[ _-]?velocity)(?:[ _-]?uncalibrated)?"
)
# These could also name an animal or a site, so they count only beside a file that is named for acceleration.
AMBIGUOUS_SENSOR_WORDS = r"gyr|magnet|magn|mag|compass|gravity|pressure|temperature|temp|location|gps|light"

_HEAD_BYTES = 8192
_ACCELERATION_COLUMN = re.compile(
    r"(?<![a-z])(acc(?!ura)|a[ _]?[xyz](?![a-z]))|[(\[ _](m?g|m/s.{1,2})[)\]]?$", re.IGNORECASE
)
_OTHER_SENSOR_COLUMN = re.compile(
    r"(?<![a-z])(gyr|mag(?!nitude)|[gm][ _]?[xyz]$|(deg|rad|°)/s|dps|gauss)|[(\[][uµμm]?t[)\]]", re.IGNORECASE
)
_AXIS = re.compile(r"(?<![a-z])[xyz](?![a-z])", re.IGNORECASE)


def _compile_words(words: str) -> re.Pattern[str]:
    """Match `words` between characters other than letters, or at a camel case boundary."""
    return re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{words})(?![a-z])")


_ACCELERATION_NAME = _compile_words(ACCELERATION_WORDS)
_OTHER_SENSOR_NAME = _compile_words(OTHER_SENSOR_WORDS)
_ANY_OTHER_SENSOR_NAME = _compile_words(f"{OTHER_SENSOR_WORDS}|{AMBIGUOUS_SENSOR_WORDS}")


def find_other_sensor_files(logs: Sequence[Path], directory: Path) -> set[Path]:
    """Return the `logs` below `directory` that hold another sensor, or a second form of the acceleration."""
    components_by_path = {path: path.relative_to(directory).parts for path in logs}
    has_acceleration_name = any(
        _ACCELERATION_NAME.search("/".join(names)) for names in components_by_path.values()
    )
    other_name = _ANY_OTHER_SENSOR_NAME if has_acceleration_name else _OTHER_SENSOR_NAME
    other_paths = set()
    paths_by_recording = defaultdict(list)
    for path, components in components_by_path.items():
        columns = read_column_names(path)
        if columns is None:
            continue
        # The innermost component that names a sensor decides.
        name = next(
            (
                name
                for name in reversed(components)
                if _ACCELERATION_NAME.search(name) or other_name.search(name)
            ),
            "",
        )
        has_other_name = bool(name) and not _ACCELERATION_NAME.search(name)
        is_gravity = has_other_name and "gravity" in name.casefold()  # It has the unit of acceleration.
        has_acceleration = any(map(_ACCELERATION_COLUMN.search, columns))
        other_columns = list(filter(_OTHER_SENSOR_COLUMN.search, columns))
        has_plain_axes = any(_AXIS.search(column) for column in columns if column not in other_columns)
        if (is_gravity and not other_columns) or (
            not has_acceleration and (has_other_name or (other_columns and not has_plain_axes))
        ):
            other_paths.add(path)
        else:
            paths_by_recording[path.parent, _ACCELERATION_NAME.sub("", path.name)].append(path)
    for paths in paths_by_recording.values():
        best_rank = min(map(_rank_acceleration_form, paths))
        other_paths.update(path for path in paths if _rank_acceleration_form(path) > best_rank)
    return other_paths


def find_acceleration_word(file_name: str) -> str:
    """Return the word for acceleration in `file_name`, or an empty string."""
    match = _ACCELERATION_NAME.search(file_name)
    return match[0] if match else ""


def _rank_acceleration_form(path: Path) -> int:
    """Rank the forms that include gravity first. Sensor Logger's plain Accelerometer.csv has it removed."""
    form = find_acceleration_word(path.name).casefold()
    ranks = {"total": 0, "uncalibrated": 1, "raw": 1, "linear": 3, "user": 3}
    return next((rank for word, rank in ranks.items() if word in form), 2)


def read_column_names(path: Path) -> list[str] | None:
    """Return the cells above the first row of numbers, or None if `path` is not delimited text."""
    try:
        head = read_head(path, _HEAD_BYTES)
        rows = parse_table(decode_head(head, len(head) < _HEAD_BYTES)[0]).rows
    except EthotagError, OSError:
        return None
    names: list[str] = []
    for row in rows:
        if sum(bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell)) for cell in row.cells) >= 3:
            return names
        names += row.cells
    return None
