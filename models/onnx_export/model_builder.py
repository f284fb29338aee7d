"""Builds a model file from a feature set and a fitted classifier, and verifies it against both."""

from collections.abc import Sequence
from importlib.metadata import version
from math import ceil
from typing import Any

import numpy as np
import onnx
from msgspec.structs import asdict
from numpy.typing import NDArray
from onnx import TensorProto, helper

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.inference.model import Model
from ethotag.edge.inference.out_of_range import compute_feature_ranges
from ethotag.edge.kernel import onnx_backend
from ethotag.edge.model_format.metadata import (
    BASE_FORMAT_VERSION,
    FORMAT_VERSION,
    Metadata,
    Mounting,
    SelfTest,
    SequenceTest,
    TrainedFeatures,
)
from ethotag.edge.model_format.serialization import FEATURES, WINDOWS, serialize_model
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.postprocessing.postprocessor import Postprocessor, check_class_names
from ethotag.edge.signals.axes import IDENTITY_AXES
from ethotag.edge.signals.samples import INT16_MAX, INT16_MIN, Ints, get_kernel_counts_per_unit
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.models.classifiers.base import FittedClassifier
from ethotag.models.classifiers.onnx_graph import GraphFragment, assemble_onnx_model
from ethotag.models.onnx_export.postprocessing_graph import (
    build_postprocessing_graph,
    declare_postprocessing_tensors,
)
from ethotag.models.onnx_export.sequence_tests import generate_sequence_tests
from ethotag.models.registry import CLASSIFIER_KINDS

_PARITY_WINDOWS = 512
_PARITY_SEQUENCE_WINDOWS = 20
_SELF_TEST_CLASSES = 3
_MIN_AGREEMENT = 0.998
# Probabilities this close count as a tie, which rounding may break either way.
_TIE_TOLERANCE = 1e-3


def _describe_window_input(spec: WindowSpec) -> onnx.ValueInfoProto:
    shape: list[str | int] = ["N", spec.window_samples, len(spec.channels)]
    return helper.make_tensor_value_info(WINDOWS, TensorProto.INT16, shape)


def _build_feature_graph(feature_set: FeatureSet, element_type: int) -> GraphFragment:
    """Return the nodes from `WINDOWS` to `FEATURES`, cast to `element_type`."""
    nodes, constants, output_name = onnx_backend.emit(feature_set.graph, WINDOWS)
    cast = helper.make_node("Cast", [output_name], [FEATURES], to=element_type)
    return GraphFragment([*nodes, cast], constants)


def convert_features_to_onnx(feature_set: FeatureSet) -> bytes:
    """Return a serialised ONNX model whose only output is the int64 ``[N, features]`` values."""
    fragment = _build_feature_graph(feature_set, TensorProto.INT64)
    output = helper.make_tensor_value_info(FEATURES, TensorProto.INT64, ["N", len(feature_set.names)])
    model = assemble_onnx_model([fragment], _describe_window_input(feature_set.spec), [output])
    return bytes(model.SerializeToString())


def _build_full_graph(feature_set: FeatureSet, fitted: FittedClassifier) -> onnx.ModelProto:
    feature_graph = _build_feature_graph(feature_set, TensorProto.FLOAT)
    graph_input, outputs = _describe_window_input(feature_set.spec), fitted.describe_outputs()
    if fitted.postprocessing is None:
        return assemble_onnx_model([feature_graph, fitted.build_graph()], graph_input, outputs)
    postprocessor = Postprocessor(fitted.postprocessing, feature_set.names, fitted.class_count)
    fragments = [feature_graph, fitted.build_graph(), build_postprocessing_graph(postprocessor)]
    model = assemble_onnx_model(fragments, graph_input, outputs)
    declare_postprocessing_tensors(model.graph, postprocessor)
    return model


def predict_exported_labels(fitted: FittedClassifier, values: Ints) -> Ints:
    """Return the labels that the exported classifier gives for `values` of the whole feature set.

    A user's estimator is checked against its export, because the converter may ignore one of its options.
    """
    labels = fitted.run_graph(values[:, fitted.columns]).labels
    if fitted.name not in CLASSIFIER_KINDS:
        _check_estimator_agreement(fitted, values, labels)
    return labels


def generate_stress_windows(spec: WindowSpec, count: int = 8) -> NDArray[np.int16]:
    """Return `count` each of random, full-scale, near-zero and constant windows, to test arithmetic."""
    rng = np.random.default_rng(0)
    shape = (count, spec.window_samples, len(spec.channels))
    constant = rng.choice([INT16_MIN, -2048, -1, 0, 1, 2048, INT16_MAX], (count, 1, shape[2]))
    constant[:3] = np.array([0, INT16_MIN, INT16_MAX])[:, None, None]
    batches = [
        rng.integers(INT16_MIN, INT16_MAX + 1, shape),
        rng.choice([INT16_MIN, INT16_MAX], shape),
        rng.integers(-2, 3, shape),
        np.broadcast_to(constant, shape),
    ]
    return np.concatenate(batches).astype(np.int16)


def build_model(
    feature_set: FeatureSet,
    fitted: FittedClassifier,
    classes: Sequence[str],
    training_windows: NDArray[np.int16],
    provenance: dict[str, Any],
    validation: dict[str, Any] | None,
    mounting: Mounting | None = None,
) -> Model:
    """Return the model, after checking NumPy/ONNX parity on sampled `training_windows` and stress windows.

    The model keeps only the features that `fitted` uses. `provenance` and `validation` are stored as given.
    """
    spec = feature_set.spec
    sampled_windows = training_windows[:: ceil(len(training_windows) / _PARITY_WINDOWS)]
    sampled_count = len(sampled_windows)
    windows = np.concatenate([sampled_windows, generate_stress_windows(spec)])
    values = feature_set.compute(windows)
    used_columns = fitted.get_exported_columns(feature_set.names)
    used_features, used_values = feature_set.select(used_columns), values[:, used_columns]
    expected = fitted.predict(values[:, fitted.columns])
    _check_estimator_agreement(fitted, values[:sampled_count], expected.labels[:sampled_count])

    # The self-test has the first window of a few predicted classes, and the first stress window.
    first_rows = np.unique(expected.labels[:sampled_count], return_index=True)[1]
    self_test_rows = [*first_rows[:_SELF_TEST_CLASSES], sampled_count]
    sequence_tests: tuple[SequenceTest, ...] = ()
    if fitted.postprocessing:
        if fitted.postprocessing.has_unknown_label:
            check_class_names(classes)
        self_test_rows.append(len(windows) - 1)  # The last stress window is constant, and so static.
        sequence_tests = generate_sequence_tests(
            Postprocessor(fitted.postprocessing, used_features.names, fitted.class_count),
            used_values[self_test_rows],
            expected.scores[self_test_rows],
        )
    # An older release would ignore the default axes, so it must refuse the model.
    has_default_axes = mounting is not None and mounting.axes != str(IDENTITY_AXES)
    metadata = Metadata(
        format_version=FORMAT_VERSION if fitted.postprocessing or has_default_axes else BASE_FORMAT_VERSION,
        classes=tuple(classes),
        channels=spec.channels,
        counts_per_unit=tuple(map(get_kernel_counts_per_unit, spec.channels)),
        rate_hz=spec.rate_hz,
        window_samples=spec.window_samples,
        hop_samples=spec.hop_samples,
        classifier=fitted.name,
        exact=fitted.is_exact,
        link=fitted.link,
        provenance=provenance,
        validation=validation,
        features=TrainedFeatures(
            **asdict(used_features.to_stored()), ranges=compute_feature_ranges(used_values[:sampled_count])
        ),
        self_test=SelfTest(
            windows[self_test_rows].astype("<i2").tobytes(),
            expected.labels[self_test_rows].tolist(),
            expected.scores[self_test_rows].tolist(),
            sequence_tests,
        ),
        postprocessing=fitted.postprocessing,
        mounting=mounting,
    )
    content = serialize_model(_build_full_graph(used_features, fitted), metadata)

    onnx_values = OnnxSession(convert_features_to_onnx(used_features))(windows)[0]
    _check_parity((onnx_values != used_values).any(axis=1), "features")
    # A `Model` caches its sessions, which are large for a forest, so each check uses a temporary instance.
    _check_parity(Model(content).run_graph(windows).find_mismatches(expected), "scores")
    _check_parity(Model(content).classify(windows).find_mismatches(expected), "scores")
    if fitted.postprocessing:
        _check_postprocessing_parity(Model(content), windows, used_values, expected.scores)
    return Model(content)


def _check_postprocessing_parity(
    model: Model, windows: NDArray[np.int16], values: Ints, scores: NDArray[Any]
) -> None:
    """Compare ONNX with NumPy on `windows` as one stream, with a gap every `_PARITY_SEQUENCE_WINDOWS`."""
    starts_sequence = np.arange(len(windows)) % _PARITY_SEQUENCE_WINDOWS == 0
    expected = model.postprocessor.predict_sequence(values, scores, starts_sequence)
    actual = model.run_graph_sequence(windows, starts_sequence, model.postprocessor.create_state())
    _check_parity(actual.labels != expected.labels, "labels")
    if expected.novelty_distances is not None:
        mismatches = np.asarray(actual.novelty_distances != expected.novelty_distances)
        _check_parity(mismatches, "novelty distances")


def _check_estimator_agreement(fitted: FittedClassifier, values: Ints, labels: Ints) -> None:
    """Raise if too many of the exported `labels` differ from those of the source estimator, if any."""
    if fitted.source is None:
        return
    from ethotag.models.classifiers.sklearn_estimators import predict_probabilities

    source_values = values[:, fitted.source.columns]
    probabilities = predict_probabilities(fitted.source.estimator, source_values, fitted.class_count)
    is_equal = probabilities[np.arange(len(labels)), labels] >= probabilities.max(axis=1) - _TIE_TOLERANCE
    if is_equal.mean() < _MIN_AGREEMENT:
        raise EthotagError(
            f"the export of {fitted.name} predicts different labels "
            f"on {(~is_equal).sum()} of {len(labels)} windows",
            "Choose another classifier, or other parameters",
            code=ErrorCode.VERIFICATION_FAILED,
        )


def _check_parity(mismatches: NDArray[np.bool_], output_name: str) -> None:
    if mismatches.any():
        raise EthotagError(
            f"the exported model's {output_name} differ from the trained ones on {mismatches.sum()} of "
            f"{len(mismatches)} windows, so it was not written",
            f"Try an onnxruntime release other than {version('onnxruntime')}",
            code=ErrorCode.VERIFICATION_FAILED,
        )
