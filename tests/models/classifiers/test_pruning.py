import numpy as np
import pytest

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.model_format.metadata import LinkFunction
from ethotag.models.classifiers.pruning import Pruner


@pytest.mark.parametrize(
    ("split_count", "expected_scores"),
    [(None, [1, 1, 1, 9, 101, 201]), (2, [3, 3, 3, 3, 101, 201]), (1, [3, 3, 3, 3, 151, 151])],
)
def test_prune_trees_matches_worked_example(split_count, expected_scores):
    """The root splits at 10. Its children split scores 0 and 8 at 5, and scores 100 and 200 at 20."""
    splits = np.array([[0, 10, 1, 2], [0, 5, -1, -2], [0, 20, -3, -4]]).T
    trees = TreeEnsemble(np.array([0]), *splits, np.array([[0], [8], [100], [200]]), np.array([1]))
    values = np.array([[0], [0], [0], [7], [15], [25]])
    pruned, _ = Pruner(trees, LinkFunction("softmax", 1), values, np.ones(6)).prune_trees(1, split_count)
    assert pruned.compute_scores(values).ravel().tolist() == expected_scores
