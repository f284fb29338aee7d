import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from ethotag.edge.errors import ErrorCode
from ethotag.edge.inference.model import load_model
from ethotag.edge.kernel import onnx_backend
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.firmware_sim import replay
from ethotag.models import Recipe, compare, evaluate, train
from ethotag.models.classifiers.sklearn_estimators import make_estimator
from ethotag.models.classifiers.trainer import ClassifierTrainer, estimate_fit_cpu_s
from ethotag.models.data.dataset import WindowIntervals
from ethotag.models.data.feature_matrix import FeatureMatrix, SequenceFeatures
from ethotag.models.registry import CLASSIFIERS, TREE_CLASSIFIERS

from ...errors import expect_error

ESTIMATORS = [name for name in CLASSIFIERS if name != "default"]
FAST_OPTIONS = {"window_s": 2, "features": "cattle", "validate": False}


def fit_classifier(classifier, values, labels, class_count, tune=False):
    if classifier == "lgbm":
        pytest.importorskip("lightgbm")
    rows = np.arange(len(labels))
    spans = WindowIntervals(rows * 0, np.column_stack([rows, rows + 0.5]))
    names = [f"feature{column}" for column in range(values.shape[1])]
    sequences = SequenceFeatures(WindowSpec(("ax",), 4, 4, 4), None, 2 * rows, rows < 0, rows[:0], values[:0])
    matrix = FeatureMatrix(values[None], np.array(labels), class_count, rows % 2, spans, names, sequences)
    return ClassifierTrainer(matrix, 0).fit(Recipe(classifier=classifier, tune=tune))


def predict_as_exported(fitted, values):
    return fitted.run_graph(values[:, fitted.columns])


def generate_noisy_features(row_count, classes, seed, spread=3000):
    """Return six random features, of which the first three depend on the label, and the labels."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, row_count)
    offsets = labels[:, None] * spread // 3 * np.array([1, -1, 1, 0, 0, 0])
    return rng.integers(-spread, spread + 1, (row_count, 6)) + offsets, labels


@pytest.fixture(scope="module")
def one_animal(write_log):
    return write_log({"a": [("graze", 44), ("rest", 44), ("walk", 44)]}, noise=0.4)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_classifier_replays_without_mismatch(name, one_animal, tmp_path):
    if name == "lgbm":
        pytest.importorskip("lightgbm")
    model = load_model(train(one_animal, tmp_path / "m.onnx", classifier=name, **FAST_OPTIONS).path)
    report = replay(model, one_animal).as_dict()
    assert (report["windows"], report["mismatches"]) == (66, 0)
    assert report["accuracy"] > 0.7
    assert model.metadata.exact == (name in TREE_CLASSIFIERS)
    no_windows = model.self_test()[0][:0]
    assert model.classify(no_windows).scores.shape == model.run_graph(no_windows).scores.shape == (0, 3)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("seen_classes", [[1, 3], [0, 2, 3, 4]], ids=["two classes", "four classes"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_export_with_missing_or_single_window_classes_matches_estimator(name, seen_classes):
    values, labels = generate_noisy_features(120, seen_classes, 0)
    if len(seen_classes) > 2:
        labels[0] = 5
    fitted, test_values = (
        fit_classifier(name, values, labels, 7),
        generate_noisy_features(1000, seen_classes, 1)[0],
    )
    predictions = predict_as_exported(fitted, test_values)
    assert (predictions.labels == fitted.source.estimator.predict(test_values)).mean() >= 0.998
    if hasattr(fitted.source.estimator, "predict_proba"):
        probabilities = predictions.scores / fitted.link.scale
        if fitted.link.kind == "softmax":
            probabilities = np.exp(probabilities) / np.exp(probabilities).sum(axis=1, keepdims=True)
        assert probabilities[:, np.unique(labels)] == pytest.approx(
            fitted.source.estimator.predict_proba(test_values), abs=1e-3
        )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_fit_with_one_class_or_two_windows_succeeds(name):
    values = generate_noisy_features(2, [0], 0)[0]
    assert predict_as_exported(fit_classifier(name, values, [2, 2], 3), values).labels.tolist() == [2, 2]
    if name != "rf":  # It is slow, and behaves like et here.
        assert set(predict_as_exported(fit_classifier(name, values, [0, 2], 3), values).labels) <= {0, 2}


def test_lightgbm_with_rare_classes_does_not_diverge():
    values = np.random.default_rng(0).integers(0, 100, (3000, 2))
    labels = values[:, 0] * 6 // 100
    labels[:4] = 6, 7, 8, 9
    assert (
        predict_as_exported(fit_classifier("lgbm", values, labels, 10), values).labels == labels
    ).mean() > 0.98


def test_knn_export_breaks_ties_like_estimator():
    rng = np.random.default_rng(0)
    fitted = fit_classifier("knn", rng.integers(0, 3, (400, 2)), rng.integers(0, 4, 400), 4)
    grid = np.array([(x, y) for x in range(-2, 5) for y in range(-2, 5)])
    assert predict_as_exported(fitted, grid).labels.tolist() == fitted.source.estimator.predict(grid).tolist()


def test_fitted_trees_keep_only_split_features(small_log):
    values = np.column_stack([np.zeros(20, int), np.arange(20), np.ones(20, int)])
    fitted = fit_classifier("et", values, np.arange(20) // 10, 2)
    assert fitted.columns.tolist() == [1]
    assert predict_as_exported(fitted, values).labels.tolist() == [0] * 10 + [1] * 10
    assert len(train(small_log, classifier="dt", tune=True, **FAST_OPTIONS).features.names) <= 3


def test_tuning_prunes_tree_on_noisy_data():
    values, labels = generate_noisy_features(150, [0, 3], 0)
    tuned, untuned = (
        fit_classifier("dt", values, labels, 4, tune=True),
        fit_classifier("dt", values, labels, 4),
    )
    assert set(tuned.source.columns) == {0, 1, 2}
    assert len(tuned.trees.feature) < len(untuned.trees.feature)


@pytest.mark.parametrize(
    ("estimator", "exact"),
    [
        (RandomForestClassifier(5, class_weight="balanced"), True),
        (BaggingClassifier(max_features=0.5, max_samples=0.05), True),
        (GradientBoostingClassifier(n_estimators=5), False),
        (RidgeClassifier(), False),
        (KNeighborsClassifier(3), False),
        (make_pipeline(MinMaxScaler(), LogisticRegression()), False),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("ignore:Using the fractional value max_samples")
def test_train_with_custom_estimator_exports_without_mutating_it(estimator, exact, small_log):
    model = train(small_log, classifier=estimator, **FAST_OPTIONS)
    assert (model.metadata.classifier, model.metadata.exact) == (type(estimator).__name__, exact)
    assert replay(model, small_log, animal="a").as_dict()["mismatches"] == 0
    assert not hasattr(estimator, "classes_")


class ReversedLogisticRegression(LogisticRegression):
    def predict_proba(self, values):
        return super().predict_proba(values)[:, ::-1]


class ReversedForest(RandomForestClassifier):
    def predict_proba(self, values):
        return super().predict_proba(values)[:, ::-1]


@pytest.mark.parametrize(
    ("options", "code", "expected_value"),
    [
        ({"classifier": "forest"}, ErrorCode.UNKNOWN_NAME, "forest"),
        ({"classifier": LogisticRegression}, ErrorCode.INVALID_ARGUMENT, "LogisticRegression"),
        (
            {"classifier": ReversedLogisticRegression()},
            ErrorCode.UNSUPPORTED_OPERATION,
            "ReversedLogisticRegression",
        ),
        ({"classifier": ReversedForest(3)}, ErrorCode.VERIFICATION_FAILED, "ReversedForest"),
        ({"classifier": "lr", "tune": True}, ErrorCode.CONFLICTING_ARGUMENTS, "`tune`"),
    ],
)
def test_train_with_invalid_or_unexportable_classifier_writes_nothing(
    options, code, expected_value, small_log, tmp_path
):
    with expect_error(code, expected_value):
        train(small_log, tmp_path / "m.onnx", **options, **FAST_OPTIONS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("classifier", "code", "expected_value"),
    [
        (
            HistGradientBoostingClassifier(max_iter=3, categorical_features=[3]),
            ErrorCode.UNSUPPORTED_OPERATION,
            "categorical",
        ),
        (ReversedForest(3), ErrorCode.VERIFICATION_FAILED, "ReversedForest"),
    ],
)
def test_evaluation_with_unexportable_classifier_raises(classifier, code, expected_value, small_log):
    options = {"window_s": 2, "features": "cattle"}
    with expect_error(code, expected_value):
        evaluate(small_log, classifier=classifier, **options)
    with expect_error(code, expected_value):
        compare(small_log, classifiers=[classifier], **options)


def test_train_with_feature_parity_failure_writes_nothing(small_log, tmp_path, monkeypatch):
    make_node = onnx_backend.helper.make_node
    monkeypatch.setattr(
        onnx_backend.helper,
        "make_node",
        lambda op, *args, **kwargs: make_node(op.replace("Sqrt", "Abs"), *args, **kwargs),
    )
    with expect_error(ErrorCode.VERIFICATION_FAILED, "features"):
        train(small_log, tmp_path / "m.onnx", classifier="bag", **FAST_OPTIONS)
    assert not list(tmp_path.iterdir())


def test_train_with_same_seed_ignores_thread_count(small_log):
    names = ["default", "bag", "hgbc"]
    script = (
        "import os, sys\n"
        "if hasattr(os, 'sched_setaffinity'): os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from ethotag.models import train\n"
        f"for name in {names}: print(train(sys.argv[1], classifier=name, seed=5, **{FAST_OPTIONS}).sha256)"
    )
    single_thread_environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    digests = subprocess.check_output(
        [sys.executable, "-c", script, small_log], env=single_thread_environment, text=True
    ).split()
    assert digests == [train(small_log, classifier=name, seed=5, **FAST_OPTIONS).sha256 for name in names]
    other, same = (
        train(small_log, classifier="bag", seed=seed, **FAST_OPTIONS).onnx.graph for seed in (6, 5)
    )
    assert other != same


def test_make_estimator_without_lightgbm_names_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with expect_error(ErrorCode.MISSING_DEPENDENCY, "pip install lightgbm"):
        make_estimator("lgbm", 0)


@pytest.mark.parametrize(("classifier", "is_slow"), [("gnb", False), ("default", True), ("rf", True)])
def test_estimate_fit_cpu_s_exceeds_worker_threshold_only_for_slow_kinds(classifier, is_slow):
    rows = np.arange(5000)
    matrix = FeatureMatrix(
        np.zeros((1, 5000, 110), np.int32), rows % 2, 2, rows % 3, WindowIntervals(rows, rows)
    )
    assert (12 * estimate_fit_cpu_s(matrix, Recipe(classifier=classifier)) > 6) == is_slow
