import msgspec
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ethotag.edge import Chunk, Clock, Model, Signal, Windower, load_model
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.model_format.metadata import SelfTest
from ethotag.edge.model_format.serialization import FEATURES, LABEL, SCORES, serialize_model
from ethotag.edge.system.threads import map_in_threads
from ethotag.models import train


@pytest.fixture(scope="module")
def model(model_path):
    return load_model(model_path)


@pytest.fixture(scope="module")
def windows(model):
    """Six windows of noise, with a long gap before the fifth."""
    counts = np.random.default_rng(0).integers(-900, 900, (300, 3)).astype(np.int16)
    signal = Signal(model.spec.channels, 25.0, (1 / 2048,) * 3)
    ticks = np.concatenate([np.arange(200), np.arange(300, 400)])
    chunk = Chunk(signal, counts, Clock(ticks / 25), 0, np.array([200]), np.array([100]))
    (batch,) = Windower(model.spec).iter_batches([chunk])
    return batch


def test_decode_scores_after_parallel_scoring_matches_full_graph(model, windows):
    classifier = SequenceClassifier(model)
    scored_batches = map_in_threads(classifier.score_windows, [windows[:1], windows[1:3], windows[3:]], 2)
    batches = list(map(classifier.decode_scores, scored_batches))
    expected = SequenceClassifier(model, use_full_graph=True).push(windows)
    assert expected.starts_sequence.tolist() == [True, False, False, False, True, False]
    for name in ("start_s", "starts_sequence", "labels", "scores", "confidence"):
        actual = np.concatenate([getattr(batch, name) for batch in batches])
        np.testing.assert_array_equal(actual, getattr(expected, name), err_msg=name)


def test_reset_makes_next_window_start_a_sequence(model, windows):
    classifier = SequenceClassifier(model)
    classifier.push(windows[:2])
    classifier.reset()
    classifier.push(windows[:0])
    assert classifier.push(windows[2:4]).starts_sequence.tolist() == [True, False]


def test_push_exact_classifier_without_trees_matches_matrix_product(herd, windows):
    model = train(herd, window_s=2, classifier="dt", validate=False)
    shape = len(model.features.names), len(model.classes)
    weights = np.random.default_rng(0).integers(-1, 2, shape, np.int32)
    onnx_model = onnx.ModelProto.FromString(model.content)
    graph = onnx_model.graph
    features_index = next(index for index, node in enumerate(graph.node) if FEATURES in node.output)
    del graph.node[features_index + 1 :]
    graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    graph.node.append(helper.make_node("Cast", [FEATURES], ["integers"], to=TensorProto.INT32))
    graph.node.append(helper.make_node("MatMul", ["integers", "weights"], [SCORES]))
    graph.node.append(helper.make_node("ArgMax", [SCORES], [LABEL], axis=1, keepdims=0))
    expected = model.features.compute(windows.samples) @ weights
    self_test = SelfTest(windows.samples[:1].tobytes(), [int(expected[0].argmax())], expected[:1].tolist())
    metadata = msgspec.structs.replace(model.metadata, self_test=self_test)
    linear_model = Model(serialize_model(onnx_model, metadata))
    assert linear_model.metadata.exact
    np.testing.assert_array_equal(SequenceClassifier(linear_model).push(windows).scores, expected)
