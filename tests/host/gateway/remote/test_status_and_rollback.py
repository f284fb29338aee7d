"""`gateway status` and `rollback` through a real broker and a real ssh server."""

import hashlib
import json
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from ethotag.host import read_gateway_health, roll_back_gateways

from ..helpers import (
    Listener,
    make_gateway,
    make_service_process,
    make_trusting_gateway,
    run_broker_session,
    run_ssh_server,
    simulate_collars,
    store_results,
    wait_until,
)

VERSION1_HEALTH_PATH = Path(__file__).parents[3] / "stored/version1/messages/health.json"


def decode_body(signed_message):
    return json.loads(json.loads(signed_message)["body"])


@pytest.mark.skipif(sys.platform != "linux", reason="gateways run Linux")
def test_status_over_mqtt_shows_collar_then_silence_then_offline(cli, broker, model, cow, tmp_path):
    target = f"{broker.url}/barn"

    def read_health():
        return read_gateway_health(target)[0]

    with simulate_collars("tsnd151", cow, 1, ",rate=25") as addresses:
        gateway = make_gateway(tmp_path / "barn", collars=addresses, broker=broker.url)
        gateway.slots.activate_model(model.content, 0, "")
        service = make_service_process(gateway).start()
        try:
            wait_until(lambda: any(collar.behaviour for collar in read_health().collars.values()))
            collar = cli("gateway", "status", target, "--json")["gateways"][0]["collars"]["cow0"]
            assert collar["behaviour"] in model.metadata.classes
            assert (collar["loss"], collar["battery_percent"] > 0) == (0, True)
            assert abs(datetime.fromisoformat(collar["last_seen"]) - datetime.now()) < timedelta(minutes=3)
            assert collar["last_seen"][:10] in cli("gateway", "status", target).stdout
        except BaseException:
            service.stop()
            raise
    try:
        wait_until(lambda: "cow0: no samples" in "".join(read_health().alarms))
        assert "cow0: no samples" in cli("gateway", "status", target, status=1).stderr
        assert "cow0: no samples" in cli("gateway", "status", gateway.folder, "--check", status=1).stderr
    finally:
        service.stop()
    wait_until(lambda: not read_health().online)
    assert "offline" in cli("gateway", "status", target, status=1).stderr


def test_status_version1_group_flags_stale_and_future_reports(cli, broker, key):
    health = json.loads(VERSION1_HEALTH_PATH.read_text()) | {"groups": ["north"], "alarms": []}
    with closing(Listener(broker)) as listener:
        for name, offset_h in ("current", 0), ("future", 5), ("stale", -5):
            time = (datetime.now(UTC) + timedelta(hours=offset_h)).isoformat()
            listener.publish(f"ethotag/{name}/health", json.dumps(health | {"time": time}), retain=True)
    current, future, stale = cli("gateway", "status", f"{broker.url}/north", "--json", status=1)["gateways"]
    assert (current["alarms"], current["collars"].keys()) == ([], health["collars"].keys())
    assert "5.0 h ahead" in future["alarms"][0]
    assert "5.0 h old" in stale["alarms"][0]
    assert "Upgrade" in cli("gateway", "rollback", f"{broker.url}/stale", "--key", key, status=1).stderr
    assert "only north" in cli("gateway", "status", f"{broker.url}/nort", status=1).stderr


def test_rollback_and_acknowledgement_replayed_are_refused(cli, broker, key, model, other_model, tmp_path):
    a, b = (make_trusting_gateway(key, tmp_path / name, broker.url, groups=["north"]) for name in "ab")
    for each in model, other_model:
        a.slots.activate_model(each.content, 0, "")
    store_results(a, model, 3)

    def get_changes():
        """Return the state-changing requests to `a` by action, once both have arrived."""
        bodies = {request: decode_body(request) for request in listener.get_payloads("request")}
        changes = {
            body["action"]["type"]: request
            for request, body in bodies.items()
            if body["target"] == "a" and body["challenge"]
        }
        return changes if changes.keys() == {"rollback", "acknowledge"} else None

    def get_errors(request):
        bodies = map(decode_body, listener.get_payloads("response"))
        return [
            body["error"] for body in bodies if body["request_sha256"] == hashlib.sha256(request).hexdigest()
        ]

    def assert_replays_are_refused():
        for request in wait_until(get_changes).values():
            response_count = len(wait_until(partial(get_errors, request)))
            listener.publish("ethotag/a/request", request)
            [error] = wait_until(lambda request=request, count=response_count: get_errors(request)[count:])
            assert "replay" in error

    with closing(Listener(broker)) as listener:
        with run_broker_session(a), run_broker_session(b):
            wait_until(lambda: len(listener.get_payloads("health")) == 2)
            outcomes = roll_back_gateways([f"{broker.url}/a", f"{broker.url}/north"], key=key)
            assert [(each.gateway, each.sha256) for each in outcomes] == [("a", model.sha256), ("b", None)]
            assert "no previous model" in outcomes[1].reason
            cli("gateway", "collect", f"{broker.url}/a", "-o", tmp_path / "out.csv", "--key", key)
            assert_replays_are_refused()
        with run_broker_session(a):
            assert_replays_are_refused()
    assert a.status()["sha256"] == model.sha256


def test_status_rollback_and_collect_over_ssh_succeed(cli, daemon, model, other_model, tmp_path):
    gateway = make_gateway(tmp_path / "it's $(a) barn", name="barn")
    for each in model, other_model:
        gateway.slots.activate_model(each.content, 0, "")
    store_results(gateway, model, 30)
    with run_ssh_server(daemon("sshd"), daemon("ssh-keygen"), tmp_path) as config:
        program = Path(sys.executable).with_name("ethotag")
        remote = (
            f"ssh://barn{gateway.folder}",
            "--ssh-config",
            config,
            "--remote-ethotag",
            program,
            "--json",
        )
        assert cli("gateway", "rollback", *remote)["gateways"][0]["sha256"] == model.sha256
        assert cli("gateway", "collect", *remote, "-o", tmp_path / "out.csv")["windows"] == 30
        [health] = cli("gateway", "status", *remote, status=1)["gateways"]
    assert (health["sha256"], health["results"]["undelivered"]) == (model.sha256, 0)
    assert health["alarms"] == ["The service is not running."]
