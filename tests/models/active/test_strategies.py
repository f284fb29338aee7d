import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import CoreSet, UncertaintySampling
from sklearn.linear_model import LogisticRegression

from ethotag.models.active import stopping
from ethotag.models.active.learners import fit_learner
from ethotag.models.active.pool import LabelledSet, Pool, QueryState
from ethotag.models.active.strategies import make_strategy
from ethotag.models.data.dataset import WindowIntervals
from ethotag.models.registry import LEARNERS, STRATEGIES


def make_labelled_set(values, rows=(), labels=(), classes=3, times_s=None):
    """By default no window is near another in time."""
    values = np.asarray(values).reshape(len(values), -1)
    starts_s = 100.0 * np.arange(len(values)) if times_s is None else np.asarray(times_s, float)
    spans = WindowIntervals(np.zeros(len(values), int), np.column_stack([starts_s, starts_s + 1]))
    labelled = LabelledSet(Pool(values, spans), classes)
    labelled.add(np.array(rows, int), np.array(labels, int))
    return labelled


def select_rows(strategy, labelled, count, probabilities=None, earlier=None):
    strategy = make_strategy(strategy) if isinstance(strategy, str) else strategy
    probabilities = np.zeros((len(labelled.pool), 0)) if probabilities is None else np.array(probabilities)
    return strategy(
        QueryState(labelled, labelled.unlabelled_rows, probabilities, earlier, np.random.default_rng(0)),
        count,
    ).tolist()


def make_blobs(count, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    return np.rint(1000 * (rng.normal(size=(classes, 6))[labels] + rng.normal(size=(count, 6)))), labels


# 1 - top: 0.51 0.55 0.60 0.10. Margin: 0.01 0.17 0.05 0.85. Entropy: 0.803 1.069 1.081 0.394.
PROBABILITIES = [[0.49, 0.48, 0.03], [0.45, 0.28, 0.27], [0.4, 0.35, 0.25], [0.9, 0.05, 0.05]]


@pytest.mark.parametrize(
    ("name", "probabilities", "order"),
    [
        ("uncertainty", PROBABILITIES, [2, 1, 0, 3]),
        ("margin", PROBABILITIES, [0, 2, 1, 3]),
        ("entropy", PROBABILITIES, [2, 1, 0, 3]),
        ("uncertainty", [[0.5, 0.5, 0], [0.6, 0.2, 0.2]], [0, 1]),
        ("entropy", [[0.5, 0.5, 0], [0.6, 0.2, 0.2]], [1, 0]),
    ],
)
def test_uncertainty_strategies_follow_their_equations(name, probabilities, order):
    assert (
        select_rows(name, make_labelled_set(range(len(probabilities))), len(probabilities), probabilities)
        == order
    )


def test_expected_change_is_the_l2_distance_between_rounds():
    earlier = np.array([[0.4, 0.3, 0.2, 0.1]] * 3)
    # L2: 0.283, 0.3 and 0.346. By L1 the second would win, and by the largest step the first would beat it.
    probabilities = earlier + np.array([[-0.2, 0.2, 0, 0], [-0.15, -0.15, 0.15, 0.15], [-0.3, 0.1, 0.1, 0.1]])
    assert select_rows("emc", make_labelled_set(range(3), classes=4), 3, probabilities, earlier) == [2, 1, 0]


def test_core_set_counts_each_pick_as_labelled():
    assert select_rows("css", make_labelled_set([0, 1, 4, 9, 10], [0], [0]), 3) in ([4, 2, 1], [4, 2, 3])


def test_density_weighting_favours_outliers_unless_inverted():
    # Mean distances to the others: 11/2, 10/2 and 19/2. Times 1 - top: 2.75, 2.5, 2.85.
    labelled, probabilities = make_labelled_set([0, 1, 10]), [[0.5, 0.5, 0], [0.5, 0.5, 0], [0.7, 0.3, 0]]
    assert select_rows("dwu", labelled, 3, probabilities) == [2, 0, 1]
    assert select_rows("dwu-inverse", labelled, 3, probabilities) == [1, 0, 2]


def test_committee_selects_disagreement():
    # The forest learns the island of class 1, and a line cannot. All agree far from it.
    values = [*range(20), 50, 51, 52, *range(80, 100), 5.5, 51.5, 90.5]
    labelled = make_labelled_set(values, range(43), [0] * 20 + [1] * 3 + [0] * 20, classes=2)
    assert select_rows("qbc", labelled, 1) == [44]


@pytest.mark.parametrize(
    ("name", "method"),
    [("uncertainty", "least_confident"), ("margin", "margin_sampling"), ("entropy", "entropy")],
)
def test_uncertainty_agrees_with_scikit_activeml(name, method):
    values, labels = make_blobs(200)
    labelled = make_labelled_set(values, range(20), labels[:20])
    scaled = (values - values[:20].mean(axis=0)) / values[:20].std(axis=0)
    peer = SklearnClassifier(LogisticRegression(max_iter=1000), classes=[0, 1, 2])
    partial = np.where(np.arange(200) < 20, labels, np.nan)
    expected = UncertaintySampling(method).query(scaled, partial, peer, batch_size=15)
    assert select_rows(name, labelled, 15, fit_learner("lr", labelled)(labelled.pool)) == expected.tolist()


def test_core_set_agrees_with_scikit_activeml_round_after_round():
    values, labels = make_blobs(400)
    labelled, strategy = make_labelled_set(values, range(5), labels[:5]), make_strategy("css")
    for _ in range(4):
        partial = np.where(np.isin(np.arange(400), labelled.rows), labels, np.nan)
        expected = CoreSet().query(
            (values - values.mean(axis=0)) / values.std(axis=0), partial, batch_size=10
        )
        assert select_rows(strategy, labelled, 10) == expected.tolist()
        labelled.add(expected, labels[expected])


@given(st.integers(0, 1000), st.integers(15, 60))
def test_density_weighted_cached_neighbours_match_full_search(seed, batch):
    values, labels = make_blobs(150, seed=seed)
    probabilities = np.random.default_rng(seed).dirichlet([1, 1, 1], 150)
    labelled, strategy = make_labelled_set(values), make_strategy("dwu")
    while len(rows := labelled.unlabelled_rows) > 1:
        points = (values / values.std(axis=0))[rows]
        density = np.sort(cdist(points, points, "cityblock"), axis=1)[:, 1:11].mean(axis=1)
        expected = rows[np.argsort(-(1 - probabilities[rows].max(axis=1)) * density)[:batch]]
        assert select_rows(strategy, labelled, batch, probabilities) == expected.tolist()
        labelled.add(expected, labels[expected])


def test_default_strategy_first_batch_covers_every_cluster():
    rng = np.random.default_rng(0)
    cluster = np.repeat(range(5), [120, 60, 40, 40, 30])
    values = 1000 * np.eye(5)[cluster] + rng.normal(size=(5, 5))[cluster]
    assert sorted(cluster[select_rows("default", make_labelled_set(values), 5)]) == [0, 1, 2, 3, 4]


def test_default_strategy_large_batch_has_no_duplicates():
    labelled = make_labelled_set(make_blobs(400)[0], [7], [0])
    assert sorted(select_rows("default", labelled, 500)) == labelled.unlabelled_rows.tolist()


def test_default_strategy_prefers_rare_class_uncertainty():
    labelled = make_labelled_set(np.eye(23), range(21), [0] * 10 + [1] * 10 + [2])
    probabilities = [*np.eye(3)[labelled.labels], [0.5, 0.5, 0], [0.7, 0, 0.3]]
    assert select_rows("margin", labelled, 1, probabilities) == [21]
    assert select_rows("default", labelled, 1, probabilities) == [22]


@pytest.mark.parametrize("beside", [3, 4, 5])
def test_default_strategy_selects_neighbour_of_rare_label(beside):
    times_s = [0, 100, 200, 300, 400, 500]
    times_s[beside] = 201
    labelled = make_labelled_set(np.eye(6), range(3), [0, 0, 1], classes=2, times_s=times_s)
    assert select_rows("default", labelled, 1, [[0.9, 0.1]] * 6) == [beside]


@pytest.mark.parametrize("classifier", LEARNERS)
def test_learners_and_strategies_handle_missing_classes(classifier):
    if classifier == "lgbm":
        pytest.importorskip("lightgbm")
    values, labels = make_blobs(40, classes=4)
    values, earlier = values.astype(int), None
    for rows in ([1, 5], [1, 5, 3]):
        labelled = make_labelled_set(values, rows, labels[rows], classes=4)
        probabilities = fit_learner(classifier, labelled)(labelled.pool)
        assert probabilities.sum(axis=1) == pytest.approx(1)
        assert probabilities[:, [0, 2]] == pytest.approx(0, abs=1e-6)
        for name in STRATEGIES:
            assert len(set(select_rows(name, labelled, 6, probabilities, earlier)) - set(rows)) == 6
        earlier = probabilities


def test_should_stop_unstable_rare_class_is_false():
    before = np.repeat([0, 1, 2], [500, 490, 10])
    assert stopping.should_stop(stopping.compute_agreement(before, np.repeat([0, 1, 2], [495, 495, 10])))
    assert not stopping.should_stop(stopping.compute_agreement(before, np.repeat([0, 1, 2], [500, 495, 5])))
    assert not stopping.should_stop(stopping.compute_agreement(np.zeros(9, int), np.zeros(9, int)))
