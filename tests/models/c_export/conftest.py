import numpy as np
import pytest

from ethotag.edge import FeatureSet
from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.model_format.metadata import LinkFunction
from ethotag.models import train
from ethotag.models.classifiers.base import FittedTrees
from ethotag.models.onnx_export.model_builder import build_model, generate_stress_windows

from ...edge.kernel.helpers import compile_with_sanitizers


@pytest.fixture(scope="session")
def compile_c(program, tmp_path_factory):
    """`compile_c(sources)` returns a function that runs a sanitized build."""
    return lambda sources: compile_with_sanitizers(program, tmp_path_factory.mktemp("c"), sources)


def _generate_tie_trees(rng, values, class_count, generate_votes):
    """Random trees, some a single leaf, with thresholds at or just below the features of real windows."""
    splits, leaves = [], []

    def grow_subtree(rows, depth, tree):
        if not depth or len(rows) < 2:
            leaves.append(generate_votes(rng, tree))
            return -len(leaves)
        feature = rng.integers(values.shape[1])
        threshold = values[rng.choice(rows), feature] - rng.integers(2)
        split_index, left = len(splits), values[rows, feature] <= threshold
        splits.append([feature, threshold])
        splits[split_index] += (
            grow_subtree(rows[left], depth - 1, tree),
            grow_subtree(rows[~left], depth - 1, tree),
        )
        return split_index

    roots = [grow_subtree(np.arange(len(values)), tree % 12, tree) for tree in range(36)]
    feature, threshold, left, right = np.array(splits).T
    base_scores = np.arange(class_count) // 2 * 3
    return TreeEnsemble(np.array(roots), feature, threshold, left, right, np.array(leaves), base_scores)


@pytest.fixture(scope="session")
def make_tie_model():
    """A factory of a model and the stress windows whose features tie with its thresholds."""

    def make_model(spec, feature_set, classes, generate_votes):
        features, windows = (
            FeatureSet.trace(feature_set, spec).saturate_values(),
            generate_stress_windows(spec, 16),
        )
        trees = _generate_tie_trees(
            np.random.default_rng(0), features.compute(windows), len(classes), generate_votes
        )
        fitted = FittedTrees(
            name="ties", class_count=len(classes), columns=np.arange(len(features.names)), trees=trees
        )
        model = build_model(
            features, fitted.with_trees(trees, LinkFunction("softmax", 1e4)), classes, windows, {}, None
        )
        return model, windows

    return make_model


@pytest.fixture(scope="session", params=["cows/study.toml", "seals/coarse.toml"])
def real_model(request, data):
    """A real study and its default model."""
    return data / request.param, train(data / request.param, validate=False)
