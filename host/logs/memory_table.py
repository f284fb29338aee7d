"""Opens an Arrow table in memory as a log, through the same reader as a Parquet file."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.memory_source import MemorySource
from ethotag.host.logs.recording import MEMORY_BYTES_KEY, Recording
from ethotag.host.logs.rows.batch import RowBatch, SensorBatches, SensorKey
from ethotag.host.logs.rows.recording import RowRecording
from ethotag.host.logs.settings import LogSettings
from ethotag.host.logs.tabular.arrow_table import BATCH_ROWS, FIRST_ROWS, ArrowTable, validate_first_rows
from ethotag.host.logs.tabular.column_mapping import ColumnIndices
from ethotag.host.logs.tabular.table import open_table
from ethotag.host.logs.tabular.table_file import ArraysByRole


@dataclass(kw_only=True)
class _MemoryTable(ArrowTable):
    table: pa.Table

    def read_columns[T](self, roles: ColumnIndices, convert: Callable[[ArraysByRole], T]) -> Generator[T]:
        for start in range(0, len(self.table), BATCH_ROWS):
            rows = self.table.slice(start, BATCH_ROWS)
            yield convert({role: rows.column(column).combine_chunks() for role, column in roles.items()})


def open_memory_source(source: MemorySource, settings: LogSettings) -> list[Recording]:
    """Return one recording for each animal, placement and device in `source`."""
    try:
        if source.is_array and not settings.rate_hz:
            raise EthotagError(
                "an array has no timestamps", "Give its `rate_hz`", code=ErrorCode.MISSING_SETTING
            )
        recordings = open_table(_make_table(source.path, source.table), settings)
    except EthotagError as error:
        raise error.with_path(source.path) from None
    for recording in recordings:
        recording.metadata[MEMORY_BYTES_KEY] = source.table.nbytes // len(recordings)
    return _partition_rows(recordings) if len(recordings) > 1 else recordings


def _make_table(path: Path, table: pa.Table) -> _MemoryTable:
    first_batches = table.slice(0, FIRST_ROWS).combine_chunks().to_batches()
    first_rows = validate_first_rows(next(iter(first_batches), None))
    return _MemoryTable(
        path=path,
        format="table",
        names=table.schema.names,
        first_rows=first_rows,
        table=table,
        is_in_memory=True,
    )


def _partition_rows(recordings: Sequence[Recording]) -> list[Recording]:
    """Give each recording only its own rows, so that a job for a worker does not contain the whole table."""
    row_recordings = [recording for recording in recordings if isinstance(recording, RowRecording)]
    batches_by_sensor = defaultdict(list)
    for block in row_recordings[0].source():
        for sensor, rows in block.items():
            batches_by_sensor[sensor].append(rows)
    return [
        replace(
            recording, source=partial(_iter_blocks, recording.sensor, batches_by_sensor[recording.sensor])
        )
        for recording in row_recordings
    ]


def _iter_blocks(sensor: SensorKey, batches: Sequence[RowBatch]) -> Generator[SensorBatches]:
    for rows in batches:
        yield {sensor: rows}
