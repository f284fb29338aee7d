"""Converts and formats timestamps, which `ethotag.edge.signals.samples` defines."""

from datetime import datetime, timedelta

DAY_S = 86_400
_UNIX_EPOCH = datetime(1970, 1, 1)


def to_datetime(time_s: float) -> datetime:
    """Convert seconds since 1970 to a naive datetime."""
    return _UNIX_EPOCH + timedelta(seconds=time_s)


def to_seconds(wall_time: datetime) -> float:
    """Convert `wall_time` to seconds since 1970, ignoring its time zone."""
    return (wall_time.replace(tzinfo=None) - _UNIX_EPOCH).total_seconds()


def format_time(time_s: float, dated: bool) -> str | float:
    """Return ISO 8601 text if `dated`, and otherwise seconds rounded to the microsecond."""
    return to_datetime(time_s).isoformat(timespec="microseconds") if dated else round(float(time_s), 6)


def format_duration(duration_s: float) -> str:
    """Format `duration_s` in the largest unit of which it has at least two."""
    for unit, unit_s in (("days", DAY_S), ("h", 3600), ("min", 60)):
        if abs(duration_s) >= 2 * unit_s:
            return f"{duration_s / unit_s:.1f} {unit}"
    return f"{duration_s:.3g} s"
