"""Reads small delimited tables into memory as text cells."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.encoding import MAX_TEXT_BYTES, PARQUET_MAGIC, decode_head, read_head, read_text
from ethotag.host.parsing.numbers import find_decimal_mark

MAX_TITLE_ROWS = 200
MISSING_VALUE_MARKERS = ("", "NA", "NaN", "nan", "#N/A")
"""The missing-value markers of R, pandas, MATLAB and spreadsheets."""
_SEPARATORS = "\t;|,"  # A comma comes last, since it may also be the decimal mark.
_SAMPLE_CHARACTERS = 32_768
_HEAD_BYTES = 8192
_QUOTED = re.compile(r'"[^"]*"')


class TableRow(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, column: int | None) -> str:
        """Return the cell at index `column`, or "" if `column` is None or beyond the row."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """All non-empty rows, including title rows, with surrounding whitespace stripped from each cell."""

    rows: list[TableRow]
    separator: str
    decimal: str | None
    """The decimal mark for `parse_number`, or None if it is ambiguous."""

    def find_header(self, is_header: Callable[[list[str]], bool]) -> int | None:
        """Return the index of the first row whose normalised cells satisfy `is_header`, or None."""
        for index, row in enumerate(self.rows[:MAX_TITLE_ROWS]):
            if is_header([normalize_column_name(cell) for cell in row.cells]):
                return index
        return None


def normalize_column_name(name: str) -> str:
    """Casefold `name`, and collapse each run of spaces and underscores to one space."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_separator(text: str) -> str:
    """Return the separator that occurs equally often on the most lines, ignoring quoted text."""
    sample = _QUOTED.sub("x", text[:_SAMPLE_CHARACTERS])
    lines = [line for line in sample.splitlines()[: 2 * MAX_TITLE_ROWS] if line.strip()]
    consistent_line_counts = {}
    for separator in _SEPARATORS:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        consistent_line_counts[separator] = max(counts.values(), default=0)
    # Title rows often contain commas, so an earlier separator needs only 60% of the best count.
    max_line_count = max(consistent_line_counts.values())
    return next(
        (
            separator
            for separator in _SEPARATORS
            if max_line_count and consistent_line_counts[separator] >= 0.6 * max_line_count
        ),
        ",",
    )


def split_rows(text: str, separator: str) -> Iterator[TableRow]:
    """Yield the non-empty rows of `text`, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield TableRow(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        raise EthotagError(
            f"the table cannot be parsed ({error})",
            "Look for an unclosed quotation mark",
            location=f"line {line}",
            code=ErrorCode.CORRUPT_DATA,
        ) from None


def find_table_decimal(rows: Iterable[Sequence[str]], separator: str) -> str | None:
    """Return the decimal mark of the cells in `rows`, or None if it is ambiguous."""
    return find_decimal_mark((cell for cells in rows for cell in cells), comma_separated=separator == ",")


def parse_table(text: str, separator: str | None = None) -> Table:
    """Parse `text`, detecting the decimal mark and, unless it is given, the separator."""
    separator = separator or find_separator(text)
    rows = list(split_rows(text, separator))
    return Table(rows, separator, find_table_decimal((row.cells for row in islice(rows, 2000)), separator))


def has_header_columns(path: Path, names: Iterable[str]) -> bool:
    """Return whether `path` is a readable delimited or Parquet table with all the columns `names`."""
    has_columns = set(names).issubset
    try:
        head = read_head(path, _HEAD_BYTES)
        if head.startswith(PARQUET_MAGIC):
            from pyarrow.parquet import read_schema

            return has_columns(read_schema(path).names)
        table = parse_table(decode_head(head, len(head) < _HEAD_BYTES)[0])
    except EthotagError, OSError, ValueError:
        return False
    return table.find_header(has_columns) is not None


def read_table(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Table:
    """Read and parse a delimited file of at most `max_bytes`."""
    try:
        return parse_table(read_text(path, max_bytes))
    except EthotagError as error:
        raise error.with_path(path) from None
