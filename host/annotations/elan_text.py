"""Reads ELAN's tab-delimited text export, with a row for each annotation or a column for each tier."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, product
from statistics import median

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.collector import EventCollector, resolve_name, to_name_list
from ethotag.host.annotations.events import Event
from ethotag.host.annotations.tier_columns import TierColumns, get_label_and_subject
from ethotag.host.parsing.dates import parse_duration
from ethotag.host.parsing.tables import Table, TableRow, normalize_column_name

_SAMPLE_ROWS = 50
_MIN_MATCHING_FRACTION = 0.75
_TOLERANCE_S = 0.11  # A spreadsheet rounds hh:mm:ss.ms to tenths of a second.
_MIN_MEDIAN_DURATION_MS = 200
_TIME_HEADER = re.compile(r"(.+) - (hh:mm:ss\.ms|ss\.msec|msec|pal|ntsc|pal-50)")
_UNIT_S_BY_FORMAT = {"ss.msec": 1.0, "msec": 0.001, "hh:mm:ss.ms": 1.0}  # in order of preference
_FILE_COLUMNS = ("file", "file name", "file path")
_MEDIA_OFFSET = re.compile(r"offset: ?(-?[1-9]\d*)")


@dataclass(frozen=True)
class RowLayout:
    """The columns of an export without a header: tier, participant, times and text."""

    first_time_column: int
    format_count: int
    """The number of adjacent columns that give each time, in different formats."""
    field_count: int
    """2 for begin and end, or 3 with the duration."""

    @property
    def text_column(self) -> int:
        return self.first_time_column + self.format_count * self.field_count

    def parse_interval(self, row: TableRow, decimal: str | None) -> tuple[float, float]:
        """Return the begin and end in the first format's unit. Raise unless the row's times all agree."""
        times = []
        for column in range(self.first_time_column, self.text_column, self.format_count):
            time, *others = (
                parse_duration(row.get_cell(column + index), decimal) for index in range(self.format_count)
            )
            for other in others:
                # Compare as seconds, then as milliseconds.
                matches = [value for value in (other, other / 1000) if abs(value - time) <= _TOLERANCE_S]
                if not matches:
                    raise EthotagError("its time formats disagree", code=ErrorCode.INVALID_TIMESTAMP)
                time = min((abs(value - time), value) for value in matches)[1]
            times.append(time)
        if self.field_count == 3 and abs(times[1] - times[0] - times[2]) > 2 * _TOLERANCE_S:
            raise EthotagError("its duration is not end minus begin", code=ErrorCode.INVALID_TIMESTAMP)
        return times[0], times[1]


def is_header(names: list[str]) -> bool:
    return len({match[1] for match in map(_TIME_HEADER.fullmatch, names) if match}) >= 2


def find_row_layout(table: Table) -> RowLayout | None:
    """Return the layout with the most time columns that fits the first rows, or None."""
    rows = _get_annotation_rows(table)[:_SAMPLE_ROWS]
    has_header = bool(rows) and not any(map(_is_time, rows[0].cells))
    for format_count, field_count, first_time_column in product((3, 2, 1), (3, 2), (2, 1, 0)):
        layout = RowLayout(first_time_column, format_count, field_count)
        # Two times alone verify nothing, so they count only in ELAN's own separator and after a tier.
        if (format_count, field_count) == (1, 2) and (table.separator != "\t" or not first_time_column):
            continue
        match_count = sum(_is_matching_row(row, layout, table) for row in rows)
        if rows and not has_header and match_count >= _MIN_MATCHING_FRACTION * len(rows):
            return layout
    return None


def read_rows(table: Table, layout: RowLayout, collector: EventCollector) -> None:
    """Read an export that has one row for each annotation."""
    rows, settings = _get_annotation_rows(table), collector.settings
    _note_media_offset(table, collector)
    tier_column, participant_column = (
        column if column < layout.first_time_column else None for column in (0, 1)
    )
    tiers = dict.fromkeys(row.get_cell(tier_column) for row in rows)
    selected_tiers = {resolve_name("tier", name, tiers) for name in to_name_list(settings.tiers)} or tiers
    unit_s = _infer_unit_s(rows, layout, table, collector)
    for row in rows:
        tier, location = row.get_cell(tier_column), f"line {row.line}"
        if tier not in selected_tiers:
            continue
        # An export of several documents ends each row with the document's name.
        observation = row.get_cell(layout.text_column + 1) or None
        try:
            start, end = layout.parse_interval(row, table.decimal)
        except EthotagError as error:
            collector.skip_event("that cannot be read", f"{location} ({error.cause})", observation)
            continue
        label, subject = get_label_and_subject(
            tier, row.get_cell(participant_column), row.get_cell(layout.text_column), settings
        )
        collector.add_event(Event(start * unit_s, end * unit_s, label, subject, observation), location)


def read_tier_columns(table: Table, header_index: int, collector: EventCollector) -> None:
    """Read an export that has a header and one column for each tier."""
    header = table.rows[header_index].cells
    _note_media_offset(table, collector)
    column_by_format_by_field: dict[str, dict[str, int]] = {}
    name_by_column, file_column = {}, None
    for column, name in enumerate(map(normalize_column_name, header)):
        match = _TIME_HEADER.fullmatch(name)
        if match:
            column_by_format_by_field.setdefault(match[1], {})[match[2]] = column
        elif name in _FILE_COLUMNS:
            file_column = column
        elif name:
            name_by_column[column] = header[column]
    start_field, end_field = _select_time_fields(list(column_by_format_by_field))
    time_columns = [_select_time_column(column_by_format_by_field[name]) for name in (start_field, end_field)]
    tiers = TierColumns.from_names(name_by_column, collector)
    for row in table.rows[header_index + 1 :]:
        if row.cells == header:
            continue
        observation, location = row.get_cell(file_column) or None, f"line {row.line}"
        try:
            start_s, end_s = (
                parse_duration(row.get_cell(column), table.decimal) * unit_s
                for column, unit_s in time_columns
            )
        except EthotagError as error:
            collector.skip_event("that cannot be read", f"{location} ({error.cause})", observation)
            continue
        end_s += start_s if end_field == "duration" else 0
        for label, subject in tiers.iter_labels(row):
            collector.add_event(Event(start_s, end_s, label, subject, observation), location)


def _select_time_fields(fields: list[str]) -> tuple[str, str]:
    """Return the names of the begin field and of the end or duration field."""
    if "begin time" in fields and ("end time" in fields or "duration" in fields):
        return "begin time", "end time" if "end time" in fields else "duration"
    if len(fields) == 3:  # Headers follow ELAN's interface language, but their order is fixed.
        return fields[0], fields[1]
    raise EthotagError(
        f"cannot tell the begin and end among the columns {' and '.join(fields)[:100]}",
        "Export the begin time, end time and duration",
        code=ErrorCode.MISSING_COLUMN,
    )


def _select_time_column(column_by_format: dict[str, int]) -> tuple[int, float]:
    """Return the column in the preferred format, and its unit in seconds."""
    for time_format, unit_s in _UNIT_S_BY_FORMAT.items():
        if time_format in column_by_format:
            return column_by_format[time_format], unit_s
    raise EthotagError(
        "the times are in video frames", "Export them from ELAN as ss.msec", code=ErrorCode.UNSUPPORTED_FORMAT
    )


def _get_annotation_rows(table: Table) -> list[TableRow]:
    """Return the rows without titles and without ELAN's lines that name the media files."""
    return list(dropwhile(lambda row: sum(map(bool, row.cells)) < 3, table.rows))


def _is_matching_row(row: TableRow, layout: RowLayout, table: Table) -> bool:
    try:
        start, end = layout.parse_interval(row, table.decimal or ".")
    except EthotagError:
        return False
    text, *trailing_cells = row.cells[layout.text_column :] or [""]
    has_tier = layout.first_time_column and not _is_time(row.cells[0])
    # A number as the text could be a log's measurement, or a time column that `layout` omits.
    is_label = not _is_time(text) or (has_tier and layout.field_count == 3 and text.isdecimal())
    has_valid_prefix = has_tier or not layout.first_time_column
    has_valid_suffix = all(not cell or cell.lower().endswith(".eaf") for cell in trailing_cells)
    return bool(0 <= start < end and is_label and has_valid_prefix and has_valid_suffix)


def _is_time(cell: str) -> bool:
    with suppress(EthotagError):
        parse_duration(cell.replace(",", "."), ".")
        return True
    return False


def _infer_unit_s(rows: list[TableRow], layout: RowLayout, table: Table, collector: EventCollector) -> float:
    """Return the unit of the first time format. ELAN writes only milliseconds without a fraction."""
    rows = [row for row in rows if _is_matching_row(row, layout, table)]
    cells = (cell for row in rows for cell in row.cells[layout.first_time_column : layout.text_column])
    if layout.format_count > 1 or not all(map(str.isdecimal, cells)):
        return 1.0
    intervals = (layout.parse_interval(row, ".") for row in rows)
    if layout.field_count < 3 or median(end - start for start, end in intervals) < _MIN_MEDIAN_DURATION_MS:
        raise EthotagError(
            "its times are whole numbers, which could be seconds or milliseconds",
            'Export them from ELAN as hh:mm:ss.ms, or add a header with "start (ms)", "end (ms)" and "label"',
            code=ErrorCode.AMBIGUOUS_UNITS,
        )
    collector.add_note("The times are whole numbers, so they are read as ELAN's milliseconds.")
    return 0.001


def _note_media_offset(table: Table, collector: EventCollector) -> None:
    match = _MEDIA_OFFSET.search(table.rows[0].cells[0])
    if match:
        collector.add_note(
            f"The media offset of {match[1][:20]} ms is not added, because the export may already include it."
        )
