import os

import msgspec
import onnx.parser
import pytest

from ethotag.edge.deployment.signing import make_key
from ethotag.edge.inference.model import Model, load_model
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.firmware_sim.herd.study import write_synthetic_log
from ethotag.host import open_recording
from ethotag.models import train

from .helpers import Broker

# ONNX fragments that compute `zero`, and fail if `bad` is 1.
_FAULTS = {
    "fails": "table = Constant<value = int64[1] {0}>() zero = Gather(table, bad)",
    "hangs": """many = Constant<value = int64 {1000000000000}>() turns = Mul(bad, many)
        yes = Constant<value = bool {1}>() start = Sub(bad, bad)
        zero = Loop(turns, yes, start) <body = turn (int64 i, bool go, int64 a) => (bool on, int64 b) {
            on = Identity(go) b = Identity(a) }>""",
    "exhausts_memory": """many = Constant<value = int64[1] {150000000}>() size = Mul(bad, many)
        heap = ConstantOfShape<value = int64[1] {0}>(size) zero = ReduceSum<keepdims = 0>(heap)""",
}


@pytest.fixture(scope="session")
def model(model_path):
    return load_model(model_path)


@pytest.fixture(scope="session")
def other_model(herd):
    return train(herd, herd.parent / "other.onnx", window_s=2, classifier="dt", validate=False)


@pytest.fixture(scope="session")
def make_altered_model(model):
    """`make_altered_model(rate_hz=50)` is the model with other metadata, and a digest to match."""
    return lambda **changes: Model(
        serialize_model(Model(model.content).onnx, msgspec.structs.replace(model.metadata, **changes))
    )


@pytest.fixture(scope="session")
def make_faulty_model(model):
    """`make_faulty_model("hangs")` passes its self-test, and fails on any other window."""

    def make_model(fault, in_self_test=False):
        known_sums = [10**15] if in_self_test else model.self_test()[0].sum(axis=(1, 2)).tolist()
        known = f"int64[{len(known_sums)}] {{{', '.join(map(str, known_sums))}}}"
        text = f"""fault (int16[N, S, C] windows, int64[N] true_label) => (int64[N] label) {{
            wide = Cast<to = 7>(windows) at = Constant<value = int64 {{0}}>() first = Gather(wide, at)
            total = ReduceSum<keepdims = 0>(first) known = Constant<value = {known}>()
            same = Equal(total, known) differs = Not(same) flags = Cast<to = 7>(differs)
            bad = ReduceMin<keepdims = 0>(flags)
            {_FAULTS[fault]}
            label = Add(true_label, zero) }}"""
        proto = Model(model.content).onnx
        for node in proto.graph.node:
            for names in (node.input, node.output):
                names[:] = ["true_label" if name == "label" else name for name in names]
        proto.graph.node.extend(onnx.parser.parse_graph(text).node)
        return Model(serialize_model(proto, model.metadata))

    return make_model


@pytest.fixture(scope="session")
def cow(tmp_path_factory):
    return open_recording(
        write_synthetic_log(tmp_path_factory.mktemp("cow") / "cow.cwa", days=0.05, rate_hz=25)
    )


@pytest.fixture
def daemon(program, monkeypatch):
    """Like `program`, for those that are not on an ordinary user's path."""
    monkeypatch.setenv("PATH", "/usr/sbin", prepend=os.pathsep)
    monkeypatch.delenv("ETHOTAG_MQTT_PASSWORD", raising=False)
    return program


@pytest.fixture
def broker(daemon, tmp_path):
    with Broker(daemon("mosquitto"), tmp_path) as running:
        yield running


@pytest.fixture
def key(tmp_path):
    make_key(tmp_path / "key")
    return tmp_path / "key"
