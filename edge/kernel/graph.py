"""Computation graphs: nodes in topological order, with common subexpressions eliminated."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value, get_builder
from ethotag.edge.signals.samples import Ints


class StoredNode(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    op: str
    """An `OpType` value. A string, so that the metadata of a model with an unknown operator still decodes."""
    args: tuple[int, ...]
    params: tuple[int, ...] = ()
    table: int | None = None


class StoredGraph(msgspec.Struct, frozen=True):
    """A graph in a model file. Value ranges are not stored: interval analysis recomputes them on loading."""

    nodes: list[StoredNode]
    tables: list[list[Any]]
    outputs: list[int]


def topological_sort[T](roots: Iterable[T], get_dependencies: Callable[[T], Iterable[T]]) -> list[T]:
    """Return `roots` and their dependencies, dependencies first. Unlike graphlib, it is depth-first."""
    visited: dict[T, None] = {}
    stack = list(roots)[::-1]
    while stack:
        pending = [dependency for dependency in get_dependencies(stack[-1]) if dependency not in visited]
        if pending:
            stack.extend(reversed(pending))
        else:
            visited[stack.pop()] = None
    return list(visited)


def sort_nodes(
    outputs: Iterable[Value], is_boundary: Callable[[Value], bool] = lambda _: False
) -> list[Value]:
    """Return the nodes behind `outputs`, arguments first, without descending below boundary nodes."""
    return topological_sort(outputs, lambda node: () if is_boundary(node) else node.args)


def _build_node(op: OpType, args: Iterable[Value], params: Iterable[int], table: Ints | None) -> Value:
    return get_builder(op)(*args, *params, *([] if table is None else [table]))


def rebuild_node(node: Value, args: Sequence[Value]) -> Value:
    """Return `node` applied to `args`, with its range recomputed."""
    return node if tuple(args) == node.args else _build_node(node.op, args, node.params, node.table)


def get_table_key(table: Ints | None) -> object:
    """Return a hashable key that is equal for equal tables."""
    return None if table is None else (table.shape, hashlib.sha256(table.tobytes()).digest())


class Graph:
    """The `nodes` that compute `outputs`, in topological order and without duplicates."""

    def __init__(self, outputs: Sequence[Value]) -> None:
        merged: dict[Value, Value] = {}
        node_by_key: dict[object, Value] = {}
        for node in sort_nodes(outputs):
            rebuilt_node = rebuild_node(node, [merged[arg] for arg in node.args])
            key = (rebuilt_node.op, rebuilt_node.args, rebuilt_node.params, get_table_key(rebuilt_node.table))
            merged[node] = node_by_key.setdefault(key, rebuilt_node)
        self.outputs = [merged[output] for output in outputs]
        self.nodes = sort_nodes(self.outputs)

    def to_stored(self) -> StoredGraph:
        index_by_node = {node: index for index, node in enumerate(self.nodes)}
        tables = {get_table_key(node.table): node.table for node in self.nodes if node.table is not None}
        index_by_table = {key: index for index, key in enumerate(tables)}
        nodes = [
            StoredNode(
                node.op.value,
                tuple(index_by_node[arg] for arg in node.args),
                node.params,
                index_by_table.get(get_table_key(node.table)),
            )
            for node in self.nodes
        ]
        return StoredGraph(
            nodes,
            [table.tolist() for table in tables.values()],
            [index_by_node[output] for output in self.outputs],
        )

    @classmethod
    def load(cls, stored: StoredGraph) -> Graph:
        tables = [np.array(table, np.int64) for table in stored.tables]
        nodes: list[Value] = []
        for node in stored.nodes:
            table = None if node.table is None else tables[node.table]
            nodes.append(_build_node(OpType(node.op), [nodes[arg] for arg in node.args], node.params, table))
        return cls([nodes[output] for output in stored.outputs])
