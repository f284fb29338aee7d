"""Prunes any `TreeEnsemble` while changing its scores as little as possible.

A pruned split becomes a leaf with the mean scores of the windows that reach it. A split's gain is the
weighted squared change in scores that pruning it would cause.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.model_format.metadata import LinkFunction
from ethotag.edge.signals.samples import Floats, Ints

# Leaf scores are quantised to this many steps, so that each takes one byte.
_SCORE_STEPS = 254
# Added to each leaf's weight, so that a leaf that no window reaches still has a defined mean.
_LEAF_PSEUDO_WEIGHT = 0.1

SizeCheck = Callable[[TreeEnsemble], bool]


class Pruner:
    """Ranks the splits of `trees` on ``[N, features]`` `values`, whose `weights` have a mean of 1."""

    def __init__(self, trees: TreeEnsemble, link: LinkFunction, values: Ints, weights: Floats) -> None:
        self.trees = trees
        self._link = link
        self._split_tree_indices = trees.get_tree_indices()[0]
        split_count, splits_by_depth = len(trees.feature), trees.get_splits_by_depth()
        node_weights = trees.allocate_node_array() + _LEAF_PSEUDO_WEIGHT
        for leaves in trees.find_leaves(values):
            np.add.at(node_weights, ~leaves, weights)
        mean_scores = np.zeros((len(node_weights), len(trees.base_scores)))
        mean_scores[split_count:] = trees.leaf_scores[::-1]
        gains, priorities = np.zeros(split_count), np.zeros(len(node_weights))
        for splits in reversed(splits_by_depth):
            left, right = trees.left[splits], trees.right[splits]
            node_weights[splits] = node_weights[left] + node_weights[right]
            left_fractions = node_weights[left] / node_weights[splits]
            differences = mean_scores[left] - mean_scores[right]
            mean_scores[splits] = mean_scores[right] + left_fractions[:, None] * differences
            gains[splits] = left_fractions * node_weights[right] * (differences * differences).sum(axis=1)
            # A split has at least the priority of its descendants, so it is never pruned before them.
            child_priorities = np.maximum(priorities[left], priorities[right])
            priorities[splits] = np.maximum(gains[splits], child_priorities)
        top_down = np.concatenate([np.empty(0, np.int64), *splits_by_depth])
        self._mean_scores = mean_scores
        self._ranked_splits = top_down[np.argsort(-priorities[top_down], kind="stable")]
        self.importances: Floats = np.bincount(trees.feature, gains, values.shape[1]).astype(np.float64)
        """The total gain of each feature."""

    def prune_trees(
        self, tree_count: int, split_count: int | None = None
    ) -> tuple[TreeEnsemble, LinkFunction]:
        """Keep the first `tree_count` trees and their best `split_count` splits, with one-byte scores."""
        trees = self.trees
        is_in_range = self._split_tree_indices[self._ranked_splits] < tree_count
        splits = self._ranked_splits[is_in_range][:split_count]
        # A tree without splits is folded into the base scores. The first stays, so that one tree remains.
        roots = trees.roots[:tree_count]
        is_constant = ~np.isin(roots, splits) & (np.arange(tree_count) > 0)
        base_scores = trees.base_scores + self._mean_scores[roots[is_constant]].sum(axis=0)

        references = np.concatenate([trees.left[splits], trees.right[splits], roots[~is_constant]])
        leaves = references[~np.isin(references, splits)]
        new_references = trees.allocate_node_array()
        new_references[splits] = np.arange(len(splits))
        new_references[leaves] = ~np.arange(len(leaves))
        left, right, roots = np.split(new_references[references], [len(splits), 2 * len(splits)])

        leaf_scores = self._mean_scores[leaves]
        score_factor = _SCORE_STEPS / max(np.ptp(np.append(leaf_scores, 0)), _SCORE_STEPS)
        link_scale = self._link.scale * score_factor
        if self._link.kind == "share":
            # A forest's scale is a sum over its trees, whereas boosted margins keep their unit.
            link_scale *= tree_count / len(trees.roots)
        pruned = replace(
            trees,
            roots=roots,
            feature=trees.feature[splits],
            threshold=trees.threshold[splits],
            left=left,
            right=right,
            leaf_scores=np.rint(leaf_scores * score_factor).astype(np.int64),
            base_scores=np.rint(base_scores * score_factor).astype(np.int64),
        )
        return pruned, LinkFunction(self._link.kind, float(link_scale))

    def count_unpruned_trees(self, is_within_budget: SizeCheck) -> int:
        """Return the number of leading trees that are within budget with all their splits."""
        tree_counts = range(1, len(self.trees.roots) + 1)
        return bisect_right(
            tree_counts, False, key=lambda count: not is_within_budget(self.prune_trees(count)[0])
        )

    def prune_to_budget(
        self, tree_count: int, is_within_budget: SizeCheck
    ) -> tuple[TreeEnsemble, LinkFunction]:
        """Return `tree_count` trees with as many splits as are within budget, which may be none."""
        split_counts = range(1, np.count_nonzero(self._split_tree_indices < tree_count) + 1)
        split_count = bisect_right(
            split_counts,
            False,
            key=lambda count: not is_within_budget(self.prune_trees(tree_count, count)[0]),
        )
        return self.prune_trees(tree_count, split_count)
