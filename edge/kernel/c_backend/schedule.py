"""Schedules the operations for one window on a processor with little memory, by loop fusion.

A series is normally not stored: the loop that reduces it computes each element inline. Reductions of equal
length share a loop once their dependencies are available. Only `sort`, `dot` and expensive series that would
be recomputed many times are materialized in arrays, which are reused.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ethotag.edge.kernel.graph import Graph, sort_nodes, topological_sort
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import ELEMENTWISE, Value

REDUCTIONS = (OpType.SUM, OpType.REDUCE_MIN, OpType.REDUCE_MAX)
# Approximate instruction counts, for deciding which series to materialize.
_COSTS = {OpType.ISQRT: 100, OpType.FLOORDIV: 4, OpType.LOOKUP: 3}
_STORE_COST, _LOAD_COST = 6, 2
# Optional materialization stops when all arrays together would exceed this size per window sample.
_ARRAY_BYTES_PER_SAMPLE = 8


def is_constant(node: Value) -> bool:
    return node.low == node.high


class Element(NamedTuple):
    """Item ``start + stride * i`` of a series, in a loop over i. Scalars have neither start nor stride."""

    node: Value
    start: int = 0
    stride: int = 0

    @classmethod
    def from_node(cls, node: Value, start: int = 0, stride: int = 1) -> Element:
        while node.op is OpType.SLICE:
            first, _, step = node.params
            node, start, stride = node.args[0], first + start * step, stride * step
        return cls(node, start, stride) if node.length else cls(node)

    @property
    def args(self) -> list[Element]:
        return [Element.from_node(arg, self.start, self.stride) for arg in self.node.args]


@dataclass(frozen=True, eq=False)
class ScratchArray:
    item_bytes: int
    length: int


@dataclass(frozen=True)
class ScheduleStep:
    """Computes `targets`: one scalar, one stored series, or reductions that share a loop.

    `body` has the elements needed for that, arguments first, and `inputs` the targets' arguments.
    """

    targets: list[Value]
    inputs: list[Element]
    body: list[Element]


def _get_item_bytes(node: Value) -> int:
    return 2 if node.fits(np.int16) else 4 if node.fits(np.int32) else 8


def _is_computed_inline(node: Value, stored: Collection[Value]) -> bool:
    """Return whether a loop computes this series instead of loading it."""
    return bool(node.length) and node.op in ELEMENTWISE and node not in stored and not is_constant(node)


def _collect_loop_body(inputs: Iterable[Element], stored: Collection[Value]) -> list[Element]:
    return topological_sort(
        inputs, lambda element: element.args if _is_computed_inline(element.node, stored) else ()
    )


def _build_step(targets: list[Value], stored: Collection[Value]) -> ScheduleStep:
    inputs = []
    for node in targets:
        # ITEM reads one fixed element. Every other operator iterates over its arguments.
        start, stride = (node.params[0], 0) if node.op is OpType.ITEM else (0, 1)
        inputs += [Element.from_node(arg, start, stride) for arg in node.args]
    return ScheduleStep(targets, inputs, _collect_loop_body(inputs, stored))


class Schedule:
    """`steps` in execution order, and the array that holds each of the `stored` series."""

    def __init__(self, nodes: Sequence[Value], stored: frozenset[Value]) -> None:
        self.stored = stored
        self.steps: list[ScheduleStep] = []
        pending_steps = {
            node: _build_step([node], stored) for node in nodes if not node.length or node in stored
        }
        dependencies = {
            node: {element.node for element in step.body if element.node in pending_steps}
            for node, step in pending_steps.items()
        }
        scheduled: set[Value] = set()
        while pending_steps:
            for node in list(pending_steps):
                if not node.length and node.op not in REDUCTIONS and dependencies[node] <= scheduled:
                    self.steps.append(pending_steps.pop(node))
                    scheduled.add(node)
            ready = [node for node in pending_steps if dependencies[node] <= scheduled]
            # Reductions go first, so that one array is released before the next is filled.
            reductions = [node for node in ready if not node.length]
            if reductions:
                loop_length = reductions[0].args[0].length
                targets = [node for node in reductions if node.args[0].length == loop_length]
            else:
                targets = ready[:1]
            if targets:
                self.steps.append(_build_step(targets, stored))
            for node in targets:
                del pending_steps[node]
                scheduled.add(node)
        self.arrays = self._allocate_arrays()

    def _allocate_arrays(self) -> dict[Value, ScratchArray]:
        last_reader = {element.node: step for step in self.steps for element in step.body}
        arrays: dict[Value, ScratchArray] = {}
        free: list[ScratchArray] = []
        for step in self.steps:
            node = step.targets[0]
            if node.length:
                reusable_arrays = (
                    array
                    for array in free
                    if array.item_bytes == _get_item_bytes(node) and array.length >= node.length
                )
                arrays[node] = next(reusable_arrays, ScratchArray(_get_item_bytes(node), node.length))
                free = [array for array in free if array is not arrays[node]]
            read = dict.fromkeys(element.node for element in step.body)
            free += [arrays[node] for node in read if node in arrays and last_reader[node] is step]
        return arrays

    @property
    def array_bytes(self) -> int:
        return sum(array.item_bytes * array.length for array in set(self.arrays.values()))

    def is_computed_inline(self, element: Element) -> bool:
        return _is_computed_inline(element.node, self.stored)

    def find_materialization_candidates(self) -> list[Value]:
        """Return the series for which an array would save instructions, by decreasing saving."""
        repeats = Counter(
            element.node
            for step in self.steps
            for element in step.body
            if element.stride and self.is_computed_inline(element)
        )
        savings = {}
        for node, count in repeats.items():
            if count > 1:
                required_nodes = [
                    element.node
                    for element in _collect_loop_body([Element.from_node(node)], self.stored)
                    if element.stride
                ]
                cost = sum(
                    _COSTS.get(dependency.op, 1) * (1 if dependency.fits(np.int32) else 2)
                    for dependency in required_nodes
                )
                savings[node] = (cost * (count - 1) - _STORE_COST - _LOAD_COST * count) * node.length
        return sorted((node for node in savings if savings[node] > 0), key=lambda node: -savings[node])


def build_schedule(graph: Graph) -> Schedule:
    """Schedule `graph`, greedily materializing series while the arrays fit the memory budget."""
    nodes = [node for node in sort_nodes(graph.outputs, is_constant) if not is_constant(node)]
    # A dot product reads its series once for each row of its table.
    dot_inputs = [Element.from_node(node.args[0]).node for node in nodes if node.op is OpType.DOT]
    stored = [node for node in nodes if node.op in (OpType.SORT, OpType.DOT)]
    stored += [node for node in dot_inputs if _is_computed_inline(node, ())]
    best = Schedule(nodes, frozenset(stored))
    samples = max((node.length for node in nodes if node.op is OpType.CHANNEL), default=0)
    allowed_bytes = max(best.array_bytes, _ARRAY_BYTES_PER_SAMPLE * samples)
    evaluated: set[Value] = set()
    while candidates := [node for node in best.find_materialization_candidates() if node not in evaluated]:
        trial = Schedule(nodes, best.stored | {candidates[0]})
        evaluated.add(candidates[0])
        if trial.array_bytes > allowed_bytes:
            evaluated.update(sort_nodes(candidates[:1]))
        else:
            best = trial
    return best
