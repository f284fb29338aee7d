"""Evaluates small trees with lookup tables.

The outcomes of the splits of a group of trees form one byte, which indexes a table of their summed leaf
scores. With no branches to mispredict, this is several times as fast as tree traversal in onnxruntime.
"""

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.signals.samples import INT16_MAX, Ints
from ethotag.edge.system.arithmetic import ceil_div

MAX_SPLITS = 8
_BLOCK_GROUPS, _BLOCK_CODES = 20, 1 << 20
# NumPy copies a broadcast operand if its rows are much shorter than the buffer.
_UFUNC_BUFFER_SIZE = 1024


def count_max_splits(trees: TreeEnsemble) -> int:
    """Return the largest number of splits in any one tree."""
    return int(np.bincount(trees.get_tree_indices()[0], minlength=1).max())


def _assign_split_bits(trees: TreeEnsemble) -> tuple[Ints, Ints]:
    """Return each split's tree index, and its index among the splits of that tree."""
    tree_indices = trees.get_tree_indices()[0]
    order = np.argsort(tree_indices, kind="stable")
    bit_indices = np.empty_like(tree_indices)
    bit_indices[order] = np.arange(len(order)) - tree_indices[order].searchsorted(tree_indices[order])
    return tree_indices, bit_indices


def _tabulate_leaf_scores(trees: TreeEnsemble, bit_indices: Ints, bit_count: int) -> Ints:
    """Return ``[trees, 2**bit_count, classes]``: each tree's scores for each combination of outcomes."""
    codes = np.tile(np.arange(1 << bit_count), len(trees.roots))
    nodes = trees.roots.repeat(1 << bit_count)
    while len(rows := np.flatnonzero(nodes >= 0)):
        split = nodes[rows]
        nodes[rows] = np.where(codes[rows] >> bit_indices[split] & 1, trees.right[split], trees.left[split])
    return trees.leaf_scores[~nodes].reshape(len(trees.roots), 1 << bit_count, -1)


class TreeLookupClassifier:
    """A `Classifier` for trees of at most `MAX_SPLITS` splits each."""

    def __init__(self, trees: TreeEnsemble) -> None:
        tree_indices, bit_indices = _assign_split_bits(trees)
        bits_per_tree = int(bit_indices.max(initial=0)) + 1
        group_size = MAX_SPLITS // bits_per_tree
        group_count = ceil_div(len(trees.roots), group_size)
        group_indices, member_indices = np.divmod(tree_indices, group_size)
        split_indices = member_indices * bits_per_tree + bit_indices, group_indices
        self._feature = np.zeros((group_size * bits_per_tree, group_count), np.intp)
        self._threshold = np.zeros(self._feature.shape, np.int32)
        self._feature[split_indices] = trees.feature
        self._threshold[split_indices] = trees.threshold.clip(-(2**30), 2**30)

        # Empty trees fill the last group. NumPy copies rows of 8, 16 or 32 bytes fastest.
        padding = (0, -len(trees.roots) % group_size), (0, 0), (0, -len(trees.base_scores) % 4)
        tree_tables = np.pad(_tabulate_leaf_scores(trees, bit_indices, bits_per_tree), padding)
        fits_int16 = np.abs(trees.leaf_scores).max() * group_size * _BLOCK_GROUPS <= INT16_MAX
        tree_tables = tree_tables.astype(np.int16 if fits_int16 else np.int32)
        codes = np.arange(1 << len(self._feature))
        table = np.zeros((group_count, len(codes), tree_tables.shape[2]), tree_tables.dtype)
        for member in range(group_size):
            member_codes = (codes >> member * bits_per_tree) % (1 << bits_per_tree)
            table += tree_tables[member::group_size].take(member_codes, axis=1)
        self._table = table.reshape(-1, table.shape[2])
        self._table_offsets = np.arange(group_count)[:, None] * len(codes)
        self._base_scores = trees.base_scores.astype(np.int32)

    def predict(self, features: Ints) -> Predictions:
        scores = np.zeros((len(features), self._table.shape[1]), np.int32)
        block_windows = ceil_div(_BLOCK_CODES, len(self._table_offsets))
        for first_window in range(0, len(features), block_windows):
            windows = slice(first_window, first_window + block_windows)
            codes = self._compute_codes(features[windows])
            for first_group in range(0, len(codes), _BLOCK_GROUPS):
                groups = slice(first_group, first_group + _BLOCK_GROUPS)
                group_scores = self._table.take(self._table_offsets[groups] + codes[groups], axis=0)
                scores[windows] += group_scores.sum(axis=0, dtype=self._table.dtype)
        scores = scores[:, : len(self._base_scores)] + self._base_scores
        return Predictions(scores.argmax(axis=1), scores)

    def _compute_codes(self, features: Ints) -> NDArray[np.uint8]:
        """Return ``[groups, N]`` bytes, in which a bit is set if its split goes right."""
        columns = features.T.astype(np.int32, order="C")
        codes = np.zeros((len(self._table_offsets), len(features)), np.uint8)
        with np.errstate():  # Restores the buffer size.
            np.setbufsize(_UFUNC_BUFFER_SIZE)
            for feature, threshold in zip(self._feature[::-1], self._threshold[::-1], strict=True):
                codes += codes  # Shift left by one bit.
                codes += (columns[feature] > threshold[:, None]).view(np.uint8)
        return codes
