"""Version 1 gateway state, and MQTT messages captured between `flash` and a gateway with a simulated collar.

Deployed gateways speak this protocol, so its keys, topics and signed bytes must not change.
"""

import base64
import hashlib
import json
import os
from contextlib import closing

import msgspec
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ethotag.cli.main import main
from ethotag.edge.deployment.signing import compute_fingerprint, read_public_key, sign_message, verify_message
from ethotag.host import Gateway, open_recording
from ethotag.host.gateway.capabilities import read_capabilities
from ethotag.host.gateway.protocol.messages import InstallRequest, InstallResponse

from ..host.gateway.helpers import Broker, Listener, make_service_process, simulate_collars, wait_until
from ..key_paths import collect_key_paths


def read_json(path):
    return json.loads(path.read_bytes())


def decode_body(signed_message):
    return json.loads(json.loads(signed_message)["body"])


@pytest.fixture
def broker(program, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "/usr/sbin", prepend=os.pathsep)
    monkeypatch.delenv("ETHOTAG_MQTT_PASSWORD", raising=False)
    with Broker(program("mosquitto"), tmp_path) as running_broker:
        yield running_broker


@pytest.mark.parametrize(
    ("file_name", "message_type", "key_name"),
    [
        ("install_request.json", InstallRequest, "flash.key.pub"),
        ("install_response.json", InstallResponse, "identity.key.pub"),
    ],
)
def test_verify_accepts_stored_message(stored, file_name, message_type, key_name):
    signed_message = (stored / "messages" / file_name).read_bytes()
    message, signer = verify_message(signed_message, message_type)
    assert msgspec.to_builtins(message) == decode_body(signed_message)
    assert signer == compute_fingerprint(read_public_key(stored / "messages" / key_name))


@pytest.mark.parametrize(
    ("file_name", "message_type", "prefix"),
    [
        ("install_request.json", InstallRequest, b"ethotag Order 1\n"),
        ("install_response.json", InstallResponse, b"ethotag Reply 1\n"),
    ],
)
def test_sign_produces_version1_bytes(stored, file_name, message_type, prefix):
    """Ed25519 is deterministic, so the output must equal the stored message but for key and signature."""
    stored_message = (stored / "messages" / file_name).read_bytes()
    envelope = json.loads(stored_message)
    private_key = Ed25519PrivateKey.generate()
    public_key = base64.b64encode(private_key.public_key().public_bytes_raw())
    signature = base64.b64encode(private_key.sign(prefix + envelope["body"].encode()))
    expected = stored_message.replace(envelope["key"].encode(), public_key)
    expected = expected.replace(envelope["signature"].encode(), signature)
    message, _ = verify_message(stored_message, message_type)
    assert sign_message(message, private_key) == expected


def test_sensors_file_decodes_without_loss(stored):
    supplies = read_capabilities(stored / "gateway")
    assert json.loads(msgspec.json.encode(supplies)) == read_json(stored / "gateway/sensors.json")


def test_settings_repeated_collar_option_uses_last_value(cli, stored, model, tmp_path):
    collar = "lines:/offline,rate=5,animal=daisy,RATE=100"
    (tmp_path / "gateway.toml").write_text(f'format_version = 1\nname = "barn"\ncollars = ["{collar}"]\n')
    (tmp_path / "sensors.json").write_text(
        json.dumps({collar: {"channels": ["ax", "ay", "az"], "rate_hz": 100}})
    )
    assert "repeats an option" in cli("flash", model, "--to", tmp_path).stderr
    assert Gateway(tmp_path).settings.collars == ("lines:/offline,RATE=100,animal=daisy",)
    assert tuple(read_capabilities(tmp_path)) == Gateway(tmp_path).settings.collars


def test_slot_state_decodes_without_loss(stored):
    state = Gateway(stored / "gateway").slots.read_state()
    expected = read_json(stored / "gateway/slots/state.json")
    assert json.loads(msgspec.json.encode(state)).items() >= expected.items()


def test_receive_over_ssh_accepts_version1_request(cli, stored, model, tmp_path):
    cli("gateway", "init", tmp_path / "barn")
    request = decode_body((stored / "messages/install_request.json").read_bytes())
    header = json.dumps(request | {"to": str(tmp_path / "barn")}).encode()
    result = CliRunner().invoke(main, ["gateway", "receive"], input=header + b"\n" + model.read_bytes())
    response = json.loads(result.stdout)
    assert (response["gateway"], response["installed"]) == ("barn", True)
    assert response.keys() >= decode_body((stored / "messages/install_response.json").read_bytes()).keys()


def test_flash_reads_and_preserves_known_gateways_file(cli, stored, model, broker, tmp_path):
    key_path = tmp_path / "flash.key"
    cli("gateway", "keygen", key_path)
    known_gateways = read_json(stored / "messages/flash.key.gateways.json")
    (identity,) = known_gateways["identities"].values()
    known_gateways["identities"] = {f"127.0.0.1:{broker.port}/barn": identity}
    (path := tmp_path / "flash.key.gateways.json").write_text(json.dumps(known_gateways))

    # The broker has never seen "barn", so `flash` accepts the name only if it has read the file.
    result = cli("flash", model, "--to", f"{broker.url}/barn", "--key", key_path, "--wait", 0, "--json")
    assert result["gateways"][0]["state"] == "pending"
    assert read_json(path)["identities"] == known_gateways["identities"]
    assert read_json(path)["serial"] > known_gateways["serial"]


def test_service_installs_stored_request_and_publishes_version1_keys(cli, stored, model, broker, tmp_path):
    messages, directory = stored / "messages", tmp_path / "barn"
    request = (messages / "install_request.json").read_bytes()
    recording = open_recording(stored / "logs/cow2.cwa")
    with (
        simulate_collars("tsnd151", recording, 1, ",rate=25") as addresses,
        closing(Listener(broker)) as listener,
    ):
        gateway = Gateway.create(directory, broker=broker.url, collars=addresses)
        cli("gateway", "trust", directory, messages / "flash.key.pub")
        listener.publish("ethotag/barn/model", model.read_bytes(), retain=True)
        listener.publish("ethotag/barn/order", request, retain=True)
        with make_service_process(gateway):
            response = decode_body(wait_until(lambda: listener.get_payloads("reply"))[0])
            assert response["installed"]
            results = wait_until(lambda: listener.get_payloads("results"))[0]
            health = wait_until(lambda: listener.get_payloads("health"))[-1]
            wait_until((directory / "health.json").exists)
        wait_until(lambda: not json.loads(listener.get_payloads("health")[-1])["online"])
        last_will = listener.get_payloads("health")[-1]

    assert response["order_sha256"] == hashlib.sha256(request).hexdigest()
    for payload, name in (results, "results"), (health, "health"), (last_will, "last_will"):
        expected_keys = collect_key_paths(read_json(messages / f"{name}.json"))
        assert expected_keys - collect_key_paths(json.loads(payload)) == set(), name
    assert read_json(directory / "health.json").keys() >= read_json(stored / "gateway/health.json").keys()
