"""Writes samples as a ``time,ax,ay,az[,gx,gy,gz]`` table in g and deg/s."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk, Clock, Floats
from ethotag.edge.system.atomic_write import open_atomically
from ethotag.edge.system.threads import map_in_threads
from ethotag.host.output.paths import OutputPath, check_output_path, has_content
from ethotag.host.output.tables import (
    Column,
    Columns,
    SecondsColumn,
    UtcColumn,
    allocate_column,
    encode_csv_rows,
    is_parquet_path,
    make_time_column,
    write_rows,
)
from ethotag.host.timebase.time_zones import UtcOffsetTracker
from ethotag.host.timebase.timestamps import to_datetime

_TIME_COLUMN = "time"
_BATCH_ROW_COUNT = 1 << 18
_DECIMALS = 12


def iter_sample_batches(
    chunks: Iterable[Chunk], dated: bool, zone: tzinfo | None = None
) -> Iterator[Columns]:
    """Convert `chunks`, which must all have the same channels, to table batches of bounded size.

    If `zone` is given, the times are converted from it to UTC.
    """
    chunks = _split_chunks(chunks)
    if zone:
        chunks = map(partial(_convert_to_utc, UtcOffsetTracker(zone)), chunks)
    return map_in_threads(partial(_make_sample_columns, dated=dated, is_utc=bool(zone)), chunks)


def _convert_to_utc(tracker: UtcOffsetTracker, chunk: Chunk) -> Chunk:
    times_s = chunk.times_s()
    return replace(chunk, clock=Clock(times_s - tracker.get_offsets_s(times_s)))


def _split_chunks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        for start in range(0, len(chunk), _BATCH_ROW_COUNT):
            yield chunk.slice_rows(start, min(start + _BATCH_ROW_COUNT, len(chunk)))


def _make_sample_columns(chunk: Chunk, dated: bool, is_utc: bool) -> Columns:
    times_s = chunk.times_s()
    times: Column
    if is_utc:
        times = UtcColumn(times_s)
    else:
        times = make_time_column(times_s, dated=True) if dated else SecondsColumn(times_s.round(6))
    values = map(_scale_counts, chunk.counts.T, chunk.signal.units_per_count, strict=True)
    return {_TIME_COLUMN: times, **dict(zip(chunk.signal.channels, values, strict=True))}


def _scale_counts(counts: NDArray[Any], units_per_count: float) -> Floats:
    """Return `counts` in g or deg/s, rounded to remove the representation error of a decimal scale."""
    values = allocate_column(len(counts), np.float64)
    np.multiply(counts, np.float64(units_per_count), out=values)
    is_exact = counts.dtype.kind == "i" and (units_per_count * 2**_DECIMALS).is_integer()
    return values if is_exact else values.round(_DECIMALS, out=values)


def write_sample_table(
    output: OutputPath,
    chunks: Iterable[Chunk],
    *,
    dated: bool,
    inputs: Sequence[Path] = (),
    overwrite: bool = False,
    zone: tzinfo | None = None,
) -> int:
    """Write `chunks` atomically as CSV or Parquet, and return the sample count.

    The output is itself a recording, so an existing file is replaced only with `overwrite`. If `zone`
    is given, the times are converted from it to UTC.
    """
    parquet = is_parquet_path(Path(output))

    def check_output() -> None:
        if has_content(check_output_path(output, inputs)) and not overwrite:
            remedy = "Write to another file, or pass `overwrite=True`"
            raise EthotagError("output exists", remedy, output, code=ErrorCode.OUTPUT_EXISTS)

    check_output()
    with open_atomically(Path(output), before_rename=lambda _: check_output()) as file:
        return write_rows(file, iter_sample_batches(chunks, dated, zone), parquet)


def encode_sample_rows(chunks: Sequence[Chunk], separator: str, with_header: bool) -> bytes:
    """Encode a few dated `chunks` for appending to a live recording, without importing pyarrow."""
    rows = [[_TIME_COLUMN, *chunks[0].signal.channels]] if with_header else []
    for chunk in chunks:
        for time_s, values in zip(chunk.times_s().tolist(), chunk.values().tolist(), strict=True):
            timestamp = to_datetime(time_s).isoformat(" ", "microseconds")
            rows.append([timestamp, *(f"{value:.15g}" for value in values)])
    return encode_csv_rows(rows, separator)
