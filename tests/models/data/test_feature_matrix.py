from dataclasses import replace

import numpy as np
import pytest

from ethotag.host.study.load import load_study
from ethotag.models import Recipe
from ethotag.models.data.augmentation import augment_windows, draw_time_shifts
from ethotag.models.data.dataset import load_dataset
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.splits import make_split

from .helpers import read_dataset


def test_feature_matrix_augments_only_default_classifier_and_selects_by_window(small_log):
    dataset = read_dataset(small_log, window_s=2)
    assert (
        len(compute_feature_matrix(dataset, Recipe(classifier="rf", features="cattle"))[1].augmented_values)
        == 1
    )
    features, matrix = compute_feature_matrix(dataset, Recipe(features="cattle"))
    rows = np.array([5, 100])
    assert len(matrix.augmented_values) > 1
    assert (matrix[rows].values == features.compute(dataset.windows.samples[rows])).all()
    animal_rows = np.flatnonzero(dataset.animals == "b")
    assert (matrix[animal_rows].augmented_values == matrix.augmented_values[:, animal_rows]).all()


def test_feature_matrix_stores_exact_augmented_features_as_int32(small_log):
    recipe = Recipe(window_s=2)
    data = load_dataset(load_study(small_log), recipe)
    features, matrix = compute_feature_matrix(data, recipe)
    shifts = draw_time_shifts(data.spec, data.context.positions, data.labels, recipe.seed)
    windows = [
        data.windows.samples,
        *augment_windows(data.windows.samples, data.spec, recipe.seed, shifts, 8),
    ]
    assert matrix.augmented_values.dtype == np.int32
    np.testing.assert_array_equal(matrix.augmented_values, [features.compute(version) for version in windows])


@pytest.mark.parametrize("split_name", ["animal", "time", "random"])
def test_feature_matrix_training_rows_do_not_depend_on_test_samples(split_name, small_log):
    recipe = Recipe(window_s=2)
    dataset = load_dataset(load_study(small_log), recipe)
    split = make_split(dataset, split_name)
    train_rows, test_rows = next(split.iter_folds(dataset))
    samples = dataset.windows.samples.copy()
    samples[test_rows] = np.random.default_rng(0).integers(-9000, 9000, samples[test_rows].shape)
    changed = replace(dataset, windows=replace(dataset.windows, samples=samples))
    first, second = (compute_feature_matrix(data, recipe, [split])[1] for data in (dataset, changed))
    np.testing.assert_array_equal(first[train_rows].augmented_values, second[train_rows].augmented_values)
