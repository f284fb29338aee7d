"""Classifies one sensor's windows in time order. Every consumer of a model's labels goes through here.

There are two steps. Scoring (features and classifier) is stateless, so batches may be scored in parallel.
Decoding turns scores into final labels and runs in order, so it alone may depend on earlier windows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.inference.model import Model
from ethotag.edge.postprocessing.postprocessor import FinalPredictions, WindowMeasurements
from ethotag.edge.signals.samples import Floats
from ethotag.edge.signals.windowing import Windows


@dataclass(frozen=True)
class ScoredWindows:
    """The result of the stateless step for one batch. It does not retain the samples."""

    start_s: Floats
    end_s: Floats
    starts_sequence: NDArray[np.bool_]
    measurements: WindowMeasurements

    @property
    def predictions(self) -> Predictions:
        """Each window's scores and most likely class, before postprocessing."""
        return self.measurements.predictions


@dataclass(frozen=True)
class ClassifiedWindows:
    """The final result for one batch. `labels` are indices into `SequenceClassifier.label_names`."""

    start_s: Floats
    end_s: Floats
    starts_sequence: NDArray[np.bool_]
    labels: NDArray[np.int64]
    scores: NDArray[Any]
    confidence: Floats
    novelty: Floats | None
    """The novelty distance divided by its threshold, or None if the model has no novelty detector."""


class SequenceClassifier:
    """Classifies the windows of one recording or stream. Instances may share a model.

    Args:
        model: The model. Its self-test runs now, unless it has already passed.
        use_full_graph: Make `push` run the whole ONNX graph, postprocessing included, as a gateway does,
            instead of the faster bulk path.

    Attributes:
        label_names: The name of each label that `decode_scores` can return.
        state: The postprocessing state after the last batch.
    """

    def __init__(self, model: Model, *, use_full_graph: bool = False) -> None:
        self.model = model
        self.label_names = model.label_names
        self._use_full_graph = use_full_graph
        _ = model.run_graph_sequence if use_full_graph else model.measure_windows
        self.reset()

    def score_windows(self, windows: Windows) -> ScoredWindows:
        """Run the stateless step of the bulk path. It is thread-safe, and batches may come in any order."""
        measurements = self.model.measure_windows(windows.samples)
        return ScoredWindows(windows.start_s, windows.end_s, windows.starts_sequence, measurements)

    def decode_scores(self, scored: ScoredWindows) -> ClassifiedWindows:
        """Run the in-order step. Call it once for each batch, in time order, from one thread."""
        final = self.model.postprocessor.decode_labels(
            scored.measurements, scored.starts_sequence, self.state
        )
        return self._finish_batch(scored, final)

    def push(self, windows: Windows) -> ClassifiedWindows:
        """Score and decode the next batch."""
        if not self._use_full_graph:
            return self.decode_scores(self.score_windows(windows))
        final = self.model.run_graph_sequence(windows.samples, windows.starts_sequence, self.state)
        return self._finish_batch(windows, final)

    def reset(self) -> None:
        """Start a new stream: clear the decoder and the detached-tag counter."""
        self._is_sequence_open = False
        self.state = self.model.postprocessor.create_state()

    def _finish_batch(self, batch: Windows | ScoredWindows, final: FinalPredictions) -> ClassifiedWindows:
        """Store the next state, and convert `final` to the values that users see."""
        self.state = final.next_state
        starts_sequence = batch.starts_sequence
        if len(starts_sequence) and not self._is_sequence_open:
            starts_sequence = np.concatenate([[True], starts_sequence[1:]])
            self._is_sequence_open = True
        detector, distances = self.model.postprocessor.parameters.novelty, final.novelty_distances
        return ClassifiedWindows(
            start_s=batch.start_s,
            end_s=batch.end_s,
            starts_sequence=starts_sequence,
            labels=final.labels,
            scores=final.scores,
            confidence=self.model.confidence(Predictions(final.labels, final.scores)),
            novelty=distances / detector.threshold if detector and distances is not None else None,
        )
