"""The pool of candidate windows, its labelled subset, and the input of a query strategy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.active.nystroem import Float32Array, KernelMap
from ethotag.models.data.dataset import WindowIntervals

NOISE_VARIANCE = 0.3
"""The label noise variance of the kernel model, which is also its ridge penalty."""


class Pool:
    """The features and times of windows. It has no labels, so a strategy cannot access them."""

    def __init__(
        self, values: NDArray[Any], spans: WindowIntervals, seed: int = 0, kernel_source: Pool | None = None
    ) -> None:
        """`kernel_source` shares its kernel, so that a classifier fitted to it can predict this pool."""
        self.values, self.spans, self.seed, self._kernel_source = values, spans, seed, kernel_source

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def kernel(self) -> KernelMap:
        return (
            self._kernel_source.kernel
            if self._kernel_source
            else KernelMap(self.values, np.random.default_rng(self.seed))
        )

    @cached_property
    def kernel_features(self) -> Float32Array:
        return self.kernel(self.values)

    @cached_property
    def standardised(self) -> Floats:
        standard_deviation = np.where(np.ptp(self.values, axis=0), self.values.std(axis=0), 1)
        return np.asarray((self.values - self.values.mean(axis=0)) / standard_deviation, np.float64)


class LabelledSet:
    """The labelled `rows` of a pool, in labelling order, and their `labels`."""

    def __init__(self, pool: Pool, class_count: int) -> None:
        self.pool, self.class_count = pool, class_count
        self.rows, self.labels = np.empty(0, np.int64), np.empty(0, np.int64)
        self._gram: Float32Array | float = 0.0
        self._factored_count, self._factor = -1, np.empty((0, 0), np.float32)

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, rows: Ints, labels: Ints) -> None:
        self.rows, self.labels = np.concatenate([self.rows, rows]), np.concatenate([self.labels, labels])

    @property
    def counts(self) -> Ints:
        return np.bincount(self.labels, minlength=self.class_count)

    @property
    def unlabelled_rows(self) -> Ints:
        unlabelled = np.ones(len(self.pool), bool)
        unlabelled[self.rows] = False
        return np.flatnonzero(unlabelled)

    @property
    def ridge_factor(self) -> Float32Array:
        """The lower Cholesky factor of the kernel model's normal equations, updated incrementally."""
        if self._factored_count < len(self):
            new_features = self.pool.kernel_features[self.rows[max(self._factored_count, 0) :]]
            self._gram = self._gram + new_features.T @ new_features
            normal_matrix = np.array(self._gram, np.float32)
            normal_matrix[np.diag_indices_from(normal_matrix)] += NOISE_VARIANCE
            self._factor = cholesky(normal_matrix.T, lower=True, overwrite_a=True, check_finite=False)
            self._factored_count = len(self)
        return self._factor


@dataclass(frozen=True)
class QueryState:
    """The input of a query strategy."""

    labelled: LabelledSet
    candidates: Ints
    """The rows that may be selected."""
    probabilities: Floats
    """``[pool, classes]``: the classifier's class probabilities."""
    previous_probabilities: Floats | None
    """The probabilities of the previous round."""
    rng: np.random.Generator

    def select_top(self, scores: NDArray[Any], count: int) -> Ints:
        """Return the `count` highest-scoring candidates. Ties break randomly, so no log is favoured."""
        order = self.rng.permutation(len(scores))
        return np.asarray(self.candidates[order[np.argsort(-scores[order], kind="stable")[:count]]])
