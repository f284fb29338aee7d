"""The table of uplink totals that a gateway exports and `report` reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.output.tables import Columns, TextColumn, UtcColumn
from ethotag.host.parsing.dates import parse_datetime
from ethotag.host.parsing.encoding import PARQUET_MAGIC, read_head, read_text
from ethotag.host.parsing.formula_escaping import unescape_formula
from ethotag.host.parsing.numbers import parse_number
from ethotag.host.parsing.tables import (
    find_separator,
    has_header_columns,
    normalize_column_name,
    split_rows,
)

if TYPE_CHECKING:
    from ethotag.edge.signals.samples import Floats
    from ethotag.host.uplink.events import UnknownPayload
    from ethotag.host.uplink.tracker import IntervalTotals

_REQUIRED_COLUMNS = ("start", "end", "animal", "label", "seconds", "model")
_MAX_TEXT_BYTES = 1 << 29
_REMEDY = "Give the file as `ethotag gateway collect` or `export` wrote it"


class TotalsRow(NamedTuple):
    """The time of one label in one interval. Without a label, `missing` says why the interval has none."""

    start_s: float
    end_s: float
    animal: str
    label: str
    seconds: float
    model: str
    device: str = ""
    missing: str = ""
    payload: str = ""


def make_totals_rows(animal: str, device: str, interval: IntervalTotals) -> list[TotalsRow]:
    start_s, end_s, model = interval.start_s, interval.end_s, interval.schema.sha256
    if interval.missing_reason:
        duration_s = round(end_s - start_s, 6)
        return [TotalsRow(start_s, end_s, animal, "", duration_s, model, device, interval.missing_reason)]
    return [
        TotalsRow(start_s, end_s, animal, label, total_s, model, device)
        for label, total_s in interval.seconds_by_label.items()
        if total_s
    ]


def make_unknown_row(event: UnknownPayload) -> TotalsRow:
    time_s, payload = event.time_s, f"0x{event.content.hex()}"  # The prefix keeps it text in a spreadsheet.
    return TotalsRow(time_s, time_s, event.animal, "", 0.0, "", event.device, "unknown model", payload)


def make_totals_columns(
    start_s: Floats, end_s: Floats, seconds: Floats, encode_text: Callable[[str], TextColumn]
) -> Columns:
    """Return one batch of a totals table. `encode_text` returns the column of a text field of `TotalsRow`."""
    return {
        "start": UtcColumn(start_s),
        "end": UtcColumn(end_s),
        **{name: encode_text(name) for name in ("animal", "label")},
        "seconds": seconds,
        **{name: encode_text(name) for name in ("missing", "payload", "device", "model")},
    }


def is_totals_file(path: Path) -> bool:
    """Return whether the header of `path` has the columns of a totals table."""
    return has_header_columns(path, _REQUIRED_COLUMNS)


def read_totals_rows(path: Path) -> Iterator[TotalsRow]:
    """Yield the rows that have a label. `path` must satisfy `is_totals_file`."""
    is_parquet = read_head(path, len(PARQUET_MAGIC)) == PARQUET_MAGIC
    try:
        for row in _read_parquet_rows(path) if is_parquet else _read_text_rows(path):
            if not (row.animal and row.start_s <= row.end_s and 0 <= row.seconds < np.inf):
                cause = "a row has no animal, ends before it starts, or has invalid seconds"
                raise EthotagError(cause, code=ErrorCode.INVALID_VALUE)
            yield row
    except EthotagError as error:
        cause = f"cannot be read as totals: {error.cause}"
        raise EthotagError(cause, _REMEDY, path, error.location, error.code) from None


def _read_parquet_rows(path: Path) -> Iterator[TotalsRow]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            for batch in file.iter_batches(columns=list(_REQUIRED_COLUMNS)):
                columns = (batch[name].to_pylist() for name in _REQUIRED_COLUMNS)
                for start, end, animal, label, seconds, model in zip(*columns, strict=True):
                    if label:
                        yield TotalsRow(
                            _to_utc_s(start), _to_utc_s(end), animal, label, float(seconds), model
                        )
    except (pa.ArrowException, OSError, TypeError, ValueError) as error:
        raise EthotagError(str(error), code=ErrorCode.CORRUPT_DATA) from None


def _read_text_rows(path: Path) -> Iterator[TotalsRow]:
    text = read_text(path, _MAX_TEXT_BYTES)
    separator, indices = find_separator(text), list[int]()
    for row in split_rows(text, separator):
        if not indices or row.get_cell(indices[0]).casefold() == "start":  # Exports may be concatenated.
            names = list(map(normalize_column_name, row.cells))
            indices = (
                list(map(names.index, _REQUIRED_COLUMNS)) if set(names) >= set(_REQUIRED_COLUMNS) else []
            )
            continue
        start, end, animal, label, seconds, model = map(row.get_cell, indices)
        if not label:
            continue
        try:
            total_s = parse_number(seconds if separator == "," else seconds.replace(",", "."), ".")
            start_s, end_s = _parse_utc_s(start), _parse_utc_s(end)
        except EthotagError as error:
            raise EthotagError(error.cause, location=f"line {row.line}", code=error.code) from None
        yield TotalsRow(
            start_s, end_s, unescape_formula(animal), unescape_formula(label), total_s, model.lower()
        )


@lru_cache(16)
def _parse_utc_s(cell: str) -> float:
    return _to_utc_s(parse_datetime(cell, None))


def _to_utc_s(time: object) -> float:
    if isinstance(time, str):
        return _parse_utc_s(time)
    if not isinstance(time, datetime) or time.tzinfo is None:
        raise EthotagError(f"the time {time} does not state its zone", code=ErrorCode.INVALID_TIMESTAMP)
    return time.timestamp()
