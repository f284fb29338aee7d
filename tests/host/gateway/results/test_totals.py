"""Uplink totals share the storage, pruning and delivery of windows. They are synthetic."""

import asyncio
import json
from contextlib import closing

from ethotag.edge.errors import ErrorCode
from ethotag.host import collect_results, export_results
from ethotag.host.gateway.results.totals_writer import TotalsWriter
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.uplink.events import UnknownPayload

from ....errors import expect_error
from ..helpers import (
    Listener,
    make_gateway,
    make_totals_rows,
    make_trusting_gateway,
    read_column,
    read_results,
    run_broker_session,
    store_results,
    store_totals,
    wait_until,
)


def test_collect_over_mqtt_with_both_kinds_writes_two_reportable_files(cli, broker, key, model, tmp_path):
    gateway, output = make_trusting_gateway(key, tmp_path / "barn", broker.url), tmp_path / "barn.parquet"
    for first_index in 0, 300:
        store_totals(gateway, make_totals_rows(model, 300, first_index=first_index))
        store_results(gateway, model, 10, first_index=first_index)
    with closing(Listener(broker)) as listener, run_broker_session(gateway):
        wait_until(lambda: len(listener.get_results()) == 20)
        result = cli("gateway", "collect", f"{broker.url}/barn", "-o", output, "--key", key, "--json")
    assert result["files"] == {"windows": str(output), "totals": str(tmp_path / "barn-totals.parquet")}
    assert (result["windows"], result["totals"], result["gateways"][0]["new_totals"]) == (20, 600, 600)
    assert gateway.read_status().results.undelivered == 0
    for kind, expected_s in ("windows", 40), ("totals", 36_000):
        report = cli("report", model.path, result["files"][kind], "-o", tmp_path / kind, "--json")
        assert report["recorded_s"] == expected_s
    published = json.loads(listener.get_payloads("results")[0])["totals"][0]
    assert (published["start"], published["label"], published["seconds"]) == (
        "2025-05-12T00:00:00Z",
        "lying",
        60,
    )


def test_totals_at_size_limit_are_pruned_only_after_collection(model, tmp_path):
    gateway, output = make_gateway(tmp_path / "barn"), tmp_path / "out.csv"
    rows = make_totals_rows(model, 3010)
    store_totals(gateway, rows[:3000])
    with expect_error(ErrorCode.DISK_FULL):
        store_totals(gateway, rows[3000:], max_bytes=100_000)
    assert collect_results(gateway.folder, output).totals == 3000
    store_totals(gateway, rows[3000:], max_bytes=100_000)
    assert 10 < len(read_results(gateway)) < 3000
    assert collect_results(gateway.folder, output).gateways[0].new_totals == 10
    assert len(set(read_column(output, "start"))) == len(read_column(output, "start")) == 3010


def test_collect_with_windows_after_totals_keeps_kind_of_output(model, tmp_path):
    gateway, output = make_gateway(tmp_path / "barn"), tmp_path / "out.csv"
    assert collect_results(gateway.folder, output).files == {"windows": str(output)}
    store_totals(gateway, make_totals_rows(model, 2))
    assert collect_results(gateway.folder, output).files == {"totals": str(output)}
    store_results(gateway, model, 3)
    windows_path = tmp_path / "out-windows.csv"
    windows_path.write_text("notes")
    with expect_error(ErrorCode.OUTPUT_EXISTS, "out-windows.csv"):
        collect_results(gateway.folder, output)
    assert (windows_path.read_text(), gateway.read_status().results.undelivered) == ("notes", 3)
    windows_path.unlink()
    collect_results(gateway.folder, output, details=True)
    assert (read_column(output, "gateway"), read_column(output, "seconds")) == (["barn"] * 2, ["60"] * 2)
    assert read_column(windows_path, "id") == [row.id for row in read_results(gateway)[2:]]


def test_export_with_sampling_collar_writes_totals_to_second_file(model, tmp_path):
    gateway = make_gateway(tmp_path / "barn", collars=["lines:/offline", "beacon:E7:00:00:00:00:01"])
    store_totals(gateway, make_totals_rows(model, 2))
    (tmp_path / "a-totals.csv").write_text("notes")
    with expect_error(ErrorCode.OUTPUT_EXISTS, "a-totals.csv"):
        export_results(gateway.folder, tmp_path / "a.csv")
    assert not (tmp_path / "a.csv").exists()
    assert export_results(gateway.folder, tmp_path / "b.csv", new=True) == 2
    assert read_column(tmp_path / "b.csv", "confidence") == []
    assert read_column(tmp_path / "b-totals.csv", "seconds") == ["60"] * 2


def test_totals_writer_with_full_store_retries_and_counts_overflow_as_dropped(model, tmp_path):
    gateway = make_gateway(tmp_path / "barn")
    store_results(gateway, model, 3000)
    with closing(ResultWriter(gateway.folder, 120_000)) as writer:
        totals = TotalsWriter(gateway.folder, writer)
        for index in range(1000):
            totals.add_event(UnknownPayload("d", "rose", index, index.to_bytes(2)))
        asyncio.run(totals.write_totals(force=True))
        assert "max_results_mb" in totals.alarm
        export_results(gateway.folder, tmp_path / "out.csv")
        asyncio.run(totals.write_totals(force=True))
        writer.write([])
    stored_times_s = [row.start_s for row in read_results(gateway, 3000)]
    assert (totals.alarm, stored_times_s) == (None, list(range(writer.counts.dropped, 1000)))
    assert 0 < len(stored_times_s) < 1000


def test_writer_with_totals_after_windows_reports_end_of_last_window(model, tmp_path):
    gateway = make_gateway(tmp_path)
    store_results(gateway, model, 3)
    store_totals(gateway, make_totals_rows(model, 1))  # Their UTC times must not reach the clock alarm.
    with closing(ResultWriter(tmp_path, 1e6)) as writer:
        writer.write([])
        assert writer.last_end_s == 6
