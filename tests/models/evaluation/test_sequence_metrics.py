import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, f1_score, recall_score

from ethotag.models.evaluation.bootstrap import bootstrap_class_intervals
from ethotag.models.evaluation.metrics import Scores
from ethotag.models.evaluation.sequence_metrics import count_bouts, count_spurious_transitions


def parse_labels(truth, predicted):
    """Return positions and labels. A space is a gap, and `?` is unknown."""
    positions = np.flatnonzero([character != " " for character in truth])
    return positions, *(np.array(["ab?".index(text[i]) for i in positions]) for text in (truth, predicted))


@pytest.mark.parametrize(
    ("truth", "predicted", "expected_count"),
    [("aaabbb", "aaabbb", 0), ("aaaaaa", "aabaa?", 3), ("aaa aa", "aaa bb", 0), ("aaabbb", "aaaabb", 1)],
)
def test_count_spurious_transitions_ignores_gaps_and_true_changes(truth, predicted, expected_count):
    assert count_spurious_transitions(*parse_labels(truth, predicted)) == expected_count


@pytest.mark.parametrize(
    ("truth", "predicted", "expected_counts"),
    [
        ("aaabbb", "aaaabb", [[1, 1, 1], [1, 1, 1]]),
        ("aaaaa", "aabaa", [[1, 2, 0], [0, 1, 0]]),
        ("aaaa", "aa??", [[1, 1, 0], [0, 0, 0]]),
        ("aa aa", "aa bb", [[2, 1, 1], [0, 1, 0]]),
    ],
)
def test_count_bouts_matches_only_above_half_overlap(truth, predicted, expected_counts):
    assert count_bouts(*parse_labels(truth, predicted), 2).tolist() == expected_counts


def test_scores_with_unknown_labels_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 500)
    predicted = np.where(rng.random(500) < 0.6, truth, rng.integers(0, 4, 500))
    scores = Scores.from_labels("abc", truth, predicted)
    assert scores.accuracy == pytest.approx((truth == predicted).mean())
    assert scores.macro_f1 == pytest.approx(f1_score(truth, predicted, labels=[0, 1, 2], average="macro"))
    assert scores.kappa == pytest.approx(cohen_kappa_score(truth, predicted))
    assert scores.unknown_fraction == pytest.approx((predicted == 3).mean())
    assert scores.per_class()["b"]["specificity"] == pytest.approx(recall_score(truth != 1, predicted != 1))
    differences = np.bincount(predicted) - np.bincount(truth, minlength=4)
    assert scores.budget_error == pytest.approx(abs(differences).sum() / 2 / 500)


def test_bootstrap_class_intervals_span_animals_and_skip_rare_class():
    confusions = [[[hits, 10 - hits, 0], [0, 10, 0], [0, 0, hits == 2]] for hits in (2, 5, 8)]
    intervals = bootstrap_class_intervals([Scores(("a", "b", "c"), np.array(rows)) for rows in confusions])
    assert list(intervals) == ["a", "b"]
    # Each extreme is one animal drawn three times, with a probability of 1/27, which exceeds 2.5%.
    assert intervals["a"]["sensitivity"] == pytest.approx([0.2, 0.8])
    assert intervals["a"]["ppv"] == intervals["a"]["specificity"] == [1, 1]
