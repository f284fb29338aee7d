"""The cattle paper's hyperparameter search: a grid search by stratified 10-fold cross-validation.

It selects the same parameters as scikit-learn's ``GridSearchCV``, with fewer fits.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.classifiers.sklearn_estimators import (
    fit_estimator,
    limit_native_threads,
    make_estimator,
    predict_probabilities,
)
from ethotag.models.data.feature_matrix import FeatureMatrix
from ethotag.models.data.splits import make_stratified_folds
from ethotag.models.registry import TUNING_FOLD_COUNT

type _Parameters = dict[str, Any]


def _predict_pruned_labels(estimator: Any, values: Ints, alphas: Sequence[float]) -> list[Ints]:
    """Return the labels of a decision tree after minimal cost-complexity pruning with each of `alphas`."""
    tree, leaves = estimator.tree_, estimator.apply(values)
    # A parent's index is lower than its children's.
    splits = [
        (node, tree.children_left[node], tree.children_right[node])
        for node in np.flatnonzero(tree.children_left >= 0)
    ]
    risks: Floats = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    leaf_costs = risks[:, None] + alphas
    subtree_costs = leaf_costs.copy()
    for node, left, right in reversed(splits):
        subtree_costs[node] = np.minimum(leaf_costs[node], subtree_costs[left] + subtree_costs[right])
    is_leaf = leaf_costs == subtree_costs
    labels = estimator.classes_[tree.value[:, 0].argmax(axis=1)][:, None].repeat(len(alphas), axis=1)
    for node, *children in splits:
        labels[children] = np.where(is_leaf[node], labels[node], labels[children])
        is_leaf[children] |= is_leaf[node]
    return list(labels[leaves].T)


def _predict_neighbour_labels(estimator: Any, values: Ints, neighbour_counts: Sequence[int]) -> list[Ints]:
    """Return the vote of each of `neighbour_counts` neighbours, from one search for the largest count."""
    if not isinstance(estimator, Pipeline):  # `fit_estimator` fitted a constant.
        return [estimator.predict(values)] * len(neighbour_counts)
    scaler, classifier = estimator
    rows = classifier.kneighbors(scaler.transform(values), return_distance=False)
    votes = classifier.labels_[rows][..., None] == classifier.classes_
    return [classifier.classes_[votes[:, :count].sum(axis=1).argmax(axis=1)] for count in neighbour_counts]


# For these parameters, one fit predicts for every value: how to select the value to fit, and how to predict.
_SHARED_FITS: dict[str, tuple[Callable[..., Any], Callable[..., list[Ints]]]] = {
    "ccp_alpha": (min, _predict_pruned_labels),
    "n_neighbors": (max, _predict_neighbour_labels),
}


class _GridSearch:
    """Counts the cross-validation errors of classifier `name` on `columns` of `matrix`."""

    def __init__(self, name: str, matrix: FeatureMatrix, columns: Ints, seed: int) -> None:
        self._name, self._seed, self._class_count = name, seed, matrix.class_count
        self._values, self._labels = matrix.values[:, columns], matrix.labels
        self.folds = [
            (train_rows, test_rows)
            for test_rows in make_stratified_folds(
                matrix.labels, TUNING_FOLD_COUNT, seed, matrix.spans.overlap_factor
            )
            if len(train_rows := matrix.spans.find_disjoint_rows(test_rows))
        ]

    def _fit_rows(self, parameters: _Parameters, rows: Ints) -> Any:
        estimator = make_estimator(self._name, self._seed).set_params(**parameters)
        return fit_estimator(estimator, self._values[rows], self._labels[rows])

    def count_errors(self, parameters: _Parameters, error_limit: int) -> int:
        """Return the number of errors over all folds, or stop as soon as it reaches `error_limit`."""
        error_count = 0
        for train_rows, test_rows in self.folds:
            if error_count >= error_limit:
                break
            estimator = self._fit_rows(parameters, train_rows)
            probabilities = predict_probabilities(estimator, self._values[test_rows], self._class_count)
            error_count += int(np.count_nonzero(probabilities.argmax(axis=1) != self._labels[test_rows]))
        return error_count

    def count_errors_by_value(self, parameter_name: str, candidate_values: Sequence[float]) -> Ints:
        """Return the number of errors for each of `candidate_values` of a parameter in `_SHARED_FITS`."""
        select_fitted_value, predict_labels = _SHARED_FITS[parameter_name]
        error_counts = np.zeros(len(candidate_values), np.int64)
        for train_rows, test_rows in self.folds:
            estimator = self._fit_rows({parameter_name: select_fitted_value(candidate_values)}, train_rows)
            with limit_native_threads():
                predicted = predict_labels(estimator, self._values[test_rows], candidate_values)
            error_counts += np.count_nonzero(np.array(predicted) != self._labels[test_rows], axis=1)
        return error_counts


def search_parameters(
    name: str, parameter_grid: Mapping[str, Sequence[float]], matrix: FeatureMatrix, columns: Ints, seed: int
) -> _Parameters:
    """Return the most accurate parameters for classifier `name` on `columns`. The first wins a tie."""
    candidates: list[_Parameters] = list(ParameterGrid(dict(parameter_grid)))
    if len(candidates) == 1:
        return candidates[0]
    search = _GridSearch(name, matrix, columns, seed)
    match list(parameter_grid.items()):
        case [(parameter_name, candidate_values)] if parameter_name in _SHARED_FITS:
            return candidates[search.count_errors_by_value(parameter_name, candidate_values).argmin()]
    best_parameters, min_error_count = candidates[0], len(matrix)
    for parameters in candidates:
        if (error_count := search.count_errors(parameters, min_error_count)) < min_error_count:
            best_parameters, min_error_count = parameters, error_count
    return best_parameters
