"""Assembles ONNX models with the IR version and operator sets of the model format."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

import onnx
from onnx import helper

from ethotag.edge.kernel import onnx_backend
from ethotag.edge.model_format.serialization import PRODUCER

OPSETS = {"": onnx_backend.OPSET, "ai.onnx.ml": 3}
_IR_VERSION = 8


class GraphFragment(NamedTuple):
    nodes: list[onnx.NodeProto]
    constants: list[onnx.TensorProto]


def assemble_onnx_model(
    fragments: Sequence[GraphFragment],
    graph_input: onnx.ValueInfoProto,
    outputs: Sequence[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """Concatenate `fragments`, which must be in topological order, into one model."""
    constants = [constant for fragment in fragments for constant in fragment.constants]
    model = helper.make_model(
        helper.make_graph([], "ethotag", [graph_input], outputs, constants),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        producer_name=PRODUCER,
        producer_version=version("ethotag"),
    )
    for fragment in fragments:
        # Passing the nodes to the helpers would copy a large forest twice.
        model.graph.node.extend(fragment.nodes)
    return model
