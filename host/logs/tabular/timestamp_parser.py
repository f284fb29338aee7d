"""Parses the time column of a table in any supported notation."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, timezone
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ethotag.edge.errors import EthotagError
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.parsing import dates
from ethotag.host.parsing.dates import DateOrder
from ethotag.host.timebase.timestamps import DAY_S, to_seconds

TimeFormat = Literal["number", "dated", "clock", "minutes"]

_SECONDS_FIELD = r"^(?P<minute>[^:]*:\d\d?):(?P<second>[0-5]?\d(?:[.,:]\d*)?)(?P<rest>[^\d.,:].*)?$"
_FIXED_WIDTH_TIME = re.compile(
    rb"[^:]*(?P<hour_mark>:)\d\d(?P<minute_mark>:)(?P<second>\d\d)(?:(?P<mark>[.,:])(?P<fraction>\d{1,9}))?"
    rb"(?![\d.,:])"
)
_ISO_TIME = re.compile(rb"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,9})?")
YEAR_FIRST_DATE = re.compile(r"\d{4}/\d\d?/\d\d?\b")
_MINUTES = re.compile(r"\d+:\d\d[.,]\d+")
_TIMEDELTA = re.compile(r"(\d{1,5}) days (\d\d:\d\d:[\d.]+)")  # As pandas writes it.
TICKS_PER_S = {"s": 1, "ms": 1000, "us": 10**6, "ns": 10**9}
UNIX_EPOCH_DAY_NUMBER = {"excel": 25_569, "matlab": 719_529}  # The serial day of 1970-01-01.


def detect_time_format(cell: str) -> TimeFormat | None:
    """Classify `cell` as a number, a date, a time of day ("clock") or mm:ss ("minutes"), else None."""
    if _MINUTES.fullmatch(cell):
        return "minutes"
    if not math.isnan(arrow_columns.parse_number_or_nan(cell, ".")):
        return "number"
    if dates.is_date(cell) or YEAR_FIRST_DATE.match(cell):
        return "dated"
    return None if math.isnan(_parse_cell_s(cell, "clock", None)) else "clock"


@lru_cache(maxsize=4096)
def _parse_cell_s(cell: str, time_format: TimeFormat, date_order: DateOrder | None) -> float:
    """Return `cell` in seconds, or NaN if it is invalid."""
    try:
        if time_format == "dated":
            return to_seconds(dates.parse_datetime(cell, date_order))
        if time_format == "minutes":
            return dates.parse_duration(cell) if ":" in cell else math.nan
        if elapsed := _TIMEDELTA.fullmatch(cell):
            return int(elapsed[1]) * DAY_S + dates.parse_duration(elapsed[2])
        is_elapsed_time = re.fullmatch(r"\d+:\d+:[\d.,]+", cell)
        return dates.parse_duration(cell) if is_elapsed_time else dates.parse_time_of_day(cell)
    except EthotagError:
        if time_format == "dated":
            check_date_order(dates.split_datetime(cell)[0], date_order)
        return math.nan


@lru_cache(maxsize=4096)
def _compute_zone_shift_s(cell: str, zone: timezone) -> float:
    """Return the seconds that convert `cell` from its own UTC offset to `zone`."""
    cell_zone = dates.find_utc_offset(cell) or zone
    return (zone.utcoffset(None) - cell_zone.utcoffset(None)).total_seconds()


def check_date_order(day: str, date_order: DateOrder | None) -> None:
    """Raise if `day` is a valid date that `date_order` does not resolve. It must not become a gap."""
    if dates.is_date_order_required(day) or (YEAR_FIRST_DATE.match(day) and date_order == "ydm"):
        dates.parse_date(day, date_order)


@dataclass(frozen=True)
class TimestampParser:
    time_format: TimeFormat
    date_order: DateOrder | None = None
    has_unpadded_milliseconds: bool = False
    """WitMotion's programs write 38 s and 54 ms as ``38.54``."""
    zone: timezone | None = None
    """Timestamps with another UTC offset, as after a daylight saving change, are converted to this one."""

    def parse_timestamps(self, times: pa.Array, days: pa.Array | None, decimal: str | None) -> Floats:
        """Return seconds, or the raw values for the "number" format. `days` is a separate date column."""
        if not arrow_columns.is_text(times) and hasattr(times.type, "unit") == (self.time_format == "number"):
            return np.full(len(times), np.nan)  # Dates among numbers, or numbers among dates.
        if self.time_format == "number":
            return arrow_columns.to_floats(times, decimal)
        timestamps = (
            self._parse_text(times)
            if arrow_columns.is_text(times)
            else _convert_temporal_array(times, self.zone)
        )
        if days is not None:
            midnights_s = arrow_columns.parse_cells(days, self._parse_date_s)
            return np.asarray(timestamps + np.floor(midnights_s / DAY_S) * DAY_S)
        return timestamps

    def _parse_time_s(self, cell: str) -> float:
        time_s = _parse_cell_s(cell, self.time_format, self.date_order)
        return time_s + _compute_zone_shift_s(cell, self.zone) if self.zone else time_s

    def _parse_date_s(self, cell: str) -> float:
        if re.fullmatch(r"\d{5}", cell):
            return (int(cell) - UNIX_EPOCH_DAY_NUMBER["excel"]) * DAY_S
        return _parse_cell_s(cell, "dated", self.date_order)

    def _parse_text(self, array: pa.Array) -> Floats:
        """Parse each distinct minute once, and only the seconds field row by row."""
        array = arrow_columns.to_binary(array)
        for parse in (self._parse_fixed_width, self._parse_iso):
            if (timestamps := parse(array)) is not None:
                return timestamps
        parts = pc.extract_regex(array, _SECONDS_FIELD)
        matched = arrow_columns.to_booleans(parts.is_valid())
        timestamps = np.empty(len(array))
        timestamps[~matched] = arrow_columns.parse_cells(array.filter(parts.is_null()), self._parse_time_s)
        minute, second, rest = parts.drop_null().flatten()
        codes, unique_minutes = arrow_columns.factorize_columns([minute, rest])
        minutes_s = [self._parse_time_s(f"{start}:00{end}") for start, end in unique_minutes]
        timestamps[matched] = np.array(minutes_s)[codes] + self._parse_seconds(second)
        return timestamps

    def _parse_fixed_width(self, array: pa.Array) -> Floats | None:
        """Fast path for cells whose seconds digits are all at the same offsets. Return None otherwise."""
        byte_matrix = None if self.has_unpadded_milliseconds else arrow_columns.to_byte_matrix(array)
        first = None if byte_matrix is None else _FIXED_WIDTH_TIME.match(byte_matrix[0].tobytes())
        if byte_matrix is None or not first:
            return None
        digit_offsets = [*range(*first.span("second")), *range(*first.span("fraction"))]
        ticks = _parse_digits(byte_matrix, digit_offsets)
        ticks_per_s = 10 ** (len(digit_offsets) - 2)
        if ticks is None or ticks.max() >= 60 * ticks_per_s:
            return None
        minute_starts = _find_changed_rows(byte_matrix, digit_offsets)
        minutes = byte_matrix[minute_starts]
        separator_offsets = [
            first.start(group) for group in ("hour_mark", "minute_mark", "mark") if first[group]
        ]
        if (minutes[:, separator_offsets] != byte_matrix[0, separator_offsets]).any():
            return None
        minutes[:, digit_offsets] = ord("0")
        minute_cells = arrow_columns.from_byte_matrix(minutes)
        minutes_s = self._parse_iso(minute_cells)
        if minutes_s is None:
            minutes_s = arrow_columns.parse_cells(minute_cells, self._parse_time_s)
        timestamps = np.repeat(minutes_s, np.diff(minute_starts, append=len(byte_matrix)))
        timestamps += ticks / ticks_per_s
        return timestamps

    def _parse_iso(self, array: pa.Array) -> Floats | None:
        """Fast path for ISO 8601 with no zone, which Arrow parses. Return None for any other text."""
        if self.time_format != "dated" or self.has_unpadded_milliseconds or self.date_order == "ydm":
            return None
        if not (len(array) and _ISO_TIME.fullmatch(array[0].as_py() or b"")):
            return None
        for unit in ("us", "ns"):  # Nanoseconds since 1970 are not exact in float64.
            with suppress(pa.ArrowInvalid):
                return _convert_temporal_array(array.cast(pa.string()).cast(pa.timestamp(unit)), None)
        return None

    def _parse_seconds(self, array: pa.Array) -> Floats:
        array = pc.replace_substring(pc.replace_substring(array, ",", "."), ":", ".")
        seconds = arrow_columns.to_floats(array.cast(pa.float64()))
        if not self.has_unpadded_milliseconds:
            return seconds
        digits = (
            arrow_columns.to_floats(pc.binary_length(array))
            - arrow_columns.to_floats(pc.find_substring(array, "."))
            - 1
        )
        return np.asarray(np.floor(seconds) + seconds % 1 * 10 ** np.minimum(digits - 3, 0))


def _parse_digits(byte_matrix: NDArray[np.uint8], offsets: list[int]) -> NDArray[np.integer[Any]] | None:
    """Return the integer that the bytes at `offsets` form in each row, or None if one is not a digit."""
    numbers: NDArray[Any] = np.zeros(len(byte_matrix), np.int32 if len(offsets) < 10 else np.int64)
    for offset in offsets:
        digits = np.ascontiguousarray(byte_matrix[:, offset]) - np.uint8(ord("0"))
        if digits.max() > 9:
            return None
        numbers *= 10
        numbers += digits
    return numbers


def _find_changed_rows(byte_matrix: NDArray[np.uint8], ignored_offsets: list[int]) -> Ints:
    """Return row 0, and the rows that differ from the previous one outside `ignored_offsets`."""
    has_changed = byte_matrix[1:] != byte_matrix[:-1]
    is_compared = np.ones(byte_matrix.shape[1], np.bool_)
    is_compared[ignored_offsets] = False
    # Broadcasting would loop over rows of a few bytes, which is ten times slower.
    has_changed &= np.frombuffer(is_compared.tobytes() * len(has_changed), np.bool_).reshape(
        has_changed.shape
    )
    return np.union1d(0, np.flatnonzero(has_changed) // byte_matrix.shape[1] + 1)


def _convert_temporal_array(array: pa.Array, zone: timezone | None) -> Floats:
    """Convert Arrow timestamps, times or durations to seconds. Timestamps with a zone are given in `zone`."""
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    times_s = np.asarray(arrow_columns.to_floats(ticks) / TICKS_PER_S[array.type.unit])
    if zone and getattr(array.type, "tz", None):
        return times_s + zone.utcoffset(None).total_seconds()
    return times_s


def find_array_zone(array: pa.Array) -> timezone | None:
    """Return the UTC offset of the first value of an Arrow timestamp array that has a zone."""
    first_time = array.drop_null()[:1] if getattr(array.type, "tz", None) else None
    if not first_time:
        return None
    local_s, utc_s = (
        _convert_temporal_array(times, None)[0] for times in (pc.local_timestamp(first_time), first_time)
    )
    return timezone(timedelta(seconds=round(local_s - utc_s)))
