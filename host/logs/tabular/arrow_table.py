"""Tables with typed Arrow columns: Parquet files and tables in memory."""

from dataclasses import dataclass

import pyarrow as pa

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.table_file import TableFile

BATCH_ROWS = 65_536
FIRST_ROWS = 20


def validate_first_rows(batch: pa.RecordBatch | None) -> pa.RecordBatch:
    """Return `batch`, or raise if it is empty or has duplicate column names."""
    if batch is None or not len(batch):
        raise EthotagError(
            "the table contains no samples", "Check that it is the right one", code=ErrorCode.NO_DATA
        )
    if len(set(batch.schema.names)) < batch.num_columns:
        raise EthotagError("two columns have the same name", "Rename one", code=ErrorCode.DUPLICATE_NAME)
    return batch


@dataclass(kw_only=True)
class ArrowTable(TableFile):
    first_rows: pa.RecordBatch

    def get_first_cells(self, column: int) -> list[str]:
        array = self.first_rows.column(column)
        try:
            if pa.types.is_duration(array.type):
                return ["0:00:00"]  # Casting to text would give a number with no unit.
            if pa.types.is_timestamp(array.type):
                array = array.cast(pa.timestamp(array.type.unit))
            codes, texts = arrow_columns.factorize_text(array)
        except pa.ArrowException:
            raise EthotagError(
                f"the column {self.names[column]!r} has the unsupported type {array.type}",
                "Choose another column",
                code=ErrorCode.INVALID_VALUE,
            ) from None
        return [texts[code] for code in codes]

    def has_six_decimals(self, column: int) -> bool:
        return False

    def is_marked_as_seconds(self, column: int) -> bool:
        return (self.first_rows.schema.field(column).metadata or {}).get(b"unit") == b"s"
