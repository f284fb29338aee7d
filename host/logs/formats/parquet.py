"""Parquet logs."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.progress import start_task
from ethotag.host.logs.log_format import LogFile, LogFormat
from ethotag.host.logs.memory_source import resolve_column_names
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.settings import ALL_SETTINGS, NO_SETTINGS, LogSettings
from ethotag.host.logs.tabular.arrow_table import BATCH_ROWS, FIRST_ROWS, ArrowTable, validate_first_rows
from ethotag.host.logs.tabular.column_mapping import ColumnIndices, find_axis_triples, is_header
from ethotag.host.logs.tabular.table import open_table
from ethotag.host.logs.tabular.table_file import ArraysByRole
from ethotag.host.parsing.encoding import PARQUET_MAGIC


@contextmanager
def _open_parquet_file(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = str(error).partition("\n")[0][:150]
        raise EthotagError(
            f"cannot be read as a Parquet log ({reason})", "Write it again", path, code=ErrorCode.CORRUPT_DATA
        ) from None


@dataclass(kw_only=True)
class ParquetTable(ArrowTable):
    @classmethod
    def from_path(cls, path: Path) -> ParquetTable:
        with _open_parquet_file(path) as file:
            batch = validate_first_rows(next(file.iter_batches(FIRST_ROWS, use_threads=False), None))
            return cls(
                path=path, format="Parquet", names=resolve_column_names(batch.schema), first_rows=batch
            )

    def has_samples(self) -> bool:
        """Return whether the columns look like samples. Result tables begin with a "start" column."""
        float_column_count = sum(pa.types.is_floating(field.type) for field in self.first_rows.schema)
        has_axis_names = is_header(self.names, NO_SETTINGS) or bool(find_axis_triples(self.names))
        return self.names[:1] != ["start"] and (has_axis_names or float_column_count >= 3)

    def read_columns[T](self, roles: ColumnIndices, convert: Callable[[ArraysByRole], T]) -> Generator[T]:
        name_by_role = {role: self.first_rows.schema.names[column] for role, column in roles.items()}
        with (
            _open_parquet_file(self.path) as file,
            start_task(f"Reading {self.path.name}", file.metadata.num_rows) as advance,
        ):
            for batch in file.iter_batches(BATCH_ROWS, columns=list(set(name_by_role.values()))):
                yield convert({role: batch.column(name) for role, name in name_by_role.items()})
                advance(len(batch))


def _open_recordings(file: LogFile, settings: LogSettings) -> list[Recording]:
    return open_table(ParquetTable.from_path(file.path), settings)


FORMAT = LogFormat(
    name="Parquet",
    detect=lambda file: file.head.startswith(PARQUET_MAGIC),
    open=_open_recordings,
    supported_settings=ALL_SETTINGS,
    supports_gzip=False,
    has_samples=lambda file: ParquetTable.from_path(file.path).has_samples(),
)
