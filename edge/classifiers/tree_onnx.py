"""Converts integer trees to and from ONNX nodes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble, build_node_references
from ethotag.edge.errors import EthotagError
from ethotag.edge.model_format.serialization import TREE_OPERATOR, make_invalid_model_error
from ethotag.edge.signals.samples import Ints

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

_BASE_SCORES = "base_scores"
# onnxruntime copies an operator's trees several times while loading, so a forest is split into groups.
# It retains their attributes in arrays whose capacity is a power of two, so the limit is just below one.
_MAX_NODES_PER_OPERATOR = 16_000


def _iter_operator_attributes(trees: TreeEnsemble) -> Iterator[dict[str, Any]]:
    """Yield each operator's attributes. Nodes are ordered by tree, root first, and numbered per tree."""
    split_count, leaf_count = len(trees.feature), len(trees.leaf_scores)

    def get_rows(references: Ints) -> Ints:
        return np.where(references >= 0, references, split_count + ~references)

    tree_ids = np.concatenate(trees.get_tree_indices())
    is_non_root = np.ones(split_count + leaf_count, bool)
    is_non_root[get_rows(trees.roots)] = False
    order = np.lexsort((is_non_root, tree_ids))
    starts = tree_ids[order].searchsorted(np.arange(len(trees.roots)))
    node_ids = np.empty_like(order)
    node_ids[order] = np.arange(len(order)) - starts[tree_ids[order]]
    split_columns = [
        trees.feature,
        trees.threshold,
        node_ids[get_rows(trees.left)],
        node_ids[get_rows(trees.right)],
    ]
    feature, threshold, left, right = np.pad(split_columns, ((0, 0), (0, leaf_count)))
    is_stored = trees.leaf_scores != 0
    is_stored[:, 0] |= ~is_stored.any(axis=1)  # onnxruntime requires a score in every leaf

    group_starts = [0]
    for start, stop in pairwise([*starts.tolist(), len(order)]):
        if start and stop - group_starts[-1] > _MAX_NODES_PER_OPERATOR:
            group_starts.append(start)
    for first, stop in pairwise([*group_starts, len(order)]):
        rows = order[first:stop]
        leaf_rows = rows[rows >= split_count]
        score_rows, target = np.nonzero(is_stored[leaf_rows - split_count])
        score_rows = leaf_rows[score_rows]
        yield {
            "nodes_treeids": tree_ids[rows] - tree_ids[rows[0]],
            "nodes_nodeids": node_ids[rows],
            "nodes_modes": np.where(rows < split_count, b"BRANCH_LEQ", b"LEAF"),
            "nodes_featureids": feature[rows],
            "nodes_values": threshold[rows].astype(float),
            "nodes_truenodeids": left[rows],
            "nodes_falsenodeids": right[rows],
            "target_treeids": tree_ids[score_rows] - tree_ids[rows[0]],
            "target_nodeids": node_ids[score_rows],
            "target_ids": target,
            "target_weights": trees.leaf_scores[score_rows - split_count, target].astype(float),
        }


def convert_trees_to_onnx(trees: TreeEnsemble, input_name: str, output_name: str) -> list[NodeProto]:
    """Return nodes that map float32 features to int32 scores.

    Base scores are added by a separate node, because onnxruntime omits the base score of a class that has no
    entry in any selected leaf.
    """
    from onnx import TensorProto, helper

    base_scores = helper.make_tensor(
        _BASE_SCORES, TensorProto.INT32, trees.base_scores.shape, trees.base_scores.tolist()
    )
    nodes = []
    for index, attributes in enumerate(_iter_operator_attributes(trees)):
        node = helper.make_node(
            TREE_OPERATOR,
            [input_name],
            [f"trees{index}"],
            domain="ai.onnx.ml",
            n_targets=len(trees.base_scores),
        )
        for name, values in attributes.items():
            # Extended directly, because make_node would type-check every element.
            attribute = helper.make_attribute(name, values[:1].tolist())
            (attribute.ints or attribute.floats or attribute.strings).extend(values[1:].tolist())
            node.attribute.append(attribute)
        nodes.append(node)
    return [
        *nodes,
        helper.make_node("Sum", [node.output[0] for node in nodes], ["leaf_sums"]),
        helper.make_node("Cast", ["leaf_sums"], ["leaf_scores"], to=base_scores.data_type),
        helper.make_node("Constant", [], [_BASE_SCORES], value=base_scores),
        helper.make_node("Add", ["leaf_scores", _BASE_SCORES], [output_name]),
    ]


def has_tree_operator(graph: GraphProto) -> bool:
    return any(node.op_type == TREE_OPERATOR for node in graph.node)


def read_trees_from_onnx(graph: GraphProto, feature_count: int) -> TreeEnsemble:
    """Invert `convert_trees_to_onnx`. Any other graph is rejected as an invalid model."""
    try:
        return _parse_trees(graph, feature_count)
    except (EthotagError, LookupError, ValueError) as error:
        raise make_invalid_model_error("the model's trees are not valid") from error


def _parse_trees(graph: GraphProto, feature_count: int) -> TreeEnsemble:
    groups = [
        {
            attribute.name: np.array(list(attribute.ints or attribute.floats or attribute.strings))
            for attribute in node.attribute
        }
        for node in graph.node
        if node.op_type == TREE_OPERATOR
    ]
    tree_offset = 0
    for group in groups:
        for name in ("nodes_treeids", "target_treeids"):
            group[name] += tree_offset
        tree_offset = group["nodes_treeids"].max() + 1

    def read_integers(name: str) -> Ints:
        numbers = np.concatenate([group[name] for group in groups])
        if not (np.abs(numbers) < 2**62).all() or (numbers % 1).any():
            raise ValueError(f"{name} are not integers")
        return numbers.astype(np.int64)

    modes = np.concatenate([group["nodes_modes"] for group in groups])
    is_split, tree_ids = modes == b"BRANCH_LEQ", read_integers("nodes_treeids")
    reference = build_node_references(is_split)
    starts = np.flatnonzero(np.diff(tree_ids, prepend=-1))
    left, right = (
        (starts[tree_ids] + read_integers(f"nodes_{side}nodeids"))[is_split] for side in ("true", "false")
    )
    feature = read_integers("nodes_featureids")[is_split]
    # Each node must be referenced exactly once, so that traversal cannot enter a cycle.
    if not (
        np.array_equal(np.sort(np.concatenate([starts, left, right])), np.arange(len(tree_ids)))
        and np.array_equal(starts[tree_ids] + read_integers("nodes_nodeids"), np.arange(len(tree_ids)))
        and (is_split | (modes == b"LEAF")).all()
        and ((feature >= 0) & (feature < feature_count)).all()
    ):
        raise ValueError("the nodes do not form trees")
    (base_scores,) = (
        np.array(node.attribute[0].t.int32_data) for node in graph.node if _BASE_SCORES in node.output
    )
    leaf_scores = np.zeros((np.count_nonzero(~is_split), len(base_scores)), np.int64)
    leaf = ~reference[starts[read_integers("target_treeids")] + read_integers("target_nodeids")]
    np.add.at(leaf_scores, (leaf, read_integers("target_ids")), read_integers("target_weights"))
    branches = read_integers("nodes_values")[is_split], reference[left], reference[right]
    return TreeEnsemble(reference[starts], feature, *branches, leaf_scores, base_scores.astype(np.int64))
