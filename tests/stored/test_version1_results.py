"""The migration of a version 1 result database."""

import csv
import sqlite3
from contextlib import closing

from ethotag.edge import Result, load_model
from ethotag.host.gateway.result_export import export_results
from ethotag.host.gateway.results.store import ResultStore
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.live.events import Behaviour

STORED_ROW_COUNT = 49


def query_database(directory, query):
    with closing(sqlite3.connect(directory / "results.sqlite")) as database:
        return database.execute(query).fetchall()


def test_export_version1_database_keeps_its_schema(stored):
    assert export_results(stored / "gateway", stored / "out.csv") == STORED_ROW_COUNT
    assert query_database(stored / "gateway", "PRAGMA user_version") == [(1,)]


def test_writer_version1_database_migrates_and_keeps_results_and_cursors(stored, model):
    directory = stored / "gateway"
    old_rows, old_cursors = (
        query_database(directory, f"SELECT * FROM {name}") for name in ("results", "marks")
    )
    event = Behaviour("tag", "cow", Result(0, 2, "unknown", 0, (), 1.00001), load_model(model))
    with closing(ResultStore(directory)) as reader, closing(ResultWriter(directory, 1e6)) as writer:
        assert len(reader.read_rows_after(0, 100)) == STORED_ROW_COUNT
        writer.write([event])
        writer.write([event])
        assert writer.alarm is None
        rows = reader.read_rows_after(0, 100)
    assert rows[:-2] == [(*row, None, None, None, None) for row in old_rows]
    assert query_database(directory, "SELECT * FROM marks") == old_cursors
    assert query_database(directory, "PRAGMA user_version") == [(2,)]

    export_results(directory, stored / "out.csv", details=True)
    with (stored / "out.csv").open(newline="") as file:
        assert [row[-1] for row in csv.reader(file)] == [
            "novelty",
            *[""] * STORED_ROW_COUNT,
            "1.0001",
            "1.0001",
        ]
