"""One boosting step: a small tree in which each split is the best of a few random candidates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Ints

BinnedFeatures = NDArray[np.uint8]
Float32Matrix = NDArray[np.float32]

# A leaf score fits in one byte, and changes a class's log-odds by at most half a unit.
COUNTS_PER_NAT = 256
_MAX_LEAF_SCORE = 127
MAX_CLASSES_PER_LEAF = 4
_CANDIDATE_SPLITS = 32
_MIN_LEAF_ROWS = 8
# The L2 regularisation of leaf scores, as a number of rows of average weight.
_REGULARIZATION_ROWS = 0.5
# Row weights are scaled to this sum, and derivatives are rounded to integers. Every sum of them is then
# exact in float32, whatever the order of accumulation in a matrix product.
_TOTAL_WEIGHT = 2**23


class TreeSplit(NamedTuple):
    """The rows of `leaf` whose `feature` is above `bin` move to a new leaf, which gets the next index."""

    leaf: int
    feature: int
    bin: int
    gain: float


@dataclass(frozen=True)
class BoostedTree:
    splits: list[TreeSplit]
    leaf_scores: NDArray[np.int32]
    """``[leaves, classes]``"""

    def find_leaves(self, bins: BinnedFeatures) -> NDArray[np.uint8]:
        """Return the leaf index of each row of ``[features, rows]`` `bins`."""
        leaves = np.zeros(bins.shape[1], np.uint8)
        for new_leaf, split in enumerate(self.splits, 1):
            goes_right = (leaves == split.leaf) & (bins[split.feature] > split.bin)
            # Arithmetic is faster than masked assignment.
            leaves += goes_right.view(np.uint8) * np.uint8(new_leaf - split.leaf)
        return leaves


class _SplitCandidate(NamedTuple):
    split: TreeSplit
    left_sums: Float32Matrix


class _SplitFinder:
    """Second-order statistics of the softmax loss, from which splits and leaf scores are computed.

    A row of `statistics` holds the gradient for each class, the Hessian diagonal for each class, and a row
    count of 1. A `sums` argument is a sum of such rows.
    """

    def __init__(
        self, bins: BinnedFeatures, labels: Ints, probabilities: Float32Matrix, weights: Float32Matrix
    ) -> None:
        class_count = len(probabilities)
        self._bins = bins
        self._gradient_columns = slice(0, class_count)
        self._hessian_columns = slice(class_count, 2 * class_count)
        self._count_column = 2 * class_count
        self._regularization = _REGULARIZATION_ROWS * _TOTAL_WEIGHT / len(labels)
        self._min_leaf_rows = min(_MIN_LEAF_ROWS, len(labels) // 32 + 1)
        one_hot = labels == np.arange(class_count)[:, None]
        statistics = np.vstack([probabilities - one_hot, probabilities * (1 - probabilities), weights])
        statistics *= weights * (_TOTAL_WEIGHT / weights.sum())
        statistics[self._count_column] = 1
        self.statistics: Float32Matrix = np.rint(statistics).T.copy()

    def compute_newton_steps(self, sums: Float32Matrix) -> Float32Matrix:
        return -sums[..., self._gradient_columns] / (sums[..., self._hessian_columns] + self._regularization)

    def compute_gains(self, sums: Float32Matrix) -> Float32Matrix:
        """Return twice the loss reduction of each class's Newton step."""
        return -sums[..., self._gradient_columns] * self.compute_newton_steps(sums)

    def find_best_split(
        self, leaf: int, rows: Ints, sums: Float32Matrix, rng: np.random.Generator
    ) -> _SplitCandidate:
        """Return the best of `_CANDIDATE_SPLITS` random splits of `leaf`, which holds `rows`."""
        feature_draws, threshold_draws = rng.random((2, _CANDIDATE_SPLITS))
        features = (feature_draws * len(self._bins)).astype(np.intp)
        bins = self._bins.take(features, axis=0).take(rows, axis=1)
        min_bins = bins.min(axis=1)
        thresholds = min_bins + (threshold_draws * (bins.max(axis=1) - min_bins)).astype(np.uint8)
        left_sums = (bins <= thresholds[:, None]).astype(np.float32) @ self.statistics.take(rows, axis=0)
        child_sums = np.array([left_sums, sums - left_sums])
        gains = self.compute_gains(child_sums).sum(axis=(0, 2)) - self.compute_gains(sums).sum()
        gains[child_sums[:, :, self._count_column].min(axis=0) < self._min_leaf_rows] = 0
        best = gains.argmax()
        split = TreeSplit(leaf, int(features[best]), int(thresholds[best]), float(gains[best]))
        return _SplitCandidate(split, left_sums[best])


def grow_tree(
    bins: BinnedFeatures,
    labels: Ints,
    probabilities: Float32Matrix,
    weights: Float32Matrix,
    max_leaves: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> BoostedTree:
    """Grow a tree best-first on ``[features, rows]`` `bins`, given ``[classes, rows]`` `probabilities`."""
    finder = _SplitFinder(bins, labels, probabilities, weights)
    leaf_rows = [np.arange(len(labels))]
    leaf_sums = [finder.statistics.sum(axis=0)]
    splits: list[TreeSplit] = []
    candidates: dict[int, _SplitCandidate] = {}
    while len(leaf_rows) < max_leaves:
        for leaf, rows in enumerate(leaf_rows):
            if leaf not in candidates:
                candidates[leaf] = finder.find_best_split(leaf, rows, leaf_sums[leaf], rng)
        split, left_sums = max(candidates.values(), key=lambda candidate: candidate.split.gain)
        if split.gain <= 0:
            break
        splits.append(split)
        del candidates[split.leaf]
        rows = leaf_rows[split.leaf]
        goes_right = bins[split.feature].take(rows) > split.bin
        leaf_rows.append(rows.compress(goes_right))
        leaf_sums.append(leaf_sums[split.leaf] - left_sums)
        leaf_rows[split.leaf] = rows.compress(~goes_right)
        leaf_sums[split.leaf] = left_sums

    sums = np.array(leaf_sums)
    scores = np.rint(finder.compute_newton_steps(sums) * (learning_rate * COUNTS_PER_NAT))
    scores = scores.clip(-_MAX_LEAF_SCORE, _MAX_LEAF_SCORE)
    classes_by_gain = np.argsort(-finder.compute_gains(sums), kind="stable")
    np.put_along_axis(scores, classes_by_gain[:, MAX_CLASSES_PER_LEAF:], 0, axis=1)
    return BoostedTree(splits, scores.astype(np.int32))
