"""Runs the classifier part of a model's ONNX graph, without its feature nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.model_format.serialization import FEATURES, TREE_OPERATOR
from ethotag.edge.onnx_io.parser import parse_without_attribute_lists
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.signals.samples import Ints

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, ValueInfoProto

_FLOAT = 1  # onnx.TensorProto.FLOAT


class OnnxSubgraphClassifier:
    """A `Classifier` that runs the nodes after the producer of the `FEATURES` tensor. It suits any model.

    Each tree operator gets a separate session, because onnxruntime needs ten times a forest's size in memory
    while loading it.
    """

    def __init__(self, content: bytes) -> None:
        output_model, tree_models = _split_classifier(content)
        self._output_session = OnnxSession(output_model)
        self._tree_sessions: list[OnnxSession] = []
        while tree_models:  # Each session reuses the memory of the models before it.
            self._tree_sessions.append(OnnxSession(tree_models.pop(0)))

    def predict(self, features: Ints) -> Predictions:
        inputs = features.astype(np.float32, order="C")
        return Predictions(*self._output_session(inputs, *self._compute_tree_scores(inputs)))

    def _compute_tree_scores(self, inputs: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """Run each tree operator. After the first, similar rows are adjacent, for branch prediction."""
        if not self._tree_sessions:
            return []
        (first_scores,) = self._tree_sessions[0](inputs)
        order = np.lexsort((first_scores.max(axis=1), first_scores.argmax(axis=1)))
        sorted_inputs, inverse_order = inputs.take(order, axis=0), order.argsort()
        other_scores = (session(sorted_inputs)[0] for session in self._tree_sessions[1:])
        return [first_scores, *(scores.take(inverse_order, axis=0) for scores in other_scores)]


def _split_classifier(content: bytes) -> tuple[bytes, list[bytes]]:
    """Return a model of the nodes other than tree operators, and a model of each tree operator."""
    model = parse_without_attribute_lists(content)
    nodes = list(model.graph.node)
    features_index = next(index for index, node in enumerate(nodes) if FEATURES in node.output)
    output_names = {output.name for output in model.graph.output}
    last_index = max(index for index, node in enumerate(nodes) if output_names & set(node.output))
    nodes = nodes[features_index + 1 : last_index + 1]  # Any later nodes are postprocessing.
    tree_nodes = [node for node in nodes if node.op_type == TREE_OPERATOR and FEATURES in node.input]
    tree_outputs = [node.output[0] for node in tree_nodes]
    other_nodes = [node for node in nodes if node.output[0] not in tree_outputs]
    tree_models = [_serialize_submodel(model, [node], [FEATURES], node.output[0]) for node in tree_nodes]
    return _serialize_submodel(model, other_nodes, [FEATURES, *tree_outputs]), tree_models


def _add_float_matrices(value_infos: Any, names: Iterable[str]) -> None:
    for name in names:
        value_info: ValueInfoProto = value_infos.add(name=name)
        value_info.type.tensor_type.elem_type = _FLOAT
        value_info.type.tensor_type.shape.dim.add()
        value_info.type.tensor_type.shape.dim.add()


def _serialize_submodel(
    model: ModelProto, nodes: Sequence[NodeProto], inputs: Sequence[str], output: str | None = None
) -> bytes:
    """Return a model of `nodes`, from float32 matrices to `output` (default: the outputs of `model`)."""
    submodel = type(model)(ir_version=model.ir_version, opset_import=model.opset_import)
    submodel.graph.name = model.graph.name
    submodel.graph.node.extend(nodes)
    _add_float_matrices(submodel.graph.input, inputs)
    if output:
        _add_float_matrices(submodel.graph.output, [output])
    else:
        submodel.graph.initializer.extend(model.graph.initializer)
        submodel.graph.output.extend(model.graph.output)
    content: bytes = submodel.SerializeToString()
    return content
