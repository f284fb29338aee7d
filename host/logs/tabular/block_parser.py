"""Parses a block of delimited lines with Arrow, and repairs the lines that Arrow rejects."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.tabular.column_mapping import ColumnIndices
from ethotag.host.logs.tabular.dialect import Dialect
from ethotag.host.logs.tabular.table_file import ArraysByRole


@dataclass(frozen=True, kw_only=True)
class BlockParser:
    dialect: Dialect
    decimal: str
    column_count: int
    min_cell_count: int
    """A shorter row could be missing any cell, so all its cells become null."""
    roles: ColumnIndices
    float_columns: set[int]
    start_marker: str | None
    """A pattern for the banner line with the start time, which must not occur among the samples."""

    def parse_columns(self, block: bytes) -> ArraysByRole:
        """Return the columns in `roles`: valid `float_columns` as float64, and the others as binary."""
        text_types = {str(column): pa.binary() for column in self.roles.values()}
        column_types = text_types | {str(column): pa.float64() for column in self.float_columns}
        table = self._parse_block(self.dialect.normalize_lines(block), column_types, text_types)
        return {role: _combine_chunks(table[str(column)]) for role, column in self.roles.items()}

    def _parse_block(
        self, block: bytes, column_types: dict[str, pa.DataType], text_types: dict[str, pa.DataType]
    ) -> pa.Table:
        """Parse with `column_types`. If that fails, repair the lines, and finally parse as `text_types`."""
        has_quotes = b'"' in block
        with suppress(pa.ArrowInvalid):
            table = self._read_arrow_table(block, column_types, has_quotes)
            has_nulls = any(column.null_count for column in table.columns)
            has_empty_rows = has_nulls and self.dialect.separator.encode() * (self.column_count - 1) in block
            # An unclosed quotation mark merges the following lines into one cell.
            has_merged_lines = has_quotes and len(table) != (block.count(b"\n") or block.count(b"\r"))
            if not (has_empty_rows or has_merged_lines):
                return table
        self._reject_repeated_banner(block)
        block = self._normalize_column_count(block)
        with suppress(pa.ArrowInvalid):
            return self._read_arrow_table(block, column_types, has_quotes=True)
        return self._read_arrow_table(block, text_types, has_quotes=True)

    def _reject_repeated_banner(self, block: bytes) -> None:
        if self.start_marker and re.search(self.start_marker.encode(), block.lower()):
            raise EthotagError(
                "a second banner with a start time follows the first samples, so several exports were joined",
                "Give each export as its own file",
                code=ErrorCode.CORRUPT_DATA,
            )

    def _read_arrow_table(self, block: bytes, types: dict[str, pa.DataType], has_quotes: bool) -> pa.Table:
        names = [str(column) for column in range(self.column_count)]
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=self.dialect.separator, quote_char=has_quotes and '"'),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                decimal_point=self.decimal,
                null_values=["", "NA"],
            ),
        )

    def _normalize_column_count(self, block: bytes) -> bytes:
        """Drop the empty rows of `block`, and give all other rows the same cell count."""
        separator, width = self.dialect.separator.encode(), self.column_count
        lines = [b""]
        for line in block.splitlines():
            if not line.strip(separator + b' \t"\x1a'):
                continue
            if b'"' in line or line.count(separator) != width - 1:
                cells = []
                with suppress(csv.Error):
                    cells = next(csv.reader([line.decode("latin-1")], delimiter=self.dialect.separator))
                if len(cells) < self.min_cell_count or any(cell.strip() for cell in cells[width:]):
                    cells = []
                quoted = (b'"%s"' % cell.encode("latin-1").replace(b'"', b'""') for cell in cells[:width])
                line = separator.join([*quoted, *[b""] * (width - len(cells))])
            lines.append(line)
        return b"\n".join([*lines, b""])


def _combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])
