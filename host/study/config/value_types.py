"""The value types of study keys beyond text and numbers. Each constructor parses a TOML value."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.axes import Axes, is_auto_axes
from ethotag.host.parsing.dates import (
    is_date,
    parse_datetime,
    parse_duration,
    parse_time_of_day,
    split_datetime,
)
from ethotag.host.parsing.names import suggest_name
from ethotag.host.timebase.timestamps import DAY_S, to_seconds

_VALID_YEARS = range(1970, 2200)
_MAX_DURATION_S = len(_VALID_YEARS) * 365 * DAY_S
_DATETIME_REMEDY = "Write it like 2024-05-31 15:04:05"


class Seconds(float):
    """A duration, such as ``90.5``, ``"1:30.5"``, ``00:01:30.5`` or ``"2 min"``."""

    def __new__(cls, value: object = 0) -> Seconds:
        seconds = float(value) if isinstance(value, float) else parse_duration(str(value))
        if not math.isfinite(seconds) or abs(seconds) > _MAX_DURATION_S:
            raise EthotagError(f"{value} is not a valid number of seconds", code=ErrorCode.INVALID_VALUE)
        return super().__new__(cls, seconds)


class TimeValue:
    """A date and time, a time of day, or a number of seconds. `date_time` is None unless it has a date."""

    def __init__(self, value: object) -> None:
        self.text = str(value)
        self.date_time: datetime | None = None
        if isinstance(value, date) or (isinstance(value, str) and is_date(value)):
            self.date_time = value if isinstance(value, datetime) else _parse_datetime(self.text)
            if self.date_time.year not in _VALID_YEARS:
                cause = f"{value} is not in the years {_VALID_YEARS[0]} to {_VALID_YEARS[-1]}"
                raise EthotagError(cause, code=ErrorCode.INVALID_TIMESTAMP)
            self.time_s = to_seconds(self.date_time)
        elif isinstance(value, str | time) and not split_datetime(self.text)[0]:
            self.time_s = parse_time_of_day(self.text)
        else:
            try:
                self.time_s = float(Seconds(value))
            except EthotagError:
                cause = f"{self.text[:40]!r} is not a time"
                raise EthotagError(cause, _DATETIME_REMEDY, code=ErrorCode.INVALID_TIMESTAMP) from None


class VideoTime(TimeValue):
    """A time in a video, where ``"1:30"`` is 90 seconds rather than a time of day."""

    def __init__(self, value: object) -> None:
        super().__init__(Seconds(value) if isinstance(value, str) and not is_date(value) else value)


def _parse_datetime(text: str) -> datetime:
    """Parse `text`, with a remedy that does not suggest date_order, which applies only to files."""
    try:
        return parse_datetime(text)
    except EthotagError as error:
        raise EthotagError(error.cause, _DATETIME_REMEDY, code=error.code) from None


class Hours:
    """Daily intervals, such as ``"10:00-16:00"``, ``"22:00-04:00"`` or a list of them."""

    def __init__(self, value: object) -> None:
        self.intervals_s = []
        for text in value if isinstance(value, list | tuple) and value else str(value).split(","):
            bounds = re.split(r"[-\u2013]| to ", str(text))
            if len(bounds) != 2:
                cause = f"{str(text)[:40]!r} is not a range of hours"
                raise EthotagError(cause, 'Write "10:00-16:00"', code=ErrorCode.INVALID_VALUE)
            start_s, end_s = map(parse_time_of_day, bounds)
            self.intervals_s.append((start_s, end_s if end_s > start_s else end_s + DAY_S))


class Zone:
    """A time zone, such as ``"Europe/London"``, ``"UTC"`` or ``"+10:00"``."""

    def __init__(self, value: object) -> None:
        text = str(value).strip()
        self.tzinfo: tzinfo
        if re.fullmatch(r"(?i)(utc|gmt)?[-+][\d:]+", text):
            with suppress(EthotagError):
                self.tzinfo = parse_datetime(f"2000-01-01 00:00 {text}").tzinfo or UTC
                return
        names_by_lowercase = {name.lower(): name for name in available_timezones()}
        name = names_by_lowercase.get(text.lower().replace(" ", "_"))
        if name is None:
            raise EthotagError(
                f"{text[:40]!r} is not a time zone",
                suggest_name(text, names_by_lowercase.values())
                or 'Write it like "Europe/London" or "+10:00"',
                code=ErrorCode.INVALID_VALUE,
            )
        self.tzinfo = ZoneInfo(name)


class AxesSetting:
    """An axis mapping, such as ``"y,-x,z"``, or ``"auto"``, for which `mapping` is None."""

    def __init__(self, value: object) -> None:
        self.mapping = None if is_auto_axes(value) else Axes.parse(value)
