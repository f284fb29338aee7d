"""Builds smaller versions of a tree model that fit a flash budget.

Flash holds feature code and tree tables. Candidates therefore differ in the fraction of the budget that
features may take, and in whether the rest holds a few unpruned trees or many pruned ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.signals.samples import Ints
from ethotag.host.jobs.progress import track_progress
from ethotag.models.c_export.sizes import (
    estimate_classifier_bytes,
    estimate_feature_bytes,
    estimate_postprocessing_bytes,
)
from ethotag.models.classifiers.base import FittedTrees
from ethotag.models.classifiers.pruning import Pruner
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.data.feature_matrix import FeatureMatrix
from ethotag.models.recipe import Recipe
from ethotag.models.registry import TREE_CLASSIFIERS
from ethotag.models.training.postprocessing_budget import (
    list_required_features,
    restrict_novelty_inputs,
    scale_switch_penalty,
)

_FEATURE_FRACTIONS = (0.6, 0.3)
_TREE_FACTORS = (1, 3, 9, 27)
_MAX_CONSIDERED_FEATURES = 48
_PRUNING_ROWS = 4000


class FlashAllocation(NamedTuple):
    """How a candidate spends the flash budget."""

    feature_fraction: float
    """The maximum fraction of the budget for feature code."""
    tree_factor: int
    """The tree count, as a multiple of the number of trees that fit unpruned."""


@dataclass(frozen=True)
class FlashCandidateBuilder:
    feature_set: FeatureSet
    classes: Sequence[str]
    recipe: Recipe
    max_bytes: int

    def estimate_code_bytes(self, columns: Sequence[int] | Ints) -> int:
        return estimate_feature_bytes(self.feature_set.select(list(map(int, columns))).graph)

    def estimate_non_tree_bytes(self, fitted: FittedTrees) -> int:
        """Return the size of the exported features and of postprocessing."""
        code_bytes = self.estimate_code_bytes(fitted.get_exported_columns(self.feature_set.names))
        return code_bytes + estimate_postprocessing_bytes(fitted.postprocessing)

    def estimate_total_bytes(self, fitted: FittedTrees) -> int:
        return self.estimate_non_tree_bytes(fitted) + estimate_classifier_bytes(fitted.trees, self.classes)

    def fit_trees(self, matrix: FeatureMatrix, columns: Ints | None = None) -> FittedTrees:
        """Fit the recipe with no size limit, to `columns` or to all the features."""
        if columns is not None:
            matrix = matrix.select_columns(columns)
        fitted = ClassifierTrainer(matrix, self.recipe.seed).fit(self.recipe)
        if not isinstance(fitted, FittedTrees):
            raise EthotagError(
                f"{fitted.name} does not export to C, so `max_flash_bytes` cannot apply",
                f"Set `classifier` to a tree model: {', '.join(TREE_CLASSIFIERS)}",
                code=ErrorCode.UNSUPPORTED_OPERATION,
            )
        return fitted if columns is None else replace(fitted, columns=columns[fitted.columns])

    def iter_candidates(
        self, unlimited: FittedTrees, matrix: FeatureMatrix, allocations: Sequence[FlashAllocation]
    ) -> Iterator[FittedTrees]:
        """Yield a model for each of `allocations`. `unlimited` was fitted to `matrix` with no size limit."""
        pruner = self._create_pruner(unlimited, matrix)
        names = self.feature_set.names
        code_bytes = self.estimate_code_bytes(unlimited.get_exported_columns(names))
        required_columns = [names.index(name) for name in list_required_features(unlimited.postprocessing)]
        ranked_columns = unlimited.columns[np.argsort(-pruner.importances, kind="stable")]
        for fraction, group in groupby(allocations, key=lambda allocation: allocation.feature_fraction):
            tree_factors = [allocation.tree_factor for allocation in group]
            max_code_bytes = fraction * self.max_bytes
            if code_bytes <= max_code_bytes:
                yield from self._iter_pruned(unlimited, pruner, tree_factors)
            else:
                columns = self._select_features_within_budget(
                    ranked_columns, required_columns, max_code_bytes
                )
                postprocessing = restrict_novelty_inputs(
                    unlimited.postprocessing, [names[i] for i in columns]
                )
                refitted = replace(self.fit_trees(matrix, columns), postprocessing=postprocessing)
                yield from self._iter_pruned(refitted, self._create_pruner(refitted, matrix), tree_factors)

    def _create_pruner(self, fitted: FittedTrees, matrix: FeatureMatrix) -> Pruner:
        """Rank splits on a class-balanced random sample of the original and augmented windows."""
        row_count = len(matrix.augmented_values) * len(matrix)
        rows = np.random.default_rng(self.recipe.seed).permutation(row_count)[:_PRUNING_ROWS]
        version_indices, window_indices = np.divmod(rows, len(matrix))
        weights = 1 / np.bincount(matrix.labels)[matrix.labels[window_indices]]
        values = matrix.augmented_values[version_indices, window_indices][:, fitted.columns].astype(np.int64)
        return Pruner(fitted.trees, fitted.link, values, weights / weights.mean())

    def _select_features_within_budget(
        self, ranked_columns: Ints, required_columns: Sequence[int], max_code_bytes: float
    ) -> Ints:
        """Greedily add the highest-ranked features that fit. If none is selected, select the smallest."""
        selected = list(required_columns)
        for column in ranked_columns[:_MAX_CONSIDERED_FEATURES].tolist():
            if (
                column not in selected
                and self.estimate_code_bytes(sorted([*selected, column])) <= max_code_bytes
            ):
                selected.append(column)
        return np.sort(
            selected or [min(ranked_columns, key=lambda column: self.estimate_code_bytes([column]))]
        )

    def _iter_pruned(
        self, fitted: FittedTrees, pruner: Pruner, tree_factors: Sequence[int]
    ) -> Iterator[FittedTrees]:
        """Yield `fitted` pruned to the budget, once for each of `tree_factors`."""
        max_classifier_bytes = self.max_bytes - self.estimate_non_tree_bytes(fitted)

        def is_within_budget(trees: TreeEnsemble) -> bool:
            return estimate_classifier_bytes(trees, self.classes) <= max_classifier_bytes

        unpruned_count = max(pruner.count_unpruned_trees(is_within_budget), 1)
        round_size = _count_trees_per_round(fitted.trees)
        pruned_by_tree_count: dict[int, FittedTrees] = {}
        for factor in tree_factors:
            round_count = max(unpruned_count * factor // round_size, 1)
            tree_count = min(round_count * round_size, len(fitted.trees.roots))
            if tree_count not in pruned_by_tree_count:
                trees, link = pruner.prune_to_budget(tree_count, is_within_budget)
                # Pruned trees are not expected to agree with the source estimator.
                postprocessing = scale_switch_penalty(fitted.postprocessing, link.scale / fitted.link.scale)
                pruned = replace(fitted, source=None, postprocessing=postprocessing)
                pruned_by_tree_count[tree_count] = pruned.with_trees(trees, link)
            yield pruned_by_tree_count[tree_count]

    def find_feasible_candidates(
        self, unlimited: FittedTrees, matrix: FeatureMatrix
    ) -> dict[FlashAllocation, FittedTrees]:
        """Return the candidates that are within budget and have a split. There must be at least one."""
        allocations = [
            FlashAllocation(fraction, factor) for fraction in _FEATURE_FRACTIONS for factor in _TREE_FACTORS
        ]
        candidates = track_progress(
            self.iter_candidates(unlimited, matrix, allocations), "Shrinking", len(allocations)
        )
        feasible = {
            allocation: candidate
            for allocation, candidate in zip(allocations, candidates, strict=True)
            if len(candidate.trees.feature) and self.estimate_total_bytes(candidate) <= self.max_bytes
        }
        if not feasible:
            raise EthotagError(
                f"no model fits in {self.max_bytes:,} bytes of flash",
                "Increase `max_flash_bytes`",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        return feasible


def _count_trees_per_round(trees: TreeEnsemble) -> int:
    """Return the size of a boosting round, which must stay whole: one tree for each class, or one for all."""
    leaves, classes = np.nonzero(trees.leaf_scores)
    tree_indices = trees.get_tree_indices()[1][leaves]
    tree_class_pairs = np.unique(tree_indices * len(trees.base_scores) + classes)
    has_one_class_per_tree = len(tree_class_pairs) == len(np.unique(tree_indices))
    return max(len(np.unique(classes)), 1) if has_one_class_per_tree else 1
