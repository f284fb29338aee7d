import time

import numpy as np
import pytest

from ethotag.edge import Chunk, Clock, Signal, load_model
from ethotag.edge.model_format.serialization import FEATURES, serialize_model
from ethotag.firmware_sim import Conditions, replay, write_synthetic_log
from ethotag.firmware_sim.replaying.link import ReceiveBuffer, generate_packets
from ethotag.host import predict
from ethotag.models import evaluate


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Five minutes at 100 Hz, so that the model needs it resampled."""
    return write_synthetic_log(tmp_path_factory.mktemp("replay") / "cow.cwa", days=5 / 1440, rate_hz=100)


def test_replay_on_gateway_matches_predict_and_evaluate(model_path, herd):
    report = replay(model_path, herd, animal="cow1")
    evaluation = evaluate(herd, model=model_path, animal="cow1").as_dict()
    assert report.mismatches == report.overruns == 0
    assert report.windows == len(predict(model_path, herd, animal="cow1"))
    assert (report.labelled_windows, report.accuracy) == (
        evaluation["windows"],
        pytest.approx(evaluation["accuracy"]),
    )
    assert 0 < report.latency_ms.p50 <= report.latency_ms.p99 <= report.latency_ms.max


@pytest.mark.parametrize(("loss", "lowest", "highest"), [(0.01, 0.95, 1), (0.06, 0.1, 0.8)])
def test_replay_with_loss_reduces_coverage_without_mismatches(model_path, log, loss, lowest, highest):
    report = replay(model_path, log, loss=loss, packet_samples=7)
    assert report.mismatches == 0
    assert lowest <= report.coverage <= highest
    assert report.accuracy is None


def test_replay_slow_processor_overruns_buffer(model_path, log):
    report = replay(model_path, log, slowdown=20_000, buffer_samples=400)
    assert report.overruns > 0
    assert report.coverage < 0.9
    assert report.mismatches == 0


def test_replay_with_jitter_increases_latency(model_path, log):
    assert replay(model_path, log, jitter_ms=80).latency_ms.p50 > 25


def test_replay_with_speed_paces_packets(model_path, log):
    start_s = time.perf_counter()
    replay(model_path, log, speed=150)
    assert time.perf_counter() - start_s > 1.9


def test_receive_buffer_overruns_match_worked_example():
    """One packet per second, 2.5 s to process, capacity 1: those at 0, 1, 3, 5 and 8 s are accepted."""
    chunk = Chunk(Signal(("ax",), 1.0, (1.0,)), np.arange(10)[:, None], Clock.even(0, 1, 10))
    conditions = Conditions(packet_samples=1, buffer_samples=1)
    buffer, received = ReceiveBuffer(conditions), []
    for packet in generate_packets([chunk], conditions, np.random.default_rng(0)):
        if (accepted := buffer.accept_packet(packet)) is not None:
            buffer.add_processing_time(2.5)
            received.append((accepted.counts.item(), accepted.gap_samples.sum()))
    assert received == [(0, 0), (1, 0), (3, 1), (5, 1), (8, 2)]
    assert buffer.overruns == 5


def test_replay_command_graph_differing_outside_self_test_fails(cli, model_path, log, tmp_path):
    from onnx import helper, numpy_helper

    model = load_model(model_path)
    graph, self_test_features = (
        model.onnx.graph,
        model.features.compute(model.self_test()[0]).astype(np.float32),
    )
    boundary = next(index for index, node in enumerate(graph.node) if FEATURES in node.output)
    graph.node[boundary].output[0] = "true"
    for name, values in (
        ("low", self_test_features[:-1].min(axis=0)),
        ("high", self_test_features[:-1].max(axis=0)),
    ):
        bound = (np.minimum if name == "low" else np.maximum)(values, self_test_features[-1])
        graph.initializer.append(numpy_helper.from_array(bound, name))
    graph.node.insert(boundary + 1, helper.make_node("Max", ["true", "low"], ["raised"]))
    graph.node.insert(boundary + 2, helper.make_node("Min", ["raised", "high"], [FEATURES]))
    (tmp_path / "clipped.onnx").write_bytes(serialize_model(model.onnx, model.metadata))
    assert cli("replay", tmp_path / "clipped.onnx", log, "--json", status=1)["mismatches"] > 0


@pytest.mark.parametrize(
    ("limit", "expected_value"),
    [(("--max-latency-ms", 1e-6), "1e-06"), (("--min-accuracy", 0.5), "accuracy")],
)
def test_replay_command_violated_limit_fails(cli, model_path, log, limit, expected_value):
    assert expected_value in cli("replay", model_path, log, *limit, status=1).stderr


def test_replay_command_wrong_labels_fail_accuracy_limit(cli, model_path, log):
    result = cli("replay", model_path, log, "--label", "licking", "--min-accuracy", 0.9, "--json", status=1)
    assert result["accuracy"] < 0.9
    assert result["mismatches"] == 0


def test_replay_stalled_processor_coverage_counts_sent_time(model_path, log):
    report = replay(model_path, log, slowdown=1e9)
    assert report.coverage == pytest.approx(report.windows * 2 / 300, rel=0.05)
