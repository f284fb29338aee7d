"""Reads the sheets of an .xlsx workbook as tables of text."""

from __future__ import annotations

import re
import zipfile
import zlib
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.encoding import MAX_TEXT_BYTES
from ethotag.host.parsing.tables import Table, TableRow

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

ZIP_MAGIC, XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_CELLS = 10_000_000
_NONEMPTY_CELL_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]*)(\d+)["'][^<>/]*>""")
_REMEDY = "Save it as .xlsx or CSV"


def read_sheets(path: Path) -> dict[str, Table]:
    """Return each worksheet as a table, keyed by sheet name."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    _check_workbook_size(path)
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            return {
                name: _convert_sheet(workbook.get_sheet_by_name(name, load_merged_cells=True))
                for name in names
            }
    except BaseException as error:
        # A panic in the Rust library does not derive from Exception, and its class cannot be imported.
        is_read_error = isinstance(error, CalamineError | ValueError | OverflowError | OSError)
        if not is_read_error and type(error).__name__ != "PanicException":
            raise
        raise EthotagError(
            f"the workbook cannot be read ({str(error)[:100]})", _REMEDY, code=ErrorCode.CORRUPT_DATA
        ) from None


def _check_workbook_size(path: Path) -> None:
    """Reject an oversized workbook. Sheets load as dense grids, so one distant cell could exhaust memory."""
    try:
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise EthotagError(
                    "the file is not an .xlsx workbook", _REMEDY, code=ErrorCode.UNSUPPORTED_FORMAT
                )
            parts = [part for part in archive.infolist() if part.filename.lower().endswith((".xml", ".rels"))]
            if sum(part.file_size for part in parts) > MAX_TEXT_BYTES:
                raise EthotagError(
                    f"the workbook unzips to over {MAX_TEXT_BYTES / 1e6:g} MB",
                    "Save it as CSV",
                    code=ErrorCode.LIMIT_EXCEEDED,
                )
            cells = sum(_count_grid_cells(archive.read(part)) for part in parts)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise EthotagError(
            f"the workbook is corrupt ({str(error)[:100]})", _REMEDY, code=ErrorCode.CORRUPT_DATA
        ) from None
    if cells > _MAX_CELLS:
        cause = f"its sheets span more than {_MAX_CELLS:,} cells"
        raise EthotagError(
            cause,
            "Delete isolated cells far from the table, or save it as CSV",
            code=ErrorCode.LIMIT_EXCEEDED,
        )


def _count_grid_cells(xml: bytes) -> int:
    """Return the cell count of the rectangle from A1 that contains every non-empty cell."""
    references = _NONEMPTY_CELL_REFERENCE.findall(xml)
    row_count = max((int(row[:12]) for _, row in references), default=0)
    column_names = {letters.upper()[:6] for letters, _ in references}
    last_column = max(column_names, key=lambda name: (len(name), name), default=b"")
    column_count = 0
    for letter in last_column:
        column_count = 26 * column_count + letter - ord("A") + 1
    return row_count * column_count


def _convert_sheet(sheet: CalamineSheet) -> Table:
    grid = [[_format_cell(value) for value in values] for values in sheet.to_python(skip_empty_area=False)]
    # A vertically merged cell, such as an animal or a date, applies to each of its rows.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        for row in range(top + 1, min(bottom + 1, len(grid))):
            if column >= len(grid[row]) or grid[row][column] or not grid[top][column] or not any(grid[row]):
                break
            grid[row][column] = grid[top][column]
    return Table([TableRow(line, cells) for line, cells in enumerate(grid, 1) if any(cells)], "", None)


def _format_cell(value: object) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value.days < 0 else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
