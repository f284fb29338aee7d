"""Parsers for durations, times of day and dates.

Errors quote the offending text. The caller adds the path and location.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from typing import Literal

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.numbers import parse_number
from ethotag.host.parsing.units import select_time_units
from ethotag.host.timebase.timestamps import DAY_S

DateOrder = Literal["dmy", "mdy", "ymd", "ydm"]

_MAX_CHARACTERS = 100
_UNIT_S = select_time_units("ms s sec second m min minute h hr hour d day")
_NUMBER_WITH_UNIT = re.compile(
    rf"(\d[\d.,]*|\.\d+) ?({'|'.join(sorted(_UNIT_S, key=len, reverse=True))})s?(?![a-z]),? ?"
)
_ELAPSED_TIME = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d*)?)")
_TIME_OF_DAY = re.compile(
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,:](?P<fraction>\d*))?)?|(?= ?[ap]\.?m))"
    r" ?(?:(?P<meridiem>[ap])\.?m\.?)? ?(?P<zone>z|(?:utc|gmt)?[-+]\d\d?(?::?[0-5]\d)?|utc|gmt)?"
)
_DATE_AND_TIME = re.compile(rf"(?P<date>.*?)(?:,? (?:at |- )?|(?<=\d)[t_])(?P<clock>{_TIME_OF_DAY.pattern})")
_COMPACT_DATETIME = re.compile(r"(\d{8}|\d{4}-\d\d-\d\d)[t_ -]?(\d\d)[-.]?(\d\d)[-.]?(\d\d(?:[.,]\d+)?z?)")
# `unsigned` is an offset whose sign was lost, as when R turns "GMT-07:00" into "GMT.07.00".
_NAMED_ZONE = re.compile(
    r"(?:(?:(?<![a-z])|(?<=time)|(?<=stamp))(?:utc|gmt)[ (_]*|(?<=[ (])(?=[-+]\d\d(?::\d\d|\d\d\))))"
    r"(?:(?P<sign>[-+\u2010-\u2014]) ?(?P<hours>\d\d??)(?:[:._ ]?(?P<minutes>[0-5]\d))?(?!\d)"
    r"|(?P<unsigned>[._ ]*(?!00?[:._ ]?00)\d\d?[:._ ]?(?:00|30|45)\W*$))?"
)
_ZONE_ABBREVIATION = re.compile(r"\b(?:[A-Z]{1,2}[SD]T|[CEW]ET)\b")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d?)\.?")


def _normalize_text(text: str) -> str:
    return " ".join(text[: _MAX_CHARACTERS + 1].lower().replace("\u2212", "-").split())


def parse_duration(text: str, decimal: str | None = None) -> float:
    """Parse ``90.5``, ``1:30.5``, ``0:01:30,5``, ``90 s`` or ``1h 30min`` as seconds. A sign is allowed."""
    cell = _normalize_text(text)
    sign = -1 if cell.startswith("-") else 1
    unsigned = cell[1:].lstrip() if cell.startswith(("+", "-")) else cell
    if match := _ELAPSED_TIME.fullmatch(unsigned):
        hours, minutes, seconds = match.groups()
        return sign * (int(hours or 0) * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".")))
    if unsigned and not _NUMBER_WITH_UNIT.sub("", unsigned):
        terms = _NUMBER_WITH_UNIT.findall(unsigned)
        return sign * sum(parse_number(number, decimal) * _UNIT_S[unit] for number, unit in terms)
    try:
        return parse_number(text, decimal)
    except EthotagError as error:
        if error.code == ErrorCode.AMBIGUOUS_INPUT:
            raise
        raise EthotagError(
            f"{text[:40]!r} is not a time", "Write seconds, or h:mm:ss", code=ErrorCode.INVALID_TIMESTAMP
        ) from None


def parse_time_of_day(text: str) -> float:
    """Parse ``15:04``, ``15:04:05.25`` or ``3:04 PM`` as seconds since midnight. ``24:00`` is 86,400."""
    if match := _TIME_OF_DAY.fullmatch(_normalize_text(text)):
        hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
        valid = minute < 60 and second <= 60 and (not match["meridiem"] or hour <= 12)
        if match["meridiem"]:
            hour = hour % 12 + (12 if match["meridiem"] == "p" else 0)
        time_s = hour * 3600 + minute * 60 + second + float(f"0.{match['fraction'] or 0}")
        if valid and (hour < 24 or time_s == DAY_S):
            return time_s
    raise EthotagError(
        f"{text[:40]!r} is not a time of day", "Write it like 15:04:05", code=ErrorCode.INVALID_TIMESTAMP
    )


def split_datetime(text: str) -> tuple[str, str]:
    """Split `text` into its date and its time of day. Either may be empty."""
    cell = _normalize_text(text)
    if _TIME_OF_DAY.fullmatch(cell):
        return "", cell
    if match := _DATE_AND_TIME.fullmatch(cell):
        return match["date"], match["clock"]
    if match := _COMPACT_DATETIME.fullmatch(cell):
        return match[1], ":".join(match.groups()[1:])
    return cell, ""


@lru_cache(maxsize=1024)
def _find_candidate_dates(cell: str) -> dict[DateOrder | None, date]:
    """Return each valid interpretation of `cell`, keyed by date order, or by None if it needs no order."""
    if re.fullmatch(r"(19|20)\d{6}", cell):
        cell = f"{cell[:4]}-{cell[4:6]}-{cell[6:]}"
    match = _NUMERIC_DATE.fullmatch(cell)
    if not match:
        return _parse_named_month(cell)
    first, _, second, third = match.groups()
    fields_by_order: dict[DateOrder | None, tuple[str, str, str]]
    if len(first) == 4:
        fields_by_order = {None: (first, second, third)}
    else:
        fields_by_order = {
            "dmy": (third, second, first),
            "mdy": (third, first, second),
            "ymd": (first, second, third),
        }
    candidates = {}
    for order, (year, month, day) in fields_by_order.items():
        if len(year) in (2, 4) and len(day) <= 2:
            with suppress(ValueError):
                candidates[order] = date(_expand_year(year), int(month), int(day))
    return candidates


def _expand_year(digits: str) -> int:
    """Map a two-digit year to 1969-2068, as POSIX strptime does."""
    year = int(digits)
    if len(digits) == 4:
        return year
    return year + (2000 if year < 69 else 1900)


def _parse_named_month(cell: str) -> dict[DateOrder | None, date]:
    """Parse a date such as ``15 May 2024``. The result is empty unless the date is complete."""
    if not re.search("[a-z]{3}", cell):
        return {}
    from dateutil import parser

    with suppress(ValueError, ArithmeticError):
        # dateutil fills missing fields from `default`, so an incomplete date gives two different results.
        first, second = (
            parser.parse(cell, default=default, dayfirst=not cell[:4].isdigit(), ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        if first == second and first.time() == time():
            return {None: first.date()}
    return {}


def is_date(text: str) -> bool:
    """Return whether `text` is a date in any order, with or without a time of day."""
    return bool(_find_candidate_dates(split_datetime(text)[0]))


def is_date_order_required(text: str) -> bool:
    """Return whether `text` is a numeric date that does not start with a four-digit year."""
    candidates = _find_candidate_dates(split_datetime(text)[0])
    return bool(candidates) and None not in candidates


def find_date_order(cells: Iterable[str]) -> DateOrder | None:
    """Return the only order in which all dates in `cells` are valid, or None if it is not unique."""
    orders: set[DateOrder] = {"dmy", "mdy", "ymd"}
    for cell in cells:
        if is_date_order_required(cell):
            orders &= _find_candidate_dates(split_datetime(cell)[0]).keys()
    return orders.pop() if len(orders) == 1 else None


def parse_date(text: str, date_order: DateOrder | None = None) -> date:
    """Parse a date with no time. A leading four-digit year or a month name needs no `date_order`."""
    cell = _normalize_text(text)
    if date_order == "ydm" and (match := _NUMERIC_DATE.fullmatch(cell)):
        cell, date_order = f"{match[1]}-{match[4]}-{match[3]}", "ymd"
    candidates = _find_candidate_dates(cell)
    if not candidates:
        raise EthotagError(
            f"{text[:40]!r} is not a date", "Write it like 2024-05-31", code=ErrorCode.INVALID_TIMESTAMP
        )
    if date_order and None not in candidates:
        if date_order not in candidates:
            raise EthotagError(
                f"{text!r} is not a date in the order {date_order}",
                "Correct the date or `date_order`",
                code=ErrorCode.INVALID_TIMESTAMP,
            )
        return candidates[date_order]
    dates = set(candidates.values())
    if len(dates) > 1:
        raise EthotagError(
            f"the date {text!r} is ambiguous: it could be {' or '.join(map(str, sorted(dates)))}",
            f"Give `date_order` {' or '.join(map(str, candidates))} (date_order in a study)",
            code=ErrorCode.AMBIGUOUS_DATE_ORDER,
        )
    return dates.pop()


def parse_datetime(text: str, date_order: DateOrder | None = None) -> datetime:
    """Parse a date and an optional time of day. The result is naive unless `text` has a UTC offset."""
    date_text, time_text = split_datetime(text)
    if not date_text:
        raise EthotagError(
            f"{text[:40]!r} has no date",
            "Write it like 2024-05-31 15:04:05",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    midnight = datetime.combine(parse_date(date_text, date_order), time())
    match = _TIME_OF_DAY.fullmatch(time_text)
    if not match:
        return midnight
    try:
        return (midnight + timedelta(seconds=parse_time_of_day(time_text))).replace(
            tzinfo=_parse_utc_offset(match["zone"])
        )
    except ValueError, OverflowError:
        raise EthotagError(
            f"{text[:40]!r} is not a date and time", code=ErrorCode.INVALID_TIMESTAMP
        ) from None


def find_utc_offset(text: str) -> timezone | None:
    """Return the zone that a timestamp ends with, or that a name such as ``Time, GMT-07:00`` contains."""
    cell = _normalize_text(text)
    with suppress(ValueError):
        match = _TIME_OF_DAY.fullmatch(split_datetime(cell)[1])
        if match and match["zone"]:
            return _parse_utc_offset(match["zone"])
        if (match := _NAMED_ZONE.search(cell)) and not match["unsigned"]:
            sign = "+" if match["sign"] == "+" else "-"
            return _parse_utc_offset(f"{sign}{match['hours'] or 0}:{match['minutes'] or '00'}")
    return None


def has_ambiguous_zone(column_name: str) -> bool:
    """Return whether `column_name` states its zone only as an unsigned offset or an abbreviation."""
    is_stated = _NAMED_ZONE.search(_normalize_text(column_name)) or _ZONE_ABBREVIATION.search(column_name)
    return bool(is_stated) and not find_utc_offset(column_name)


def _parse_utc_offset(text: str | None) -> timezone | None:
    if offset := re.search(r"([-+])(\d\d??):?(\d\d)?$", text or ""):
        magnitude = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-magnitude if offset[1] == "-" else magnitude)
    return UTC if text else None
