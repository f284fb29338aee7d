"""Quantises fitted tree estimators. Features are integers, so flooring a threshold changes no decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

from ethotag.edge.classifiers.tree_ensemble import LEAF_MAX, SCORE_LIMIT, TreeEnsemble, build_node_references
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.model_format.metadata import LinkFunction
from ethotag.edge.signals.samples import Floats, Ints

# A class without training windows scores this many nats below any other.
_UNSEEN_CLASS_MARGIN_NATS = 20


@dataclass(frozen=True)
class _FloatTree:
    """One array entry for each node, root first. `left` is negative for a leaf."""

    feature: Ints
    threshold: Floats
    left: Ints
    right: Ints
    values: Floats
    """``[nodes, classes]``, or ``[nodes]`` for a boosted tree that scores one class."""


def _make_categorical_error() -> EthotagError:
    return EthotagError(
        "a classifier with categorical features cannot be exported",
        "Treat all features as numeric",
        code=ErrorCode.UNSUPPORTED_OPERATION,
    )


def _build_ensemble(trees: Sequence[_FloatTree], scale: float, base_scores: Ints) -> TreeEnsemble:
    """Concatenate `trees`, and round their leaf values after multiplying by `scale`."""

    def concatenate_field(field_name: str) -> Any:
        return np.concatenate([getattr(tree, field_name) for tree in trees])

    node_counts = [len(tree.left) for tree in trees]
    root_indices = np.cumsum([0, *node_counts[:-1]])
    is_split = concatenate_field("left") >= 0
    references = build_node_references(is_split)
    node_offsets = np.repeat(root_indices, node_counts)
    return TreeEnsemble(
        roots=references[root_indices],
        feature=concatenate_field("feature")[is_split].astype(np.int64),
        threshold=np.floor(concatenate_field("threshold")[is_split]).astype(np.int64),
        left=references[(concatenate_field("left") + node_offsets)[is_split]],
        right=references[(concatenate_field("right") + node_offsets)[is_split]],
        leaf_scores=np.rint(concatenate_field("values")[~is_split] * scale).astype(np.int64),
        base_scores=base_scores,
    )


def _quantize_forest(forest: Any, class_count: int) -> tuple[TreeEnsemble, LinkFunction]:
    """Convert a decision tree, a forest or bagged trees. Leaves hold class probabilities in 15 bits."""
    members = getattr(forest, "estimators_", [forest])
    # Bagging may give each tree a subset of the features.
    all_columns = np.arange(forest.n_features_in_)
    columns_by_member = getattr(forest, "estimators_features_", [all_columns] * len(members))
    trees = []
    for member, columns in zip(members, columns_by_member, strict=True):
        nodes = member.tree_
        classes = forest.classes_ if member is forest else forest.classes_[member.classes_.astype(int)]
        probabilities = np.zeros((nodes.node_count, class_count))
        probabilities[:, classes] = nodes.value[:, 0] / nodes.value[:, 0].sum(axis=1, keepdims=True)
        feature = columns[np.maximum(nodes.feature, 0)]
        trees.append(
            _FloatTree(feature, nodes.threshold, nodes.children_left, nodes.children_right, probabilities)
        )
    scale = min(LEAF_MAX, (SCORE_LIMIT - 1) // len(trees))
    link = LinkFunction("share", scale * len(trees))
    return _build_ensemble(trees, scale, np.zeros(class_count, np.int64)), link


def _quantize_boosting_rounds(
    rounds: Sequence[Sequence[_FloatTree]], initial_margins: Floats, seen_classes: Ints, class_count: int
) -> tuple[TreeEnsemble, LinkFunction]:
    """Convert rounds that have one tree for each seen class, or one for the second class if there are two."""
    scored_classes = seen_classes[-len(initial_margins) :]
    trees = []
    for round_trees in rounds:
        for tree, class_index in zip(round_trees, scored_classes, strict=True):
            values = np.zeros((len(tree.left), class_count))
            values[:, class_index] = np.where(tree.left < 0, tree.values, 0)
            trees.append(replace(tree, values=values))
    base_margins = np.zeros(class_count)
    base_margins[scored_classes] = initial_margins
    max_leaf_margins = np.array([np.abs(tree.values).max(axis=0) for tree in trees])
    margin_bound = (np.abs(base_margins) + max_leaf_margins.sum(axis=0)).max() + _UNSEEN_CLASS_MARGIN_NATS
    base_margins[np.setdiff1d(np.arange(class_count), seen_classes)] = -margin_bound
    # Rounding may add 0.5 to a score for each tree.
    scale = min(LEAF_MAX / max(max_leaf_margins.max(), 1), (SCORE_LIMIT - len(trees) - 1) / margin_bound)
    base_scores = np.rint(base_margins * scale).astype(np.int64)
    return _build_ensemble(trees, scale, base_scores), LinkFunction("softmax", float(scale))


def _quantize_hist_boosting(booster: Any, class_count: int) -> tuple[TreeEnsemble, LinkFunction]:
    if booster.is_categorical_ is not None:
        raise _make_categorical_error()

    def convert_nodes(nodes: Any) -> _FloatTree:
        left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
        return _FloatTree(nodes["feature_idx"], nodes["num_threshold"], left, nodes["right"], nodes["value"])

    # scikit-learn has no public access to these trees; skl2onnx reads the same two attributes.
    rounds = [[convert_nodes(tree.nodes) for tree in round_trees] for round_trees in booster._predictors]
    initial_margins = booster._baseline_prediction.ravel()
    return _quantize_boosting_rounds(rounds, initial_margins, booster.classes_, class_count)


def _flatten_lightgbm_tree(root: dict[str, Any]) -> _FloatTree:
    """Convert LightGBM's nested nodes by breadth-first traversal."""
    queue, rows = [root], []
    for node in queue:
        if "leaf_value" in node:
            rows.append((0, 0.0, -1, -1, node["leaf_value"]))
        elif node["decision_type"] != "<=":
            raise _make_categorical_error()
        else:
            rows.append((node["split_feature"], node["threshold"], len(queue), len(queue) + 1, 0.0))
            queue += node["left_child"], node["right_child"]
    return _FloatTree(*map(np.array, zip(*rows, strict=True)))


def _quantize_lightgbm(booster: Any, class_count: int) -> tuple[TreeEnsemble, LinkFunction]:
    dump = booster.booster_.dump_model()
    trees = [_flatten_lightgbm_tree(tree["tree_structure"]) for tree in dump["tree_info"]]
    round_size = dump["num_tree_per_iteration"]
    rounds = [trees[start : start + round_size] for start in range(0, len(trees), round_size)]
    return _quantize_boosting_rounds(rounds, np.zeros(round_size), booster.classes_, class_count)


def _find_quantizer(estimator: Any) -> Callable[[Any, int], tuple[TreeEnsemble, LinkFunction]] | None:
    if isinstance(estimator, ensemble.BaggingClassifier):
        has_tree_members = estimator.estimator is None or isinstance(
            estimator.estimator, DecisionTreeClassifier
        )
        return _quantize_forest if has_tree_members else None
    if isinstance(
        estimator, DecisionTreeClassifier | ensemble.RandomForestClassifier | ensemble.ExtraTreesClassifier
    ):
        return _quantize_forest
    if isinstance(estimator, ensemble.HistGradientBoostingClassifier):
        return _quantize_hist_boosting
    return _quantize_lightgbm if type(estimator).__module__.startswith("lightgbm.") else None


def is_tree_model(estimator: Any) -> bool:
    return _find_quantizer(estimator) is not None


def quantize_trees(estimator: Any, class_count: int) -> tuple[TreeEnsemble, LinkFunction]:
    """Convert a fitted estimator that satisfies `is_tree_model`, whose labels are below `class_count`."""
    quantize = _find_quantizer(estimator)
    assert quantize is not None
    return quantize(estimator, class_count)
