"""A gateway's results in SQLite. They are ordered by insertion, independently of any clock."""

from __future__ import annotations

import secrets
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ethotag.edge.deployment.slots import make_file_lock
from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.host.gateway.results.decoding_state import (
    DecodingState,
    select_decoding_state,
    upsert_decoding_state,
)
from ethotag.host.gateway.results.schema import (
    FORMAT_VERSION,
    MIGRATION_FROM_VERSION_1,
    SCHEMA,
    ResultRow,
    insert_source,
)
from ethotag.host.gateway.results.sqlite_errors import translate_sqlite_errors
from ethotag.host.gateway.status import ResultCounts

if TYPE_CHECKING:
    from ethotag.host.gateway.results.selection import ResultSelection
    from ethotag.host.live.events import Behaviour
    from ethotag.host.uplink.totals_table import TotalsRow

FILE_NAME = "results.sqlite"
_RESERVE_BYTES = 16 << 20  # Disk space reserved for the journal and for a model rollback.
ROW_BYTES = 200  # An upper estimate.
_PRUNE_BATCH_ROWS = 500
_LOCK_TIMEOUT_S = 30
_RECENT_ROWS = 100_000
_PRAGMAS = "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304"

# The numbers of the last published, exported and acknowledged result, and the count of dropped results.
CursorName = Literal["sent", "exported", "acknowledged", "dropped"]


def is_disk_full(directory: Path) -> bool:
    return shutil.disk_usage(directory).free < _RESERVE_BYTES


def get_corruption_alarms(directory: Path) -> list[str]:
    """Return an alarm for each quarantined database in `directory`."""
    return [
        f"{path.name} is corrupt, and may contain unsent results. Recover it and move it elsewhere."
        for path in sorted(directory.glob("damaged-*.sqlite"))
    ]


class ResultStore:
    """One database connection, for one thread at a time. Several processes may open one directory.

    In SQLite up to 3.51.2, a write that coincides with another connection's checkpoint can corrupt a WAL
    database. Checkpoints run inside commits, so a lock file admits one writer at a time.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        # Result ids include this, so they stay unique when the storage is cloned, restored or erased.
        self._run_id = secrets.token_hex(8)
        with translate_sqlite_errors(self.path):
            self._db = sqlite3.connect(self.path, timeout=30, check_same_thread=False)
            try:
                self._initialize_database()
                self._inode = self.path.stat().st_ino
            except BaseException:
                self.close()
                raise

    def _initialize_database(self) -> None:
        version = self._query_integer("PRAGMA user_version")
        check_format_version(version, FORMAT_VERSION, self.path)
        self._db.executescript(_PRAGMAS)
        if not version:
            with self._write_transaction():
                self._db.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")

    @property
    def is_stale(self) -> bool:
        """Whether the database file was deleted or renamed after this connection was opened."""
        return not self.path.exists() or self.path.stat().st_ino != self._inode

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _write_transaction(self) -> Iterator[None]:
        try:
            lock = make_file_lock(self.path.with_suffix(".lock"), _LOCK_TIMEOUT_S).acquire()
        except TimeoutError:
            raise EthotagError(
                "another process is writing the results",
                "Try again later",
                self.path,
                code=ErrorCode.RESOURCE_BUSY,
            ) from None
        except OSError as error:
            raise EthotagError.from_os_error(error) from error
        with lock, translate_sqlite_errors(self.path), self._db:
            yield

    def _query_integer(self, query: str, *values: object) -> int:
        with translate_sqlite_errors(self.path):
            row = self._db.execute(query, values).fetchone()
        return int(row[0] or 0) if row else 0

    def get_cursor(self, name: CursorName) -> int:
        return self._query_integer("SELECT value FROM marks WHERE name = ?", name)

    def advance_cursor(self, name: CursorName, value: int) -> None:
        """Set the cursor `name` to `value`, unless it is already higher."""
        with self._write_transaction():
            self._db.execute(
                "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = max(value, ?)",
                (name, value, value),
            )

    def find_number(self, result_id: str) -> int | None:
        """Return the number of the result `result_id`, or None if it is pruned or of another database."""
        query = "SELECT number FROM results WHERE number = CAST(? AS INTEGER) AND id = ?"
        return self._query_integer(query, result_id.rpartition("-")[2], result_id) or None

    def advance_cursor_to_result(self, name: CursorName, result_id: str) -> None:
        """Advance the cursor `name` to `result_id`, provided that this database contains that result."""
        number = self.find_number(result_id)
        if number and number > self.get_cursor(name):
            self.advance_cursor(name, number)

    def _get_delivered_number(self) -> int:
        return max(self.get_cursor("acknowledged"), self.get_cursor("exported"))

    def add_events(self, events: Sequence[Behaviour], max_bytes: float) -> None:
        """Store the windows of `events` in one transaction."""
        with self._open_insertion(len(events), max_bytes):
            for event in events:
                result = event.result
                self._db.execute(
                    "INSERT INTO windows (source, start_s, end_s, label, confidence, novelty) "
                    "VALUES (?, ?, ?, ?, ?, ?)",
                    (
                        self._insert_source(event.animal, event.device, event.model.sha256),
                        *(result.start_s, result.end_s, result.label),
                        *(round(result.confidence, 4), event.rounded_novelty),
                    ),
                )

    def add_totals(self, rows: Sequence[TotalsRow], state: DecodingState, max_bytes: float) -> None:
        """Store `rows` and the `state` after them in one transaction, so that no time is counted twice."""
        with self._open_insertion(len(rows), max_bytes):
            upsert_decoding_state(self._db, state)
            for row in rows:
                source = self._insert_source(row.animal, row.device, row.model)
                self._db.execute(
                    "INSERT INTO windows (source, start_s, end_s, label, seconds, missing, payload) "
                    "VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (source, row.start_s, row.end_s, row.label, row.seconds, row.missing, row.payload),
                )

    @contextmanager
    def _open_insertion(self, row_count: int, max_bytes: float) -> Iterator[None]:
        """Prune delivered results, oldest first, until `row_count` rows fit. Then open a transaction."""
        while not self._has_space(row_count * ROW_BYTES, max_bytes):
            if not self._prune_batch():
                raise EthotagError(
                    "results are not being stored, because the disk or max_results_mb is full",
                    "Run `ethotag gateway collect` or `ethotag gateway export`, or free some space",
                    code=ErrorCode.DISK_FULL,
                )
        with self._write_transaction():
            # Only the writer migrates: an export must not change the schema under a running 0.1.0 service.
            if self._query_integer("PRAGMA user_version") == 1:
                self._db.executescript(MIGRATION_FROM_VERSION_1)
            yield

    def _insert_source(self, animal: str, device: str, model_sha256: str) -> int:
        return insert_source(self._db, (self._run_id, animal, device, model_sha256))

    def read_decoding_state(self) -> DecodingState:
        if self._query_integer("PRAGMA user_version") == 1:
            return DecodingState({}, {})
        with translate_sqlite_errors(self.path):
            return select_decoding_state(self._db)

    def get_used_bytes(self) -> int:
        page_count = self._query_integer("PRAGMA page_count") - self._query_integer("PRAGMA freelist_count")
        return page_count * self._query_integer("PRAGMA page_size")

    def _has_space(self, required_bytes: int, max_bytes: float) -> bool:
        reusable_bytes = self._query_integer("PRAGMA freelist_count") * self._query_integer(
            "PRAGMA page_size"
        )
        return self.get_used_bytes() + required_bytes <= max_bytes and (
            reusable_bytes >= required_bytes or not is_disk_full(self.path.parent)
        )

    def _prune_batch(self) -> int:
        """Delete one batch of the oldest acknowledged or exported results, and return the number deleted."""
        last_delivered = self._get_delivered_number()
        last = min(last_delivered, self._query_integer("SELECT min(number) FROM windows") + _PRUNE_BATCH_ROWS)
        with self._write_transaction():
            return self._db.execute("DELETE FROM windows WHERE number <= ?", (last,)).rowcount

    def read_rows_after(self, number: int, limit: int) -> list[ResultRow]:
        """Return up to `limit` results whose number is above `number`."""
        with translate_sqlite_errors(self.path):
            query = "SELECT * FROM results WHERE number > ? ORDER BY number LIMIT ?"
            return [ResultRow(*cells) for cells in self._db.execute(query, (number, limit))]

    def select_results(self, after_number: int) -> ResultSelection:
        """Return the results after `after_number`. Use it inside `translate_sqlite_errors`."""
        from ethotag.host.gateway.results.selection import ResultSelection

        return ResultSelection(self._db, after_number)

    def get_last_number(self) -> int:
        return self._query_integer("SELECT max(number) FROM windows")

    def find_last_window_end_s(self) -> float | None:
        """Return the end of the newest window, or None if only totals were stored recently."""
        query = (
            "SELECT end_s FROM windows WHERE number > ? AND confidence NOT NULL ORDER BY number DESC LIMIT 1"
        )
        with translate_sqlite_errors(self.path):
            row = self._db.execute(query, (self.get_last_number() - _RECENT_ROWS,)).fetchone()
        return float(row[0]) if row else None

    def count_results(self) -> ResultCounts:
        """Compute the counts from the lowest and highest result numbers, which are consecutive."""
        last_number = self.get_last_number()
        pruned_count = max(self._query_integer("SELECT min(number) FROM windows") - 1, 0)
        return ResultCounts(
            stored=last_number - pruned_count,
            unsent=max(last_number - max(self.get_cursor("sent"), pruned_count), 0),
            unexported=max(last_number - max(self.get_cursor("exported"), pruned_count), 0),
            dropped=self.get_cursor("dropped"),
            undelivered=max(last_number - max(self._get_delivered_number(), pruned_count), 0),
        )
