import numpy as np
import pytest
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from ethotag.edge.classifiers.tree_onnx import convert_trees_to_onnx
from ethotag.edge.errors import ErrorCode
from ethotag.models import evaluate
from ethotag.models.c_export.sizes import compute_table_bytes
from ethotag.models.classifiers.boosting import MAX_FEATURES, MAX_TABLE_BYTES, fit_boosted_trees

from ...errors import expect_error


def generate_clusters(labels, noise=0.3, features=6, seed=0):
    """Return synthetic features: a Gaussian cluster around a fixed centre for each class."""
    centres = np.random.default_rng(1).normal(size=(60, features))
    points = centres[labels] + np.random.default_rng(seed).normal(0, noise, (len(labels), features))
    return np.rint(points * 1000).astype(np.int64)


def fit_trees(values, labels, class_count, seed=0, groups=None, **options):
    groups = np.zeros(len(labels), int) if groups is None else groups
    return fit_boosted_trees(values[None], labels, class_count, seed, groups=groups, **options)


def predict_labels(trees, values):
    return trees.compute_scores(values).argmax(axis=1)


@pytest.mark.parametrize("class_count", [2, 60])
def test_boosting_learns_2_or_60_classes_within_table_limit(class_count):
    labels = np.arange(900) % class_count
    trees, _ = fit_trees(generate_clusters(labels, 0.2), labels, class_count)
    assert (predict_labels(trees, generate_clusters(labels, 0.2, seed=5)) == labels).mean() > 0.93
    assert compute_table_bytes(trees) <= MAX_TABLE_BYTES


def test_boosting_with_ten_windows_never_predicts_unseen_classes():
    labels = np.array([1] * 5 + [3] * 4 + [4])
    trees, link = fit_trees(generate_clusters(labels), labels, 6)
    np.testing.assert_array_equal(predict_labels(trees, generate_clusters(labels)), labels)
    outliers = generate_clusters(np.arange(60), noise=5)
    assert softmax(trees.compute_scores(outliers) / link.scale, axis=1)[:, [0, 2, 5]].max() < 1e-6


@pytest.mark.parametrize("labels", [[2] * 20, [2] * 18 + [0] * 2], ids=["one class", "two classes"])
def test_boosting_with_constant_features_predicts_majority_class(labels):
    trees, _ = fit_trees(np.zeros((20, 3), int), np.array(labels), 3, max_table_bytes=2000)
    assert predict_labels(trees, np.zeros((1, 3), int)) == [2]


def test_boosting_after_row_sampling_keeps_rare_class():
    labels = np.arange(200_000) % 2
    labels[:8] = 2
    trees, _ = fit_trees(generate_clusters(labels), labels, 3, max_table_bytes=3000)
    test_labels = np.arange(300) % 3
    is_correct = predict_labels(trees, generate_clusters(test_labels, seed=5)) == test_labels
    assert is_correct[test_labels == 2].mean() > 0.5
    assert is_correct[test_labels < 2].mean() > 0.95


def test_boosting_weights_animals_equally():
    # Where the feature is 1, animal 0 shows class 0 a thousand times, and three others class 1.
    sizes = [1000, 50, 50, 50] + [50] * 4
    labels, groups = np.repeat([0, 1, 1, 1, 1, 0, 0, 0], sizes), np.repeat([0, 1, 2, 3] * 2, sizes)
    values = np.repeat([1] * 4 + [0] * 4, sizes)[:, None]
    assert predict_labels(
        fit_trees(values, labels, 2, groups=groups, max_table_bytes=2000)[0], np.array([[1]])
    ) == [1]


def test_boosting_depends_on_seed_but_not_thread_count():
    labels = np.arange(3000) % 12
    graphs = []
    for threads, seed in ((1, 0), (4, 0), (1, 1)):
        with threadpool_limits(threads):
            trees, _ = fit_trees(generate_clusters(labels, 1), labels, 12, seed, max_table_bytes=3000)
        graphs.append(convert_trees_to_onnx(trees, "in", "out"))
    assert graphs[0] == graphs[1] != graphs[2]


def test_boosting_feature_selection_keeps_informative_features():
    values = np.random.default_rng(0).integers(-1000, 1000, (2000, 300))
    labels = (values[:, 17] > 0) + 2 * (values[:, 290] > 0)
    trees, _ = fit_trees(values[:1000], labels[:1000], 4, max_table_bytes=10_000)
    assert len(set(trees.feature)) <= MAX_FEATURES
    assert (predict_labels(trees, values[1000:]) == labels[1000:]).mean() > 0.95


def test_boosting_with_small_table_limit_stays_within_it():
    labels = np.arange(600) % 4
    trees, _ = fit_trees(generate_clusters(labels), labels, 4, max_table_bytes=500)
    assert compute_table_bytes(trees) <= 500
    assert (predict_labels(trees, generate_clusters(labels, seed=5)) == labels).mean() > 0.9


def test_boosting_with_table_limit_below_one_tree_raises():
    labels = np.arange(600) % 4
    with expect_error(ErrorCode.LIMIT_EXCEEDED, " 5 bytes"):
        fit_trees(generate_clusters(labels), labels, 4, max_table_bytes=5)


def test_boosting_confidence_matches_accuracy():
    labels = np.arange(6000) % 4
    trees, link = fit_trees(generate_clusters(labels, 1.5), labels, 4, max_table_bytes=8000)
    probabilities = softmax(trees.compute_scores(generate_clusters(labels, 1.5, seed=5)) / link.scale, axis=1)
    is_correct = probabilities.argmax(axis=1) == labels
    assert probabilities.max(axis=1).mean() == pytest.approx(is_correct.mean(), abs=0.08)


def test_default_recipe_on_held_out_real_cows_reaches_target_macro_f1(data):
    assert evaluate(data / "cows" / "study.toml", window_s=10).scores.macro_f1 >= 0.78
