"""A trained model and its two inference paths.

`run_graph` runs the whole ONNX graph, as a gateway does. `classify` is the bulk path: it evaluates the stored
feature graph in NumPy and then runs only the classifier. Each must pass the self-test before its first use.
Both give each window's most likely class. `sequence.SequenceClassifier` gives the final labels.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ethotag.edge.classifiers.base import Classifier, Predictions
from ethotag.edge.classifiers.loading import load_classifier
from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.classifiers.tree_onnx import read_trees_from_onnx
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL, Postprocessing
from ethotag.edge.model_format.serialization import (
    FINAL_LABEL,
    LABEL,
    NEXT_STATE,
    NOVELTY_DISTANCE,
    SCORES,
    STARTS_SEQUENCE,
    STATE,
    WINDOWS,
    make_invalid_model_error,
    read_model_bytes,
    read_verified_metadata,
)
from ethotag.edge.onnx_io.parser import add_graph_outputs, parse_model
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.postprocessing.postprocessor import (
    FinalPredictions,
    Postprocessor,
    State,
    WindowMeasurements,
)
from ethotag.edge.signals.samples import Floats
from ethotag.edge.signals.windowing import WindowSpec

if TYPE_CHECKING:
    from onnx import ModelProto

PredictFunction = Callable[[NDArray[np.int16]], Predictions]
MeasureFunction = Callable[[NDArray[np.int16]], WindowMeasurements]
# Its arguments are consecutive windows, their `starts_sequence` flags and the state before them.
SequenceFunction = Callable[[NDArray[np.int16], NDArray[np.bool_], State], FinalPredictions]


class Model:
    """A verified model file. Use `load_model` to open one from a path.

    Args:
        content: The bytes of the model file.
        path: The file's path, used only in error messages.

    Attributes:
        classes: The class names, in score order.
        label_names: `classes`, followed by ``unknown`` if the model can give that label.
        spec: The channels, rate, length and hop of the input windows.
        metadata: The stored metadata, including provenance and validation results.

    Raises:
        EthotagError: `content` is not an ethotag model, is corrupt, or has a newer format version.
    """

    def __init__(self, content: bytes, path: Path | None = None) -> None:
        self.content, self.path = content, path
        try:
            self.metadata = read_verified_metadata(content)
            metadata = self.metadata
            self.spec = WindowSpec(
                metadata.channels, metadata.rate_hz, metadata.window_samples, metadata.hop_samples
            )
        except EthotagError as error:
            raise error.with_path(path) from error
        self.classes = metadata.classes
        postprocessing = metadata.postprocessing or Postprocessing()
        self.label_names = (
            (*self.classes, UNKNOWN_LABEL) if postprocessing.has_unknown_label else self.classes
        )
        self.postprocessor = Postprocessor(postprocessing, metadata.features.names, len(self.classes))

    def __repr__(self) -> str:
        return f"<Model {self.metadata.classifier} of {', '.join(self.classes)}>"

    def __reduce__(self) -> tuple[type[Model], tuple[bytes, Path | None]]:
        return Model, (self.content, self.path)

    @cached_property
    def sha256(self) -> str:
        """The SHA-256 of the file, in hexadecimal."""
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def onnx(self) -> ModelProto:
        """The parsed file. It takes several times the file's size in memory, so inference does not use it."""
        return parse_model(self.content)

    @cached_property
    def features(self) -> FeatureSet:
        """The classifier's input features, rebuilt from the stored graph."""
        try:
            return FeatureSet.load(self.metadata.features, self.spec)
        except (EthotagError, LookupError, TypeError, ValueError, OverflowError) as error:
            raise make_invalid_model_error("the model's feature graph is not valid", self.path) from error

    @cached_property
    def trees(self) -> TreeEnsemble:
        """The integer trees. Raises `EthotagError` if the classifier is of another kind."""
        try:
            return read_trees_from_onnx(parse_model(self.content).graph, len(self.features.names))
        except EthotagError as error:
            raise error.with_path(self.path) from error

    @cached_property
    def _classifier(self) -> Classifier:
        try:
            return load_classifier(self.content, self.metadata)
        except EthotagError as error:
            raise error.with_path(self.path) from error

    @cached_property
    def _session(self) -> OnnxSession:
        if self.metadata.postprocessing is None:
            return OnnxSession(self.content)
        return OnnxSession(add_graph_outputs(self.content, self._get_postprocessing_outputs()))

    def _get_postprocessing_outputs(self) -> list[str]:
        distance_names = [NOVELTY_DISTANCE] if self.postprocessor.parameters.novelty else []
        return [FINAL_LABEL, NEXT_STATE, *distance_names]

    @cached_property
    def classify(self) -> PredictFunction:
        """The bulk path, from int16 ``[N, samples, channels]`` to each window's most likely class.

        It is stateless and thread-safe, so it applies no decoder and never gives ``unknown``.
        """
        features, classifier = self.features, self._classifier
        return self._verify_with_self_test(
            lambda windows: classifier.predict(features.compute(windows, threads=False))
        )

    @cached_property
    def measure_windows(self) -> MeasureFunction:
        """`classify`, plus the per-window inputs of postprocessing. It is stateless and thread-safe."""
        empty_predictions = self.classify(self.self_test()[0][:0])

        def measure_batch(windows: NDArray[np.int16]) -> WindowMeasurements:
            values = self.features.compute(windows, threads=False)
            predictions = self._classifier.predict(values) if len(windows) else empty_predictions
            return self.postprocessor.measure_windows(values, predictions)

        self._run_sequence_tests(
            lambda windows, starts_sequence, state: self.postprocessor.decode_labels(
                measure_batch(windows), starts_sequence, state
            )
        )
        return measure_batch

    @cached_property
    def run_graph(self) -> PredictFunction:
        """The device path, with the same input and result as `classify`."""
        session = self._session
        if self.metadata.postprocessing:
            self._run_sequence_tests(self._run_stateful_graph)
        return self._verify_with_self_test(
            lambda windows: Predictions(*session.run_named({WINDOWS: windows}, [LABEL, SCORES]))
        )

    @cached_property
    def run_graph_sequence(self) -> SequenceFunction:
        """The device path with postprocessing, for a batch of consecutive windows of one stream."""
        run_graph = self.run_graph

        def predict_sequence(
            windows: NDArray[np.int16], starts_sequence: NDArray[np.bool_], state: State
        ) -> FinalPredictions:
            if self.metadata.postprocessing and len(windows):
                return self._run_stateful_graph(windows, starts_sequence, state)
            predictions = run_graph(windows)
            distances = np.zeros(0, np.int32) if self.postprocessor.parameters.novelty else None
            return FinalPredictions(predictions.labels, predictions.scores, distances, state)

        return predict_sequence

    def _run_stateful_graph(
        self, windows: NDArray[np.int16], starts_sequence: NDArray[np.bool_], state: State
    ) -> FinalPredictions:
        scores, labels, next_state, *distances = self._session.run_named(
            {WINDOWS: windows, STARTS_SEQUENCE: starts_sequence, STATE: state},
            [SCORES, *self._get_postprocessing_outputs()],
        )
        return FinalPredictions(labels, scores, distances[0] if distances else None, next_state)

    def self_test(self) -> tuple[NDArray[np.int16], Predictions]:
        """Decode the stored test vectors.

        Returns:
            The int16 ``[N, samples, channels]`` windows and their expected predictions.

        Raises:
            EthotagError: The test vectors are malformed.
        """
        test = self.metadata.self_test
        try:
            shape = (len(test.labels), self.spec.window_samples, len(self.spec.channels))
            windows = np.frombuffer(test.windows, "<i2").astype(np.int16).reshape(shape)
            scores = np.array(test.scores, np.int32 if self.metadata.exact else np.float32)
            return windows, Predictions(
                np.array(test.labels), scores.reshape(len(windows), len(self.classes))
            )
        except (ValueError, OverflowError) as error:
            raise make_invalid_model_error("the model's self-test is not valid", self.path) from error

    def _verify_with_self_test(self, classify: PredictFunction) -> PredictFunction:
        """Run the self-test on `classify`, and return it wrapped to accept empty batches."""
        windows, expected = self.self_test()
        actual = classify(windows)
        if (
            not len(windows)
            or actual.scores.shape != expected.scores.shape
            or actual.find_mismatches(expected).any()
        ):
            raise self._make_self_test_error()
        # Some of onnxruntime's operators reject an empty batch.
        empty_predictions = Predictions(actual.labels[:0], actual.scores[:0])
        return lambda batch: classify(batch) if len(batch) else empty_predictions

    def _run_sequence_tests(self, predict_sequence: SequenceFunction) -> None:
        windows = self.self_test()[0]
        for test in self.metadata.self_test.sequences:
            try:
                actual = predict_sequence(
                    windows[test.window_indices],
                    np.array(test.starts_sequence, bool).reshape(len(test.window_indices)),
                    np.array(test.state, np.int32).reshape(self.postprocessor.state_size),
                )
            except (IndexError, ValueError, OverflowError) as error:
                raise make_invalid_model_error("the model's self-test is not valid", self.path) from error
            distances = None if actual.novelty_distances is None else actual.novelty_distances.tolist()
            outputs = actual.labels.tolist(), distances, actual.next_state.tolist()
            if outputs != (test.labels, test.novelty_distances, test.next_state):
                raise self._make_self_test_error()

    def _make_self_test_error(self) -> EthotagError:
        return EthotagError(
            "the model fails its self-test on this machine",
            "Install the onnxruntime release that `ethotag info` names for it",
            self.path,
            code=ErrorCode.VERIFICATION_FAILED,
        )

    def compute_probabilities(self, scores: NDArray[Any]) -> Floats:
        """Convert raw scores to probabilities with the model's link function.

        Args:
            scores: ``[N, classes]`` raw scores.

        Returns:
            ``[N, classes]`` probabilities.
        """
        scaled: Floats = scores.astype(np.float64) / self.metadata.link.scale
        if self.metadata.link.kind == "softmax":
            scaled = np.exp(scaled - scaled.max(axis=1, keepdims=True))
        return np.asarray(scaled / np.maximum(scaled.sum(axis=1, keepdims=True), 1e-30))

    def confidence(self, answers: Predictions) -> Floats:
        """Compute the probability of each predicted label.

        Args:
            answers: The predictions for N windows.

        Returns:
            N probabilities, each from its own window's scores. It is 0 for ``unknown``.
        """
        is_class = answers.labels < len(self.classes)
        rows = np.arange(len(answers.labels))
        return np.asarray(
            self.compute_probabilities(answers.scores)[rows, answers.labels * is_class] * is_class
        )

    def describe(self) -> dict[str, Any]:
        """Summarise the model for display.

        Returns:
            The metadata as JSON-compatible values, without the feature graph, tables and test vectors.
        """
        metadata: dict[str, Any] = msgspec.to_builtins(self.metadata)
        del metadata["self_test"]
        if self.postprocessor.parameters.novelty:
            for table_name in ("centres", "weights", "input_ranges"):
                del metadata["postprocessing"]["novelty"][table_name]
        if self.metadata.mounting and self.metadata.mounting.density:
            metadata["mounting"]["density"] = {"margin": self.metadata.mounting.density.margin}
        sizes = {"window_s": self.spec.window_s, "bytes": len(self.content), "sha256": self.sha256}
        return metadata | {"features": self.metadata.features.names} | sizes


def load_model(source: Model | str | PathLike[str]) -> Model:
    """Open and verify a model file.

    Args:
        source: The file's path, or a `Model`, which is returned unchanged.

    Returns:
        The model.

    Raises:
        EthotagError: The file is unreadable, not an ethotag model, corrupt, or of a newer format version.
    """
    return source if isinstance(source, Model) else Model(read_model_bytes(Path(source)), Path(source))
