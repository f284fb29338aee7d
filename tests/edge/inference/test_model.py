import json
import subprocess
import sys

import msgspec
import numpy as np
import onnx
import pytest

from ethotag.edge import ErrorCode, Model, load_model
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.models.onnx_export.model_builder import generate_stress_windows

from ...errors import expect_error

PLAIN_ONNXRUNTIME = """
import json, sys
for name in ("ethotag", "onnx", "sklearn", "scipy", "pyarrow"):
    sys.modules[name] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
label, scores = session.run(["label", "scores"], {"windows": np.load(sys.argv[2])})
print(json.dumps([[classes[index] for index in label], scores.tolist()]))
"""


def serialize_modified_model(model_path, edit=lambda graph: None, **changes):
    model = load_model(model_path)
    edit(model.onnx.graph)
    return serialize_model(model.onnx, msgspec.structs.replace(model.metadata, **changes))


def test_classify_matches_plain_onnxruntime(model_path, tmp_path):
    model = load_model(model_path)
    windows = np.concatenate([generate_stress_windows(model.spec), model.self_test()[0]])
    np.save(tmp_path / "windows.npy", windows)
    output = subprocess.check_output(
        [sys.executable, "-c", PLAIN_ONNXRUNTIME, model_path, tmp_path / "windows.npy"]
    )
    predictions = model.classify(windows)
    assert json.loads(output) == [
        [model.classes[index] for index in predictions.labels],
        predictions.scores.tolist(),
    ]


def test_classify_does_not_import_onnx_but_shares_its_classes(model_path):
    script = """
import sys
from ethotag.edge import load_model
model = load_model(sys.argv[1])
model.classify, model.run_graph
proto = model.onnx
print("onnx" in sys.modules)
import onnx
print(type(proto) is onnx.ModelProto)
"""
    assert subprocess.check_output([sys.executable, "-c", script, model_path]).split() == [b"False", b"True"]


def test_model_modified_or_truncated_file_raises(model_path):
    content, rng = model_path.read_bytes(), np.random.default_rng(0)
    for offset in [*range(20), *rng.integers(0, len(content), 60), *range(len(content) - 80, len(content))]:
        for corrupted in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 0x81]) + content[offset + 1 :],
        ):
            with expect_error(ErrorCode.INVALID_MODEL):
                Model(corrupted)


def test_model_newer_format_version_raises(model_path):
    with expect_error(ErrorCode.UNSUPPORTED_VERSION, "version 3"):
        Model(serialize_modified_model(model_path, format_version=3))


@pytest.mark.parametrize("path", ["classify", "run_graph"])
def test_inference_path_wrong_self_test_raises(model_path, path):
    test = load_model(model_path).metadata.self_test
    test.scores[0][0] += 1
    with expect_error(ErrorCode.VERIFICATION_FAILED):
        getattr(Model(serialize_modified_model(model_path, self_test=test)), path)


def add_external_data(graph):
    onnx.external_data_helper.set_external_data(graph.initializer[0], "weights.bin")


def add_custom_operator(graph):
    graph.node[0].domain = "com.example"


@pytest.mark.parametrize("edit", [add_external_data, add_custom_operator])
def test_model_not_self_contained_raises(model_path, edit):
    with expect_error(ErrorCode.INVALID_MODEL, "external"):
        Model(serialize_modified_model(model_path, edit))


def test_classify_float_windows_raises(model_path):
    with expect_error(ErrorCode.INVALID_ARGUMENT, "int16 [N, 50, 3]"):
        load_model(model_path).classify(np.zeros((1, 50, 3)))
