"""Reads tables that have one row for each time step: Solomon Coder sheets and BORIS binary tables."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from statistics import median_low

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.bout_table import find_role_column
from ethotag.host.annotations.collector import EventCollector
from ethotag.host.annotations.events import Event
from ethotag.host.annotations.tier_columns import TierColumns
from ethotag.host.parsing.dates import parse_duration
from ethotag.host.parsing.names import normalize_name
from ethotag.host.parsing.tables import Table, TableRow

_SAMPLE_ROWS = 200
_MIN_MATCHING_FRACTION = 0.9
# A table of text with a longer step holds scan samples, which say nothing about the time between them.
_MAX_CONTINUOUS_STEP_S = 2.0
_MAX_STEP_RATIO = 1.5
_TIME_COLUMN = re.compile(r"time( ?[(\[]?(s|sec|seconds)[)\]]?)?")
_SIGNAL_COLUMN = re.compile(r"[agm]? ?[xyz]\b.*|(acc|gyr|axis|vector mag)(el.*|o|oscope)?([^a-z].*|[xyz])?")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_COUNT = re.compile(r"(\d{1,3})([.,]0+)?")
_COUNT_BY_BOOLEAN = {"false": 0, "true": 1}  # As R, pandas and spreadsheets write them.
_MODIFIERS = re.compile(r" \([^()]*\)$")

type _LabelAndSubject = tuple[str, str | None]


def find_binary_header(table: Table) -> int | None:
    """Return the header's index if the columns after the time hold 0 or 1."""
    header_index = table.find_header(_is_header)
    if header_index is None:
        return None
    rows = _get_sample_rows(table, header_index)
    counts = [_parse_count(cell) for row in rows for cell in row.cells[1:] if cell]
    is_binary = counts and sum(count in (0, 1) for count in counts) >= _MIN_MATCHING_FRACTION * len(counts)
    has_zeros = 0 in counts or not any("" in row.cells for row in rows)
    # A single column named "label" holds class numbers.
    has_label_column = find_role_column(table.rows[header_index].cells, "label") is not None
    is_match = is_binary and has_zeros and not has_label_column and _find_regular_step_s(rows, table)
    return header_index if is_match else None


def find_solomon_header(table: Table) -> int | None:
    """Return the header's index if the columns after the time hold text."""
    header_index = table.find_header(_is_header)
    if header_index is None:
        return None
    rows, names = _get_sample_rows(table, header_index), table.rows[header_index].cells
    code_columns = (0, find_role_column(names, "label"), find_role_column(names, "animal"))
    has_measurements = any(
        _NUMBER.fullmatch(cell) and not (column in code_columns and cell.isdecimal())
        for row in rows
        for column, cell in enumerate(row.cells[1:], 1)
    )
    step_s = None if has_measurements else _find_regular_step_s(rows, table)
    return header_index if step_s and step_s <= _MAX_CONTINUOUS_STEP_S else None


def read_binary_table(table: Table, header_index: int, collector: EventCollector) -> None:
    """Read each run of 1 as a bout. A column with a count above 1 is a point behaviour, and is skipped."""
    rows = _get_body_rows(table, header_index)
    label_by_column = {}
    for column, name in enumerate(table.rows[header_index].cells[1:], 1):
        label = normalize_name(name if collector.settings.modifiers else _MODIFIERS.sub("", name))
        first_line_by_cell = {row.get_cell(column): row.line for row in reversed(rows)}
        counts = {cell: _parse_count(cell) for cell in first_line_by_cell}
        for cell, count in counts.items():
            if count is None and (label or cell):
                collector.skip_event(
                    "that cannot be read", f"line {first_line_by_cell[cell]} ({cell[:40]!r} is not 0 or 1)"
                )
        if any(count and count > 1 for count in counts.values()):
            collector.add_note(f"The column {name} counts point events, so it labels no window.")
        else:
            label_by_column[column] = label

    def get_labels(row: TableRow) -> list[_LabelAndSubject]:
        return [
            (label, None) for column, label in label_by_column.items() if _parse_count(row.get_cell(column))
        ]

    _add_runs(rows, table, get_labels, collector)


def read_solomon_sheet(table: Table, header_index: int, collector: EventCollector) -> None:
    """Read each run of one value in a category's column as a bout."""
    names = {column: name for column, name in enumerate(table.rows[header_index].cells) if column and name}
    tiers = TierColumns.from_names(names, collector)
    _add_runs(_get_body_rows(table, header_index), table, tiers.iter_labels, collector)


def _is_header(names: list[str]) -> bool:
    is_log_header = any(map(_SIGNAL_COLUMN.fullmatch, names))
    return bool(_TIME_COLUMN.fullmatch(names[0])) and any(names[1:]) and not is_log_header


def _get_body_rows(table: Table, header_index: int) -> list[TableRow]:
    header = table.rows[header_index]
    return [row for row in table.rows[header_index + 1 :] if row.cells != header.cells]


def _get_sample_rows(table: Table, header_index: int) -> list[TableRow]:
    return table.rows[header_index + 1 : header_index + 1 + _SAMPLE_ROWS]


def _parse_count(cell: str) -> int | None:
    match = _COUNT.fullmatch(cell)
    return int(match[1]) if match else _COUNT_BY_BOOLEAN.get(cell.lower())


def _find_regular_step_s(rows: list[TableRow], table: Table) -> float | None:
    """Return the time step of `rows`, or None unless nearly all of them follow it."""
    times_s = []
    for row in rows:
        with suppress(EthotagError):
            times_s.append(parse_duration(row.cells[0], table.decimal or "."))
    steps_s = [later_s - earlier_s for earlier_s, later_s in pairwise(times_s)]
    if len(steps_s) < 2:
        return None
    step_s = median_low(steps_s)
    regular_count = sum(step_s / _MAX_STEP_RATIO < other_s < step_s * _MAX_STEP_RATIO for other_s in steps_s)
    return step_s if regular_count >= _MIN_MATCHING_FRACTION * (len(rows) - 1) else None


def _add_runs(
    rows: list[TableRow],
    table: Table,
    get_labels: Callable[[TableRow], Iterable[_LabelAndSubject]],
    collector: EventCollector,
) -> None:
    """Add an event for each run of a label. A row lasts one step, so a missing row ends every run."""
    timed_rows: list[tuple[float, TableRow]] = []
    for row in rows:
        try:
            time_s = parse_duration(row.cells[0], table.decimal)
        except EthotagError as error:
            if error.code == ErrorCode.AMBIGUOUS_INPUT:
                raise EthotagError(
                    error.cause, error.remedy, location=f"line {row.line}", code=error.code
                ) from None
            collector.skip_event("that cannot be read", f"line {row.line} ({error.cause})")
            continue
        if timed_rows and time_s <= timed_rows[-1][0]:
            raise EthotagError(
                f"the time {row.cells[0][:40]!r} is not later than that of the previous row",
                "Sort the rows by time, and keep each observation and subject in its own file",
                location=f"line {row.line}",
                code=ErrorCode.INVALID_TIMESTAMP,
            )
        timed_rows.append((time_s, row))
    times_s = [time_s for time_s, _ in timed_rows]
    if len(times_s) < 2:
        return
    step_s = median_low(later_s - earlier_s for earlier_s, later_s in pairwise(times_s))
    if step_s > _MAX_CONTINUOUS_STEP_S:
        collector.add_note(
            f"Each row is taken to last {step_s:g} s, so the bouts are no more precise than that."
        )
    open_runs: dict[_LabelAndSubject, tuple[float, int]] = {}
    end_s = times_s[0]

    def close_runs(keys: Iterable[_LabelAndSubject]) -> None:
        for key in list(keys):
            start_s, line = open_runs.pop(key)
            collector.add_event(Event(start_s, end_s, *key), f"line {line}")

    for time_s, row in timed_rows:
        if time_s - end_s > (_MAX_STEP_RATIO - 1) * step_s:
            close_runs(open_runs)
            collector.skip_event("in a gap between rows", f"before line {row.line}")
        end_s = time_s
        labels = dict.fromkeys(get_labels(row), (time_s, row.line))
        close_runs(key for key in open_runs if key not in labels)
        open_runs.update({key: start for key, start in labels.items() if key not in open_runs})
        end_s = round(time_s + step_s, 6)
    close_runs(open_runs)
    collector.observed_s[None] = times_s[0], end_s
