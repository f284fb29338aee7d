"""The real service, in a process of its own, with simulated collars playing a synthetic cow."""

import signal
import sys
from contextlib import closing
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from ethotag.host.gateway.deploy.flash import flash
from ethotag.host.predictions.batch import predict

from ..helpers import (
    TIMEOUT_S,
    Listener,
    count_sent_results,
    make_gateway,
    make_service_process,
    read_results,
    run_ssh_server,
    simulate_collars,
    wait_for_model_result,
    wait_until,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gateways run Linux")


@pytest.fixture
def two_collars(cow):
    with simulate_collars("tsnd151", cow, 2, ",rate=25", speed=10) as addresses:
        yield addresses


def activate_models(gateway, *models):
    """Activate `models` without validation, as if they had been installed on another computer."""
    with gateway.slots.acquire_lock():
        for model in models:
            gateway.slots.activate_model(model.content, 0, "")


def assert_contiguous(rows):
    for animal in {row.animal for row in rows}:
        for before, after in pairwise(row for row in rows if row.animal == animal):
            assert after.start_s == pytest.approx(before.end_s, abs=1e-3)


def test_service_flash_by_each_transport_loses_no_window(
    cli, daemon, broker, key, two_collars, model, other_model, cow, tmp_path
):
    barn = tmp_path / "it's $(a) `barn`; #1"
    gateway = make_gateway(barn, name="barn", collars=two_collars, broker=broker.url)
    cli("gateway", "trust", barn, f"{key}.pub")
    activate_models(gateway, model)
    remote = ("--remote-ethotag", Path(sys.executable).with_name("ethotag"))
    with (
        run_ssh_server(daemon("sshd"), daemon("ssh-keygen"), tmp_path) as config,
        make_service_process(gateway) as running,
    ):
        wait_for_model_result(gateway, model.sha256)
        running.wait_for_log("Broker: connected")
        routes = ((other_model, barn), (model, f"ssh://barn{barn}"), (other_model, f"{broker.url}/barn"))
        for new, target in routes:
            report = cli(
                "flash", new.path, "--to", target, "--key", key, "--ssh-config", config, *remote, "--json"
            )
            assert [(each["gateway"], each["state"]) for each in report["gateways"]] == [
                ("barn", "installed")
            ]
            wait_for_model_result(gateway, new.sha256)
        cli("gateway", "rollback", barn)
        wait_for_model_result(gateway, model.sha256)
        assert gateway.status()["running"]
        wrong_program = ("--ssh-config", config, "--remote-ethotag", "/none")
        assert (
            "--remote-ethotag"
            in cli("flash", model.path, "--to", "ssh://barn/x", *wrong_program, status=1).output
        )
        assert running.stop() == 0
    rows = [row for row in read_results(gateway) if row.animal == "cow0"]
    expected_hashes = [each.sha256 for each in (model, other_model, model, other_model, model)]
    assert [sha256 for sha256, _ in groupby(row.model for row in rows)] == expected_hashes
    assert_contiguous(read_results(gateway))
    # The collar quantises to 0.1 mg, which may change a few labels.
    offline = {each.sha256: predict(each, cow.path)["label"].to_pylist() for each in (model, other_model)}
    matches = [row.label == offline[row.model][number] for number, row in enumerate(rows[:2000])]
    assert sum(matches) >= 0.95 * len(matches)


def test_service_after_outage_and_kill_publishes_every_unsent_result(broker, two_collars, model, tmp_path):
    gateway = make_gateway(tmp_path / "barn", collars=two_collars, broker=broker.url)
    activate_models(gateway, model)
    with (
        closing(Listener(broker)) as listener,
        make_service_process(gateway, ("-X", "importtime", "-m", "ethotag.cli")) as running,
    ):
        wait_until(listener.get_results)
        broker.stop(signal.SIGKILL)
        wait_for_model_result(gateway, model.sha256)
        running.stop(signal.SIGKILL)
        running.start()
        wait_for_model_result(gateway, model.sha256)
        # The killed broker may have lost results that it had acknowledged. Only `collect` recovers those.
        rows = read_results(gateway, after=count_sent_results(gateway))
        broker.start()
        wait_until(lambda: {row.id for row in rows} <= {result["id"] for result in listener.get_results()})
    arrived = {result["id"]: result for result in listener.get_results()}
    assert len({row.id for row in rows}) == len(rows) > 0
    assert all((arrived[row.id]["label"], arrived[row.id]["model"]) == (row.label, row.model) for row in rows)
    assert running.log_contains("onnxruntime")
    assert not any(map(running.log_contains, ("sklearn", "skl2onnx", "scipy", "pyarrow", "ethotag.models")))


def test_service_failing_model_is_rolled_back(cli, two_collars, model, make_faulty_model, tmp_path):
    gateway = make_gateway(tmp_path / "barn", collars=two_collars)
    activate_models(gateway, model, make_faulty_model("fails", in_self_test=True))
    with make_service_process(gateway) as running:
        wait_for_model_result(gateway, model.sha256)
        assert gateway.status()["sha256"] == model.sha256
        assert flash(make_faulty_model("fails"), gateway.folder)[0].state == "installed"
        running.wait_for_log("Rolled back", times=2)
        wait_for_model_result(gateway, model.sha256)
        wait_until(lambda: any("was rolled back" in alarm for alarm in gateway.status()["alarms"]))
        with make_service_process(gateway) as second:
            assert second.process.wait(TIMEOUT_S) == 1
        assert second.log_contains("already running")
    assert gateway.status()["sha256"] == model.sha256
    assert_contiguous(read_results(gateway))


def test_service_hanging_model_is_rolled_back_at_restart(two_collars, model, make_faulty_model, tmp_path):
    gateway = make_gateway(tmp_path / "barn", collars=two_collars)
    activate_models(gateway, model, make_faulty_model("hangs"))
    script = (
        "import ethotag.host.gateway.service.watchdog as w, ethotag.cli.main as m;"
        "w.STALL_TIMEOUT_S = 3; m.main()"
    )
    with make_service_process(gateway, ("-c", script)) as running:
        assert running.process.wait(TIMEOUT_S) == 1
    with make_service_process(gateway):
        wait_for_model_result(gateway, model.sha256)
    assert "crashed or hung" in gateway.status()["history"][-1]["detail"]


def test_service_incompatible_collar_during_probation_rolls_back(cow, model, make_altered_model, tmp_path):
    with simulate_collars("tsnd151", cow, 1, ",rate=25", speed=10) as addresses:
        gateway = make_gateway(tmp_path / "barn", collars=addresses)
        activate_models(gateway, model, make_altered_model(rate_hz=50))
        with make_service_process(gateway):
            wait_for_model_result(gateway, model.sha256)
    assert "50 Hz" in gateway.status()["history"][-1]["detail"]


def test_service_incompatible_collar_after_probation_keeps_model(
    two_collars, model, make_altered_model, tmp_path
):
    addresses = [two_collars[0], two_collars[1].replace("rate=25", "rate=10")]
    gateway = make_gateway(tmp_path / "barn", collars=addresses)
    activate_models(gateway, make_altered_model(rate_hz=10), model)
    gateway.slots.end_probation()
    script = (
        "import ethotag.host.gateway.service.service as s, ethotag.cli.main as m;"
        "s._RETRY_INTERVAL_S = 0; m.main()"
    )
    with make_service_process(gateway, ("-c", script)):
        wait_until(lambda: any("25 Hz" in alarm for alarm in gateway.status()["alarms"]))
        wait_for_model_result(gateway, model.sha256)
    assert {(row.animal, row.model) for row in read_results(gateway)} == {("cow0", model.sha256)}
    assert_contiguous(read_results(gateway))


def test_service_clock_step_updates_result_times(cow, model, tmp_path):
    script = (
        "import os, signal, time, ethotag.cli.main as m; os.environ['TZ'] = 'AAA0'; time.tzset();"
        "signal.signal(signal.SIGUSR1, lambda *_: (os.environ.update(TZ='AAA-9'), time.tzset())); m.main()"
    )
    with simulate_collars("lines", cow, 1, speed=10) as addresses:
        gateway = make_gateway(tmp_path / "barn", collars=addresses)
        activate_models(gateway, model)
        with make_service_process(gateway, ("-c", script)) as running:
            wait_for_model_result(gateway, model.sha256)
            running.process.send_signal(signal.SIGUSR1)
            wait_until(lambda: (rows := read_results(gateway))[-1].start_s - rows[0].start_s > 8.9 * 3600)
            wait_until(lambda: "+32400 s" in gateway.status()["history"][-1]["detail"])
