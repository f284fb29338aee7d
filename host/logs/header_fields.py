"""Parses the ``Key: value`` headers of binary logs."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta, timezone

from ethotag.edge.errors import ErrorCode, EthotagError

_UTC_OFFSET = re.compile(r"(?:GMT|UTC)? *([+-]?)(0?\d|1[0-4])(?::([0-5]\d)(?::00)?)?")


def parse_fields(content: bytes) -> dict[str, str]:
    """Return the first value of each key."""
    fields: dict[str, str] = {}
    for line in content.decode("utf-8-sig", errors="replace").splitlines():
        key, _, value = line.partition(":")
        fields.setdefault(key.strip(), value.strip(" \t\0"))
    return fields


def parse_number_field(fields: Mapping[str, str], key: str, minimum: float, maximum: float) -> float:
    """Return the field `key`, which may have a decimal comma. Raise if it is missing or out of range."""
    try:
        number = float(fields.get(key, "").replace(",", "."))
    except ValueError:
        number = math.nan
    if not minimum <= number <= maximum:
        raise make_field_error(fields, key, f"a number from {minimum:g} to {maximum:g}")
    return number


def make_field_error(fields: Mapping[str, str], key: str, expected: str) -> EthotagError:
    actual = repr(fields[key][:40]) if key in fields else "missing"
    return EthotagError(
        f"the header field {key!r} is {actual}, expected {expected}",
        "Copy the file again, or download it from the device again",
        code=ErrorCode.CORRUPT_DATA,
    )


def parse_utc_offset(text: str) -> timezone | None:
    """Parse an offset such as ``-04:00:00`` or ``GMT +01``. Return None if `text` is not one."""
    match = _UTC_OFFSET.fullmatch(text)
    if not match:
        return None
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def select_metadata(fields: Mapping[str, str], keys_by_name: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty fields among `keys_by_name`, under their metadata names."""
    return {name: fields[key] for name, key in keys_by_name.items() if fields.get(key)}
