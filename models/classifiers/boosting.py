"""The default classifier's trees: boosting of small, randomised, multi-output trees with integer leaves.

Each leaf scores only the few classes with the highest gain. Later trees correct the rounding error of earlier
ones, so the trained model is the exported one. See docs/default-model.md.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.model_format.metadata import LinkFunction
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.c_export.sizes import compute_table_bytes
from ethotag.models.classifiers.tree_growth import (
    COUNTS_PER_NAT,
    MAX_CLASSES_PER_LEAF,
    BinnedFeatures,
    BoostedTree,
    grow_tree,
)

MAX_TABLE_BYTES = 48_000
MAX_FEATURES = 128

_MAX_TREES = 600
_FEATURE_SELECTION_TREES = 120
# The learning rate times the tree count, so that a smaller ensemble takes larger steps.
_TOTAL_LEARNING_RATE = 36
_MAX_LEARNING_RATE = 0.4
_LEAVES_PER_TREE = 5
_MAX_TRAINING_ROWS = 60_000
_BIN_COUNT = 256
# Original windows get this fraction of the sample weight, and augmented windows get the rest.
_ORIGINAL_WEIGHT_FRACTION = 0.25
_CLASS_SIZE_EXPONENT = 0.25
# Added to an animal's window count in a class, so that a few windows do not get a whole animal's weight.
_ANIMAL_PSEUDO_COUNT = 5
_ROWS_PER_TREE = 3072
# Importance sampling draws a row in proportion to its error probability plus this floor.
_SAMPLING_FLOOR = 0.05
_TREES_PER_ERROR_UPDATE = 10
_EARLY_STOPPING_ERROR = 0.001
# Temperature scaling: trees are overconfident on animals that they were not trained on.
_TEMPERATURE = 1.5
_UNSEEN_CLASS_MARGIN_NATS = 30
# Used only to plan the tree count. The finished tables are measured.
_ESTIMATED_SPLIT_BYTES = 4


@dataclass(frozen=True)
class _BinnedRows:
    """Training rows with each feature quantised to quantile bins."""

    bins: BinnedFeatures
    """``[features, rows]``"""
    upper_edges: Ints
    """``[features, bins - 1]``: the largest feature value in each bin."""
    columns: Ints
    """Each feature's column in the feature matrix."""
    labels: Ints
    weights: Floats

    def select_features(self, indices: Ints) -> _BinnedRows:
        return replace(
            self,
            bins=self.bins[indices],
            upper_edges=self.upper_edges[indices],
            columns=self.columns[indices],
        )


def _compute_window_weights(labels: Ints, groups: Ints) -> Floats:
    """Weight each class by the fourth root of its size, and the animals within a class about equally."""
    class_animal_ids = np.unique(labels * (groups.max() + 1) + groups, return_inverse=True)[1]
    weights = 1 / (np.bincount(class_animal_ids)[class_animal_ids] + _ANIMAL_PSEUDO_COUNT)
    class_factors = np.bincount(labels) ** _CLASS_SIZE_EXPONENT / np.bincount(labels, weights)
    return np.asarray(weights * class_factors[labels])


def _build_binned_rows(
    values: NDArray[np.integer], labels: Ints, groups: Ints, rng: np.random.Generator
) -> _BinnedRows:
    """Flatten ``[1 + augmentations, N, features]`` `values` to at most `_MAX_TRAINING_ROWS` weighted rows."""
    version_weights = np.full(len(values), (1 - _ORIGINAL_WEIGHT_FRACTION) / max(len(values) - 1, 1))
    version_weights[0] = _ORIGINAL_WEIGHT_FRACTION
    weights = np.outer(version_weights, _compute_window_weights(labels, groups)).ravel()
    rows = np.arange(len(weights))
    if len(rows) > _MAX_TRAINING_ROWS:
        # Priority sampling keeps every heavy row, and raises light rows' weights to stay unbiased.
        priorities = weights / (1 - rng.random(len(weights)))
        order = np.argsort(-priorities, kind="stable")
        rows = np.sort(order[:_MAX_TRAINING_ROWS])
        weights = np.maximum(weights[rows], priorities[order[_MAX_TRAINING_ROWS]])
    version_indices, window_indices = np.divmod(rows, len(labels))
    edge_ranks = np.arange(1, _BIN_COUNT) * len(rows) // _BIN_COUNT
    columns = np.arange(values.shape[2])
    bins = np.empty((len(columns), len(rows)), np.uint8)
    upper_edges = np.empty((len(columns), _BIN_COUNT - 1), np.int64)
    for column in columns:
        column_values = values[version_indices, window_indices, column]
        upper_edges[column] = np.sort(column_values)[edge_ranks]
        bins[column] = upper_edges[column].searchsorted(column_values)
    return _BinnedRows(bins, upper_edges, columns, labels[window_indices], weights / weights.sum())


def _compute_softmax(scores: NDArray[np.int32]) -> NDArray[np.float32]:
    """Convert ``[classes, rows]`` integer scores to probabilities."""
    odds = np.exp((scores - scores.max(axis=0)).astype(np.float32) / COUNTS_PER_NAT)
    return np.asarray(odds / odds.sum(axis=0))


def _iter_boosted_trees(rows: _BinnedRows, max_trees: int, rng: np.random.Generator) -> Iterator[BoostedTree]:
    """Yield up to `max_trees` trees, each fitted to a new importance sample that favours high-error rows."""
    row_count, class_count = len(rows.labels), rows.labels.max() + 1
    scores = np.zeros((row_count, class_count), np.int32)
    row_major_bins = np.ascontiguousarray(rows.bins.T)
    sample_size = min(_ROWS_PER_TREE, row_count)
    learning_rate = min(_TOTAL_LEARNING_RATE / max_trees, _MAX_LEARNING_RATE)
    for tree_index in range(max_trees):
        if tree_index % _TREES_PER_ERROR_UPDATE == 0:
            errors = 1 - _compute_softmax(scores.T.copy())[rows.labels, np.arange(row_count)]
            if tree_index > 0 and (rows.weights * errors).sum() < _EARLY_STOPPING_ERROR:
                return
            cumulative_weights = (rows.weights * (errors + _SAMPLING_FLOOR)).cumsum()
        # Stratified sampling: one draw from each equal slice of the cumulative weight.
        draws = (np.arange(sample_size) + rng.random(sample_size)) * (cumulative_weights[-1] / sample_size)
        sample = cumulative_weights[:-1].searchsorted(draws)
        tree = grow_tree(
            row_major_bins.take(sample, axis=0).T.copy(),
            rows.labels[sample],
            _compute_softmax(scores.take(sample, axis=0).T.copy()),
            1 / (errors[sample] + _SAMPLING_FLOOR),
            _LEAVES_PER_TREE,
            learning_rate,
            rng,
        )
        scores += tree.leaf_scores.take(tree.find_leaves(rows.bins), axis=0)
        yield tree


def _select_features_by_gain(rows: _BinnedRows, feature_count: int, rng: np.random.Generator) -> Ints:
    """Return the `feature_count` features with the highest total gain in a short boosting run."""
    gains = np.zeros(len(rows.bins))
    for tree in _iter_boosted_trees(rows, _FEATURE_SELECTION_TREES, rng):
        for split in tree.splits:
            gains[split.feature] += split.gain
    return np.sort(np.argsort(-gains, kind="stable")[:feature_count])


def _build_ensemble(
    trees: Sequence[BoostedTree], rows: _BinnedRows, seen_classes: Ints, class_count: int
) -> TreeEnsemble:
    """Convert `trees` from bin indices and seen classes to feature values and all `class_count` classes."""
    roots, splits, leaf_count = [], [], 0
    for tree in trees:
        # In reverse order of growth, each split replaces the reference of the leaf that it divided.
        references = [~(leaf_count + leaf) for leaf in range(len(tree.leaf_scores))]
        for split in reversed(tree.splits):
            threshold = rows.upper_edges[split.feature, split.bin]
            splits.append((rows.columns[split.feature], threshold, references[split.leaf], references.pop()))
            references[split.leaf] = len(splits) - 1
        roots.append(references[0])
        leaf_count += len(tree.leaf_scores)
    leaf_scores = np.zeros((leaf_count, class_count), np.int64)
    leaf_scores[:, seen_classes] = np.concatenate([tree.leaf_scores for tree in trees])
    # An unseen class scores far below the minimum that a seen class can reach.
    min_score = sum(min(int(tree.leaf_scores.min()), 0) for tree in trees)
    base_scores = np.full(class_count, min_score - _UNSEEN_CLASS_MARGIN_NATS * COUNTS_PER_NAT)
    base_scores[seen_classes] = 0
    feature, threshold, left, right = np.array(splits, np.int64).reshape(-1, 4).T
    return TreeEnsemble(np.array(roots), feature, threshold, left, right, leaf_scores, base_scores)


def fit_boosted_trees(
    values: NDArray[np.integer],
    labels: Ints,
    class_count: int,
    seed: int,
    *,
    groups: Ints,
    max_table_bytes: int = MAX_TABLE_BYTES,
) -> tuple[TreeEnsemble, LinkFunction]:
    """Fit boosted trees to ``[1 + augmentations, N, features]`` `values`, with the original windows first.

    `groups` is each window's animal index. The trees use at most `MAX_FEATURES` features, and their C tables
    take at most `max_table_bytes`.
    """
    rng = np.random.default_rng(seed)
    seen_classes, labels = np.unique(labels, return_inverse=True)
    rows = _build_binned_rows(values, labels, groups, rng)
    # A dense leaf takes a byte for each class; a sparse one 1.5 bytes for each score and its class index.
    leaf_bytes = min(class_count, MAX_CLASSES_PER_LEAF * 3 // 2)
    tree_bytes = _LEAVES_PER_TREE * (_ESTIMATED_SPLIT_BYTES + leaf_bytes)
    max_trees = int(np.clip(max_table_bytes // tree_bytes, 1, _MAX_TREES))
    with threadpool_limits(1, "blas"):  # The matrix products are too small to gain from threads.
        if len(rows.bins) > MAX_FEATURES:
            rows = rows.select_features(_select_features_by_gain(rows, MAX_FEATURES, rng))
        trees = list(_iter_boosted_trees(rows, max_trees, rng))
    while True:
        ensemble = _build_ensemble(trees, rows, seen_classes, class_count)
        table_bytes = compute_table_bytes(ensemble)
        if table_bytes <= max_table_bytes:
            return ensemble, LinkFunction("softmax", COUNTS_PER_NAT * _TEMPERATURE)
        if len(trees) == 1:
            raise EthotagError(
                f"one tree takes {table_bytes} bytes, and the table limit is {max_table_bytes} bytes",
                "Allow more flash",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        trees = trees[: max(len(trees) * max_table_bytes // table_bytes, 1)]
