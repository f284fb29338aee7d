"""The tables of a gateway's result database.

A result is a window's label, or one row of an uplink collar's totals. Both kinds share the table `windows`,
and therefore one sequence of ids, one set of cursors and one size limit.
"""

import sqlite3
from typing import NamedTuple

from ethotag.host.gateway.results.decoding_state import DECODING_TABLES

FORMAT_VERSION = 2
_RESULTS_VIEW = """
CREATE VIEW IF NOT EXISTS results AS
    SELECT number, run || '-' || number AS id, start_s, end_s, animal, label, confidence, device, model,
        novelty, seconds, missing, payload
    FROM windows JOIN sources USING (source);
"""
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sources (
    source INTEGER PRIMARY KEY, run TEXT, animal TEXT, device TEXT, model TEXT,
    UNIQUE (run, animal, device, model)
);
CREATE TABLE IF NOT EXISTS windows (
    number INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER, start_s REAL, end_s REAL, label TEXT,
    confidence REAL, novelty REAL, seconds REAL, missing TEXT, payload TEXT
);
CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER);
{DECODING_TABLES}
{_RESULTS_VIEW}
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
MIGRATION_FROM_VERSION_1 = f"""
BEGIN IMMEDIATE;
DROP VIEW results;
ALTER TABLE windows ADD COLUMN novelty REAL;
ALTER TABLE windows ADD COLUMN seconds REAL;
ALTER TABLE windows ADD COLUMN missing TEXT;
ALTER TABLE windows ADD COLUMN payload TEXT;
{DECODING_TABLES}
{_RESULTS_VIEW}
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class ResultRow(NamedTuple):
    """A window has `confidence` and local times. A total has `seconds`, `missing`, `payload` and UTC."""

    number: int
    id: str
    start_s: float
    end_s: float
    animal: str
    label: str
    confidence: float | None
    device: str
    model: str
    novelty: float | None = None
    seconds: float | None = None
    missing: str | None = None
    payload: str | None = None


def insert_source(database: sqlite3.Connection, key: tuple[str, str, str, str]) -> int:
    """Return the source with the run, animal, device and model in `key`. It is inserted if it is new."""
    query = "SELECT source FROM sources WHERE (run, animal, device, model) = (?, ?, ?, ?)"
    insertion = "INSERT INTO sources (run, animal, device, model) VALUES (?, ?, ?, ?)"
    row = database.execute(query, key).fetchone()
    return int(row[0] if row else database.execute(insertion, key).lastrowid or 0)
