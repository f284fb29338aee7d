"""Finds the banner, header, row of units and first samples of a delimited text log."""

import re
from dataclasses import replace
from itertools import dropwhile, islice
from statistics import mode

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION
from ethotag.host.logs.log_format import LogFile
from ethotag.host.logs.settings import LogSettings
from ethotag.host.logs.tabular.column_mapping import (
    find_columns_by_role,
    is_header,
    parse_header_unit,
)
from ethotag.host.logs.tabular.dialect import Dialect, detect_dialect
from ethotag.host.logs.tabular.profiles import Profile, find_profile, make_refusal_error, normalize_banner
from ethotag.host.logs.tabular.text_table import NUMBER, TextTable
from ethotag.host.logs.tabular.timestamp_parser import detect_time_format
from ethotag.host.parsing.tables import (
    MAX_TITLE_ROWS,
    TableRow,
    normalize_column_name,
    split_rows,
)
from ethotag.host.parsing.units import get_unit_scale

MAX_COLUMNS = 2000
_FIRST_ROWS = 20


def detect_layout(file: LogFile, settings: LogSettings) -> TextTable | None:
    """Find the separator, header and first sample rows. Return None if there is no table of numbers."""
    assert file.decoded_head
    head, encoding = file.decoded_head
    profile = find_profile(head)
    dialect = detect_dialect(head, has_banner=profile is not None)
    text = dialect.normalize_lines(head.encode()).decode()
    if profile and (table := _apply_profile(profile, file, text, dialect, settings)):
        return table
    rows: list[TableRow] = []
    header = None
    reader = split_rows(text, dialect.separator)
    for row in islice(reader, MAX_TITLE_ROWS):
        if len(row.cells) > MAX_COLUMNS:
            raise EthotagError(
                f"more than {MAX_COLUMNS} columns",
                "Check that this is a log",
                location=f"line {row.line}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        if not _is_sample_row(row) and is_header(row.cells, settings):
            header, rows = row, list(islice(reader, _FIRST_ROWS))
            break
        rows.append(row)
    else:
        header, rows = _infer_header_and_rows(rows)
    if header and rows and _is_unit_row(rows[0]):
        header = _merge_unit_row(header, rows.pop(0))
    if not rows and not header:
        return None
    width = mode(len(row.cells) for row in rows) if rows else 0
    names = header.cells[: get_filled_width(header)] if header else []
    normalized_names = {normalize_column_name(name).replace(" ", "") for name in names}
    is_witmotion = "chiptime()" in normalized_names or (
        "accx(g)" in normalized_names and not normalized_names.isdisjoint(("devicename", "asx(°/s)"))
    )
    table = TextTable(
        path=file.path,
        format="WitMotion text" if is_witmotion else "CSV",
        names=names + [""] * (min(width, MAX_COLUMNS) - len(names)),
        has_unpadded_milliseconds=is_witmotion,
        encoding=encoding,
        dialect=dialect,
        skip_lines=header.line if header else rows[0].line - 1,
        rows=rows,
    )
    return table if header else replace(table, format="CSV without a header")


def _apply_profile(
    profile: Profile, file: LogFile, text: str, dialect: Dialect, settings: LogSettings
) -> TextTable | None:
    """Find the header and first samples of a vendor's export. Return None if its columns are not there."""
    assert file.decoded_head
    banner = normalize_banner(file.decoded_head.text)
    refusal = profile.find_refusal(banner)
    if refusal and (profile.column_names or "ax" not in settings.columns):
        raise make_refusal_error(refusal)
    fields = profile.parse_banner(banner)
    rows = list(islice(split_rows(text, dialect.separator), MAX_TITLE_ROWS + _FIRST_ROWS))
    if any(len(row.cells) > MAX_COLUMNS for row in rows):
        return None
    header = None if "names" in fields else _find_profile_header(profile, rows, settings)
    if header:
        rows = [row for row in rows if row.line > header.line]
        unit_rows = _get_rows_after(profile.unit_marker, rows)
        if unit_rows and _is_unit_row(unit_rows[0]):
            header = _merge_unit_row(header, unit_rows[0])
            rows = unit_rows[1:]
        rows = _get_rows_after(profile.data_marker, rows)
        rows = list(dropwhile(lambda row: not any(map(NUMBER.match, row.cells)), rows))
        names = header.cells[: get_filled_width(header)]
    else:
        rows = list(
            dropwhile(lambda row: not (_is_sample_row(row) and detect_time_format(row.cells[0])), rows)
        )
        names = fields["names"].split() if "names" in fields else list(profile.column_names)
        if not (names and rows):
            return None
        if "time" not in names[0] and detect_time_format(rows[0].cells[0]) == "dated":
            names.insert(0, "time")
        names = names[: get_filled_width(rows[0])]
        names += [f"column {column + 1}" for column in range(len(names), get_filled_width(rows[0]))]
    skip_lines = rows[0].line - 1 if rows else 0
    # A column that is empty, or whose times a spreadsheet cut to mm:ss, must not displace a complete one.
    first_cells = (
        next(filter(None, (row.get_cell(column) for row in rows)), "") for column in range(len(names))
    )
    filled_names = [
        name if cell and detect_time_format(cell) != "minutes" else ""
        for name, cell in zip(names, first_cells, strict=True)
    ]
    declarations = profile.build_declarations(names, fields, settings.date_order)
    columns = {**declarations.columns, **profile.find_columns(filled_names)}
    if declarations.has_event_rows:
        value_columns = columns.get("burst") or columns.get("ax") or find_columns_by_role(names, "ax") or [0]
        rows = [row for row in rows if row.get_cell(value_columns[0]) and row.cells[0][:1] != ";"] or rows
    rows = rows[:_FIRST_ROWS]
    width = mode(len(row.cells) for row in rows) if rows else 0
    return TextTable(
        path=file.path,
        format=profile.name,
        names=names + [""] * (width - len(names)),
        declarations=replace(declarations, columns=columns),
        encoding=file.decoded_head.encoding,
        dialect=dialect,
        skip_lines=skip_lines,
        start_marker=profile.start_marker,
        rows=rows,
    )


def _find_profile_header(profile: Profile, rows: list[TableRow], settings: LogSettings) -> TableRow | None:
    for row in rows[:MAX_TITLE_ROWS]:
        if not _is_sample_row(row):
            roles = profile.find_columns(row.cells).keys()
            if "burst" in roles or roles >= set(ACCELERATION) or is_header(row.cells, settings):
                return row
    if not profile.column_names:
        return None
    # The default `column_names` must not override a header, whose axes may be in another order.
    header, sample_rows = _infer_header_and_rows(rows)
    is_complete = header and get_filled_width(header) == get_filled_width(sample_rows[0])
    return header if header and is_complete and not any(map(NUMBER.match, header.cells)) else None


def _get_rows_after(marker: str | None, rows: list[TableRow]) -> list[TableRow]:
    """Return the rows after the first whose first cell matches `marker`, or all `rows` if there is none."""
    for index, row in enumerate(rows if marker else ()):
        if marker and any(re.fullmatch(marker, cell.lower()) for cell in row.cells):
            return rows[index + 1 :]
    return rows


def _infer_header_and_rows(rows: list[TableRow]) -> tuple[TableRow | None, list[TableRow]]:
    """Return the header, if any, and the first sample rows of a file with no known column names."""
    sample_rows = [row for row in rows if _is_sample_row(row)]
    if not sample_rows:
        return None, []
    width = mode(map(get_filled_width, sample_rows))
    first_index = rows.index(next(row for row in sample_rows if get_filled_width(row) >= width))
    # Include leading sample rows that have an empty cell. They are not title rows.
    while (
        first_index and len(rows[first_index - 1].cells) >= width and _is_mostly_values(rows[first_index - 1])
    ):
        first_index -= 1
    previous_row = rows[first_index - 1] if first_index else None
    header = (
        previous_row if previous_row and sum(map(bool, previous_row.cells)) >= max(width - 1, 3) else None
    )
    return header, rows[first_index : first_index + _FIRST_ROWS]


def _is_mostly_values(row: TableRow) -> bool:
    filled = [cell for cell in row.cells if cell]
    return 2 * sum(bool(detect_time_format(cell)) for cell in filled) > len(filled) > 1


def _is_sample_row(row: TableRow) -> bool:
    number_count = sum(bool(NUMBER.fullmatch(cell)) for cell in row.cells[:200])
    return number_count >= 3


def _is_unit_row(row: TableRow) -> bool:
    return not _is_sample_row(row) and any(
        get_unit_scale("acceleration", cell.strip("()[]")) for cell in row.cells
    )


def _merge_unit_row(header: TableRow, units: TableRow) -> TableRow:
    """Append each cell of the `units` row to its column name, unless the name already has a unit."""
    column_units = [
        re.sub(r"^[(\[](.*)[)\]]$", r"\1", units.get_cell(column)) for column in range(len(header.cells))
    ]
    names = [
        f"{name} ({unit})" if unit and not parse_header_unit(name) else name
        for name, unit in zip(header.cells, column_units, strict=True)
    ]
    return TableRow(units.line, names)


def get_filled_width(row: TableRow) -> int:
    return max(column for column, cell in enumerate(row.cells) if cell) + 1
