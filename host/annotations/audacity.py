"""Reads Audacity label tracks, and other headerless tables of start, end and label."""

from itertools import dropwhile, pairwise

from ethotag.edge.errors import EthotagError
from ethotag.host.annotations.collector import EventCollector
from ethotag.host.annotations.events import Event
from ethotag.host.parsing.dates import parse_duration
from ethotag.host.parsing.names import normalize_name
from ethotag.host.parsing.numbers import parse_number
from ethotag.host.parsing.tables import Table, TableRow

_SAMPLE_ROWS = 200


def is_label_track(table: Table) -> bool:
    """Return whether the rows are labelled intervals. A log of x, y and z also has three columns."""
    rows = _get_label_rows(table)[:_SAMPLE_ROWS]
    if not rows or any(any(row.cells[3:]) for row in rows):
        return False
    intervals_s = [_parse_interval_s(row, table) for row in rows]
    valid_intervals_s = [
        interval_s for interval_s in intervals_s if interval_s and interval_s[0] <= interval_s[1]
    ]
    has_header = not any(cell[:1].isdigit() for cell in rows[0].cells[:2]) and not intervals_s[0]
    if has_header or len(valid_intervals_s) < 0.75 * len(rows):
        return False
    labels = [row.get_cell(2) for row in rows if row.get_cell(2)]
    if sum(map(_is_number, labels)) < len(labels) / 2:
        return True
    is_sequential = all(
        first[1] <= second[0] and first != second for first, second in pairwise(valid_intervals_s)
    )
    return is_sequential and all(label.isdigit() or not _is_number(label) for label in labels)


def read_labels(table: Table, collector: EventCollector) -> None:
    for row in _get_label_rows(table):
        interval_s = _parse_interval_s(row, table)
        if interval_s:
            collector.add_event(Event(*interval_s, normalize_name(row.get_cell(2))), f"line {row.line}")
        else:
            collector.skip_event("that cannot be read", f"line {row.line}")


def _get_label_rows(table: Table) -> list[TableRow]:
    """Return the rows without titles and without Audacity's frequency range lines."""
    return [row for row in dropwhile(lambda row: not row.get_cell(1), table.rows) if row.cells[0] != "\\"]


def _parse_interval_s(row: TableRow, table: Table) -> tuple[float, float] | None:
    try:
        return parse_duration(row.get_cell(0), table.decimal), parse_duration(row.get_cell(1), table.decimal)
    except EthotagError:
        return None


def _is_number(text: str) -> bool:
    try:
        parse_number(text, ".")
    except EthotagError:
        return False
    return True
