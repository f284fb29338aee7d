"""Determines the format, zone, unit and origin of a table's time column."""

import math
import re
from dataclasses import replace
from datetime import UTC
from functools import partial
from statistics import mode

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.host.logs.questions import make_question
from ethotag.host.logs.rows.chunk_builder import TimeScale
from ethotag.host.logs.rows.timestamp_model import RATE_REMEDY
from ethotag.host.logs.settings import LogSettings, format_setting_hint
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.column_mapping import (
    ColumnIndices,
    parse_header_unit,
)
from ethotag.host.logs.tabular.date_order import infer_configurable_date_order, infer_date_order
from ethotag.host.logs.tabular.local_clock import find_local_zone
from ethotag.host.logs.tabular.table_file import (
    TableFile,
    has_convert_header,
)
from ethotag.host.logs.tabular.timestamp_parser import (
    TICKS_PER_S,
    UNIX_EPOCH_DAY_NUMBER,
    TimestampParser,
    detect_time_format,
)
from ethotag.host.parsing.dates import find_utc_offset
from ethotag.host.parsing.tables import normalize_column_name
from ethotag.host.parsing.units import UNIT_EXAMPLES, get_unit_scale
from ethotag.host.timebase.timestamps import DAY_S

_START_TOLERANCE_S = 60
_UNIX_TIME_RANGE_S = (6.3e8, 4.1e9)  # Numbers in about 1990 to 2100 are treated as Unix time.


def make_timestamp_parser(table: TableFile, roles: ColumnIndices, settings: LogSettings) -> TimestampParser:
    """Detect the format and date order of the time column, and check them against `settings`."""
    first_cells = [cell for cell in table.get_first_cells(roles["time"]) if cell]
    time_formats = [
        time_format
        for cell in first_cells[:: len(first_cells) // 5 + 1]
        if (time_format := detect_time_format(cell))
    ]
    if not time_formats:
        raise EthotagError(
            f"column {roles['time'] + 1} does not contain timestamps"
            + (f": it has {first_cells[0][:40]!r}" if first_cells else ""),
            f"Name the right one with {format_setting_hint('columns', 'time=NAME')}. {RATE_REMEDY}",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    time_format = mode(time_formats)
    if time_format != "clock" and "date" in settings.columns:
        raise EthotagError(
            "a date column requires a time column with times of day",
            "Remove date from `columns`",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    if time_format != "number" and "time" in settings.units:
        raise EthotagError(
            "the timestamps are not numbers, so a time unit does not apply",
            "Remove time from `units`",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    if time_format == "clock" and all(cell.count(":") == 1 and cell[-1].isdigit() for cell in first_cells):
        raise make_question(
            f"the time {first_cells[0]!r} could be hh:mm or mm:ss",
            RATE_REMEDY,
            ErrorCode.AMBIGUOUS_INPUT,
            rate_hz=25,
        )
    order = settings.date_order or table.declarations.date_order
    column = (
        roles["time"] if time_format == "dated" else roles.get("date") if time_format == "clock" else None
    )
    if column is not None and not order:
        read_date_column = partial(table.read_columns, {"date": column}, lambda columns: columns["date"])
        days = table.get_first_cells(column)
        if table.declarations.has_configurable_date_order:
            order = infer_configurable_date_order(days[0], read_date_column)
        else:
            order = infer_date_order(days[:1] + days[-1:], read_date_column)
    name = table.names[roles["time"]]
    zone = (
        find_utc_offset(first_cells[0])
        or (table.find_column_zone(roles["time"]) if time_format == "dated" else None)
        or find_utc_offset(name)
        or (UTC if time_format == "number" and re.match(r"(.* )?unix", normalize_column_name(name)) else None)
        or (None if "local" in name.lower() else table.declarations.zone)
    )
    return TimestampParser(time_format, order, table.has_unpadded_milliseconds, zone)


def infer_time_scale(
    table: TableFile,
    roles: ColumnIndices,
    settings: LogSettings,
    parser: TimestampParser,
    timestamps: Floats,
) -> TimeScale:
    """Return the conversion from parsed timestamps to seconds."""
    if parser.time_format == "dated" or "date" in roles:
        return TimeScale(dated=True, zone=parser.zone)
    if parser.time_format == "minutes" and settings.date:
        raise EthotagError(
            "the timestamps have no hours, so a date does not determine them",
            "Remove `date`",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    if parser.time_format != "number":
        rollover_s = DAY_S if parser.time_format == "clock" else 3600
        scale = TimeScale(dated=False, rollover_s=rollover_s, zone=parser.zone)
        if (start_s := table.declarations.start_s) is None:
            return scale
        # The first row is in the first day or hour in which it does not precede the stated start.
        period_count = math.ceil((start_s - _START_TOLERANCE_S - timestamps[0]) / rollover_s)
        return replace(scale, dated=True, origin_s=period_count * rollover_s)
    name = table.names[roles["time"]]
    candidates = (
        settings.units.get("time", ""),
        table.declarations.units.get(roles["time"], ""),
        parse_header_unit(name),
        name,
    )
    unit = next((unit for unit in candidates if get_unit_scale("time", unit)), None)
    # Integers that step by more than 1 could equally be milliseconds.
    in_seconds = has_convert_header(table, roles) and (
        table.is_marked_as_seconds(roles["time"]) or 2 * np.sum(np.diff(timestamps) > 1) < len(timestamps)
    )
    scale = _infer_numeric_time_scale(timestamps, unit, bool(in_seconds))
    return _apply_stated_origin(table, roles["time"], replace(scale, zone=parser.zone))


def _apply_stated_origin(table: TableFile, column: int, scale: TimeScale) -> TimeScale:
    """Shift the numeric times in `column` to the table's start time, or to its local clock."""
    declarations = table.declarations
    timestamps = [
        arrow_columns.parse_number_or_nan(cell, table.decimal or ".")
        for cell in table.get_first_cells(column)
    ]
    row = int(np.argmax(np.isfinite(timestamps)))
    first_s = scale.origin_s + timestamps[row] * scale.unit_s
    if scale.dated and not scale.origin_s and math.isfinite(first_s):
        cells = [table.get_cell_text(row, index) for index in range(len(table.names)) if index != column]
        if zone := find_local_zone(cells, first_s):
            return replace(scale, origin_s=zone.utcoffset(None).total_seconds(), zone=zone)
    if declarations.rollover_ticks:
        scale = replace(scale, rollover_s=declarations.rollover_ticks * scale.unit_s)
    if scale.dated or declarations.start_s is None:
        return scale
    origin_s = declarations.start_s - (first_s if declarations.is_start_first_row else 0)
    return replace(scale, dated=True, origin_s=origin_s) if math.isfinite(origin_s) else scale


def _infer_numeric_time_scale(timestamps: Floats, unit: str | None, seconds_by_default: bool) -> TimeScale:
    """Return the unit and origin of numeric timestamps. The unit is inferred if `unit` is None."""
    median = float(np.sort(timestamps)[len(timestamps) // 2])
    unit = unit or _infer_time_unit(timestamps, median, seconds_by_default)
    unit_s = get_unit_scale("time", unit)
    assert unit_s
    for name, epoch_day_number in UNIX_EPOCH_DAY_NUMBER.items():
        is_date = (
            unit_s == DAY_S
            and _UNIX_TIME_RANGE_S[0] <= (median - epoch_day_number) * DAY_S <= _UNIX_TIME_RANGE_S[1]
        )
        if is_date or unit.strip().lower() == name:
            return TimeScale(True, DAY_S, -epoch_day_number * DAY_S)
    return TimeScale(_UNIX_TIME_RANGE_S[0] <= median * unit_s <= _UNIX_TIME_RANGE_S[1], unit_s)


def find_unix_time_unit(timestamp: float) -> str | None:
    """Return the unit in which `timestamp` is a plausible Unix time, or None."""
    low_s, high_s = _UNIX_TIME_RANGE_S
    return next((unit for unit, ticks in TICKS_PER_S.items() if low_s <= timestamp / ticks <= high_s), None)


def _infer_time_unit(timestamps: Floats, median: float, seconds_by_default: bool) -> str:
    """Infer the unit from the magnitude and the step of `timestamps`, or raise if it is ambiguous."""
    steps = np.diff(timestamps)
    positive_steps = np.sort(steps[steps > 0])
    if not len(positive_steps):
        return "s"  # The unit is irrelevant: `infer_timestamp_model` rejects these timestamps.
    step = (
        float(positive_steps[len(positive_steps) // 2]) * len(positive_steps) / np.count_nonzero(steps >= 0)
    )
    unit = find_unix_time_unit(median)
    # An uptime counter in ms or us can be as large as Unix time in seconds, but has larger steps.
    if unit and step / TICKS_PER_S[unit] <= (1.5 if unit == "s" else 1000):
        return unit
    if step < 3e-5:
        return "days"
    if step <= 0.25 or seconds_by_default:
        return "s"
    raise make_question(
        f"the timestamps step by {step:.6g}, in a unit that the file does not state",
        f"Give {format_setting_hint('units', 'time=UNIT')}: {UNIT_EXAMPLES['time']}. {RATE_REMEDY}",
        ErrorCode.AMBIGUOUS_UNITS,
        units={"time": "ms"},
    )
