import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from ethotag.models.evaluation.bootstrap import bootstrap_intervals
from ethotag.models.evaluation.metrics import Scores, get_kappa_band, get_proportion_band

# The cattle paper's Tables 5 to 7 as printed, with predictions in rows; then accuracy in percent and kappa.
TABLES = [
    ([[183, 8, 2, 0], [2, 175, 12, 4], [1, 0, 154, 14], [0, 1, 10, 144]], 92.39, 0.898),
    ([[166, 3, 13, 1], [7, 173, 8, 1], [4, 2, 137, 29], [1, 1, 15, 119]], 87.50, 0.833),
    ([[185, 10, 3], [1, 169, 18], [0, 5, 317]], 94.77, 0.918),
    ([[165, 5, 4], [1, 170, 7], [12, 4, 312]], 95.15, 0.924),
    ([[175, 7], [9, 515]], 97.73, 0.941),
    ([[160, 11], [18, 491]], 95.74, 0.888),
]


def make_scores(confusion):
    return Scores(tuple("abcd"[: len(confusion)]), np.array(confusion))


@pytest.mark.parametrize(("table", "accuracy", "kappa"), TABLES)
def test_scores_reproduce_cattle_paper_tables(table, accuracy, kappa):
    scores = make_scores(np.transpose(table))
    assert (round(scores.accuracy * 100, 2), round(scores.kappa, 3)) == (accuracy, kappa)


def test_per_class_reproduces_cattle_paper_table_5():
    class_metrics = make_scores(np.transpose(TABLES[0][0])).per_class().values()
    assert [round(row["sensitivity"] * 100, 1) for row in class_metrics] == [98.4, 95.1, 86.5, 88.9]
    assert [round(row["ppv"] * 100, 1) for row in class_metrics] == [94.8, 90.7, 91.1, 92.9]


@pytest.mark.parametrize(
    ("proportions", "expected_band"),
    [((0.9, 1), "high"), ((0.8, 0.89), "moderate"), ((0.7, 0.79), "low"), ((0, 0.69), "poor")],
)
def test_proportion_band_limits_match_cattle_paper(proportions, expected_band):
    assert set(map(get_proportion_band, proportions)) == {expected_band}


@pytest.mark.parametrize(
    ("kappas", "expected_band"),
    [
        ((-1, 0.2), "none"),
        ((0.21, 0.39), "minimal"),
        ((0.4, 0.59), "weak"),
        ((0.6, 0.79), "moderate"),
        ((0.8, 0.9), "strong"),
        ((0.91, 1), "almost perfect"),
    ],
)
def test_kappa_band_limits_match_cattle_paper(kappas, expected_band):
    assert set(map(get_kappa_band, kappas)) == {expected_band}


def test_per_class_without_windows_has_no_band():
    metrics_of_b = make_scores([[1, 0], [0, 0]]).per_class()["b"]
    assert (metrics_of_b["sensitivity_band"], metrics_of_b["ppv_band"]) == (None, None)


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_scores_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    scores = Scores.from_labels("abcd", truth, predicted)
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert scores.kappa == pytest.approx(np.nan_to_num(metrics.cohen_kappa_score(truth, predicted)))


def test_bootstrap_intervals_depend_on_animal_count_not_window_count():
    all_correct, all_wrong = (
        make_scores(np.eye(2, dtype=int) * 10**5),
        make_scores((1 - np.eye(2, dtype=int)) * 10**5),
    )
    # The count of correct animals in a resample is binomial: n = 10 and p = 0.5 give 2 to 8 in 95% of cases.
    assert bootstrap_intervals([all_correct, all_wrong] * 5)["accuracy"] == pytest.approx([0.2, 0.8])
    assert bootstrap_intervals([all_correct] * 3)["macro_f1"] == [1, 1]
    assert bootstrap_intervals([all_correct, all_wrong]) is None


def test_bootstrap_intervals_of_identical_animals_equal_scikit_learn_scores():
    """Class c is only predicted, d never occurs, and the label 4 is unknown."""
    truth, predicted = np.array([[0, 0, 0, 0, 1, 1, 1], [0, 0, 1, 4, 1, 2, 1]])
    intervals = bootstrap_intervals([Scores.from_labels("abcd", truth, predicted)] * 3)
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, labels=[0, 1, 2], average="macro"),
        "kappa": metrics.cohen_kappa_score(truth, predicted),
    }
    assert intervals == {name: pytest.approx([value] * 2) for name, value in expected.items()}
