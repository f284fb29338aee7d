"""Writes results to the store, tolerating a full disk and a corrupt database."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.results.decoding_state import DecodingState
from ethotag.host.gateway.results.sqlite_errors import CorruptStoreError
from ethotag.host.gateway.results.store import FILE_NAME, ROW_BYTES, ResultStore
from ethotag.host.gateway.status import ResultCounts
from ethotag.host.live.events import Behaviour
from ethotag.host.uplink.totals_table import TotalsRow

_log = logging.getLogger(__name__)
_BACKLOG_ALARM_FRACTION = 0.8


class ResultWriter:
    """The service's only database connection, which its threads share.

    `write` reports failures in `alarm` instead of raising, so the service still reports health and accepts
    models.
    """

    def __init__(self, directory: Path, max_bytes: float) -> None:
        self.alarm: str | None = None
        self.backlog_alarm: str | None = None
        self.counts: ResultCounts | None = None
        self.last_end_s: float | None = None
        """The end time of the newest window at the time when the store was opened."""
        self.max_batch_rows = int(max_bytes / ROW_BYTES / 2)
        """The largest batch that is sure to fit once all results are delivered."""
        self._directory, self._max_bytes = directory, max_bytes
        self._store: ResultStore | None = None
        self._dropped_count = 0  # Not yet recorded in the store.
        self._lock = threading.RLock()

    @contextmanager
    def acquire_store(self) -> Iterator[ResultStore]:
        """Yield the store for exclusive use. It is reopened if its file was deleted or renamed."""
        with self._lock:
            if not self._store or self._store.is_stale:
                self.close()
                self._store, self.alarm = ResultStore(self._directory), None
                self.last_end_s = self._store.find_last_window_end_s()
            yield self._store

    def write(self, events: Sequence[Behaviour]) -> None:
        """Store `events`, or count them as dropped, and update `counts`."""
        try:
            self._update_store(lambda store: store.add_events(events, self._max_bytes) if events else None)
            if events:
                self.alarm = None
        except (EthotagError, OSError) as error:
            self.alarm, self._dropped_count = str(error), self._dropped_count + len(events)
        with self._lock, suppress(EthotagError):
            if self._store:
                counts = self._store.count_results()
                self.counts = replace(counts, dropped=counts.dropped + self._dropped_count)
                self._update_backlog_alarm(counts, self._store.get_used_bytes())
                if self._dropped_count:  # Last, because this write also fails on a full disk.
                    self._store.advance_cursor("dropped", self.counts.dropped)
                    self._dropped_count = 0

    def write_totals(self, rows: Sequence[TotalsRow], state: DecodingState) -> None:
        """Store `rows` and `state`, or raise so that the caller can retry."""
        self._update_store(lambda store: store.add_totals(rows, state, self._max_bytes))

    def count_dropped_rows(self, row_count: int) -> None:
        """Add `row_count` to the dropped results. It must not run concurrently with `write`."""
        self._dropped_count += row_count

    def _update_backlog_alarm(self, counts: ResultCounts, used_bytes: int) -> None:
        self.backlog_alarm = None
        undelivered_bytes = used_bytes * (counts.undelivered or 0) / max(counts.stored, 1)
        if undelivered_bytes > _BACKLOG_ALARM_FRACTION * self._max_bytes:
            self.backlog_alarm = (
                f"Undelivered results fill over {_BACKLOG_ALARM_FRACTION:.0%} of max_results_mb. "
                "Run `ethotag gateway collect` or `ethotag gateway export`."
            )

    def _update_store(self, update: Callable[[ResultStore], None]) -> None:
        """Apply `update`. If the database is corrupt, quarantine it and apply `update` to a new one."""
        try:
            with self.acquire_store() as store:
                update(store)
        except CorruptStoreError:
            self._quarantine_database()
            with self.acquire_store() as store:
                update(store)

    def _quarantine_database(self) -> None:
        name = f"damaged-{secrets.token_hex(4)}.sqlite"
        with self._lock:
            self.close()
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    (self._directory / f"{FILE_NAME}{suffix}").rename(self._directory / f"{name}{suffix}")
        _log.warning("The result database is corrupt. Renamed it to %s and starting a new one.", name)

    def close(self) -> None:
        with self._lock:
            store, self._store = self._store, None
            if store:
                store.close()
