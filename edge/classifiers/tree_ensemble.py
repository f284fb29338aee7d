"""Integer tree ensembles: the common form of forests and boosted trees, for ONNX and for C."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Ints

LEAF_MAX = 2**15 - 1
# onnxruntime adds scores in float32, which is exact (and so independent of order) below this limit.
SCORE_LIMIT = 2**24


def build_node_references(is_split: NDArray[np.bool_]) -> Ints:
    """Return the `TreeEnsemble` reference of each node in a list of splits and leaves."""
    return np.asarray(np.where(is_split, is_split.cumsum() - 1, ~((~is_split).cumsum() - 1)))


@dataclass(frozen=True)
class TreeEnsemble:
    """A class's score is its `base_scores` entry plus its entry in the selected leaf of each tree.

    `roots`, `left` and `right` hold references: split i is ``i`` and leaf i is ``~i``. A split goes left if
    its feature is at most its threshold. The label is the class with the highest score; the first wins a tie.
    """

    roots: Ints
    feature: Ints
    threshold: Ints
    left: Ints
    right: Ints
    leaf_scores: Ints
    base_scores: Ints

    def __post_init__(self) -> None:
        max_abs_scores = np.abs(self.base_scores).copy()
        leaf_tree_indices = self.get_tree_indices()[1]
        for column, scores in enumerate(np.abs(self.leaf_scores).T):
            max_by_tree = np.zeros(len(self.roots), np.int64)
            np.maximum.at(max_by_tree, leaf_tree_indices, scores)
            max_abs_scores[column] += max_by_tree.sum()
        if np.abs(self.leaf_scores).max() > LEAF_MAX or max_abs_scores.max() >= SCORE_LIMIT:
            raise EthotagError(
                "the trees' scores exceed 15 bits per leaf or 24 bits in total",
                "Use fewer trees",
                code=ErrorCode.INTEGER_OVERFLOW,
            )

    def get_splits_by_depth(self) -> list[Ints]:
        """Return the split indices at each depth, starting at the roots."""
        levels, level = [], self.roots
        while len(level := level[level >= 0]):
            levels.append(level)
            level = np.concatenate([self.left[level], self.right[level]])
        return levels

    def allocate_node_array(self) -> Ints:
        """Return zeros indexed by node reference: splits from the front and leaves from the back."""
        return np.zeros(len(self.feature) + len(self.leaf_scores), np.int64)

    def get_tree_indices(self) -> tuple[Ints, Ints]:
        """Return the tree index of each split and of each leaf."""
        tree_indices = self.allocate_node_array()
        tree_indices[self.roots] = np.arange(len(self.roots))
        for level in self.get_splits_by_depth():
            tree_indices[self.left[level]] = tree_indices[self.right[level]] = tree_indices[level]
        return tree_indices[: len(self.feature)], tree_indices[len(self.feature) :][::-1]

    def find_leaves(self, features: Ints) -> Iterator[Ints]:
        """Yield, for each tree, the leaf index that each row of `features` reaches."""
        for root in self.roots:
            nodes = np.full(len(features), root)
            while len(rows := np.flatnonzero(nodes >= 0)):
                split = nodes[rows]
                goes_left = features[rows, self.feature[split]] <= self.threshold[split]
                nodes[rows] = np.where(goes_left, self.left[split], self.right[split])
            yield ~nodes

    def compute_scores(self, features: Ints) -> Ints:
        """Return the class scores. This is the reference implementation that exports are checked against."""
        total = np.tile(self.base_scores, (len(features), 1))
        for leaves in self.find_leaves(features):
            total += self.leaf_scores[leaves]
        return total
