"""Install requests and responses through a real broker, to a `BrokerSession` in this process."""

import hashlib
import json
import subprocess
import time
from contextlib import closing

import msgspec
import pytest

from ethotag.edge.deployment.signing import make_key, read_private_key, sign_message, verify_message
from ethotag.edge.errors import ErrorCode
from ethotag.host.gateway.deploy.flash import flash
from ethotag.host.gateway.protocol.messages import InstallRequest, InstallResponse
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.network.access import Access

from ....errors import expect_error
from ..helpers import (
    TIMEOUT_S,
    Broker,
    Listener,
    make_behaviour_events,
    make_gateway,
    make_trusting_gateway,
    run_broker_session,
    run_throttled_proxy,
    wait_until,
)


def get_states(outcomes):
    return {each.gateway: each.state for each in outcomes}


class Requester:
    """Publishes requests for `model` to the gateway "barn", and returns its responses."""

    def __init__(self, listener, key_path, model):
        self.listener, self.key_path, self.content = listener, key_path, model.content

    def sign_request(self, content=None, key_path=None, **changes):
        content = content or self.content
        request = InstallRequest(
            "barn", time.time_ns() // 10**6, hashlib.sha256(content).hexdigest(), len(content)
        )
        return sign_message(
            msgspec.structs.replace(request, **changes), read_private_key(key_path or self.key_path)
        )

    def send_request(self, signed_request, content=None):
        response_count = len(self.listener.get_payloads("reply"))
        self.listener.publish("ethotag/barn/model", content or self.content, retain=True)
        self.listener.publish("ethotag/barn/order", signed_request)
        payloads = wait_until(lambda: self.listener.get_payloads("reply")[response_count:])
        return verify_message(payloads[0], InstallResponse)[0]


@pytest.fixture
def gateway(broker, key, model, tmp_path):
    """A gateway that has `model` installed with serial 10."""
    settings = {"groups": ["north"], "collars": ["lines:/offline,rate=25"]}
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url, "max_model_mb = 8", **settings)
    gateway.slots.activate_model(model.content, 10, "")
    return gateway


@pytest.fixture
def requester(broker, gateway, key, other_model):
    with closing(Listener(broker)) as listener, run_broker_session(gateway):
        yield Requester(listener, key, other_model)


@pytest.mark.parametrize(
    ("defect", "expected_reason"),
    [
        ("bare_model", "not signed"),
        ("bare_request", "not signed"),
        ("altered_request", "signature"),
        ("untrusted_key", "does not trust"),
        ("other_target", "another gateway"),
        ("old_serial", "replay"),
        ("oversized", "8 MB"),
        ("truncated_model", "SHA-256"),
        ("substituted_model", "SHA-256"),
    ],
)
def test_broker_session_invalid_request_is_refused(
    requester, gateway, model, tmp_path, defect, expected_reason
):
    make_key(tmp_path / "untrusted")
    sign_request = requester.sign_request
    arguments = {
        "bare_model": [requester.content],
        "bare_request": [json.loads(sign_request())["body"]],
        "altered_request": [sign_request().replace(b"barn", b"north")],
        "untrusted_key": [sign_request(key_path=tmp_path / "untrusted")],
        "other_target": [sign_request(target="shed")],
        "old_serial": [sign_request(serial=9)],
        "oversized": [sign_request(size_bytes=9 << 20)],
        "truncated_model": [sign_request(), requester.content[:-1]],
        "substituted_model": [sign_request(), model.content],
    }[defect]
    response = requester.send_request(*arguments)
    assert not response.installed
    assert expected_reason in response.reason
    assert gateway.status()["sha256"] == model.sha256


def test_broker_session_replay_of_installed_request_is_refused(requester):
    signed_request = requester.sign_request()
    assert requester.send_request(signed_request).installed
    assert "replay" in requester.send_request(signed_request).reason


def test_broker_session_incompatible_model_consumes_serial(requester, gateway, model, make_altered_model):
    content = make_altered_model(rate_hz=50).content
    signed_request = requester.sign_request(content)
    assert "50 Hz" in requester.send_request(signed_request, content).reason
    assert "replay" in requester.send_request(signed_request, content).reason
    assert gateway.status()["sha256"] == model.sha256


def test_broker_session_revoked_key_is_refused(requester, gateway, key, model):
    gateway.trust(f"{key}.pub", remove=True)
    assert "does not trust" in requester.send_request(requester.sign_request()).reason
    assert gateway.status()["sha256"] == model.sha256


def test_flash_group_reaches_offline_gateway_and_preserves_rollback(
    broker, key, model, other_model, tmp_path
):
    a, b = (make_trusting_gateway(key, tmp_path / name, broker.url, groups=["north"]) for name in "ab")
    with b.slots.acquire_lock():
        b.slots.activate_model(model.content, 0, "")
    with a.slots.acquire_lock():  # Installed by a sender whose clock is years ahead.
        a.slots.activate_model(model.content, 2 * time.time_ns() // 10**6, "")
    with closing(Listener(broker)) as listener, run_broker_session(a):
        with run_broker_session(b):
            wait_until(lambda: len(listener.get_payloads("health")) == 2)
        wait_until(lambda: len(listener.get_payloads("health")) == 3)
        assert get_states(flash(other_model, f"{broker.url}/north", key=key)) == {
            "a": "installed",
            "b": "pending",
        }
        with run_broker_session(b):
            wait_until(lambda: b.status()["sha256"] == other_model.sha256)
        b.rollback()
        with run_broker_session(b) as session:
            wait_until(
                lambda: any(
                    b"replay" in each and b'\\"b\\"' in each for each in listener.get_payloads("reply")
                )
            )
            assert session.last_refusal is None
    assert b.status()["sha256"] == model.sha256


def test_flash_unknown_name_is_refused(cli, broker, key, model, tmp_path):
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url, groups=["north"])
    with closing(Listener(broker)) as listener:
        with run_broker_session(gateway):
            wait_until(lambda: listener.get_payloads("health"))
        wait_until(lambda: listener.get_payloads("health")[1:])
        command = ("flash", model.path, "--key", key, "--to")
        output = cli(*command, f"{broker.url}/bran", status=1).output
        assert all(value in output for value in ("bran", "barn, north", "--allow-unknown"))
        assert not listener.get_payloads("model") + listener.get_payloads("order")
    assert "pending. It is offline" in cli(*command, f"{broker.url}/barn").output
    assert "pending" in cli(*command, f"{broker.url}/shed", "--allow-unknown").output


def test_flash_after_broker_restart_accepts_pinned_gateway(broker, key, model, tmp_path):
    with run_broker_session(make_trusting_gateway(key, tmp_path / "barn", broker.url)):
        wait_until(lambda: get_states(flash(model, f"{broker.url}/barn", key=key)) == {"barn": "installed"})
    broker.stop()
    broker.start()
    assert get_states(flash(model, f"{broker.url}/barn", key=key)) == {"barn": "pending"}


@pytest.mark.parametrize(("serial", "is_accepted"), [(2**62, False), (2**43 + 1, False), (2**43, True)])
def test_flash_after_extreme_serial_installs(broker, key, model, other_model, tmp_path, serial, is_accepted):
    a, b = (make_trusting_gateway(key, tmp_path / name, broker.url, groups=["north"]) for name in "ab")
    signed = sign_message(
        InstallRequest("a", serial, model.sha256, len(model.content)), read_private_key(key)
    )
    with closing(Listener(broker)) as listener, run_broker_session(a):
        with run_broker_session(b):
            wait_until(lambda: len(listener.get_payloads("health")) == 2)
            listener.publish("ethotag/a/model", model.content, retain=True)
            listener.publish("ethotag/a/order", signed)
            assert (
                verify_message(wait_until(lambda: listener.get_payloads("reply"))[0], InstallResponse)[
                    0
                ].installed
                == is_accepted
            )
            outcomes = flash(other_model, f"{broker.url}/north", key=key)
            assert get_states(outcomes) == {"a": "installed", "b": "installed"}
        wait_until(lambda: len(listener.get_payloads("health")) == 3)
        assert get_states(flash(model, f"{broker.url}/b", key=key)) == {"b": "pending"}
        with run_broker_session(b):
            wait_until(lambda: b.status()["sha256"] == model.sha256)
    assert a.status()["sha256"] == other_model.sha256


def test_flash_forged_response_is_ignored(broker, key, model, tmp_path):
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url)
    make_key(tmp_path / "forger")
    with closing(Listener(broker)) as forger:
        with run_broker_session(gateway):
            wait_until(lambda: forger.get_payloads("health"))
            [first] = flash(model, f"{broker.url}/barn", key=key)
        assert gateway.status()["identity"] in first.reason
        [genuine] = forger.get_payloads("reply")

        def publish_forgeries(client, _, message):
            reply = InstallResponse("barn", True, "", hashlib.sha256(message.payload).hexdigest())
            for payload in (
                genuine,
                msgspec.json.encode(reply),
                sign_message(reply, read_private_key(tmp_path / "forger")),
            ):
                client.publish("ethotag/barn/reply", payload)

        forger.client.on_message = None
        forger.client.message_callback_add("ethotag/barn/order", publish_forgeries)

        def is_forgery_reported():
            [outcome] = flash(model, f"{broker.url}/barn", key=key, wait_s=5)
            assert outcome.state == "pending"
            return "not signed by this gateway" in outcome.reason

        wait_until(is_forgery_reported)


def test_broker_session_without_subscriber_keeps_results_unsent(broker, model, tmp_path):
    gateway = make_gateway(tmp_path / "barn", broker=broker.url)
    with closing(ResultWriter(gateway.folder, 1e6)) as writer:
        writer.write(make_behaviour_events(model, 1200))
    with run_broker_session(gateway) as session:
        wait_until(lambda: "nobody is subscribed" in str(session.problem))
    assert gateway.status()["results"]["unsent"] == 1200
    with closing(Listener(broker)) as listener, run_broker_session(gateway):
        wait_until(lambda: len(listener.get_results()) == 1200 and not gateway.status()["results"]["unsent"])


def test_flash_over_tls_enforces_password_and_acl(daemon, key, model, tmp_path, monkeypatch, caplog):
    pem, passwords_path = tmp_path / "broker.pem", tmp_path / "passwords"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=barn -addext subjectAltName=IP:127.0.0.1"
    passwords_path.write_text("me:hunter2\n")
    for command in (
        [daemon("openssl"), *request.split(), "-keyout", f"{pem}.key", "-out", pem],
        [daemon("mosquitto_passwd"), "-U", passwords_path],
    ):
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT_S)
    (tmp_path / "acl").write_text("user me\ntopic read ethotag/#\ntopic write ethotag/barn/#\n")
    settings = f"certfile {pem}\nkeyfile {pem}.key\npassword_file {passwords_path}\nacl_file {tmp_path}/acl"
    with Broker(daemon("mosquitto"), tmp_path, settings) as broker:
        url, access = f"mqtts://me@127.0.0.1:{broker.port}", Access(ca_file=str(pem))
        gateway = make_trusting_gateway(
            key, tmp_path / "barn", url, 'ca_file = "../broker.pem"\npassword_file = "secret"'
        )
        (gateway.folder / "secret").write_bytes(b"hunter2\r\n")

        def get_refusal_reason(target, access=access):
            [outcome] = flash(model, target, key=key, access=access, allow_unknown=True)
            assert outcome.state == "refused"
            return outcome.reason

        monkeypatch.setenv("ETHOTAG_MQTT_PASSWORD", "wrong")
        assert "refused the connection" in get_refusal_reason(f"{url}/barn")
        monkeypatch.setenv("ETHOTAG_MQTT_PASSWORD", "hunter2")
        assert "CERTIFICATE_VERIFY_FAILED" in get_refusal_reason(f"{url}/barn", Access())
        assert "Not authorized" in get_refusal_reason(f"{url}/shed")
        # 127.1 is this broker too, in a spelling that is not known as loopback.
        with expect_error(ErrorCode.CONFLICTING_ARGUMENTS, "cleartext_password"):
            flash(model, f"mqtt://me@127.1:{broker.port}/barn", key=key)
        monkeypatch.setenv("ETHOTAG_MQTT_PASSWORD", "wrong")
        with run_broker_session(gateway):
            flash(
                model,
                f"{url}/barn",
                key=key,
                access=Access(ca_file=str(pem), password_file=str(gateway.folder / "secret")),
            )
            wait_until(lambda: gateway.status()["sha256"] == model.sha256)
    assert "hunter2" not in caplog.text + json.dumps(gateway.status())


def test_flash_directory_then_group_installs_twice(broker, key, model, tmp_path):
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url, groups=["north"])
    with closing(Listener(broker)) as listener, run_broker_session(gateway):
        wait_until(lambda: listener.get_payloads("health"))
        outcomes = flash(model, [gateway.folder, f"{broker.url}/north"], key=key)
    assert [(each.gateway, each.state) for each in outcomes] == [("barn", "installed")] * 2


def test_broker_session_slow_download_extends_ack_timeout(broker, key, model, tmp_path, monkeypatch):
    monkeypatch.setattr("ethotag.host.gateway.service.broker_session._KEEPALIVE_S", 2)
    flash(model, f"{broker.url}/barn", key=key, wait_s=0, allow_unknown=True)
    monkeypatch.setattr("ethotag.host.network.mqtt_client._ACK_TIMEOUT_S", 1)
    with run_throttled_proxy(broker, bytes_per_s=len(model.content) / 6) as url:
        gateway = make_trusting_gateway(key, tmp_path / "barn", url)
        with closing(ResultWriter(gateway.folder, 1e6)) as writer:
            # Its acknowledgement queues behind the model download.
            writer.write(make_behaviour_events(model, 1))
        with run_broker_session(gateway):
            wait_until(lambda: gateway.slots.read_state().active)


def test_broker_session_key_revoked_during_download_refuses_request(broker, key, model, tmp_path):
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url)
    signed = sign_message(InstallRequest("barn", 1, model.sha256, len(model.content)), read_private_key(key))
    with closing(Listener(broker)) as listener, run_broker_session(gateway):
        listener.publish("ethotag/barn/order", signed)
        listener.publish("ethotag/barn/order", b"once this is answered, the first was accepted")
        wait_until(lambda: listener.get_payloads("reply"))
        gateway.trust(f"{key}.pub", remove=True)
        listener.publish("ethotag/barn/model", model.content, retain=True)
        assert (
            "does not trust"
            in verify_message(wait_until(lambda: listener.get_payloads("reply")[1:])[0], InstallResponse)[
                0
            ].reason
        )
    assert gateway.status()["sha256"] is None
