"""Writes tables batch by batch: as Arrow tables, as Parquet, or as CSV with formulas escaped."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.edge.system.threads import map_in_threads
from ethotag.host.output.paths import OutputPath, ResultKind, write_result
from ethotag.host.output.records import ResultOrigin
from ethotag.host.parsing.formula_escaping import escape_formula
from ethotag.host.timebase.timestamps import format_time

if TYPE_CHECKING:
    import pyarrow as pa

_MIN_DICTIONARY_ROW_COUNT = 1 << 16


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded text column: `codes` are indices into `names`."""

    names: Sequence[str]
    codes: NDArray[np.integer[Any]]

    @classmethod
    def from_constant(cls, text: str, row_count: int) -> TextColumn:
        return cls([text], np.zeros(row_count, np.int32))

    @classmethod
    def from_strings(cls, cells: Sequence[str]) -> TextColumn:
        return cls(cells, np.arange(len(cells)))


@dataclass(frozen=True)
class SecondsColumn:
    """Times marked as seconds, not milliseconds: by six decimals in CSV, and by unit metadata in Parquet."""

    values: Floats


@dataclass(frozen=True)
class NullableColumn:
    """Numbers in which NaN is written as null, which is an empty cell in CSV."""

    values: Floats


@dataclass(frozen=True)
class UtcColumn:
    """Seconds since 1970 UTC, written as timestamps with a zone: a trailing Z in CSV."""

    times_s: Floats


Column = NDArray[Any] | TextColumn | SecondsColumn | NullableColumn | UtcColumn
Columns = Mapping[str, Column]


def allocate_column[T: np.generic](row_count: int, dtype: type[T]) -> NDArray[T]:
    """Return an uninitialised array from Arrow's memory pool, which has fewer page faults than `malloc`."""
    import pyarrow as pa

    return np.frombuffer(pa.allocate_buffer(row_count * np.dtype(dtype).itemsize), dtype)


def make_time_column(times_s: Floats, dated: bool, mixed: bool = False) -> NDArray[Any] | TextColumn:
    """Return timestamps if `dated`, else seconds; as text if the table is `mixed` and has both kinds."""
    if mixed:
        return TextColumn.from_strings(
            [str(format_time(time_s, dated)).replace("T", " ") for time_s in times_s.tolist()]
        )
    if not dated:
        return times_s.round(6)
    # Scaling only the time since the first whole second keeps microsecond precision.
    origin_s = int(times_s[0]) if len(times_s) else 0
    times_us = allocate_column(len(times_s), np.int64)
    elapsed_us = np.subtract(times_s, origin_s)
    elapsed_us *= 1e6
    times_us[:] = np.rint(elapsed_us, out=elapsed_us)
    times_us += origin_s * 10**6
    return times_us.view("M8[us]")


def transpose_rows(rows: Sequence[Mapping[str, Any]]) -> Columns:
    """Convert a few rows of text, numbers and None to columns."""

    def make_column(cells: list[Any]) -> NDArray[Any] | TextColumn:
        if any(isinstance(cell, str) for cell in cells):
            return TextColumn.from_strings([cell or "" for cell in cells])
        return np.array([np.nan if cell is None else round(cell, 6) for cell in cells])

    return {name: make_column([row[name] for row in rows]) for name in rows[0]}


def _to_arrow_array(column: Column, for_csv: bool = False) -> pa.Array:
    """Build an array from buffers. `pa.array` would import pandas if installed, adding 0.3 s to `predict`."""
    import pyarrow as pa

    if isinstance(column, SecondsColumn):
        seconds = _to_arrow_array(column.values)
        return seconds.cast(pa.decimal128(18, 6)) if for_csv else seconds
    if isinstance(column, NullableColumn):
        validity = pa.py_buffer(np.packbits(~np.isnan(column.values), bitorder="little"))
        _, values = _to_arrow_array(column.values).buffers()
        return pa.Array.from_buffers(pa.float64(), len(column.values), [validity, values])
    if isinstance(column, UtcColumn):
        timestamps = _to_arrow_array(make_time_column(column.times_s, dated=True))
        return timestamps.view(pa.timestamp("us", "UTC"))
    if not isinstance(column, TextColumn):
        buffer = pa.py_buffer(np.ascontiguousarray(column).view(np.uint8))
        return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, buffer])
    cells = [(escape_formula(name) if for_csv else name).encode(errors="replace") for name in column.names]
    offsets = np.cumsum([0, *map(len, cells)], dtype=np.int32)
    names = pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(b"".join(cells)))
    encoded = pa.DictionaryArray.from_arrays(_to_arrow_array(column.codes.astype(np.int32)), names)
    return encoded if for_csv else encoded.dictionary_decode()  # Decoding imports pyarrow.compute.


def _to_record_batch(columns: Columns, for_csv: bool = False) -> pa.RecordBatch:
    import pyarrow as pa

    arrays = [_to_arrow_array(column, for_csv) for column in columns.values()]
    fields = [
        pa.field(name, array.type, metadata={"unit": "s"} if isinstance(column, SecondsColumn) else None)
        for (name, column), array in zip(columns.items(), arrays, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def to_table(batches: Iterable[Columns]) -> pa.Table:
    """Concatenate `batches` into an Arrow table."""
    import pyarrow as pa

    return pa.Table.from_batches(map(_to_record_batch, batches))


def is_parquet_path(path: Path) -> bool:
    """Return True for a .parquet path and False for a .csv path. Any other extension is an error."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise EthotagError(
            f"unsupported output extension {path.suffix!r}",
            "Use .csv or .parquet",
            path,
            code=ErrorCode.INVALID_OUTPUT_PATH,
        )
    return path.suffix.lower() == ".parquet"


def write_rows(file: BinaryIO, batches: Iterable[Columns], parquet: bool = False) -> int:
    """Write one or more `batches` to `file` as CSV or Parquet, and return the row count."""
    batches = iter(batches)
    first_batch = next(batches)
    write = _write_parquet if parquet else _write_csv
    return write(file, first_batch, chain([first_batch], batches))


def _write_parquet(file: BinaryIO, first_batch: Columns, batches: Iterable[Columns]) -> int:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = _to_record_batch(first_batch).schema
    # Delta encoding makes timestamps much smaller and faster to write.
    encodings = {field.name: "DELTA_BINARY_PACKED" for field in schema if pa.types.is_timestamp(field.type)}
    dictionary_columns = [name for name in schema.names if name not in encodings]
    with ParquetWriter(
        file, schema, compression="zstd", use_dictionary=dictionary_columns, column_encoding=encodings
    ) as writer:
        # A background thread writes each batch while this thread produces the next.
        return sum(map_in_threads(partial(_write_batch, writer), map(_to_record_batch, batches), 1))


def _write_batch(writer: Any, batch: pa.RecordBatch) -> int:
    writer.write_batch(batch)
    return len(batch)


def _write_csv(file: BinaryIO, first_batch: Columns, batches: Iterable[Columns]) -> int:
    file.write(encode_csv_rows([map(escape_formula, first_batch)]))  # pyarrow would quote every name.
    row_count = 0
    for batch_row_count, text in map_in_threads(_encode_csv_batch, batches):
        file.write(text)
        row_count += batch_row_count
    return row_count


def _encode_csv_batch(columns: Columns) -> tuple[int, pa.Buffer]:
    """Return the row count and the CSV text of `columns`, without a header."""
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    pool = pa.system_memory_pool()  # Arrow's default allocator would reserve another 12 MB.
    batch, stream = _to_record_batch(columns, for_csv=True), pa.BufferOutputStream(pool)
    has_text = any(isinstance(column, TextColumn) for column in columns.values())
    if not has_text:  # With quoting enabled, the preformatted numbers would be quoted as text.
        batch = pa.record_batch(list(map(_dictionary_encode_floats, batch.columns)), names=batch.schema.names)
    quoting = "needed" if has_text else "none"
    options = WriteOptions(include_header=False, batch_size=1 << 14, quoting_style=quoting)
    write_csv(batch, stream, options, pool)
    return len(batch), stream.getvalue()


def _dictionary_encode_floats(array: pa.Array) -> pa.Array:
    """Format each distinct float once, which is faster for sensor data with few distinct values."""
    import pyarrow as pa

    if len(array) < _MIN_DICTIONARY_ROW_COUNT or array.type != pa.float64():
        return array
    encoded = array.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.string()))


def encode_csv_rows(rows: Iterable[Iterable[object]], separator: str = ",") -> bytes:
    """Encode `rows` as UTF-8 CSV with minimal quoting, without importing pyarrow.

    None becomes an empty cell. The caller must pass user text through `escape_formula`.
    """
    text = io.StringIO()
    # With the default CRLF terminator, the csv module quotes any cell that contains CR or LF.
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().replace("\r\n", "\n").encode(errors="replace")


def write_table(
    path: OutputPath,
    batches: Iterable[Columns],
    inputs: Iterable[Path] = (),
    kind: ResultKind | None = None,
    origin: ResultOrigin | None = None,
) -> int:
    """Write `batches` atomically as CSV or Parquet, by the extension of `path`, and return the row count."""
    parquet = is_parquet_path(Path(path))
    with write_result(path, inputs, kind, origin) as file:
        return write_rows(file, batches, parquet)
