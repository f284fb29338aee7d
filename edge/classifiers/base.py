"""The interface between a model and the ways to evaluate its classifier."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Ints

# Maximum difference between two evaluations of a floating-point classifier.
SCORE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Predictions:
    """A classifier's output for N windows.

    Attributes:
        labels: ``[N]`` class indices.
        scores: ``[N, classes]`` scores: int32 if the classifier is exact, and float32 otherwise.
    """

    labels: Ints
    scores: NDArray[Any]

    def find_mismatches(self, other: Predictions) -> NDArray[np.bool_]:
        """Return a mask of the windows on which `other` differs.

        Integer scores must be equal. Float scores may differ by `SCORE_TOLERANCE`, so a near tie may be
        resolved either way.
        """
        if self.scores.dtype.kind != "f":
            return np.asarray((self.labels != other.labels) | (self.scores != other.scores).any(axis=1))
        rows = np.arange(len(self.labels))
        scores: NDArray[np.float64] = self.scores
        other_scores: NDArray[np.float64] = other.scores
        label_margin = np.abs(scores[rows, self.labels] - scores[rows, other.labels])
        differences = np.abs(scores - other_scores)
        scores_match = (differences <= SCORE_TOLERANCE).all(axis=1)
        return np.asarray(~scores_match | (label_margin > 2 * SCORE_TOLERANCE))


class Classifier(Protocol):
    """A stateless function from features to class scores.

    Exactness is a property of the scores (`Metadata.exact`), not of the algorithm: any classifier with
    integer scores is exact. `loading.load_classifier` selects the implementation for a model file.
    """

    def predict(self, features: Ints) -> Predictions:
        """Classify ``[N, features]`` integers. Must be thread-safe."""
