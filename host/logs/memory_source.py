"""Converts pandas, polars and Arrow tables and NumPy arrays to Arrow, without importing pandas or polars."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, CHANNELS

if TYPE_CHECKING:
    import pyarrow as pa

_UNNAMED_INDEX_PREFIX = "__index_level_"


@runtime_checkable
class ArrowStream(Protocol):
    """A table that implements the Arrow PyCapsule interface, as pandas, polars and pyarrow tables do."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type SampleTable = ArrowStream | NDArray[Any]


@dataclass(frozen=True, eq=False)
class MemorySource:
    """A table of samples in memory. `name` is its default animal."""

    name: str
    table: pa.Table
    is_array: bool

    @property
    def path(self) -> Path:
        """The placeholder that identifies the table in messages."""
        return Path(f"<{self.name}>")

    @classmethod
    def from_table(cls, name: str, data: SampleTable) -> MemorySource:
        import pyarrow as pa

        try:
            if isinstance(data, np.ndarray):
                return cls(name, _convert_array(data), is_array=True)
            return cls(name, _convert_stream(data), is_array=False)
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise EthotagError(
                f"<{name}> cannot be converted to an Arrow table ({str(error)[:200]})",
                "Give a table whose columns have distinct names and one type each",
                code=ErrorCode.INVALID_ARGUMENT,
            ) from None


def _convert_array(array: NDArray[Any]) -> pa.Table:
    import pyarrow as pa

    if array.shape[1:] not in ((len(ACCELERATION),), (len(CHANNELS),)) or array.dtype.kind not in "iuf":
        raise EthotagError(
            f"the array has shape {array.shape} and type {array.dtype}, "
            "expected numbers with shape (samples, 3) or (samples, 6)",
            "Give the columns ax, ay, az and optionally gx, gy, gz",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    columns = np.ma.filled(array.T.astype(np.float64, order="C"), np.nan)
    # `pa.array` would import pandas.
    arrays = [pa.Array.from_buffers(pa.float64(), len(row), [None, pa.py_buffer(row)]) for row in columns]
    return pa.Table.from_arrays(arrays, names=CHANNELS[: len(arrays)])


def _convert_stream(data: ArrowStream) -> pa.Table:
    import pyarrow as pa

    table = pa.RecordBatchReader.from_stream(data).read_all()
    names = resolve_column_names(table.schema)
    return table.rename_columns(names).select([index for index, name in enumerate(names) if name])


def resolve_column_names(schema: pa.Schema) -> list[str]:
    """Return the column names. An unnamed pandas index becomes "time" if it has times, or else ""."""
    import pyarrow as pa

    names = list(schema.names)
    for index, field in enumerate(schema):
        if field.name.startswith(_UNNAMED_INDEX_PREFIX):
            names[index] = "time" if pa.types.is_temporal(field.type) and "time" not in names else ""
    return names
