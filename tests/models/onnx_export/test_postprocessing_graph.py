from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace
from onnx import TensorProto, helper

from ethotag.edge.model_format.postprocessing import Decoder, DetachmentRule, Postprocessing
from ethotag.edge.model_format.serialization import (
    FEATURES,
    FINAL_LABEL,
    NEXT_STATE,
    SCORES,
    STARTS_SEQUENCE,
    STATE,
)
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.postprocessing.postprocessor import Postprocessor
from ethotag.models.onnx_export.postprocessing_graph import (
    build_postprocessing_graph,
    declare_postprocessing_tensors,
)

RULE = DetachmentRule(
    feature_names=("a", "b", "c", "d"),
    max_sd=8,
    change_gain=128,
    change_offset=2,
    stride_windows=1,
    movement_penalty=2,
    timeout_count=3,
    max_count=5,
    timeout_s=1,
)


def create_session(postprocessor):
    fragment = build_postprocessing_graph(postprocessor)
    inputs = [
        helper.make_tensor_value_info(FEATURES, TensorProto.FLOAT, ["N", 4]),
        helper.make_tensor_value_info(SCORES, TensorProto.INT32, ["N", 3]),
    ]
    graph = helper.make_graph(fragment.nodes, "postprocessing", inputs, [], fragment.constants)
    declare_postprocessing_tensors(graph, postprocessor)
    graph.output.extend(graph.value_info)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return OnnxSession(model.SerializeToString())


@pytest.mark.parametrize("decoder", [None, Decoder(4, 2), Decoder(6, 8)])
@pytest.mark.parametrize("stride_windows", [None, 1, 2, 5])
def test_postprocessing_graph_in_batches_of_any_size_matches_numpy(decoder, stride_windows):
    rule = stride_windows and replace(RULE, stride_windows=stride_windows)
    postprocessor = Postprocessor(Postprocessing(decoder=decoder, detachment=rule), RULE.feature_names, 3)
    session, state, rng = (
        create_session(postprocessor),
        postprocessor.create_state(),
        np.random.default_rng(0),
    )
    values, scores = rng.integers(0, (10, 3, 3, 3), (600, 4)), rng.integers(-9, 9, (600, 3), np.int32)
    starts_sequence, labels = rng.random(600) < 0.1, set()
    for start, stop in pairwise([0, *np.flatnonzero(rng.random(599) < 0.2) + 1, 600]):
        rows = slice(start, stop)
        expected = postprocessor.predict_sequence(values[rows], scores[rows], starts_sequence[rows], state)
        inputs = {
            FEATURES: values[rows].astype(np.float32),
            SCORES: scores[rows],
            STARTS_SEQUENCE: starts_sequence[rows],
            STATE: state,
        }
        actual, state = session.run_named(inputs, [FINAL_LABEL, NEXT_STATE])
        assert (actual.tolist(), state.tolist()) == (expected.labels.tolist(), expected.next_state.tolist())
        labels.update(actual.tolist())
    assert labels == set(range(4 if rule else 3))
