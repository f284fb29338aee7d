"""`gateway collect` through a real broker and on directories. Results are synthetic."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ethotag.edge.deployment.signing import make_key
from ethotag.edge.errors import ErrorCode
from ethotag.host import collect_results
from ethotag.host.gateway.remote.journal import CollectionJournal
from ethotag.host.gateway.remote.mqtt_channel import choose_batch_rows
from ethotag.host.gateway.results.writer import ResultWriter

from ....errors import expect_error
from ..helpers import (
    TIMEOUT_S,
    Broker,
    Listener,
    count_sent_results,
    make_behaviour_events,
    make_gateway,
    make_service_process,
    make_trusting_gateway,
    read_column,
    read_results,
    run_broker_session,
    run_interrupting_proxy,
    simulate_collars,
    store_results,
    wait_for_model_result,
    wait_until,
)

# Syncing is disabled only for speed: it does not affect what a killed process leaves behind.
ONE_RESULT_PER_MESSAGE_SCRIPT = """
from ethotag.cli.main import main
from ethotag.host.gateway.results import store
from ethotag.host.gateway.service import broker_session
broker_session._BATCH_ROWS, store._PRAGMAS = 1, "PRAGMA synchronous = OFF"
main()
"""


def get_undelivered_count(gateway):
    return gateway.status()["results"]["undelivered"]


@pytest.mark.skipif(sys.platform != "linux", reason="gateways run Linux")
def test_collect_after_absence_broker_loss_and_kill_is_exactly_once(cli, broker, key, model, cow, tmp_path):
    output = tmp_path / "out.csv"
    command = ("gateway", "collect", f"{broker.url}/north", "-o", output, "--key", key, "--details", "--json")
    with simulate_collars("tsnd151", cow, 1, ",rate=25", speed=10) as addresses:
        gateway = make_trusting_gateway(
            key, tmp_path / "barn", broker.url, groups=["north"], collars=addresses
        )
        gateway.slots.activate_model(model.content, 0, "")
        with make_service_process(gateway, ("-c", ONE_RESULT_PER_MESSAGE_SCRIPT)) as service:
            wait_for_model_result(gateway, model.sha256)
            first_count = cli(*command)["windows"]
            # This absent subscriber makes the broker accept every message, and queue only 1,000.
            with closing(Listener(broker, "ethotag/+/results", session_expiry_s=600)):
                store_results(gateway, model, 5000)
            for count in range(500, 5001, 500):  # Each step has its own timeout.
                wait_until(lambda count=count: count_sent_results(gateway) >= first_count + count)
            assert get_undelivered_count(gateway) >= 5000
            broker.stop(signal.SIGKILL)
            service.stop(signal.SIGKILL)
            stored_count = len(read_results(gateway))
            broker.start()
            service.start()
            wait_for_model_result(gateway, model.sha256)
            result = cli(*command)
    assert result["windows"] == first_count + result["gateways"][0]["new_windows"] > stored_count > 5000
    assert read_column(output, "id") == [row.id for row in read_results(gateway)][: result["windows"]]
    assert get_undelivered_count(gateway) == len(read_results(gateway)) - result["windows"]


def test_collect_group_with_dropped_link_and_small_packets_feeds_report(cli, daemon, key, model, tmp_path):
    settings, output = "allow_anonymous true\nmax_packet_size 30000", tmp_path / "out.csv"
    with (
        Broker(daemon("mosquitto"), tmp_path, settings) as broker,
        run_interrupting_proxy(broker, 150_000) as link,
    ):
        a, b = (make_trusting_gateway(key, tmp_path / name, broker.url, groups=["north"]) for name in "ab")
        store_results(a, model, 1200, "daisy")
        store_results(b, model, 700, "rose")
        with closing(Listener(broker)) as listener, run_broker_session(a), run_broker_session(b):
            wait_until(lambda: len(listener.get_results()) == 1900)
            collection = collect_results(f"{link.url}/north", output, key=key)
    assert len(link.byte_counts) == 2
    assert [(each.gateway, each.new_windows, each.error) for each in collection.gateways] == [
        ("a", 1200, None),
        ("b", 700, None),
    ]
    assert output.read_text().startswith("start,end,animal,label,confidence,novelty\n")
    assert len(set(zip(read_column(output, "animal"), read_column(output, "start"), strict=True))) == 1900
    assert get_undelivered_count(a) == get_undelivered_count(b) == 0
    assert cli("report", model.path, output, "-o", tmp_path / "report", "--json")["failures"] == []


def test_collect_gateway_restart_during_request_is_retransmitted(broker, key, model, tmp_path):
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url)
    store_results(gateway, model, 10)
    with closing(Listener(broker)) as listener, ThreadPoolExecutor(1) as executor:
        with run_broker_session(gateway):
            wait_until(lambda: listener.get_payloads("health"))
        future = executor.submit(collect_results, f"{broker.url}/barn", tmp_path / "out.csv", key=key)
        wait_until(lambda: listener.get_payloads("request"))
        with run_broker_session(gateway):
            assert future.result(TIMEOUT_S).windows == 10


def test_collect_untrusted_key_or_changed_identity_collects_nothing(cli, broker, key, model, tmp_path):
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url)
    store_results(gateway, model, 10)
    make_key(tmp_path / "untrusted")
    command = ("gateway", "collect", f"{broker.url}/barn", "-o", tmp_path / "out.csv", "--key")
    with run_broker_session(gateway):
        assert "does not trust" in cli(*command, tmp_path / "untrusted", status=1).stderr
        assert not (tmp_path / "out.csv").exists()
        assert gateway.status()["identity"] in cli(*command, key).stdout
    gateway.public_identity_path.unlink()
    store_results(gateway, model, 5)
    with run_broker_session(gateway):
        wait_until(lambda: "not signed by this gateway" in cli(*command, key, "--wait", 1, status=1).stderr)
    assert (len(read_column(tmp_path / "out.csv", "start")), get_undelivered_count(gateway)) == (10, 5)


@pytest.mark.parametrize(
    ("row_count", "duration_s", "expected_rows"),
    [(500, 0.1, 1000), (8000, 0.1, 8000), (8000, 4, 2000), (500, 20, 500), (125, 0, 500)],
)
def test_choose_batch_rows_targets_one_second_within_limits(row_count, duration_s, expected_rows):
    assert choose_batch_rows(row_count, duration_s) == expected_rows


def test_collect_database_restored_from_backup_skips_no_result(model, tmp_path):
    gateway, output = make_gateway(tmp_path / "barn"), tmp_path / "out.csv"
    store_results(gateway, model, 10)
    shutil.copy(gateway.folder / "results.sqlite", tmp_path / "backup")
    store_results(gateway, model, 20, first_index=10)
    assert collect_results(gateway.folder, output).windows == 30
    shutil.copy(tmp_path / "backup", gateway.folder / "results.sqlite")
    store_results(gateway, model, 25, first_index=30)
    assert collect_results(gateway.folder, output).windows == 55
    assert len(set(read_column(output, "start"))) == 55


def test_collect_pruned_results_are_reported_unless_new(model, tmp_path):
    gateway = make_gateway(tmp_path / "barn")
    store_results(gateway, model, 2000)
    collect_results(gateway.folder, tmp_path / "first.csv")
    with closing(ResultWriter(gateway.folder, 80_000)) as writer:
        writer.write(make_behaviour_events(model, 7, first_index=2000))
    pruned_count = read_results(gateway)[0].number - 1
    assert pruned_count > 0
    for name, new, expected in [
        ("new.csv", True, (7, 0)),
        ("first.csv", False, (7, 0)),
        ("all.parquet", False, (2007 - pruned_count, pruned_count)),
    ]:
        [outcome] = collect_results(gateway.folder, tmp_path / name, new=new).gateways
        assert (outcome.new_windows, outcome.missing_results) == expected


def test_collect_resumed_after_new_without_results_repeats_no_earlier_result(model, tmp_path):
    gateway, output = make_gateway(tmp_path / "barn"), tmp_path / "june.csv"
    store_results(gateway, model, 10)
    collect_results(gateway.folder, tmp_path / "may.csv")
    assert collect_results(gateway.folder, output, new=True).windows == 0
    store_results(gateway, model, 3, first_index=10)
    collection = collect_results(gateway.folder, output)
    assert (collection.windows, collection.gateways[0].missing_results) == (3, 0)


def test_collect_killed_before_output_is_written_acknowledges_nothing_and_resumes(model, tmp_path):
    gateway, output = make_gateway(tmp_path / "barn"), tmp_path / "out.csv"
    store_results(gateway, model, 10)
    script = (
        "import os, sys, ethotag.host.gateway.remote.journal as j; from ethotag.host import collect_results;"
        "j.write_rows = lambda *_: os._exit(9); collect_results(*sys.argv[1:])"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, gateway.folder, output], timeout=TIMEOUT_S).returncode
        == 9
    )
    assert (output.exists(), get_undelivered_count(gateway)) == (False, 10)
    assert collect_results(gateway.folder, output).windows == len(read_column(output, "start")) == 10
    assert get_undelivered_count(gateway) == 0


def test_collect_foreign_edited_or_locked_output_is_refused(model, other_model, tmp_path):
    gateway, output = make_gateway(tmp_path / "barn"), tmp_path / "out.csv"
    store_results(gateway, model, 1)
    for _ in ("foreign", "edited"):
        output.write_text("notes")
        with expect_error(ErrorCode.OUTPUT_EXISTS):
            collect_results(gateway.folder, output)
        assert output.read_text() == "notes"
        output.unlink()
        collect_results(gateway.folder, output)
    with closing(CollectionJournal(output)), expect_error(ErrorCode.RESOURCE_BUSY):
        collect_results(gateway.folder, output)
    store_results(gateway, other_model, 1)
    collect_results(gateway.folder, output)
    assert read_column(output, "model") == [model.sha256, other_model.sha256]
