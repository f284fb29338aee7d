"""Converts stored results to output tables. A gateway's database and a collection journal share it."""

import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ethotag.host.output.tables import Columns, TextColumn
from ethotag.host.parsing.prediction_columns import MODEL_COLUMN
from ethotag.host.predictions.schema import make_prediction_columns
from ethotag.host.uplink.totals_table import make_totals_columns

type RowKind = Literal["windows", "totals"]

_BATCH_ROWS = 20_000
_FIELDS_BY_KIND: dict[RowKind, tuple[str, ...]] = {
    "windows": ("source", "start_s", "end_s", "label", "confidence", "novelty"),
    "totals": ("source", "start_s", "end_s", "label", "seconds", "missing", "payload"),
}


class ResultFile(NamedTuple):
    path: Path
    row_count: int


def get_kind_path(output: Path, kind: RowKind, primary_kind: RowKind) -> Path:
    """Return `output` for `primary_kind`, and a file beside it for the other kind."""
    return output if kind == primary_kind else output.with_stem(f"{output.stem}-{kind}")


class ResultSelection:
    """The results whose rowid is above `after_rowid` when this is created. Methods raise `sqlite3` errors.

    Attributes:
        last_rowid: The rowid of the last result, or `after_rowid` if there is none.
        kinds: The kinds of which there is at least one result.
    """

    def __init__(self, database: sqlite3.Connection, after_rowid: int = 0) -> None:
        self._database, self._after_rowid = database, after_rowid
        (max_rowid,) = database.execute("SELECT max(rowid) FROM windows").fetchone()
        self.last_rowid: int = max(max_rowid or 0, after_rowid)
        self._stored_fields = {row[1] for row in database.execute("PRAGMA table_info(windows)")}
        cursor = database.execute("SELECT * FROM sources")
        names = [name for name, *_ in cursor.description]
        self._sources = {row[0]: dict(zip(names, row, strict=True)) for row in cursor}
        self.kinds = [kind for kind in _FIELDS_BY_KIND if self._select_rows(kind, "1").fetchone()]

    def _format_field(self, name: str) -> str:
        return name if name in self._stored_fields else "NULL"  # Format version 1 has fewer fields.

    def _select_rows(self, kind: RowKind, expressions: str, suffix: str = "") -> sqlite3.Cursor:
        return self._database.execute(
            f"SELECT {expressions} FROM windows NOT INDEXED WHERE rowid > ? AND rowid <= ? "
            f"AND ({self._format_field('seconds')} IS NULL) = ? {suffix}",
            (self._after_rowid, self.last_rowid, kind == "windows"),
        )

    def count_rows(self, kind: RowKind) -> int:
        return int(self._select_rows(kind, "count(*)").fetchone()[0]) if kind in self.kinds else 0

    def _has_several_models(self) -> bool:
        sources = self._select_rows("windows", "DISTINCT source")
        return len({self._sources[source]["model"] for (source,) in sources}) > 1

    def iter_batches(self, kind: RowKind, detail_columns: Sequence[str]) -> Iterator[Columns]:
        """Yield at least one batch of the table of `kind`, with the additional `detail_columns`."""
        # Without the column, `report` could not detect results of several models.
        if kind == "windows" and not detail_columns and self._has_several_models():
            detail_columns = (MODEL_COLUMN,)
        fields = _FIELDS_BY_KIND[kind] + (("number",) if "id" in detail_columns else ())
        cursor = self._select_rows(kind, ", ".join(map(self._format_field, fields)), "ORDER BY rowid")
        while True:
            rows = cursor.fetchmany(_BATCH_ROWS)
            cells = {name: [row[index] for row in rows] for index, name in enumerate(fields)}
            yield self._build_columns(kind, cells, detail_columns)
            if len(rows) < _BATCH_ROWS:
                return

    def _build_columns(
        self, kind: RowKind, cells: dict[str, list[Any]], detail_columns: Sequence[str]
    ) -> Columns:
        sources, source_codes = np.unique(np.array(cells["source"], np.int64), return_inverse=True)

        def encode_text(name: str) -> TextColumn:
            if name == "id":
                keys = zip(cells["source"], cells["number"], strict=True)
                return TextColumn.from_strings(
                    [f"{self._sources[key]['run']}-{number}" for key, number in keys]
                )
            if name not in cells:
                return TextColumn([self._sources[source][name] for source in sources.tolist()], source_codes)
            codes = {text: code for code, text in enumerate(dict.fromkeys(cells[name]))}
            return TextColumn(list(codes), np.fromiter(map(codes.__getitem__, cells[name]), np.int32))

        start_s, end_s = np.array(cells["start_s"], float), np.array(cells["end_s"], float)
        details = {name: encode_text(name) for name in detail_columns}
        if kind == "totals":
            return {
                **make_totals_columns(start_s, end_s, np.array(cells["seconds"], float), encode_text),
                **details,
            }
        return make_prediction_columns(
            start_s=start_s,
            end_s=end_s,
            animal=encode_text("animal"),
            label=encode_text("label"),
            confidence=np.array(cells["confidence"], float),
            novelty=np.array(cells["novelty"], float),
            extra_columns=details,
        )
