"""Detects the format of an annotation file from its content, and reads it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations import (
    audacity,
    boris,
    bout_table,
    cowlog,
    elan,
    elan_text,
    observer,
    time_steps,
)
from ethotag.host.annotations.collector import EventCollector, resolve_name
from ethotag.host.annotations.events import Annotations
from ethotag.host.annotations.settings import AnnotationSettings
from ethotag.host.parsing import xlsx
from ethotag.host.parsing.encoding import decode_head, read_head, read_text
from ethotag.host.parsing.names import format_list
from ethotag.host.parsing.tables import MAX_TITLE_ROWS, Table, parse_table

_HEAD_BYTES = 16_384
_DEFAULTS = AnnotationSettings()
_GENERIC_FORMATS = ("table", "Audacity labels", "CowLog")


class _AnnotationReader(NamedTuple):
    format: str
    read: Callable[[EventCollector], None]


def read_annotations(path: str | Path, settings: AnnotationSettings = _DEFAULTS) -> Annotations:
    """Read a BORIS, ELAN, Observer XT, Solomon Coder, CowLog or Audacity file, or a table of bouts.

    Args:
        path: The file. Its format is detected from its content.
        settings: What to read, and anything that the file leaves ambiguous.

    Returns:
        The events, with notes on any that were skipped.

    Raises:
        EthotagError: The file is unreadable, ambiguous or in no known format, or every event is invalid.
    """
    path, collector = Path(path), EventCollector(settings)
    try:
        reader = _find_reader(path, settings)
        reader.read(collector)
        return collector.build_annotations(path, reader.format)
    except EthotagError as error:
        raise error.with_path(path) from None


def is_annotation(path: str | Path, or_results: bool = False, or_generic: bool = True) -> bool:
    """Return whether `path` looks like an annotation file.

    Predictions and the lists of ``label --export`` count only if `or_results`. Formats that a log could
    match count only if `or_generic`.
    """
    path = Path(path)
    try:
        if not path.is_file():
            return False
        head = read_head(path, _HEAD_BYTES)
        if head.startswith(xlsx.ZIP_MAGIC):
            tables = list(xlsx.read_sheets(path).values())
        else:
            text = decode_head(head, len(head) < _HEAD_BYTES)[0]
            if _find_document_reader(path, text):
                return True
            tables = [_parse_label_table(text)]
    except EthotagError, OSError:
        return _has_extension(path, ".boris") or _has_extension(path, ".eaf")
    readers = ((table, _find_table_reader(table, _DEFAULTS)) for table in tables)
    label_tables = (
        table for table, reader in readers if reader and (or_generic or reader.format not in _GENERIC_FORMATS)
    )
    return any(or_results or not bout_table.is_result_header(table.rows[0].cells) for table in label_tables)


def _find_reader(path: Path, settings: AnnotationSettings) -> _AnnotationReader:
    magic = read_head(path, 4)
    if magic == xlsx.ZIP_MAGIC:
        return _find_sheet_reader(path, settings)
    if magic == xlsx.XLS_MAGIC:
        raise EthotagError(
            "this is an old .xls workbook, or one with a password",
            "Save it as .xlsx or CSV",
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    text = read_text(path)
    if not text.strip():
        raise EthotagError("the file is empty", "Export the labels again", code=ErrorCode.NO_DATA)
    reader = _find_document_reader(path, text)
    if reader:
        return reader
    table = _parse_label_table(text)
    _check_quotes_closed(table, text)
    return _find_table_reader(table, settings) or _raise_unrecognised_table(table, settings)


def _parse_label_table(text: str) -> Table:
    """Parse `text`. The rows of a BORIS CSV export list videos with ";" and "|", which are not separators."""
    table = parse_table(text)
    if table.separator in ";|" and any(
        map(boris.is_export_header, (row.split(",") for row in text[:_HEAD_BYTES].splitlines()))
    ):
        return parse_table(text, ",")
    return table


def _has_extension(path: Path, suffix: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffix)


def _find_document_reader(path: Path, text: str) -> _AnnotationReader | None:
    """Detect BORIS and ELAN. The extension also counts, so that a corrupt file gets that format's error."""
    first_character = text.lstrip()[:1]
    if boris.is_project(text) or (first_character == "{" and _has_extension(path, ".boris")):
        return _AnnotationReader("BORIS project", partial(boris.read_project, text))
    if elan.is_document(text) or (first_character == "<" and _has_extension(path, ".eaf")):
        return _AnnotationReader("ELAN", partial(elan.read_document, text))
    return None


def _find_table_reader(table: Table, settings: AnnotationSettings) -> _AnnotationReader | None:
    table_formats = [
        ("BORIS aggregated events", boris.is_aggregated_header, boris.read_aggregated),
        ("BORIS tabular events", boris.is_tabular_header, boris.read_tabular),
        ("Observer XT", observer.is_header, observer.read_events),
        ("CowLog", cowlog.is_header, cowlog.read_codes),
        ("ELAN text", elan_text.is_header, elan_text.read_tier_columns),
        (
            "table",
            lambda names: bool(bout_table.find_columns(names, settings.columns)),
            bout_table.read_bouts,
        ),
    ]
    for name, is_header, read in table_formats[-1:] if settings.columns else table_formats:
        header_index = table.find_header(is_header)
        if header_index is not None:
            return _AnnotationReader(name, partial(read, table, header_index))
    if settings.columns:
        return None
    for name, find_header, read in (
        ("BORIS binary table", time_steps.find_binary_header, time_steps.read_binary_table),
        ("Solomon Coder", time_steps.find_solomon_header, time_steps.read_solomon_sheet),
    ):
        header_index = find_header(table)
        if header_index is not None:
            return _AnnotationReader(name, partial(read, table, header_index))
    if audacity.is_label_track(table):
        return _AnnotationReader("Audacity labels", partial(audacity.read_labels, table))
    layout = elan_text.find_row_layout(table)
    return _AnnotationReader("ELAN text", partial(elan_text.read_rows, table, layout)) if layout else None


def _find_sheet_reader(path: Path, settings: AnnotationSettings) -> _AnnotationReader:
    sheets = xlsx.read_sheets(path)
    names = [resolve_name("sheet", settings.sheet, sheets)] if settings.sheet else list(sheets)
    readers = {name: reader for name in names if (reader := _find_table_reader(sheets[name], settings))}
    if len(readers) > 1:
        raise EthotagError(
            f"several sheets hold labels: {format_list(map(repr, readers))}",
            "Choose one with sheet",
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    if not readers:
        _raise_unrecognised_table(
            Table([row for name in names for row in sheets[name].rows], "", None), settings
        )
    return readers.popitem()[1]


def _check_quotes_closed(table: Table, text: str) -> None:
    """Reject an unclosed quotation mark, which would turn all later rows into one cell."""
    last_row = table.rows[-1] if table.rows else None
    if last_row and text.count('"') % 2 and any(len(cell.splitlines()) > 1 for cell in last_row.cells):
        raise EthotagError(
            "a quotation mark is never closed",
            "Remove it",
            location=f"line {last_row.line}",
            code=ErrorCode.CORRUPT_DATA,
        )


def _raise_unrecognised_table(table: Table, settings: AnnotationSettings) -> NoReturn:
    rows = [[cell for cell in row.cells if cell] for row in table.rows[:MAX_TITLE_ROWS]]
    column_names = format_list(repr(cell[:30]) for cell in max(rows, key=len, default=[]))
    configured_names = format_list(repr(name) for name in settings.columns.values() if name)
    detail = f" (looking for {configured_names})" if settings.columns else ""
    raise EthotagError(
        f"not a BORIS, ELAN, Observer XT, Solomon Coder, CowLog or Audacity file,"
        f" and no columns for start, end and label{detail} among {column_names}",
        'Name them in the study, as in columns = { start = "From", end = "To", label = "Activity" }',
        code=ErrorCode.MISSING_COLUMN,
    )
