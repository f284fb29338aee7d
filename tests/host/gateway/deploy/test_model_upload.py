"""Models larger than the broker's packet size, through a real broker."""

import json
import random
from contextlib import closing

import pytest

from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.host import flash

from ..helpers import (
    Broker,
    Listener,
    make_trusting_gateway,
    run_broker_session,
    run_interrupting_proxy,
    wait_until,
)

SIZE_BYTES = 18_000_000


@pytest.fixture(scope="module")
def large_model(model):
    proto = Model(model.content).onnx
    proto.graph.doc_string = random.Random(0).randbytes(SIZE_BYTES // 2).hex()
    return Model(serialize_model(proto, model.metadata))


@pytest.fixture
def broker(daemon, tmp_path):
    """A broker with the default packet size of mosquitto 2.1."""
    with Broker(daemon("mosquitto"), tmp_path, "allow_anonymous true\nmax_packet_size 2000000") as running:
        yield running


def test_flash_large_model_resumes_upload_and_download(broker, key, large_model, tmp_path):
    with (
        run_interrupting_proxy(broker, 7_000_000) as upload_link,
        run_interrupting_proxy(broker, 11_000_000) as download_link,
    ):
        gateway = make_trusting_gateway(key, tmp_path / "barn", download_link.url)
        with run_broker_session(gateway):
            [outcome] = flash(large_model, f"{upload_link.url}/barn", key=key)
    assert (outcome.state, gateway.status()["sha256"]) == ("installed", large_model.sha256)
    for link in upload_link, download_link:
        assert len(link.byte_counts) == 2
        assert SIZE_BYTES < sum(link.byte_counts) < len(large_model.content) + 600_000
    with closing(Listener(broker, "ethotag/barn/model/#")) as listener:
        listener.publish("ethotag/barn/model/end", b"marker")
        assert wait_until(lambda: listener.messages) == [("ethotag/barn/model/end", b"marker")]


def test_flash_large_model_second_run_resumes_for_offline_gateway(broker, key, large_model, tmp_path):
    with run_interrupting_proxy(broker, 12_000_000) as link:
        outcomes = [
            flash(large_model, f"{link.url}/barn", key=key, wait_s=0, allow_unknown=True) for _ in "12"
        ]
    assert [outcome.state for [outcome] in outcomes] == ["refused", "pending"]
    assert link.byte_counts[1] < len(large_model.content) - 11_000_000
    gateway = make_trusting_gateway(key, tmp_path / "barn", broker.url)
    with run_broker_session(gateway):
        wait_until(lambda: gateway.slots.read_state().active)
    assert gateway.status()["sha256"] == large_model.sha256


def test_flash_version1_gateway_gets_only_unsplit_models(broker, key, model, large_model):
    with closing(Listener(broker)) as listener:
        listener.publish("ethotag/barn/health", json.dumps({"groups": [], "online": False}), retain=True)
        [outcome] = flash(large_model, f"{broker.url}/barn", key=key)
        assert outcome.state == "refused"
        assert "Upgrade" in outcome.reason
        flash(model, f"{broker.url}/barn", key=key, wait_s=0)
        [order] = wait_until(lambda: listener.get_payloads("order"))
        assert listener.get_payloads("model") == [model.content]
    assert json.loads(json.loads(order)["body"]).keys() == {"to", "serial", "sha256", "size_bytes"}
