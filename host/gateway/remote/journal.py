"""The collector's durable copy of the results, from which its output files are written."""

import hashlib
import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.edge.system.atomic_write import open_atomically
from ethotag.host.gateway.results.schema import ResultRow, insert_source
from ethotag.host.gateway.results.selection import ResultFile, ResultSelection, RowKind, get_kind_path
from ethotag.host.gateway.results.sqlite_errors import translate_sqlite_errors
from ethotag.host.output.paths import check_output_path, has_content
from ethotag.host.output.tables import Columns, is_parquet_path, write_rows
from ethotag.host.parsing.prediction_columns import MODEL_COLUMN

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE sources (
    source INTEGER PRIMARY KEY, gateway TEXT, run TEXT, animal TEXT, device TEXT, model TEXT,
    UNIQUE (run, animal, device, model)
);
CREATE TABLE windows (
    source INTEGER, number INTEGER, start_s REAL, end_s REAL, label TEXT, confidence REAL, novelty REAL,
    seconds REAL, missing TEXT, payload TEXT, UNIQUE (source, number)
);
CREATE TABLE cursors (target TEXT, address TEXT, last_id TEXT, PRIMARY KEY (target, address));
CREATE TABLE outputs (sha256 TEXT PRIMARY KEY, row_count INTEGER, details INTEGER);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_INSERT_RESULT = "INSERT OR IGNORE INTO windows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


def _compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class CollectionJournal:
    """An SQLite file beside `output`. Result ids are unique in it, and one process holds it at a time.

    Methods raise `sqlite3` errors: call them inside `translate_sqlite_errors`.
    """

    def __init__(self, output: Path) -> None:
        self._output, self._is_parquet = check_output_path(output), is_parquet_path(output)
        self.path = output.with_name(f"{output.name}.sqlite")
        if has_content(output) and not self.path.exists():
            raise self._make_output_error(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        with translate_sqlite_errors(self.path):
            self._db = sqlite3.connect(self.path, timeout=0)
            try:
                self._initialize_database()
                self._find_output_record(output)
            except BaseException:
                self._db.close()
                raise

    def _initialize_database(self) -> None:
        self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        table_names = {name for (name,) in self._db.execute("SELECT name FROM sqlite_schema")}
        check_format_version(self._db.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION, self.path)
        if not table_names:
            self._db.executescript(_SCHEMA)
        elif not table_names >= {"sources", "windows", "cursors", "outputs", "settings"}:
            raise EthotagError(
                "this database was not created by `ethotag gateway collect`",
                "Choose another output path",
                self.path,
                code=ErrorCode.OUTPUT_EXISTS,
            )

    def close(self) -> None:
        self._db.close()

    def _make_output_error(self, output: Path) -> EthotagError:
        return EthotagError(
            f"output exists, and does not match a file written from {self.path.name}",
            "Move it, or choose another output path",
            output,
            code=ErrorCode.OUTPUT_EXISTS,
        )

    def _find_output_record(self, output: Path) -> tuple[int, int] | None:
        """Return the row count and `details` flag of `output`, or None if absent. Raise if it was edited."""
        if not has_content(output):
            return None
        query = "SELECT row_count, details FROM outputs WHERE sha256 = ?"
        record = self._db.execute(query, (_compute_file_sha256(output),)).fetchone()
        if not record:
            raise self._make_output_error(output)
        return record[0], record[1]

    def resolve_new_setting(self, new: bool) -> bool:
        """Return whether to skip acknowledged results. `new` persists if the journal is still empty.

        Otherwise a gateway without results in the first run would later repeat those of earlier files.
        """
        if new and not self.count_rows():
            with self._db:
                self._db.execute("REPLACE INTO settings VALUES ('new', 'true')")
        return new or bool(self._db.execute("SELECT 1 FROM settings WHERE name = 'new'").fetchone())

    def read_cursors(self, target: str) -> dict[str, str]:
        """Return the id of the last result received from each address of `target`."""
        return dict(self._db.execute("SELECT address, last_id FROM cursors WHERE target = ?", (target,)))

    def add_rows(self, target: str, address: str, gateway: str, rows: Sequence[ResultRow]) -> tuple[int, int]:
        """Store `rows` and advance the cursor in one transaction. Count the new windows and totals."""

        @cache
        def get_source(run_id: str, animal: str, device: str, model: str) -> int:
            source = insert_source(self._db, (run_id, animal, device, model))
            self._db.execute("UPDATE sources SET gateway = ? WHERE source = ?", (gateway, source))
            return source

        with self._db:
            last_rowid = self.count_rows()
            values = [
                (
                    get_source(row.id.rpartition("-")[0], row.animal, row.device, row.model),
                    row.number,
                    row.start_s,
                    row.end_s,
                    row.label,
                    row.confidence,
                    row.novelty,
                    row.seconds,
                    row.missing,
                    row.payload,
                )
                for row in rows
            ]
            self._db.executemany(_INSERT_RESULT, values)
            self._db.execute("REPLACE INTO cursors VALUES (?, ?, ?)", (target, address, rows[-1].id))
            query = "SELECT count(*) - count(seconds), count(seconds) FROM windows WHERE rowid > ?"
            window_count, total_count = self._db.execute(query, (last_rowid,)).fetchone()
        return window_count, total_count

    def find_previous_number(self, gateway: str, number: int) -> int:
        """Return the highest result number of `gateway` below `number`, or 0."""
        query = (
            "SELECT max((SELECT max(number) FROM windows WHERE source = sources.source AND number < ?)) "
            "FROM sources WHERE gateway = ?"
        )
        return int(self._db.execute(query, (number, gateway)).fetchone()[0] or 0)

    def find_shared_animals(self) -> list[str]:
        """Return the animal names that occur on several gateways."""
        query = "SELECT animal FROM sources GROUP BY animal HAVING count(DISTINCT gateway) > 1"
        return [animal for (animal,) in self._db.execute(query)]

    def count_rows(self) -> int:
        return int(self._db.execute("SELECT max(rowid) FROM windows").fetchone()[0] or 0)

    def write_outputs(self, details: bool) -> dict[RowKind, ResultFile]:
        """Write a file with all results of each kind, and return the files."""
        selection = ResultSelection(self._db)
        primary_kind = self._resolve_primary_kind(selection.kinds)
        files = {
            kind: ResultFile(get_kind_path(self._output, kind, primary_kind), selection.count_rows(kind))
            for kind in dict.fromkeys((primary_kind, *selection.kinds))
        }
        detail_columns = ("gateway", "id", "device", MODEL_COLUMN) if details else ()
        for kind, (path, row_count) in files.items():
            self._write_output(path, selection.iter_batches(kind, detail_columns), (row_count, int(details)))
        return files

    def _resolve_primary_kind(self, kinds: Sequence[RowKind]) -> RowKind:
        """Return the kind of the output file. The first run with results fixes it, preferring windows."""
        if not kinds:
            return "windows"
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO settings VALUES ('primary_kind', ?)", (kinds[0],))
        (kind,) = self._db.execute("SELECT value FROM settings WHERE name = 'primary_kind'").fetchone()
        return "totals" if kind == "totals" else "windows"

    def _write_output(self, path: Path, batches: Iterable[Columns], record: tuple[int, int]) -> None:
        """Replace `path` atomically, unless it already has the row count and `details` flag in `record`."""
        if self._find_output_record(path) == record:
            return

        def record_output(temporary_path: Path) -> None:
            self._find_output_record(path)
            with self._db:  # Before the rename, so that a kill never leaves an unrecognised file.
                values = (_compute_file_sha256(temporary_path), *record)
                self._db.execute("REPLACE INTO outputs VALUES (?, ?, ?)", values)

        with open_atomically(check_output_path(path), before_rename=record_output) as file:
            write_rows(file, batches, self._is_parquet)
