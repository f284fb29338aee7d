"""Settings for reading a log, given as study keys, keyword arguments or command-line options."""

import datetime
from collections.abc import Collection, Iterable

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, CHANNELS
from ethotag.host.parsing.dates import DateOrder
from ethotag.host.parsing.units import UNIT_EXAMPLES, get_unit_scale
from ethotag.host.sensors.rates import MAX_RATE_HZ, MIN_RATE_HZ

ROLES = ("time", "date", *CHANNELS, "label", "animal", "placement", "device")


class LogSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Information that a log file does not contain itself. docs/logs.md explains each field."""

    columns: dict[str, str | int] = msgspec.field(default_factory=dict)
    """A column name or 1-based column number for any of `ROLES`."""
    units: dict[str, str] = msgspec.field(default_factory=dict)
    """The unit of ``acceleration``, ``gyro`` and ``time``, or of one axis such as ``ax``."""
    rate_hz: float | None = None
    """Treat rows as evenly spaced at this rate, and ignore timestamps."""
    date_order: DateOrder | None = None
    date: datetime.date | None = None
    """The start date of a log whose timestamps have no date."""

    def __post_init__(self) -> None:
        _check_keys("columns", self.columns, ROLES)
        _check_keys("units", self.units, (*UNIT_EXAMPLES, *ACCELERATION))
        for role, column in self.columns.items():
            if not (column.strip() if isinstance(column, str) else column >= 1):
                raise EthotagError(
                    f"`columns` has {role} = {column!r}",
                    "Give a name, or a number from 1",
                    code=ErrorCode.INVALID_ARGUMENT,
                )
        for key, spelling in self.units.items():
            quantity = "acceleration" if key in ACCELERATION else key
            if get_unit_scale(quantity, spelling) is None:
                raise EthotagError(
                    f"{spelling!r} is not a unit of {quantity}",
                    f"Use {UNIT_EXAMPLES[quantity]}",
                    code=ErrorCode.INVALID_ARGUMENT,
                )
        if self.date_order not in (None, "dmy", "mdy", "ymd", "ydm"):
            raise EthotagError(
                f"`date_order` is {self.date_order!r}",
                "Use dmy, mdy, ymd or ydm",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if self.date is not None and not isinstance(self.date, datetime.date):
            raise EthotagError(
                f"`date` is {self.date!r}", "Give a datetime.date", code=ErrorCode.INVALID_ARGUMENT
            )
        if self.rate_hz is not None:
            self._check_rate(self.rate_hz)

    def _check_rate(self, rate_hz: float) -> None:
        if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
            remedy = f"Give a rate from {MIN_RATE_HZ} to {MAX_RATE_HZ}"
            raise EthotagError(f"`rate_hz` is {rate_hz:g}", remedy, code=ErrorCode.INVALID_ARGUMENT)
        time_settings = {
            "a time column": "time" in self.columns,
            "a date column": "date" in self.columns,
            "a time unit": "time" in self.units,
            "`date`": self.date is not None,
        }
        for description, is_given in time_settings.items():
            if is_given:
                cause = f"with `rate_hz` no timestamps are read, so {description} would have no effect"
                raise EthotagError(cause, "Remove one of them", code=ErrorCode.CONFLICTING_ARGUMENTS)

    def check_supported(self, supported_keys: Collection[str], format_name: str) -> None:
        """Reject settings outside `supported_keys`. `date_order` is exempt: it may be for annotations."""
        for key in ALL_SETTINGS:
            if getattr(self, key) and key not in (*supported_keys, "date_order"):
                raise EthotagError(
                    f"`{key}` does not apply to the {format_name} format",
                    f"Remove `{key}` ({key} in a study)",
                    code=ErrorCode.CONFLICTING_ARGUMENTS,
                )


def _check_keys(setting: str, keys: Iterable[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise EthotagError(
                f"`{setting}` has the unknown key {key!r}",
                f"Use {', '.join(known)}",
                code=ErrorCode.UNKNOWN_NAME,
            )


def format_setting_hint(key: str, example: str) -> str:
    """Name the setting `key` with an example value, for the remedy of an error."""
    return f"`{key}` {example} ({key} in a study)"


ALL_SETTINGS = LogSettings.__struct_fields__
NO_SETTINGS = LogSettings()
