"""Combines the stages in NumPy. The ONNX graph and the exported C compute the same integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL, Postprocessing
from ethotag.edge.postprocessing import detachment
from ethotag.edge.postprocessing.decoder import decode_scores
from ethotag.edge.postprocessing.novelty import compute_novelty_distances
from ethotag.edge.signals.samples import Ints

type State = NDArray[np.int32]


@dataclass(frozen=True)
class WindowMeasurements:
    """Everything that depends on one window alone, for N windows. Absent stages give None."""

    predictions: Predictions
    novelty_distances: NDArray[np.int32] | None = None
    static_values: NDArray[Any] | None = None


@dataclass(frozen=True)
class FinalPredictions:
    """The deployed result for N consecutive windows. Label ``len(classes)`` is unknown."""

    labels: Ints
    scores: NDArray[Any]
    novelty_distances: NDArray[np.int32] | None
    next_state: State


def check_class_names(classes: Sequence[str]) -> None:
    """Reject a class that could be confused with `UNKNOWN_LABEL`."""
    for name in classes:
        if name.strip().casefold() == UNKNOWN_LABEL:
            raise EthotagError(
                f"a class is named '{name}', which the default model reserves for windows that are unlike "
                "its training data",
                "Rename the class or leave it out, with an ethogram in the study file",
                code=ErrorCode.DUPLICATE_NAME,
            )


class Postprocessor:
    """Applies `parameters` to features whose columns have `feature_names`. It holds no stream state.

    The state is one int32 vector, with the same layout as in the ONNX graph: a flag that only the graph
    reads, the decoder's carries, and the detachment rule's state. Zeros start a stream.
    """

    def __init__(self, parameters: Postprocessing, feature_names: Sequence[str], class_count: int) -> None:
        self.parameters, self.feature_names, self.class_count = parameters, feature_names, class_count
        carry_count = (parameters.decoder.history_windows - 1) * class_count if parameters.decoder else 0
        self.carry_slice = slice(1, 1 + carry_count)
        self.state_size = self.carry_slice.stop + (detachment.STATE_SIZE if parameters.detachment else 0)
        self.detachment_slice = slice(self.carry_slice.stop, self.state_size)

    def create_state(self) -> State:
        return np.zeros(self.state_size, np.int32)

    def get_columns(self, names: Sequence[str]) -> list[int]:
        return [self.feature_names.index(name) for name in names]

    def measure_windows(self, values: NDArray[Any], predictions: Predictions) -> WindowMeasurements:
        """Run the stateless step on ``[N, features]`` values and the classifier's output for them."""
        detector, rule = self.parameters.novelty, self.parameters.detachment
        return WindowMeasurements(
            predictions,
            compute_novelty_distances(detector, values, self.feature_names) if detector else None,
            values[:, self.get_columns(rule.feature_names)] if rule else None,
        )

    def decode_labels(
        self, measurements: WindowMeasurements, starts_sequence: NDArray[np.bool_], state: State | None = None
    ) -> FinalPredictions:
        """Run the in-order step. `starts_sequence` resets only the decoder. `state` is not modified."""
        parameters, distances = self.parameters, measurements.novelty_distances
        labels, scores = measurements.predictions.labels, measurements.predictions.scores
        state = self.create_state() if state is None else state.copy()
        if parameters.decoder:
            carries = state[self.carry_slice].reshape(-1, self.class_count)
            decoded, carries = decode_scores(parameters.decoder, scores, starts_sequence, carries)
            labels, state[self.carry_slice] = decoded.argmax(axis=1), carries.ravel()
        if parameters.novelty and distances is not None:
            labels = np.where(distances > parameters.novelty.threshold, self.class_count, labels)
        if parameters.detachment and measurements.static_values is not None:
            is_detached, state[self.detachment_slice] = detachment.find_detached_windows(
                parameters.detachment, measurements.static_values, state[self.detachment_slice]
            )
            labels = np.where(is_detached, self.class_count, labels)
        return FinalPredictions(labels, scores, distances, state)

    def predict_sequence(
        self,
        values: NDArray[Any],
        scores: NDArray[Any],
        starts_sequence: NDArray[np.bool_],
        state: State | None = None,
    ) -> FinalPredictions:
        """Run both steps on the ``[N, features]`` values and ``[N, classes]`` scores of one stream."""
        measurements = self.measure_windows(values, Predictions(scores.argmax(axis=1), scores))
        return self.decode_labels(measurements, starts_sequence, state)
