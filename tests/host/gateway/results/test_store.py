import sys
from contextlib import closing, contextmanager

import pytest

from ethotag.edge.deployment.slots import make_file_lock
from ethotag.edge.errors import ErrorCode
from ethotag.host.gateway.result_export import export_results
from ethotag.host.gateway.results.store import ResultStore
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.jobs.diagnostics import collect_diagnostics

from ....errors import expect_error
from ..helpers import make_behaviour_events, make_gateway, read_results


def test_writer_at_size_limit_prunes_only_delivered_results(model, tmp_path):
    gateway = make_gateway(tmp_path)
    with closing(ResultWriter(tmp_path, 100_000)) as writer:
        for _ in range(60):
            writer.write(make_behaviour_events(model, 100))
        stored_count = len(read_results(gateway))
        assert "not being stored" in writer.alarm
        assert (read_results(gateway)[0].number, writer.counts.dropped) == (1, 6000 - stored_count)

        with closing(ResultStore(tmp_path)) as store:
            store.advance_cursor("sent", stored_count)
            store.advance_cursor("acknowledged", 700)
        for _ in range(30):
            writer.write(make_behaviour_events(model, 100))
        assert read_results(gateway)[0].number == 701
        assert writer.alarm

        assert (
            export_results(tmp_path, tmp_path / "all.csv") == len(read_results(gateway)) > stored_count - 700
        )
        writer.write(make_behaviour_events(model, 100))
        assert writer.alarm is None
    assert export_results(tmp_path, tmp_path / "new.parquet", new=True) == 100
    assert export_results(tmp_path, tmp_path / "none.csv", new=True) == 0
    assert (tmp_path / "results.sqlite").stat().st_size <= 100_000


def test_writer_backlog_near_limit_raises_alarm_before_dropping(model, tmp_path):
    with closing(ResultWriter(tmp_path, 200_000)) as writer:
        while not writer.backlog_alarm:
            writer.write(make_behaviour_events(model, 20))
            assert writer.counts.dropped == 0
        assert writer.counts.stored > 2000
        with writer.acquire_store() as store:
            store.advance_cursor("acknowledged", writer.counts.stored)
        writer.write([])
        assert writer.backlog_alarm is None


def test_store_write_while_other_writer_holds_lock_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("ethotag.host.gateway.results.store._LOCK_TIMEOUT_S", 0)
    with closing(ResultStore(tmp_path)) as store:
        with make_file_lock(tmp_path / "results.lock", 0), expect_error(ErrorCode.RESOURCE_BUSY):
            store.advance_cursor("exported", 1)
        assert store.get_cursor("exported") == 0


def test_export_writes_prediction_table_and_never_overwrites(cli, model, tmp_path):
    make_gateway(tmp_path)
    with closing(ResultWriter(tmp_path, 1e6)) as writer:
        writer.write(make_behaviour_events(model, 1, animal="=cow"))
    cli("gateway", "export", tmp_path, "-o", tmp_path / "out.csv")
    assert (
        cli("gateway", "export", tmp_path, "-o", tmp_path / "out.csv", status=1).error.code
        == ErrorCode.OUTPUT_EXISTS
    )
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "start,end,animal,label,confidence,novelty",
        '1970-01-01 00:00:00.000000,1970-01-01 00:00:02.000000,"\'=cow","lying",0.75,',
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="moves an open file")
def test_writer_deleted_database_is_recreated(model, tmp_path):
    gateway = make_gateway(tmp_path)
    with closing(ResultWriter(tmp_path, 1e6)) as writer:
        writer.write(make_behaviour_events(model, 3))
        for path in tmp_path.glob("results.sqlite*"):
            path.unlink()
        writer.write(make_behaviour_events(model, 2))
    assert len(read_results(gateway)) == 2


def test_writer_corrupt_database_is_quarantined(model, tmp_path):
    gateway = make_gateway(tmp_path)
    (tmp_path / "results.sqlite").write_bytes(b"torn" * 1000)
    with closing(ResultWriter(tmp_path, 1e6)) as writer:
        writer.write(make_behaviour_events(model, 3))
    assert len(read_results(gateway)) == 3
    assert next(tmp_path.glob("damaged-*.sqlite")).read_bytes() == b"torn" * 1000
    assert "damaged-" in gateway.status()["alarms"][0]


@contextmanager
def simulate_full_disk(directory):
    """Prevent the write-ahead log from growing, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((directory / "results.sqlite-wal").stat().st_size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_writer_full_disk_counts_dropped_results(model, tmp_path):
    with closing(ResultWriter(tmp_path, 1e6)) as writer:
        writer.write(make_behaviour_events(model, 3))
        with simulate_full_disk(tmp_path):
            writer.write(make_behaviour_events(model, 2))
            writer.write(make_behaviour_events(model, 2))
        assert (writer.counts.stored, writer.counts.dropped) == (3, 4)
        writer.write(make_behaviour_events(model, 1))
        writer.write(make_behaviour_events(model, 1))
        assert (writer.counts.stored, writer.counts.dropped) == (5, 4)


def test_export_full_disk_succeeds_with_warning(model, tmp_path):
    gateway = make_gateway(tmp_path)
    with closing(ResultWriter(tmp_path, 1e6)) as writer:
        writer.write(make_behaviour_events(model, 3))
        with simulate_full_disk(tmp_path), collect_diagnostics() as diagnostics:
            assert export_results(tmp_path, tmp_path / "out.csv") == 3
    assert [diagnostic.code for diagnostic in diagnostics] == ["export_cursor_not_saved"]
    assert gateway.status()["results"]["unexported"] == 3
