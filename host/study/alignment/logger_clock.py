"""The clock of one log, and its relation to local time."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.recording import Recording
from ethotag.host.study.alignment.time_zones import TimeZones
from ethotag.host.study.config.value_types import TimeValue


@dataclass(eq=False)
class LoggerClock:
    """An uncropped recording, which all its wear periods share, and the time zones that apply to it."""

    recording: Recording
    local_zone: tzinfo | None = None
    logger_zone: tzinfo | None = None

    @cached_property
    def first_s(self) -> float:
        """The timestamp of the first sample."""
        for chunk in self.recording.chunks():
            return float(chunk.clock.get_times_s([0])[0])
        remedy = "Remove it from the study"
        raise EthotagError("this log has no samples", remedy, self.recording.path, code=ErrorCode.NO_DATA)

    @cached_property
    def zones(self) -> TimeZones:
        logger_zone = self.logger_zone or self.recording.zone
        if self.local_zone and not logger_zone and self.recording.dated:
            return TimeZones.from_first_sample(self.local_zone, self.first_s)
        return TimeZones(self.local_zone, logger_zone)

    def to_logger_s(self, value: TimeValue, key: str, local: bool = True) -> float:
        """Convert `value`, which the study gives for `key`, to logger time.

        A `value` without a UTC offset is local time if `local`, and is otherwise logger time already.
        """
        if value.date_time is None:
            if self.recording.dated:
                raise EthotagError(
                    f"{key} is {value.text}, with no date, but {self.recording.path.name} has dates",
                    "Write it like 2024-05-31 15:04:05",
                    code=ErrorCode.INVALID_TIMESTAMP,
                )
            return value.time_s
        self.require_dates(f"{key} has a date")
        return self.zones.to_logger_s(value) if local or value.date_time.tzinfo else value.time_s

    def require_zone(self, purpose: str = "`utc`") -> tzinfo:
        """Return the logger's zone, or raise an error that states `purpose` if it is unknown."""
        try:
            self.require_dates(f"{purpose} needs calendar times")
        except EthotagError as error:
            raise error.with_path(self.recording.path) from None
        if not self.zones.logger:
            raise EthotagError(
                f"{purpose} needs the logger's time zone, which this log does not state",
                'Give the UTC offset that its clock was set to, as in `logger_zone="+01:00"`, or the '
                "`time_zone` in which it was set to local time (the same keys in a study)",
                self.recording.path,
                code=ErrorCode.MISSING_SETTING,
            )
        return self.zones.logger

    def require_dates(self, reason: str) -> None:
        """Raise an error that states `reason` if the log's timestamps have no date."""
        if not self.recording.dated:
            raise EthotagError(
                f"{reason}, but the timestamps of {self.recording.path.name} have no date",
                "Give that log a date, if its timestamps are times of day",
                code=ErrorCode.MISSING_SETTING,
            )
