"""The shared fits and early termination must select what one fit for each candidate and fold selects."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ethotag.models.classifiers.sklearn_estimators import make_estimator
from ethotag.models.classifiers.tuning import _GridSearch, search_parameters
from ethotag.models.data.dataset import WindowIntervals
from ethotag.models.data.feature_matrix import FeatureMatrix
from ethotag.models.registry import CLASSIFIER_KINDS

COLUMNS = np.arange(3)


def create_matrix(labels, seed=0):
    rows = np.arange(len(labels))
    values = np.random.default_rng(seed).integers(-30, 31, (len(labels), 3)) + labels[:, None] * [12, -8, 0]
    spans = WindowIntervals(rows * 0, np.column_stack([rows, rows + 0.5]))
    return FeatureMatrix(values[None], labels, 5, rows % 2, spans)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(("name", "seed"), [("dt", 0), ("dt", 1), ("knn", 0), ("svm", 0), ("svm", 1)])
def test_search_parameters_on_noisy_data_matches_exhaustive_search(name, seed):
    matrix = create_matrix(np.random.default_rng(seed).choice([0, 2, 3], 240), seed)
    grid = CLASSIFIER_KINDS[name].tuning.parameter_grid
    [(parameter_name, candidate_values)] = grid.items()
    search = _GridSearch(name, matrix, COLUMNS, seed)
    expected_counts = []
    for value in candidate_values:
        estimator = make_estimator(name, seed).set_params(**{parameter_name: value})
        if name != "dt":
            estimator = make_pipeline(StandardScaler(), estimator)
        predicted = cross_val_predict(estimator, matrix.values, matrix.labels, cv=search.folds)
        expected_counts.append(np.count_nonzero(predicted != matrix.labels))
    assert len(set(expected_counts)) > 1
    if name != "svm":
        assert search.count_errors_by_value(parameter_name, candidate_values).tolist() == expected_counts
    expected_value = candidate_values[np.argmin(expected_counts)]
    assert search_parameters(name, grid, matrix, COLUMNS, seed) == {parameter_name: expected_value}


@pytest.mark.parametrize("name", ["dt", "knn", "svm"])
@pytest.mark.parametrize("labels", [[1], [0, 1], [2] * 12], ids=["one row", "two rows", "one class"])
def test_search_parameters_with_degenerate_folds_returns_first_candidate(name, labels):
    grid = CLASSIFIER_KINDS[name].tuning.parameter_grid
    expected = {parameter_name: values[0] for parameter_name, values in grid.items()}
    assert search_parameters(name, grid, create_matrix(np.array(labels)), COLUMNS, 0) == expected
