"""Exports a gateway's results: windows in the table format of `predict`, and uplink totals in their own."""

from collections.abc import Collection
from contextlib import closing
from os import PathLike
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.results.selection import ResultFile, RowKind, get_kind_path
from ethotag.host.gateway.results.sqlite_errors import translate_sqlite_errors
from ethotag.host.gateway.results.store import FILE_NAME, ResultStore
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.output.paths import OutputPath
from ethotag.host.output.tables import write_table
from ethotag.host.parsing.prediction_columns import MODEL_COLUMN
from ethotag.host.uplink.address import is_uplink_address


def export_results(
    folder: str | PathLike[str], output: OutputPath, *, new: bool = False, details: bool = False
) -> int:
    """Write a gateway's stored results to a new file. Exported results may be pruned afterwards.

    Args:
        folder: The gateway directory.
        output: A ``.csv`` or ``.parquet`` file. An existing file is never replaced, because it may be the
            only copy of pruned results. If the gateway has both sampling collars and ``beacon:`` or
            ``lorawan:`` collars, their totals go in a second file, with ``-totals`` appended to the stem.
        new: Write only the results that no earlier export contains.
        details: Add the columns ``id``, ``device`` and ``model``. Results of several models always get
            ``model``.

    Returns:
        The number of results written.

    Raises:
        EthotagError: `output` exists, or the gateway has no result database.
    """
    files = write_export_files(Gateway(folder), Path(output), new, details)
    return sum(file.row_count for file in files.values())


def write_export_files(gateway: Gateway, output: Path, new: bool, details: bool) -> dict[RowKind, ResultFile]:
    """Export as `export_results` does, and return the files."""
    _check_output_is_new(output)
    if not (gateway.folder / FILE_NAME).exists():
        raise EthotagError(
            "there are no results yet",
            "Start the service with `ethotag gateway run`",
            gateway.folder,
            code=ErrorCode.NO_DATA,
        )
    with closing(ResultStore(gateway.folder)) as store, translate_sqlite_errors(store.path):
        selection = store.select_results(store.get_cursor("exported") if new else 0)
        primary_kind = _choose_primary_kind(selection.kinds, gateway.settings.collars)
        paths = {kind: get_kind_path(output, kind, primary_kind) for kind in (primary_kind, *selection.kinds)}
        for path in paths.values():
            _check_output_is_new(path)
        detail_columns = ("id", "device", MODEL_COLUMN) if details else ()
        files = {
            kind: ResultFile(path, write_table(path, selection.iter_batches(kind, detail_columns)))
            for kind, path in paths.items()
        }
        try:
            store.advance_cursor("exported", selection.last_rowid)
        except EthotagError as error:  # An export must succeed on a full disk.
            message = f"The export is complete, but its results still count as unexported. {error}"
            emit_warning("export_cursor_not_saved", message)
    return files


def _check_output_is_new(path: Path) -> None:
    if path.exists():
        raise EthotagError(
            "output exists, and may be the only copy of pruned results",
            "Choose another output path",
            path,
            code=ErrorCode.OUTPUT_EXISTS,
        )


def _choose_primary_kind(kinds: Collection[RowKind], collars: Collection[str]) -> RowKind:
    """Consider `collars` too, so that a file's columns do not depend on which collars were in range."""
    if "windows" in kinds or not all(map(is_uplink_address, collars)):
        return "windows"
    return "totals" if kinds or collars else "windows"
