"""Fits a recipe's classifier. Every fold and every final model comes from `ClassifierTrainer.fit`."""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import prod
from pkgutil import resolve_name
from typing import Any

import numpy as np

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.jobs.executor import get_available_cpu_count
from ethotag.models.classifiers.base import FittedClassifier
from ethotag.models.data.feature_matrix import FeatureMatrix
from ethotag.models.recipe import Recipe
from ethotag.models.registry import CLASSIFIER_KINDS, RANKING_CLASSIFIER, TUNING_FOLD_COUNT


class ClassifierTrainer:
    """Fits classifiers to one feature matrix. scikit-learn is imported only if a classifier needs it."""

    def __init__(self, matrix: FeatureMatrix, seed: int) -> None:
        self.matrix = matrix
        self.seed = seed

    def fit(self, recipe: Recipe) -> FittedClassifier:
        fit_function: Callable[[ClassifierTrainer, Recipe], FittedClassifier] = resolve_name(
            recipe.classifier_kind.fit_function
        )
        return fit_function(self, recipe)

    def fit_estimator(self, classifier: Any, columns: Ints | slice, parameters: Mapping[str, Any]) -> Any:
        """Fit a scikit-learn estimator, given by name or instance, to `columns` of the original windows."""
        from joblib import parallel_config

        from ethotag.models.classifiers.sklearn_estimators import fit_estimator, make_estimator

        estimator = make_estimator(classifier, self.seed).set_params(**parameters)
        # A forest grows its trees in parallel threads.
        with parallel_config("threading", n_jobs=get_available_cpu_count()):
            return fit_estimator(estimator, self.matrix.values[:, columns], self.matrix.labels)

    @cached_property
    def ranking_forest(self) -> Any:
        """The cattle paper's random forest, fitted to all the features."""
        return self.fit_estimator(RANKING_CLASSIFIER, slice(None), {})

    @cached_property
    def gini_importances(self) -> Floats:
        """Each feature's fraction of the total decrease in Gini impurity in `ranking_forest`."""
        return np.asarray(self.ranking_forest.feature_importances_)


def estimate_fit_cpu_s(matrix: FeatureMatrix, recipe: Recipe) -> float:
    """Estimate the CPU time to fit and export `recipe` once, to decide whether to start worker processes."""
    _, window_count, feature_count = matrix.augmented_values.shape
    kind = recipe.classifier_kind
    cpu_s = kind.cost.estimate_cpu_s(window_count, feature_count)
    if recipe.tune and kind.tuning and kind.tuning.parameter_grid:
        candidate_count = prod(map(len, kind.tuning.parameter_grid.values()))
        searched_feature_count = kind.tuning.top_feature_count or feature_count
        cpu_s += (
            TUNING_FOLD_COUNT
            * candidate_count
            * kind.cost.estimate_cpu_s(window_count, searched_feature_count)
        )
        if kind.tuning.top_feature_count:
            cpu_s += CLASSIFIER_KINDS[RANKING_CLASSIFIER].cost.estimate_cpu_s(window_count, feature_count)
    return cpu_s
