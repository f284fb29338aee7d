"""Reads a prediction table, either as it was written or as a spreadsheet saved it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv, parquet

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.parsing.dates import find_date_order, is_date, parse_datetime, parse_duration
from ethotag.host.parsing.encoding import PARQUET_MAGIC, read_head
from ethotag.host.parsing.formula_escaping import unescape_formula
from ethotag.host.parsing.numbers import parse_number
from ethotag.host.parsing.prediction_columns import (
    MODEL_COLUMN,
    NOVELTY_COLUMN,
    PLACEMENT_COLUMN,
    PREDICTION_COLUMNS,
)
from ethotag.host.parsing.tables import Table, normalize_column_name, read_table
from ethotag.host.parsing.xlsx import ZIP_MAGIC, read_sheets
from ethotag.host.timebase.timestamps import to_seconds

_REQUIRED_COLUMNS = frozenset(PREDICTION_COLUMNS) - {"confidence"}
_REMEDY = "Give the file as `ethotag predict` wrote it"


class PredictionRows(NamedTuple):
    """A batch of one tag's windows, in file order."""

    animal: str
    placement: str
    intervals_s: Floats
    labels: list[str]
    codes: Ints
    """Each window's index into `labels`."""
    model_hashes: frozenset[str]
    """The distinct values of the `model` column in the same batch; empty without that column."""
    novelty: Floats
    """NaN for an empty cell, or without that column."""
    is_utc: bool = False
    """The times state a zone, and have been converted to UTC. Otherwise they are logger time."""


class _ParsedRow(NamedTuple):
    start_s: float
    end_s: float
    label: str
    model_hash: str
    novelty: float


def read_rows[T](path: Path, summarise: Callable[[PredictionRows], T]) -> list[T]:
    """Return `summarise` of each batch, so that a herd's millions of rows are never in memory together."""
    try:
        return list(map(summarise, _read_with_arrow(path)))
    except (pa.ArrowException, UnicodeError, KeyError) as error:
        if _is_parquet(path):
            detail = (
                "it lacks the columns start, end, animal and label" if isinstance(error, KeyError) else error
            )
            cause = f"cannot be read as predictions: {detail}"
            raise EthotagError(cause, _REMEDY, path, code=ErrorCode.UNSUPPORTED_FORMAT) from None
        return list(map(summarise, _read_spreadsheet_export(path)))


def _is_parquet(path: Path) -> bool:
    return read_head(path, len(PARQUET_MAGIC)) == PARQUET_MAGIC


def _read_with_arrow(path: Path) -> Iterator[PredictionRows]:
    """Stream a file that has the exact format of `write_prediction_table`."""
    is_parquet = _is_parquet(path)
    unescape: Callable[[str], str] = str if is_parquet else unescape_formula
    for batch in filter(len, _iter_parquet_batches(path) if is_parquet else _iter_csv_batches(path)):
        is_utc = _has_zone(batch["start"])
        intervals_s = np.column_stack([_to_seconds(batch[name], is_utc) for name in ("start", "end")])
        _check_positive_durations(intervals_s, path)
        mask_by_label = _group_rows(batch["label"])
        labels, codes = list(map(unescape, mask_by_label)), np.argmax(list(mask_by_label.values()), axis=0)
        model_hashes = _normalise_hashes(
            cell
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
            if normalize_column_name(name) == MODEL_COLUMN
            for cell in column.cast(pa.string()).fill_null("").unique().to_pylist()
        )
        novelty = _read_novelty(batch)
        has_placements = PLACEMENT_COLUMN in batch.schema.names
        mask_by_placement = _group_rows(batch[PLACEMENT_COLUMN]) if has_placements else {"": np.array(True)}
        mask_by_animal = _group_rows(batch["animal"])
        for placement, placement_mask in mask_by_placement.items():
            for animal, animal_mask in mask_by_animal.items():
                mask = animal_mask & placement_mask
                if mask.any():
                    yield PredictionRows(
                        unescape(animal),
                        unescape(placement),
                        intervals_s[mask],
                        labels,
                        codes[mask],
                        model_hashes,
                        novelty[mask],
                        is_utc,
                    )


def _read_novelty(batch: pa.RecordBatch) -> Floats:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if normalize_column_name(name) == NOVELTY_COLUMN:
            return np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.full(len(batch), np.nan)


def _read_spreadsheet_export(path: Path) -> Iterator[PredictionRows]:
    """Parse cell by cell, since a spreadsheet uses its locale's separator, decimal mark and date format."""
    try:
        rows_by_tag = _parse_rows_by_tag(_read_first_table(path))
    except EthotagError as error:
        cause = f"cannot be read as predictions: {error.cause}"
        raise EthotagError(cause, _REMEDY, path, error.location, error.code) from None
    for (animal, placement, is_utc), rows in rows_by_tag.items():
        intervals_s = np.array([(row.start_s, row.end_s) for row in rows])
        _check_positive_durations(intervals_s, path)
        labels = list(dict.fromkeys(row.label for row in rows))
        codes = np.array([labels.index(row.label) for row in rows])
        model_hashes = _normalise_hashes(row.model_hash for row in rows)
        novelty = np.array([row.novelty for row in rows])
        yield PredictionRows(animal, placement, intervals_s, labels, codes, model_hashes, novelty, is_utc)


def _normalise_hashes(cells: Iterable[str]) -> frozenset[str]:
    return frozenset(cell.strip().lower() for cell in cells) - {""}


def _read_first_table(path: Path) -> Table:
    """Read a text table, or the first sheet of a workbook, which is where an imported CSV file is."""
    sheets = read_sheets(path).values() if read_head(path, len(ZIP_MAGIC)) == ZIP_MAGIC else ()
    return next(iter(sheets), None) or read_table(path)


def _parse_rows_by_tag(table: Table) -> dict[tuple[str, str, bool], list[_ParsedRow]]:
    """Parse the rows of `table`, grouped by animal, placement and whether their times state a zone."""
    header_index = table.find_header(_REQUIRED_COLUMNS.issubset)
    if header_index is None:
        raise EthotagError("it lacks the columns start, end, animal and label", code=ErrorCode.MISSING_COLUMN)
    header, *rows = table.rows[header_index:]
    index_by_name = {normalize_column_name(name): index for index, name in enumerate(header.cells)}
    date_order = find_date_order(row.get_cell(index_by_name["start"]) for row in rows)

    def parse_time(cell: str) -> tuple[float, bool]:
        if not is_date(cell):
            return parse_duration(cell, table.decimal), False
        time = parse_datetime(cell, date_order)
        return (time.timestamp(), True) if time.tzinfo else (to_seconds(time), False)

    rows_by_tag = defaultdict(list)
    for row in rows:
        if row.cells == header.cells:  # The header of a second file that was pasted below.
            continue
        animal, placement, label, model_hash = (
            unescape_formula(row.get_cell(index_by_name.get(name)))
            for name in ("animal", PLACEMENT_COLUMN, "label", MODEL_COLUMN)
        )
        try:
            (start_s, is_utc), (end_s, _) = (
                parse_time(row.get_cell(index_by_name[name])) for name in ("start", "end")
            )
            novelty = _parse_novelty(row.get_cell(index_by_name.get(NOVELTY_COLUMN)), table)
        except EthotagError as error:
            raise EthotagError(error.cause, location=f"line {row.line}", code=error.code) from None
        rows_by_tag[animal, placement, is_utc].append(_ParsedRow(start_s, end_s, label, model_hash, novelty))
    return rows_by_tag


def _parse_novelty(cell: str, table: Table) -> float:
    """Parse `cell`, in which a comma is the decimal mark unless it is the separator. R writes null as NA."""
    if cell.casefold() in ("", "na", "nan"):
        return np.nan
    return parse_number(cell if table.separator == "," else cell.replace(",", "."), ".")


def _check_positive_durations(intervals_s: Floats, path: Path) -> None:
    if (np.diff(intervals_s) <= 0).any():
        cause = "some windows do not end after they start, as when a spreadsheet has rounded the times"
        raise EthotagError(cause, _REMEDY, path, code=ErrorCode.INVALID_TIMESTAMP)


def _iter_parquet_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """Yield batches whose text has the type `string`. pandas and polars write other text types."""
    with parquet.ParquetFile(path) as file:
        for batch in file.iter_batches():
            columns = [_normalise_text_type(column) for column in batch.columns]
            yield pa.RecordBatch.from_arrays(columns, names=batch.schema.names)


def _normalise_text_type(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def _iter_csv_batches(path: Path) -> Iterator[pa.RecordBatch]:
    column_types = dict.fromkeys([*PREDICTION_COLUMNS, PLACEMENT_COLUMN, MODEL_COLUMN], pa.string())
    column_types[NOVELTY_COLUMN] = pa.float64()
    with csv.open_csv(path, convert_options=csv.ConvertOptions(column_types=column_types)) as reader:
        yield from reader


def _has_zone(times: pa.Array) -> bool:
    """Return whether the first of `times` states a zone. `_to_seconds` rejects text rows that differ."""
    if pa.types.is_string(times.type):
        return bool(re.search(r":.*[-+Z]", times[0].as_py() or ""))
    return bool(getattr(times.type, "tz", None))


def _to_seconds(times: pa.Array, has_zone: bool = False) -> Floats:
    """Convert a column of timestamps, numbers, or text that mixes both."""
    if pa.types.is_string(times.type) and has_zone:
        times = times.cast(pa.timestamp("us", "UTC"))
    if pa.types.is_string(times.type):
        is_dated = pc.match_substring(times, ":")
        timestamps = pc.if_else(is_dated, times, "1970-01-01").cast(pa.timestamp("us"))
        return _to_seconds(timestamps) + _to_seconds(pc.if_else(is_dated, "0", times).cast(pa.float64()))
    if pa.types.is_timestamp(times.type):
        times = pc.divide(times.cast(pa.timestamp("us"), safe=False).cast(pa.int64()), 1e6)
    times_s = np.asarray(times.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if not np.isfinite(times_s).all():
        raise pa.ArrowInvalid("a time is missing")
    return times_s


def _group_rows(names: pa.Array) -> dict[str, NDArray[np.bool_]]:
    """Return the row mask of each distinct name."""
    encoded = names.cast(pa.string()).fill_null("").dictionary_encode()
    codes = encoded.indices.to_numpy()
    return {name: codes == code for code, name in enumerate(encoded.dictionary.to_pylist())}
