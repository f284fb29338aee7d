"""Converts floating-point scikit-learn classifiers to ONNX nodes that compute class probabilities."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, compose, helper, numpy_helper
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.model_format.serialization import FEATURES, SCORES
from ethotag.models.classifiers.onnx_graph import OPSETS, GraphFragment
from ethotag.models.classifiers.sklearn_estimators import JitteredKNeighborsClassifier

# skl2onnx imports an experimental module that scikit-learn has made stable, which warns.
with warnings.catch_warnings(action="ignore", category=UserWarning):
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

# skl2onnx converts these in float64, which keeps even extreme windows within the score tolerance.
_FLOAT64_ESTIMATORS = (GaussianNB, LogisticRegression, MLPClassifier)


class _FragmentBuilder:
    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = prefix

    def add_node(self, op_type: str, *inputs: str, output_count: int = 1, **attributes: Any) -> str:
        """Add a node, and return the name of its last output."""
        names = [f"{self._prefix}{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[-1]

    def add_constant(self, values: ArrayLike, dtype: DTypeLike = np.float64) -> str:
        name = f"{self._prefix}{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name


def convert_pipeline_to_onnx(pipeline: Any, class_count: int) -> GraphFragment:
    """Convert a fitted scaler and classifier to nodes from `FEATURES` to `SCORES`. Unseen classes score 0."""
    scaler, classifier = pipeline
    graph = _FragmentBuilder("f")
    centred = graph.add_node(
        "Sub", graph.add_node("Cast", FEATURES, to=TensorProto.DOUBLE), graph.add_constant(scaler.mean_)
    )
    scaled = graph.add_node("Div", centred, graph.add_constant(scaler.scale_))
    if isinstance(classifier, JitteredKNeighborsClassifier):
        probabilities = _add_neighbour_vote(graph, classifier, scaled)
    else:
        probabilities = _add_converted_classifier(graph, classifier, scaled)
    class_projection = graph.add_constant(np.eye(class_count)[classifier.classes_], np.float32)
    score_node = helper.make_node(
        "MatMul", [graph.add_node("Cast", probabilities, to=TensorProto.FLOAT), class_projection], [SCORES]
    )
    return GraphFragment([*graph.nodes, score_node], graph.constants)


def _add_converted_classifier(graph: _FragmentBuilder, classifier: Any, input_name: str) -> str:
    """Add skl2onnx's conversion of `classifier`, and return the name of its probabilities."""
    uses_float64 = isinstance(classifier, _FLOAT64_ESTIMATORS)
    input_type = (DoubleTensorType if uses_float64 else FloatTensorType)([None, classifier.n_features_in_])
    try:
        with warnings.catch_warnings(action="ignore"):
            model = convert_sklearn(
                classifier, "classifier", [("input", input_type)], target_opset=dict(OPSETS)
            )
        label, scores = (output.name for output in model.graph.output)
    except Exception as error:  # skl2onnx's exceptions have no common base class.
        raise EthotagError(
            f"skl2onnx cannot convert {type(classifier).__name__}: {str(error).splitlines()[0][:200]}",
            "Choose a classifier that it supports",
            code=ErrorCode.UNSUPPORTED_OPERATION,
        ) from error
    # Not every converter accepts the option zipmap=False.
    for node in [node for node in model.graph.node if node.op_type == "ZipMap"]:
        node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    converted = compose.add_prefix_graph(model.graph, "sk_")
    element_type = TensorProto.DOUBLE if uses_float64 else TensorProto.FLOAT
    graph.nodes += [helper.make_node("Cast", [input_name], ["sk_input"], to=element_type), *converted.node]
    graph.constants += converted.initializer
    if hasattr(classifier, "predict_proba"):
        return f"sk_{scores}"
    margins = f"sk_{scores}"
    if len(classifier.classes_) == 2:
        # Converters differ in the sign and layout of a binary margin, so take its sign from the label.
        magnitude = graph.add_node("ReduceMax", graph.add_node("Abs", margins), axes=[1])
        labels = graph.add_node("Reshape", f"sk_{label}", graph.add_constant([-1, 1], np.int64))
        is_label = graph.add_node("Equal", labels, graph.add_constant(classifier.classes_, np.int64))
        margins = graph.add_node("Where", is_label, magnitude, graph.add_node("Neg", magnitude))
    return graph.add_node("Softmax", margins, axis=1)


def _add_neighbour_vote(
    graph: _FragmentBuilder, classifier: JitteredKNeighborsClassifier, input_name: str
) -> str:
    """Add a k-nearest-neighbour vote that scans over windows, and return the name of its probabilities.

    skl2onnx scans over training points instead, which is slow for one window and, for many, holds every
    pairwise distance in memory.
    """
    body_builder = _FragmentBuilder("n")
    points = classifier.points_
    # The squared distance to each point, minus the window's squared norm, which does not affect the order.
    # onnxruntime multiplies a vector by a matrix 50 times faster than a matrix by a vector.
    product = body_builder.add_node("MatMul", "window", body_builder.add_constant(-2 * points.T))
    distances = body_builder.add_node("Add", product, body_builder.add_constant((points**2).sum(axis=1)))
    nearest = body_builder.add_node(
        "TopK",
        distances,
        body_builder.add_constant([classifier.n_neighbors], np.int64),
        largest=0,
        output_count=2,
    )
    body = helper.make_graph(
        body_builder.nodes,
        "nearest",
        [helper.make_tensor_value_info("window", TensorProto.DOUBLE, [points.shape[1]])],
        [helper.make_tensor_value_info(nearest, TensorProto.INT64, [classifier.n_neighbors])],
        body_builder.constants,
    )
    rows = graph.add_node("Scan", input_name, body=body, num_scan_inputs=1)
    votes = graph.add_node(
        "Gather", graph.add_constant(classifier.labels_[:, None] == classifier.classes_, np.float32), rows
    )
    return graph.add_node("ReduceMean", votes, axes=[1], keepdims=0)
