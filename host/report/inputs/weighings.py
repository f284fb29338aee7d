"""Reads the table of supplement block weighings: a period, the animals with access, and the mass lost."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.dates import DateOrder, find_date_order, parse_datetime, split_datetime
from ethotag.host.parsing.names import casefold_name, format_list, suggest_name
from ethotag.host.parsing.numbers import parse_number
from ethotag.host.parsing.tables import Table, TableRow, normalize_column_name, read_table
from ethotag.host.report.calendar import Calendar
from ethotag.host.timebase.timestamps import to_seconds

_GRAMS_PER_UNIT = {"g": 1, "kg": 1000}
_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_MAX_FILE_BYTES = 2_000_000
_COLUMNS_REMEDY = "Give it the columns start, end, animals and loss_g (or loss_kg, or before_kg and after_kg)"
_TIME_REMEDY = "Write it like 2024-05-31 08:00"
# Stands for the rest of "all" in a partial herd. It has no classified time, so the weighing is skipped.
_EXCLUDED_ANIMALS = "animals that are not in this report"


@dataclass(frozen=True)
class Weighing:
    """The mass that a block lost between `start_s` and `end_s`, while `animals` had access to it."""

    line_number: int
    start_s: float
    end_s: float
    animals: tuple[str, ...]
    loss_g: float


class _LossTerm(NamedTuple):
    """A column that contributes ``cell * factor_g`` to the loss."""

    column_index: int
    factor_g: float


class _ColumnIndices(NamedTuple):
    start: int
    end: int
    animals: int
    loss_terms: list[_LossTerm]
    column_count: int


def read_weighings(
    path: Path, herd: Sequence[str], calendar: Calendar, has_all_animals: bool
) -> list[Weighing]:
    """Read the weighings at `path`, summing rows that have the same period and animals.

    Unless `has_all_animals`, a weighing may name animals that are not in `herd`.
    """
    table = read_table(path, _MAX_FILE_BYTES)
    header_index = table.find_header({"start", "end"}.issubset)
    if header_index is None:
        cause = "the weighings have no header with start and end"
        raise EthotagError(cause, _COLUMNS_REMEDY, path, code=ErrorCode.MISSING_COLUMN)
    header, *rows = table.rows[header_index:]
    columns = _find_columns(header, path)
    name_by_key = {casefold_name(name): name for name in herd}
    date_order = find_date_order(
        row.get_cell(index) for row in rows for index in (columns.start, columns.end)
    )

    def parse_row(row: TableRow) -> Weighing:
        _check_extra_cells(row.cells[columns.column_count :], name_by_key)
        start_s = _parse_time_s(row.get_cell(columns.start), date_order, calendar)
        end_s = _parse_time_s(row.get_cell(columns.end), date_order, calendar)
        loss_g = sum(
            _parse_mass_g(row.get_cell(index), factor, table) for index, factor in columns.loss_terms
        )
        if end_s <= start_s:
            raise EthotagError("end is not after start", "Correct start or end", code=ErrorCode.INVALID_VALUE)
        if loss_g < 0:
            cause = f"the block gained {-loss_g:g} g"
            raise EthotagError(cause, "Remove this row if it absorbed water", code=ErrorCode.INVALID_VALUE)
        animals = _parse_animals(row.get_cell(columns.animals), name_by_key, has_all_animals)
        return Weighing(row.line, start_s, end_s, animals, loss_g)

    weighings: list[Weighing] = []
    for row in rows:
        try:
            weighings.append(parse_row(row))
        except EthotagError as error:
            raise EthotagError(error.cause, error.remedy, path, f"line {row.line}", error.code) from None
    if not weighings:
        raise EthotagError("the table contains no weighings", _COLUMNS_REMEDY, path, code=ErrorCode.NO_DATA)
    weighings = _merge_concurrent_weighings(weighings)
    _check_no_overlap(weighings, path)
    return weighings


def _find_columns(header: TableRow, path: Path) -> _ColumnIndices:
    names = [normalize_column_name(re.sub(r"[()\[\]]", " ", cell)) for cell in header.cells]
    animals_index = next((names.index(name) for name in ("animals", "animal") if name in names), None)
    loss_terms = _find_loss_terms(names)
    if animals_index is None or not loss_terms:
        cause = "the weighings have no column of animals, or no weight column with a unit"
        raise EthotagError(cause, _COLUMNS_REMEDY, path, code=ErrorCode.MISSING_COLUMN)
    column_count = max(index for index, name in enumerate(names) if name) + 1
    return _ColumnIndices(names.index("start"), names.index("end"), animals_index, loss_terms, column_count)


def _find_loss_terms(names: list[str]) -> list[_LossTerm]:
    """Return the terms of ``loss`` or of ``before - after``, or an empty list if neither is present."""
    terms = {
        quantity: _LossTerm(names.index(f"{quantity} {unit}"), factor_g)
        for quantity in ("loss", "before", "after")
        for unit, factor_g in _GRAMS_PER_UNIT.items()
        if f"{quantity} {unit}" in names
    }
    if "loss" in terms:
        return [terms["loss"]]
    if "before" in terms and "after" in terms:
        return [terms["before"], terms["after"]._replace(factor_g=-terms["after"].factor_g)]
    return []


def _check_extra_cells(cells: Sequence[str], name_by_key: Mapping[str, str]) -> None:
    """Allow notes after the last column, but not a number or animal split off by an unquoted separator."""
    for cell in filter(None, cells):
        if cell[0].isdigit() or casefold_name(cell) in name_by_key:
            raise EthotagError(
                f"the row has more cells than the header, such as {cell!r}",
                'Quote a cell that contains the separator, like "cow1,cow2"',
                code=ErrorCode.AMBIGUOUS_INPUT,
            )


def _parse_mass_g(cell: str, factor_g: float, table: Table) -> float:
    # `parse_number` would read 1.200 as three decimals, but blocks are not weighed to the milligram.
    if abs(factor_g) == 1 and table.separator != "," and _THOUSANDS_PATTERN.fullmatch(cell):
        cause = f"the separator in {cell!r} could mark decimals or thousands"
        raise EthotagError(cause, "Write whole grams", code=ErrorCode.AMBIGUOUS_INPUT)
    return factor_g * parse_number(cell, table.decimal)


def _parse_time_s(cell: str, date_order: DateOrder | None, calendar: Calendar) -> float:
    """Parse a local date-time, or one with a UTC offset, to report time."""
    try:
        timestamp = parse_datetime(cell, date_order)
    except EthotagError as error:
        raise EthotagError(error.cause, _TIME_REMEDY, code=error.code) from None
    if not split_datetime(cell)[1]:
        raise EthotagError(f"{cell!r} has no time of day", _TIME_REMEDY, code=ErrorCode.INVALID_TIMESTAMP)
    if not timestamp.tzinfo:
        return calendar.from_local_s(np.array([to_seconds(timestamp)])).item()
    if not calendar.zone:
        remedy = "Give `time_zone`, or remove the offset"
        raise EthotagError(f"{cell!r} has a UTC offset", remedy, code=ErrorCode.MISSING_SETTING)
    return timestamp.timestamp()


def _parse_animals(cell: str, name_by_key: Mapping[str, str], has_all_animals: bool) -> tuple[str, ...]:
    """Parse one name, a list of names or ``all``. `name_by_key` maps case-folded names to the herd's."""
    herd = tuple(name_by_key.values())
    if casefold_name(cell) in name_by_key:
        return (name_by_key[casefold_name(cell)],)
    if casefold_name(cell) == "all":
        return herd if has_all_animals else (*herd, _EXCLUDED_ANIMALS)
    names = [name.strip() for name in re.split("[;,|]", cell) if name.strip()]
    if not names:
        remedy = "List the animals that had access to the block, or write all"
        raise EthotagError("the animals cell is empty", remedy, code=ErrorCode.INVALID_VALUE)
    for name in names:
        if has_all_animals and casefold_name(name) not in name_by_key:
            remedy = suggest_name(name, herd) or f"The animals are {format_list(herd)}"
            raise EthotagError(f"there is no animal {name!r}", remedy, code=ErrorCode.UNKNOWN_NAME)
    return tuple(sorted({name_by_key.get(casefold_name(name), name) for name in names}))


def _merge_concurrent_weighings(weighings: Sequence[Weighing]) -> list[Weighing]:
    """Sum the losses of blocks that have the same period and animals."""
    merged: dict[tuple[float, float, tuple[str, ...]], Weighing] = {}
    for weighing in weighings:
        animals = tuple(sorted(weighing.animals))
        key = weighing.start_s, weighing.end_s, animals
        if key in merged:
            merged[key] = replace(merged[key], animals=animals, loss_g=merged[key].loss_g + weighing.loss_g)
        else:
            merged[key] = weighing
    return list(merged.values())


def _check_no_overlap(weighings: Sequence[Weighing], path: Path) -> None:
    """Reject an animal in two overlapping weighings, since its licking cannot be divided between blocks."""
    latest_by_animal: dict[str, Weighing] = {}
    for weighing in sorted(weighings, key=lambda weighing: weighing.start_s):
        for animal in weighing.animals:
            previous = latest_by_animal.get(animal)
            if previous and previous.end_s > weighing.start_s:
                raise EthotagError(
                    f"{animal} is also in the overlapping weighing of line {previous.line_number}",
                    "Give both blocks the same period and animals",
                    path,
                    f"line {weighing.line_number}",
                    ErrorCode.AMBIGUOUS_INPUT,
                )
            latest_by_animal[animal] = weighing
