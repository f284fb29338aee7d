"""Labels test windows as the deployed model would: with its decoder, and with the label unknown."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.postprocessing import Postprocessing
from ethotag.edge.postprocessing.decoder import decode_scores
from ethotag.edge.postprocessing.novelty import compute_novelty_distances
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.classifiers.base import FittedClassifier
from ethotag.models.data.dataset import Dataset
from ethotag.models.data.feature_matrix import FeatureMatrix
from ethotag.models.data.sequences import find_positions_near, find_sequence_starts
from ethotag.models.onnx_export.model_builder import predict_exported_labels


@dataclass(frozen=True)
class WindowPredictions:
    """The predictions for some labelled windows. The label ``len(classes)`` is unknown."""

    deployed: Ints
    per_window: Ints
    """The most likely class of each window alone."""
    novelty: Floats
    """The novelty distance divided by its threshold, or NaN without a detector."""

    @classmethod
    def from_labels(cls, labels: Ints) -> WindowPredictions:
        """Return the predictions of a model without postprocessing."""
        return cls(labels, labels, np.full(len(labels), np.nan))

    @classmethod
    def concatenate_parts(cls, parts: Sequence[WindowPredictions]) -> WindowPredictions:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def select_rows(self, rows: Ints) -> WindowPredictions:
        return WindowPredictions(self.deployed[rows], self.per_window[rows], self.novelty[rows])


def _postprocess_scores(
    parameters: Postprocessing,
    positions: Ints,
    scores: Ints,
    novelty_distances: NDArray[np.int32] | None,
    is_detached: NDArray[np.bool_],
) -> WindowPredictions:
    """`positions` and `scores` cover the test windows and then their context. The rest cover the former."""
    test_count, unknown_label = len(is_detached), scores.shape[1]
    labels = per_window = scores[:test_count].argmax(axis=1)
    novelty = np.full(test_count, np.nan)
    if parameters.decoder:
        order = positions.argsort()
        decoded, _ = decode_scores(parameters.decoder, scores[order], find_sequence_starts(positions[order]))
        labels = decoded.argmax(axis=1)[order.argsort()[:test_count]]
    if parameters.novelty and novelty_distances is not None:
        novelty = novelty_distances / parameters.novelty.threshold
        labels = np.where(novelty > 1, unknown_label, labels)
    if parameters.detachment:
        labels = np.where(is_detached, unknown_label, labels)
    return WindowPredictions(labels, per_window, novelty)


def predict_test_rows(
    fitted: FittedClassifier, matrix: FeatureMatrix, fold: tuple[Ints, Ints]
) -> WindowPredictions:
    """Predict the test rows of `fold` with the exported classifier.

    The decoder also sees the unlabelled windows before them. It restarts after a window that shares samples
    with the training rows, whose score would reveal its label.
    """
    train_rows, test_rows = fold
    values = matrix.augmented_values[0, test_rows].astype(np.int64)
    parameters, sequences = fitted.postprocessing, matrix.sequences
    if parameters is None or sequences is None:
        labels = predict_exported_labels(fitted, values)
        return WindowPredictions.from_labels(labels)
    test_positions, unlabelled_positions = sequences.positions[test_rows], sequences.unlabelled_positions
    history_windows = parameters.decoder.history_windows if parameters.decoder else 1
    overlap_radius = matrix.spans.overlap_factor - 1
    is_context = find_positions_near(unlabelled_positions, test_positions, history_windows - 1)
    is_context &= ~find_positions_near(
        unlabelled_positions, sequences.positions[train_rows], overlap_radius, overlap_radius
    )
    all_values = np.concatenate([values, sequences.unlabelled_values[is_context]])
    detector = parameters.novelty
    return _postprocess_scores(
        parameters,
        np.concatenate([test_positions, unlabelled_positions[is_context]]),
        fitted.run_graph(all_values[:, fitted.columns]).scores,
        compute_novelty_distances(detector, values, matrix.feature_names) if detector else None,
        sequences.is_detached[test_rows],
    )


def predict_dataset(model: Model, dataset: Dataset) -> WindowPredictions:
    """Predict every row of `dataset`, which was extracted for the model's postprocessing."""
    context = dataset.context
    measurements = model.measure_windows(
        np.concatenate([dataset.windows.samples, context.unlabelled_samples])
    )
    labels, distances = measurements.predictions.labels, measurements.novelty_distances
    if model.postprocessor.parameters == Postprocessing():
        return WindowPredictions.from_labels(labels)
    return _postprocess_scores(
        model.postprocessor.parameters,
        np.concatenate([context.positions, context.unlabelled_positions]),
        measurements.predictions.scores,
        None if distances is None else distances[: len(dataset)],
        context.is_detached,
    )
