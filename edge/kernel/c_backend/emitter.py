"""Writes a schedule as a C function."""

import textwrap
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from itertools import count

import numpy as np

from ethotag.edge.kernel.c_backend import syntax
from ethotag.edge.kernel.c_backend.schedule import (
    REDUCTIONS,
    Element,
    ScheduleStep,
    build_schedule,
    is_constant,
)
from ethotag.edge.kernel.c_backend.syntax import Expression, format_comment, get_bit_width, make_literal
from ethotag.edge.kernel.graph import Graph, get_table_key, sort_nodes
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value
from ethotag.edge.signals.samples import Ints

MATHS_HEADER = "ethotag_maths.h"
# These operators are inlined if their result is used once and the expression is short.
_INLINED = frozenset(
    {
        OpType.ADD,
        OpType.SUB,
        OpType.MUL,
        OpType.FLOORDIV,
        OpType.ABS,
        OpType.MINIMUM,
        OpType.MAXIMUM,
        OpType.ISQRT,
    }
)
_INLINED_CHARACTERS = 44
_REDUCTION_HELPERS = {OpType.REDUCE_MIN: "min", OpType.REDUCE_MAX: "max"}


def read_maths_header() -> str:
    """Return the header that generated functions include."""
    return files(__package__).joinpath(MATHS_HEADER).read_text("utf-8")


def get_reachable_table(node: Value) -> Ints:
    assert node.table is not None
    return node.table[: node.args[0].high + 1] if node.op is OpType.LOOKUP else node.table


def _format_index(start: int, stride: int) -> str:
    """Return the C expression for ``stride * i + start``."""
    if not stride:
        return str(start)
    scaled_counter = f"{stride} * i" if stride > 1 else "i"
    return f"{scaled_counter} + {start}" if start else scaled_counter


def _format_table_read(array: str, numbers: Ints, index: str) -> Expression:
    return Expression(
        f"{array}[{index}]", 32 if np.can_cast(syntax.select_table_dtype(numbers), np.int32) else 64
    )


class _FunctionWriter:
    def __init__(self, graph: Graph, channels: Sequence[str], names: Sequence[str]) -> None:
        self.lines: list[str] = []
        self.tables: dict[object, tuple[str, Ints]] = {}
        self._graph, self._channels, self._names = graph, channels, names
        self._schedule = schedule = build_schedule(graph)
        self._arrays = {
            array: f"array_{n}" for n, array in enumerate(dict.fromkeys(schedule.arrays.values()))
        }
        self._nodes_by_output = [set(sort_nodes([output])) for output in graph.outputs]
        self._expressions: ChainMap[Element, Expression] = ChainMap()
        self._name_suffixes = count(1)
        self._depth = 1
        self._use_counts: Counter[Value] = Counter(graph.outputs)
        for node in graph.nodes:
            for position, arg in enumerate(node.args):
                # Count twice to force a variable: for a condition, and for a loop-invariant scalar.
                needs_variable = (node.length and not arg.length) or (
                    node.op is OpType.WHERE and not position
                )
                self._use_counts[arg] += 2 if needs_variable or node.op is OpType.SLICE else 1

    def write_function(self) -> None:
        for array, name in self._arrays.items():
            self._write_line(f"int{8 * array.item_bytes}_t {name}[{array.length}];")
        if not any(
            element.node.op is OpType.CHANNEL for step in self._schedule.steps for element in step.body
        ):
            self._write_line("(void)window;")
        self._write_outputs([output for output in self._graph.outputs if is_constant(output)])
        for step in self._schedule.steps:
            node = step.targets[0]
            if node.length or node.op in REDUCTIONS:
                self._write_step_comment(step)
                if node.op is OpType.DOT:
                    self._write_dot_product(step)
                elif node.length:
                    self._write_stored_series(step)
                else:
                    self._write_reductions(step)
            else:
                args = self._write_step_body(step)
                expression = args[0] if node.op is OpType.ITEM else self._format_operation(node, args)
                self._bind_expression(Element(node), expression)
            self._write_outputs(step.targets)

    def _write_line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def _write_loop(self, counter: str, length: int) -> Iterator[None]:
        self._write_line(f"for (size_t {counter} = 0; {counter} < {length}; {counter}++) {{")
        self._depth, self._expressions = self._depth + 1, self._expressions.new_child()
        yield
        self._depth, self._expressions = self._depth - 1, self._expressions.parents
        self._write_line("}")

    def _write_step_comment(self, step: ScheduleStep) -> None:
        feature_names = [
            name
            for name, nodes in zip(self._names, self._nodes_by_output, strict=True)
            if nodes & set(step.targets)
        ]
        self.lines.append("")
        self._write_line(
            format_comment(textwrap.shorten(f"For {', '.join(feature_names)}", 96, placeholder=" and more"))
        )

    def _write_outputs(self, nodes: Sequence[Value]) -> None:
        for index, output in enumerate(self._graph.outputs):
            if output in nodes:
                value = self._get_expression(Element(output))
                self._write_line(f"features[{index}] = {value.text}; {format_comment(self._names[index])}")

    def _register_table(self, node: Value) -> tuple[str, Ints]:
        numbers = get_reachable_table(node)
        return self.tables.setdefault(get_table_key(numbers), (f"table_{len(self.tables)}", numbers))

    def _get_array_name(self, node: Value) -> str:
        return self._arrays[self._schedule.arrays[node]]

    def _get_expression(self, element: Element) -> Expression:
        return make_literal(element.node.low) if is_constant(element.node) else self._expressions[element]

    def _make_variable_name(self, element: Element) -> str:
        node = element.node
        if node.op is not OpType.CHANNEL:
            return f"{'stored' if node in self._schedule.stored else node.op}_{next(self._name_suffixes)}"
        channel = self._channels[node.params[0]]
        return channel if element == Element.from_node(node) else f"{channel}_{next(self._name_suffixes)}"

    def _bind_expression(self, element: Element, value: Expression) -> None:
        node = element.node
        inlined = (
            node.op in _INLINED and self._use_counts[node] == 1 and len(value.text) <= _INLINED_CHARACTERS
        )
        if node in self._schedule.stored or not inlined:
            name = self._make_variable_name(element)
            self._write_line(
                f"const int{get_bit_width(node)}_t {name} = {value.cast_to(get_bit_width(node)).text};"
            )
            value = Expression(name, get_bit_width(node))
        self._expressions[element] = value

    def _format_operation(self, node: Value, args: Sequence[Expression]) -> Expression:
        return (
            _format_table_read(*self._register_table(node), args[0].text)
            if node.op is OpType.LOOKUP
            else syntax.format_operation(node, args)
        )

    def _format_load(self, element: Element) -> Expression:
        node, start, stride = element
        if node.op is OpType.CHANNEL:
            width = len(self._channels)
            return Expression(f"window[{_format_index(start * width + node.params[0], stride * width)}]", 32)
        if node.op is OpType.SERIES:
            return _format_table_read(*self._register_table(node), _format_index(start, stride))
        return Expression(
            f"{self._get_array_name(node)}[{_format_index(start, stride)}]", get_bit_width(node)
        )

    def _write_step_body(self, step: ScheduleStep) -> list[Expression]:
        """Write the step's body, and return the expressions of its targets' arguments."""
        for element in step.body:
            if self._schedule.is_computed_inline(element):
                self._bind_expression(
                    element,
                    self._format_operation(element.node, list(map(self._get_expression, element.args))),
                )
            elif element.node.length and not is_constant(element.node):
                self._bind_expression(element, self._format_load(element))
        return list(map(self._get_expression, step.inputs))

    def _write_reductions(self, step: ScheduleStep) -> None:
        totals = [
            Expression(f"{node.op}_{next(self._name_suffixes)}", get_bit_width(node)) for node in step.targets
        ]
        for node, total in zip(step.targets, totals, strict=True):
            initial_value = {OpType.SUM: 0, OpType.REDUCE_MIN: node.high, OpType.REDUCE_MAX: node.low}[
                node.op
            ]
            self._write_line(f"int{total.bits}_t {total.text} = {make_literal(initial_value).text};")
            self._expressions[Element(node)] = total
        with self._write_loop("i", step.targets[0].args[0].length):
            for node, total, value in zip(step.targets, totals, self._write_step_body(step), strict=True):
                if node.op is OpType.SUM:
                    self._write_line(f"{total.text} += {value.text};")
                else:
                    extremum = syntax.format_call(_REDUCTION_HELPERS[node.op], [total, value], total.bits)
                    self._write_line(f"{total.text} = {extremum.text};")

    def _write_array_element(self, node: Value, index: str, value: Expression) -> None:
        bits = 8 * self._schedule.arrays[node].item_bytes
        self._write_line(f"{self._get_array_name(node)}[{index}] = {value.cast_to(bits).text};")

    def _write_stored_series(self, step: ScheduleStep) -> None:
        node = step.targets[0]
        with self._write_loop("i", node.length):
            args = self._write_step_body(step)
            self._write_array_element(
                node, "i", args[0] if node.op is OpType.SORT else self._format_operation(node, args)
            )
        if node.op is OpType.SORT:
            bits = 8 * self._schedule.arrays[node].item_bytes
            self._write_line(f"sort{bits}({self._get_array_name(node)}, {node.length});")

    def _write_dot_product(self, step: ScheduleStep) -> None:
        node = step.targets[0]
        width = node.args[0].length
        weight = _format_table_read(*self._register_table(node), f"{width} * row + i")
        total = Expression("total", max(get_bit_width(node), get_bit_width(node.args[0]), weight.bits))
        with self._write_loop("row", node.length):
            self._write_line(f"int{total.bits}_t total = 0;")
            with self._write_loop("i", width):
                # A table of uint32_t must not make the product unsigned.
                weight = Expression(f"(int{weight.bits}_t){weight.text}", weight.bits)
                (element,) = self._write_step_body(step)
                product = syntax.format_infix(OpType.MUL, weight, element, total.bits)
                self._write_line(f"total += {product.text};")
            self._write_array_element(node, "row", total)


def emit(graph: Graph, function: str, channels: Sequence[str], names: Sequence[str]) -> str:
    """Return the tables and ``void function(const int16_t *window, intN_t *features)``.

    The code needs `MATHS_HEADER`. The window holds interleaved `channels`. `names` appear in comments. N is
    32 if every output fits int32, and otherwise 64.
    """
    writer = _FunctionWriter(graph, channels, names)
    writer.write_function()
    signature = (
        f"void {function}(const int16_t *window, int{max(map(get_bit_width, graph.outputs))}_t *features)"
    )
    body = "\n".join(writer.lines).strip("\n")
    tables = [syntax.format_table(name, numbers) for name, numbers in writer.tables.values()]
    return "\n\n".join([*tables, f"{signature}\n{{\n{body}\n}}\n"])
