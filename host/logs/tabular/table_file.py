"""The interface that text files, Parquet files and tables in memory implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timezone
from pathlib import Path

import pyarrow as pa

from ethotag.edge.errors import EthotagError
from ethotag.edge.signals.samples import CHANNELS
from ethotag.host.logs.settings import LogSettings
from ethotag.host.logs.tabular.column_mapping import (
    ColumnIndices,
    choose_columns,
)
from ethotag.host.logs.tabular.declarations import Declarations
from ethotag.host.logs.tabular.timestamp_parser import (
    find_array_zone,
)
from ethotag.host.parsing.tables import normalize_column_name

ArraysByRole = Mapping[str, pa.Array]
_CONVERT_COLUMN_NAMES = {"time", *CHANNELS, "label", "animal", "placement"}


@dataclass(kw_only=True)
class TableFile(ABC):
    """The header and first rows of a table file, and access to its columns."""

    path: Path
    format: str
    names: list[str]
    """All empty if the file has no header."""
    decimal: str | None = None
    has_unpadded_milliseconds: bool = False
    is_in_memory: bool = False
    declarations: Declarations = field(default_factory=Declarations)

    @abstractmethod
    def get_first_cells(self, column: int) -> list[str]:
        """Return the first cells of `column` as text."""

    @abstractmethod
    def read_columns[T](self, roles: ColumnIndices, convert: Callable[[ArraysByRole], T]) -> Generator[T]:
        """Yield `convert` of the columns in `roles`, for each block of rows."""

    def choose_columns(self, settings: LogSettings) -> ColumnIndices:
        return choose_columns(self.names, settings)

    def get_cell_text(self, row: int, column: int) -> str:
        """Return one of the first cells of `column`, or "" if its type has no text form."""
        try:
            return self.get_first_cells(column)[row]
        except EthotagError:
            return ""

    def read_first_block(self, roles: ColumnIndices) -> ArraysByRole:
        with closing(self.read_columns(roles, dict)) as blocks:
            return next(blocks, {})

    def find_column_zone(self, column: int) -> timezone | None:
        """Return the UTC offset that the type of `column` gives its first value."""
        block = self.read_first_block({"time": column})
        return find_array_zone(block["time"]) if block else None

    def has_six_decimals(self, column: int) -> bool:
        """Return whether `column` has six decimals, as in OmGUI exports."""
        return all(cell[-7:-6] in (".", ",") for cell in self.get_first_cells(column) if cell)

    def is_marked_as_seconds(self, column: int) -> bool:
        """Return whether `ethotag convert` wrote `column` as undated seconds."""
        return self.has_six_decimals(column)


def has_convert_header(table: TableFile, roles: ColumnIndices) -> bool:
    """Return whether the column names are those of `ethotag convert`, which imply its units."""
    names = [normalize_column_name(name) for name in table.names]
    if not any(table.names) or not set(filter(None, names)) <= _CONVERT_COLUMN_NAMES:
        return False
    return all(names[roles[role]] == role for role in CHANNELS if role in roles)
