"""Random trees in every evaluator, against a traversal in plain Python."""

import random

import numpy as np
import pytest
from onnx import TensorProto, helper

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.classifiers.tree_lookup import TreeLookupClassifier
from ethotag.edge.classifiers.tree_onnx import convert_trees_to_onnx, read_trees_from_onnx
from ethotag.edge.onnx_io.session import OnnxSession

VALUES = [-(2**24) + 1, -3, -1, 0, 1, 2, 2**24 - 2, 2**24 - 1]  # few, so that ties are common


def generate_random_trees(rng, count, max_splits, classes, max_score):
    splits, leaves = [], []

    def grow_subtree(budget):
        if not budget:
            leaves.append([rng.choice([0, 0, rng.randint(-max_score, max_score)]) for _ in range(classes)])
            return -len(leaves)
        left_split_count = rng.randrange(budget)
        splits.append(
            (
                rng.randrange(4),
                rng.choice(VALUES),
                grow_subtree(left_split_count),
                grow_subtree(budget - 1 - left_split_count),
            )
        )
        return len(splits) - 1

    roots = [grow_subtree(rng.randint(0, max_splits)) for _ in range(count)]
    base = [rng.randint(-max_score, max_score) for _ in range(classes)]
    return TreeEnsemble(
        np.array(roots), *np.array(splits, np.int64).reshape(-1, 4).T, np.array(leaves), np.array(base)
    )


def traverse_trees(trees, row):
    total = trees.base_scores.copy()
    for node in trees.roots:
        while node >= 0:
            node = (
                trees.left[node] if row[trees.feature[node]] <= trees.threshold[node] else trees.right[node]
            )
        total += trees.leaf_scores[~node]
    return total.tolist()


@pytest.mark.parametrize(
    ("count", "max_splits", "classes", "max_score"),
    [
        (3, 0, 2, 9),
        (601, 4, 4, 819),
        (77, 2, 3, 410),
        (43, 1, 2, 32767),
        (45, 3, 6, 127),
        (1, 8, 5, 32767),
        (90, 8, 3, 32767),
        (130, 5, 9, 127),
        (150, 300, 4, 32767),
    ],
)
def test_tree_evaluators_random_trees_match_python_traversal(count, max_splits, classes, max_score):
    trees = generate_random_trees(random.Random(count), count, max_splits, classes, max_score)
    features = np.random.default_rng(0).choice(VALUES, (60, 4))
    expected = [traverse_trees(trees, row) for row in features]
    source = helper.make_tensor_value_info("in", TensorProto.FLOAT, ["N", 4])
    result = helper.make_tensor_value_info("out", TensorProto.INT32, ["N", classes])
    graph = helper.make_graph(convert_trees_to_onnx(trees, "in", "out"), "trees", [source], [result])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    session = OnnxSession(helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString())

    assert trees.compute_scores(features).tolist() == expected
    assert session(features.astype(np.float32))[0].tolist() == expected
    assert read_trees_from_onnx(graph, 4).compute_scores(features).tolist() == expected
    if max_splits <= 8:
        assert (
            TreeLookupClassifier(trees).predict(np.tile(features, (70, 1))).scores.tolist() == expected * 70
        )
