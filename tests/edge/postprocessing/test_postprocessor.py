"""Format 2 model files. tests/models/c_export/test_postprocessing.py compares the three back ends."""

import numpy as np
import onnx
import onnxruntime
import pytest
from msgspec.structs import replace

from ethotag.edge import ErrorCode, Model, Runtime
from ethotag.edge.classifiers.onnx_subgraph import OnnxSubgraphClassifier
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.model_format import serialization
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.edge.postprocessing.novelty import compute_log, round_up_novelty

from ...errors import expect_error
from ...postprocessing import (
    build_synthetic_model,
    extract_windows,
    generate_stream,
    make_chunk,
    predict_reference,
)


@pytest.fixture(scope="module")
def model():
    return build_synthetic_model()


@pytest.fixture(scope="module")
def windows(model):
    return extract_windows(model.spec, make_chunk(*generate_stream(0)))


def test_compute_log_matches_integer_definition():
    values = [*range(600), *(2**bits + offset for bits in range(9, 24) for offset in (-2, -1, 0)), 2**24 - 1]
    exponents = [(value + 1).bit_length() - 1 for value in values]
    expected = [16 * e + ((value + 1) << 4 >> e) - 16 for value, e in zip(values, exponents, strict=True)]
    assert compute_log(np.array(values)).tolist() == expected
    assert compute_log(np.array([-5, 2**40])).tolist() == [0, 384]


def test_round_up_novelty_keeps_side_of_threshold():
    assert round_up_novelty([1 - 2**-29, 1, 1 + 2**-29]).tolist() == [1, 1, 1.0001]


def create_postprocessing_session(model):
    onnx_model = onnx.load_from_string(model.content)
    onnx_model.graph.output.extend(onnx_model.graph.value_info)
    return onnxruntime.InferenceSession(onnx_model.SerializeToString())


def test_plain_onnxruntime_has_outputs_of_version_1(model, windows):
    labels, scores = onnxruntime.InferenceSession(model.content).run(None, {"windows": windows.samples})
    np.testing.assert_array_equal(scores, model.classify(windows.samples).scores)
    np.testing.assert_array_equal(labels, scores.argmax(axis=1))


def test_plain_onnxruntime_without_state_labels_windows_independently(model, windows):
    session = create_postprocessing_session(model)
    assert [tensor.name for tensor in session.get_inputs()] == ["windows"]
    _, scores, labels, distances, _ = session.run(None, {"windows": windows.samples})
    expected = [predict_reference(model, windows[row : row + 1])[0] for row in range(len(windows))]
    assert list(zip(labels.tolist(), distances.tolist(), strict=True)) == expected
    np.testing.assert_array_equal(scores, model.classify(windows.samples).scores)


def test_plain_onnxruntime_with_next_state_fed_back_matches_reference(model):
    samples, lost_before = generate_stream(0)
    windows = extract_windows(model.spec, make_chunk(samples, 0 * lost_before))
    session, inputs, labels = create_postprocessing_session(model), {}, []
    for window in windows.samples:
        label, inputs["state"] = session.run(
            ["final_label", "next_state"], inputs | {"windows": window[None]}
        )
        labels += label.tolist()
    assert labels == [label for label, _ in predict_reference(model, windows)]


def test_onnx_checker_accepts_model(model):
    onnx.checker.check_model(model.content, full_check=True)


def test_onnx_subgraph_classifier_ignores_postprocessing(model, windows):
    predictions = OnnxSubgraphClassifier(model.content).predict(model.features.compute(windows.samples))
    assert not predictions.find_mismatches(model.classify(windows.samples)).any()


def test_runtime_unknown_label_has_zero_confidence(model):
    results = Runtime(model).push(make_chunk(*generate_stream(0)))
    assert {(result.label == "unknown", result.confidence == 0) for result in results} == {
        (True, True),
        (False, False),
    }


@pytest.mark.parametrize(
    ("stage", "changes"),
    [
        ("decoder", {"switch_penalty": 1}),
        ("novelty", {"threshold": 1}),
        ("detachment", {"timeout_count": 5}),
    ],
)
def test_self_test_modified_parameter_fails_bulk_path(model, stage, changes):
    stages = model.metadata.postprocessing
    stages = replace(stages, **{stage: replace(getattr(stages, stage), **changes)})
    content = serialize_model(Model(model.content).onnx, replace(model.metadata, postprocessing=stages))
    with expect_error(ErrorCode.VERIFICATION_FAILED):
        SequenceClassifier(Model(content))


def test_self_test_modified_graph_fails_device_path(model):
    onnx_model = Model(model.content).onnx
    scan = next(node for node in onnx_model.graph.node if node.op_type == "Scan")
    next(node for node in scan.attribute[0].g.node if node.op_type == "Max").op_type = "Min"
    with expect_error(ErrorCode.VERIFICATION_FAILED):
        Runtime(Model(serialize_model(onnx_model, model.metadata)))


def test_model_parameter_out_of_range_raises(model):
    copy = Model(model.content)
    copy.metadata.postprocessing.novelty.weights[0][0] = 256
    with expect_error(ErrorCode.INVALID_MODEL, "256"):
        Model(serialize_model(copy.onnx, copy.metadata))


def test_model_version_1_reader_refuses_format_2(model, monkeypatch):
    monkeypatch.setattr(serialization, "FORMAT_VERSION", 1)
    with expect_error(ErrorCode.UNSUPPORTED_VERSION, "version 2", "Upgrade"):
        Model(model.content)


def test_build_model_class_named_unknown_raises():
    with expect_error(ErrorCode.DUPLICATE_NAME, "Unknown"):
        build_synthetic_model(classes=("grazing", "Unknown"))
