"""Converts between local time, which cameras and notes use, and logger time, which has no daylight saving."""

from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.host.study.config.value_types import TimeValue
from ethotag.host.timebase.time_zones import convert_local_to_utc_s, convert_utc_to_local_s
from ethotag.host.timebase.timestamps import to_datetime, to_seconds


@dataclass(frozen=True)
class TimeZones:
    """The local zone and the logger's zone. If both are None, local time equals logger time."""

    local: tzinfo | None = None
    logger: tzinfo | None = None

    @classmethod
    def from_first_sample(cls, local: tzinfo, first_s: float) -> TimeZones:
        """Assume that the logger was on local time at `first_s`, and has kept that UTC offset since."""
        offset = to_datetime(first_s).replace(tzinfo=local).utcoffset()
        assert offset is not None
        return cls(local, timezone(offset))

    def to_logger_s(self, value: TimeValue) -> float:
        """Convert a time from a study file to logger time. An ambiguous local time is an error."""
        date_time = value.date_time
        if date_time is None or (date_time.tzinfo is None and self.local is None):
            return value.time_s
        if self.logger is None:
            raise EthotagError(
                f"{value.text} has a UTC offset, but the logger's offset is unknown",
                "Give time_zone, or omit the offset if both clocks show the same time",
                code=ErrorCode.MISSING_SETTING,
            )
        if date_time.tzinfo is None:
            date_time = date_time.replace(tzinfo=self.local)
            if date_time.utcoffset() != date_time.replace(fold=1).utcoffset():
                raise EthotagError(
                    f"{value.text} is in an hour that daylight saving repeats or skips in {self.local}",
                    f"Add its UTC offset, as in {date_time.isoformat(' ')}",
                    code=ErrorCode.AMBIGUOUS_INPUT,
                )
        return to_seconds(date_time.astimezone(self.logger))

    def convert_local_times_s(self, times_s: Floats, stated_zone: tzinfo | None = None) -> Floats:
        """Convert times in `stated_zone`, by default the local zone, to logger time.

        A time that occurs twice is its first occurrence. If either zone is unknown, the times are unchanged.
        """
        zone = stated_zone or self.local
        if zone is None or (stated_zone and self.logger is None):
            return times_s
        return convert_utc_to_local_s(self.logger, convert_local_to_utc_s(zone, times_s))

    def to_local_datetime(self, logger_s: float) -> datetime:
        date_time = to_datetime(logger_s)
        return date_time.replace(tzinfo=self.logger).astimezone(self.local) if self.local else date_time
