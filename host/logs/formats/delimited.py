"""CSV and TSV logs with or without a header, including the vendors' exports in `tabular.profiles`."""

from statistics import mode

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import CHANNELS
from ethotag.host.logs.log_format import LogFile, LogFormat
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.settings import ALL_SETTINGS, NO_SETTINGS, LogSettings, format_setting_hint
from ethotag.host.logs.tabular.burst_tables import open_packed_bursts, open_wide_bursts
from ethotag.host.logs.tabular.profiles import find_profile, normalize_banner
from ethotag.host.logs.tabular.table import open_table
from ethotag.host.logs.tabular.text_layout import detect_layout, get_filled_width
from ethotag.host.logs.tabular.text_table import TextTable
from ethotag.host.parsing.tables import (
    find_table_decimal,
)


def _check_layout(table: TextTable) -> None:
    """Reject a header that has no rows, or fewer names than the rows have cells."""
    if not table.rows:
        raise EthotagError(
            "there is a header but no samples", "Check that it is the right file", code=ErrorCode.NO_DATA
        )
    named_column_count = max((column + 1 for column, name in enumerate(table.names) if name), default=0)
    if named_column_count and mode(map(get_filled_width, table.rows)) > named_column_count:
        raise EthotagError(
            f"the rows have more cells than the {named_column_count} that the header names",
            "Name every column, and do not use a comma both as decimal mark and as separator",
            location=f"line {table.rows[0].line}",
            code=ErrorCode.CORRUPT_DATA,
        )


def _has_samples(file: LogFile) -> bool:
    assert file.decoded_head
    profile = find_profile(file.decoded_head.text)
    if profile and (profile.column_names or profile.find_refusal(normalize_banner(file.decoded_head.text))):
        return True  # Opening it reports what is missing.
    table = detect_layout(file, NO_SETTINGS)
    return table is not None and table.has_samples()


def _open_recordings(file: LogFile, settings: LogSettings) -> list[Recording]:
    table = detect_layout(file, settings)
    if table is None:
        return []
    if not settings.columns and not table.has_samples():
        hint = format_setting_hint("columns", "ax=NAME,ay=NAME,az=NAME")
        raise EthotagError(
            "the table does not look like a log of acceleration",
            f"If it is one, name its columns with {hint}",
            code=ErrorCode.MISSING_COLUMN,
        )
    _check_layout(table)
    if "burst" in table.declarations.columns and settings.columns.keys().isdisjoint(CHANNELS):
        table.decimal = find_table_decimal((row.cells for row in table.rows), table.separator)
        return open_packed_bursts(table, settings)
    if burst_columns := table.find_burst_columns(settings):
        return open_wide_bursts(table, burst_columns, settings)
    return open_table(table, settings)


FORMAT = LogFormat(
    name="CSV or TSV",
    detect=lambda file: file.decoded_head is not None,
    open=_open_recordings,
    supported_settings=ALL_SETTINGS,
    has_samples=_has_samples,
)
