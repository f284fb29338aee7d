"""Graph rewrites that preserve the results and are faster in NumPy."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ethotag.edge.kernel import ops
from ethotag.edge.kernel.graph import Graph, rebuild_node, sort_nodes
from ethotag.edge.kernel.numpy_backend.kernels import Array, Interpreter, find_narrowest_dtype
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value

_MAX_TABLE_ENTRIES = 1 << 18


def narrow_input_range(graph: Graph, limit: int) -> Graph:
    """Specialise `graph` for samples within ±`limit`, which gives narrower types and shorter tables."""
    rewritten: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.op is OpType.CHANNEL:
            rewritten[node] = replace(node, low=-limit, high=limit)
        else:
            rewritten[node] = rebuild_node(node, [rewritten[arg] for arg in node.args])
    return Graph([rewritten[output] for output in graph.outputs])


def _find_single_sources(graph: Graph) -> Mapping[Value, Value]:
    """Map each series that is a function of one small-range value to the earliest such value."""
    chains: dict[Value, list[Value]] = {}
    sources = {}
    for node in graph.nodes:
        chain: list[Value] = []
        if node.length and node.op in ops.ELEMENTWISE:
            first, *others = [chains[arg] for arg in node.args if arg.op is not OpType.CONSTANT]
            chain = [source for source in first if all(source in other for other in others)]
        if chain:
            sources[node] = chain[0]
        has_small_range = node.high - node.low < _MAX_TABLE_ENTRIES
        chains[node] = [*chain, node] if has_small_range else chain
    return sources


def replace_with_lookup_tables(graph: Graph) -> Graph:
    """Replace each expensive function of one small-range value with a table of its results."""
    sources = _find_single_sources(graph)
    tables: dict[Value, Array] = {}
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node not in needed:
            continue
        source = sources.get(node)
        replaced = sort_nodes([node], {source}.__contains__) if source is not None else []
        if source is not None and sum(step.op in (OpType.LOOKUP, OpType.ISQRT) for step in replaced[1:]) > 1:
            domain = np.arange(source.low, source.high + 1).astype(find_narrowest_dtype(source))
            tables[node] = Interpreter([node], [source])([domain])[0]
        needed.update([sources[node]] if node in tables else node.args)
    rewritten: dict[Value, Value] = {}
    for node in filter(needed.__contains__, graph.nodes):
        # One operation on values that are computed anyway is faster than a lookup.
        if node in tables and not all(arg in rewritten or arg.op is OpType.CONSTANT for arg in node.args):
            rewritten[node] = ops.lookup(rewritten[sources[node]] - sources[node].low, tables[node])
        else:
            rewritten[node] = rebuild_node(node, [rewritten.get(arg, arg) for arg in node.args])
    return Graph([rewritten[output] for output in graph.outputs])
