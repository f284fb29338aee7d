"""Reads custom tables that have one row for each bout, with its start, end, label and animal."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timezone

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.collector import EventCollector
from ethotag.host.annotations.events import Event
from ethotag.host.annotations.settings import Role
from ethotag.host.parsing import dates
from ethotag.host.parsing.names import normalize_name
from ethotag.host.parsing.prediction_columns import PREDICTION_COLUMNS
from ethotag.host.parsing.tables import MISSING_VALUE_MARKERS, Table, TableRow, normalize_column_name
from ethotag.host.parsing.units import select_time_units
from ethotag.host.timebase.timestamps import DAY_S, to_seconds

# The column names for each role, in order of preference, without spaces, punctuation or unit.
_ALIASES_BY_ROLE: dict[Role, str] = {
    "start": "start starttime timestart begin begintime onset from startdatetime starttimestamp tstart",
    "end": "end endtime timeend stop stoptime finish offset to until enddatetime endtimestamp tend",
    "duration": "duration length",
    "label": "label behaviour behavior activity class annotation state event",
    "animal": "animal animalid subject subjectid individual participant cow cowid hen sheep horse dog seal",
    "date": "startdate date",
    "end_date": "enddate stopdate",
    "observation": "observation observationid video videofile videoname mediafile clip file filename",
}
_UNITS_S = {
    **select_time_units("s sec secs second seconds ms msec milliseconds min mins minutes h hours"),
    # Clock formats in a header. Their cells parse to seconds.
    **dict.fromkeys(["ss msec", "hh mm ss ms", "hh mm ss", "h mm ss", "mm ss", "hh mm"], 1.0),
}
_UNIT = re.compile(rf"(.*?)(?: ({'|'.join(_UNITS_S)}))?")
_TWO_PART_TIME = re.compile(r"\d\d?:\d\d")


def _split_name_and_unit(name: str) -> tuple[str, str]:
    match = _UNIT.fullmatch(" ".join(re.findall(r"[^\W_]+", name[:100].casefold())))
    assert match
    return match[1].replace(" ", ""), match[2] or ""


def find_columns(names: list[str], configured_names: Mapping[Role, str]) -> dict[Role, int] | None:
    """Return the column index of each role, or None if the normalised `names` lack a required role."""
    if any(name and normalize_column_name(name) not in names for name in configured_names.values()):
        return None
    columns = {
        role: names.index(normalize_column_name(name)) for role, name in configured_names.items() if name
    }
    base_names = [
        "" if index in columns.values() else _split_name_and_unit(name)[0] for index, name in enumerate(names)
    ]
    for role, aliases in _ALIASES_BY_ROLE.items():
        alias = next((name for name in aliases.split() if name in base_names), None)
        if alias and role not in configured_names:
            columns[role] = base_names.index(alias)
    # "offset" means the end only beside "onset". Beside "start" it is more likely a clock offset.
    if "end" in columns and base_names[columns["end"]] == "offset" and "onset" not in base_names:
        del columns["end"]
    is_complete = "start" in columns and "label" in columns and ("end" in columns or "duration" in columns)
    return columns if is_complete else None


def find_role_column(names: list[str], role: Role) -> int | None:
    """Return the index of the first of `names` that is an alias of `role`, or None."""
    aliases = _ALIASES_BY_ROLE[role].split()
    return next((index for index, name in enumerate(names) if _split_name_and_unit(name)[0] in aliases), None)


def is_result_header(cells: list[str]) -> bool:
    """Return whether `cells` head predictions, or a list whose times only ``label --import`` can align."""
    return is_predictions_header(cells) or {"logger_time", "suggestion"} <= set(cells)


def is_predictions_header(cells: list[str]) -> bool:
    return tuple(map(normalize_column_name, cells[: len(PREDICTION_COLUMNS)])) == PREDICTION_COLUMNS


def read_bouts(table: Table, header_index: int, collector: EventCollector) -> None:
    """Read the rows below `header_index`, ignoring repeats of the header."""
    names, body = (
        [normalize_column_name(cell) for cell in table.rows[header_index].cells],
        table.rows[header_index + 1 :],
    )
    columns = find_columns(names, collector.settings.columns)
    assert columns
    rows = [
        row
        for row in body
        if normalize_column_name(row.get_cell(columns["start"])) != names[columns["start"]]
    ]
    units = {role: _split_name_and_unit(names[column])[1] for role, column in columns.items()}
    zone = _find_stated_zone(table.rows[header_index], rows, columns["start"])
    midnights_s = _parse_midnights_s(rows, columns, collector)
    time_parser = _TimeParser(columns, units, table.decimal, midnights_s, zone)
    collector.is_utc = is_predictions_header(names) and all(
        row.get_cell(columns["start"]).endswith("Z") for row in rows
    )
    collector.dated = time_parser.detect_dated(rows, collector)
    collector.zone = zone if collector.dated else None
    # With relative times, each date is a separate video and so a separate observation.
    observation_column = columns.get("observation", None if collector.dated else columns.get("date"))
    intervals_s = []
    for row in rows:
        observation, location = row.get_cell(observation_column) or None, f"line {row.line}"
        try:
            start_s, end_s = (
                time_parser.parse_dated_interval_s(row)
                if collector.dated
                else time_parser.parse_relative_interval_s(row)
            )
        except EthotagError as error:
            collector.skip_event("that cannot be read", f"{location} ({error.cause})", observation)
            continue
        label, subject = _read_name(row, columns["label"]), _read_name(row, columns.get("animal")) or None
        collector.add_event(Event(start_s, end_s, label, subject, observation), location)
        intervals_s.append((start_s, end_s))
    if not collector.dated and not units["start"] and _are_serial_dates(intervals_s):
        raise EthotagError(
            "its times could be seconds, or a spreadsheet's dates and times shown as numbers of days",
            'Format those cells as times, or name the column "start (s)"',
            code=ErrorCode.AMBIGUOUS_UNITS,
        )


def _find_stated_zone(header: TableRow, rows: list[TableRow], column: int) -> timezone | None:
    """Return the first UTC offset in the cells of `column`, or else the one in its name."""
    zones = (dates.find_utc_offset(row.get_cell(column)) for row in (*rows, header))
    return next(filter(None, zones), None)


def _read_name(row: TableRow, column: int | None) -> str:
    cell = row.get_cell(column)
    return "" if cell in MISSING_VALUE_MARKERS else normalize_name(cell)


def _are_serial_dates(intervals_s: list[tuple[float, float]]) -> bool:
    """Return whether the times look like spreadsheet day numbers.

    Every bout would last under a second, and start at a fraction of a day or on a day from 1982 to 2064.
    """
    are_all_short = all(
        end - start < 1 and (0 < start < 1 or 30_000 < start < 60_000) for start, end in intervals_s
    )
    return are_all_short and any(start < end for start, end in intervals_s)


def _parse_midnights_s(
    rows: list[TableRow], columns: Mapping[Role, int], collector: EventCollector
) -> dict[str, float]:
    """Return the midnight of each date in `rows`. An ambiguous order affects every row, so it raises."""
    first_line_by_date: dict[str, int] = {}
    for row in rows:
        for role in ("date", "end_date", "start", "end"):
            first_line_by_date.setdefault(dates.split_datetime(row.get_cell(columns.get(role)))[0], row.line)
    texts = [text for text in first_line_by_date if dates.is_date(text)]
    order = collector.settings.date_order or dates.find_date_order(texts)
    days: dict[str, date] = {}
    for text in texts:
        try:
            days[text] = dates.parse_date(text, order)
        except EthotagError as error:
            raise EthotagError(
                error.cause, error.remedy, location=f"line {first_line_by_date[text]}", code=error.code
            ) from None
    return {text: to_seconds(datetime.combine(day, time())) for text, day in days.items()}


@dataclass
class _TimeParser:
    """Parses the time cells of a row, given the table's columns, units and dates."""

    columns: Mapping[Role, int]
    units: Mapping[Role, str]
    decimal: str | None
    midnights_s: Mapping[str, float]
    zone: timezone | None
    """The table's UTC offset. Times that state another offset are converted to it."""

    def detect_dated(self, rows: list[TableRow], collector: EventCollector) -> bool:
        """Return whether most rows start at a date and a time of day, and add notes on ambiguous times."""
        starts = [row.get_cell(self.columns["start"]) for row in rows]
        parts = [dates.split_datetime(cell) for cell in starts]
        has_dates = "date" in self.columns and bool(self.midnights_s)
        dated_row_count = sum(bool(clock) and (has_dates or day in self.midnights_s) for day, clock in parts)
        if dated_row_count and dated_row_count >= sum(map(bool, starts)) / 2:
            return True
        days = [row.get_cell(self.columns.get("date")) for row in rows]
        if not has_dates and any(days) and any(clock for _, clock in parts):
            cause = f"{next(filter(None, days))[:40]!r} is not a date"
            raise EthotagError(
                cause,
                'Write it like 2024-05-31, or ignore it with columns = { date = "" }',
                code=ErrorCode.INVALID_TIMESTAMP,
            )
        if not self.units["start"] and any(map(_TWO_PART_TIME.fullmatch, starts)):
            collector.add_note(
                'Times like 10:15 are read as minutes and seconds. If not, name the column "start (hh:mm)".'
            )
        return False

    def parse_relative_interval_s(self, row: TableRow) -> tuple[float, float]:
        start_s = self._parse_elapsed_s(row, "start")
        if self._has_end(row):
            return start_s, self._parse_elapsed_s(row, "end")
        return start_s, start_s + self._parse_elapsed_s(row, "duration")

    def parse_dated_interval_s(self, row: TableRow) -> tuple[float, float]:
        midnight_s, clock_s = self._parse_date_and_time_s(row, "start", "date")
        if midnight_s is None:
            raise EthotagError("it has no date", code=ErrorCode.INVALID_TIMESTAMP)
        start_shift_s = self._compute_zone_shift_s(row, "start", 0)
        start_s = midnight_s + clock_s + start_shift_s
        if not self._has_end(row):
            return start_s, start_s + self._parse_elapsed_s(row, "duration")
        end_midnight_s, end_clock_s = self._parse_date_and_time_s(row, "end", "end_date")
        if end_midnight_s is None:
            # An end over 12 hours before the start is on the next day. Less is a typo.
            crosses_midnight = clock_s - end_clock_s > DAY_S / 2
            end_midnight_s = midnight_s + DAY_S if crosses_midnight else midnight_s
        return start_s, end_midnight_s + end_clock_s + self._compute_zone_shift_s(row, "end", start_shift_s)

    def _compute_zone_shift_s(self, row: TableRow, role: Role, default_s: float) -> float:
        """Return the seconds that convert a cell to `zone`, or `default_s` if it states no UTC offset."""
        cell_zone = self.zone and dates.find_utc_offset(row.get_cell(self.columns[role]))
        if not (self.zone and cell_zone):
            return default_s
        return (self.zone.utcoffset(None) - cell_zone.utcoffset(None)).total_seconds()

    def _has_end(self, row: TableRow) -> bool:
        return bool(row.get_cell(self.columns.get("end"))) or "duration" not in self.columns

    def _parse_elapsed_s(self, row: TableRow, role: Role) -> float:
        cell, unit = row.get_cell(self.columns[role]), self.units[role]
        if unit == "hh mm" or re.search(r"[ap]\.?m", cell, re.IGNORECASE):
            return dates.parse_time_of_day(cell)
        has_own_unit = ":" in cell or cell[-1:].isalpha()
        return dates.parse_duration(cell, self.decimal) * (1 if has_own_unit else _UNITS_S.get(unit, 1))

    def _parse_date_and_time_s(
        self, row: TableRow, role: Role, date_role: Role
    ) -> tuple[float | None, float]:
        """Return the midnight of the row's date (None without a date), and the seconds since midnight."""
        cell = row.get_cell(self.columns[role])
        if not cell:
            raise EthotagError(f"it has no {role}", code=ErrorCode.INVALID_TIMESTAMP)
        day, clock = dates.split_datetime(cell)
        day = day or dates.split_datetime(row.get_cell(self.columns.get(date_role)))[0]
        if day and day not in self.midnights_s:
            raise EthotagError(f"{day[:40]!r} is not a date", code=ErrorCode.INVALID_TIMESTAMP)
        return self.midnights_s.get(day), dates.parse_time_of_day(clock) if clock else 0
