"""Formats integers, tables and arithmetic as C.

Every value is an int32_t or, if its range needs it, an int64_t. An operation is done in the wider type if
any operand or the result has it. The ranges are proved, so nothing overflows and no cast loses a bit.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, assert_never

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value

LINE_WIDTH = 110
_TABLE_TYPES = (np.uint8, np.int8, np.int16, np.uint16, np.int32, np.uint32, np.int64)
# Precedence levels, from the tightest binding to the loosest.
_ATOM, _PRODUCT, _SUM, _LOWEST = range(4)
_INFIX = {OpType.ADD: ("+", _SUM), OpType.SUB: ("-", _SUM), OpType.MUL: ("*", _PRODUCT)}


class Expression(NamedTuple):
    """A C expression, the width of its type, and the precedence of its outermost operator."""

    text: str
    bits: int
    precedence: int = _ATOM

    def format_operand(self, precedence: int = _ATOM) -> str:
        return self.text if self.precedence <= precedence else f"({self.text})"

    def cast_to(self, bits: int) -> Expression:
        return self if bits == self.bits else Expression(f"(int{bits}_t){self.format_operand()}", bits)


def get_bit_width(node: Value) -> int:
    return 32 if node.fits(np.int32) else 64


def make_literal(number: int) -> Expression:
    # In C, -2147483648 is the negation of a literal that does not fit 32 bits.
    return Expression(
        "INT32_MIN" if number == -(2**31) else str(number), 32 if -(2**31) <= number < 2**31 else 64
    )


def format_comment(text: str) -> str:
    """Return a C comment. `text` may be user input, so characters outside an allow-list are replaced."""
    return f"/* {re.sub(r'[^A-Za-z0-9 _.,:()+-]', '_', text)} */"


def select_table_dtype(numbers: NDArray[Any]) -> np.dtype[Any]:
    low, high = int(numbers.min()), int(numbers.max())
    return np.dtype(
        next(dtype for dtype in _TABLE_TYPES if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
    )


def compute_table_size_bytes(numbers: NDArray[Any]) -> int:
    return numbers.size * select_table_dtype(numbers).itemsize


def format_table(name: str, numbers: NDArray[Any]) -> str:
    """Return the definition of a constant array, flattened, in the narrowest type."""
    cells = list(map(str, numbers.ravel().tolist()))
    per_line = (LINE_WIDTH - 4) // (max(map(len, cells)) + 2)
    lines = [", ".join(cells[start : start + per_line]) for start in range(0, len(cells), per_line)]
    body = textwrap.indent(",\n".join(lines), "    ")
    return f"static const {select_table_dtype(numbers).name}_t {name}[{len(cells)}] = {{\n{body}\n}};"


def format_infix(op: OpType, a: Expression, b: Expression, bits: int) -> Expression:
    symbol, precedence = _INFIX[op]
    if max(a.bits, b.bits) < bits:
        a = a.cast_to(bits)
    return Expression(
        f"{a.format_operand(precedence)} {symbol} {b.format_operand(precedence - 1)}", bits, precedence
    )


def format_call(helper: str, args: Sequence[Expression], bits: int) -> Expression:
    """Return a call to one of the functions in ethotag_maths.h."""
    return Expression(f"{helper}{bits}({', '.join(arg.text for arg in args)})", bits)


def _format_floor_division(node: Value, a: Expression, b: Expression, bits: int) -> Expression:
    dividend, divisor = node.args
    if divisor.low == divisor.high and divisor.low.bit_count() == 1:
        shift = make_literal(divisor.low.bit_length() - 1)
        if dividend.low < 0:
            return format_call("shift_down", [a, shift], bits)
        return Expression(f"{a.cast_to(bits).format_operand()} >> {shift.text}", bits, _LOWEST)
    if dividend.low >= 0 and bits == 32:
        return Expression(f"{a.format_operand(_PRODUCT)} / {b.format_operand()}", bits, _PRODUCT)
    return format_call("floor_divide", [a, b], bits)


def format_operation(node: Value, args: Sequence[Expression]) -> Expression:
    """Format any elementwise primitive except `lookup`, which needs a table."""
    bits = max(get_bit_width(node), *(arg.bits for arg in args))
    match node.op:
        case OpType.ADD | OpType.SUB | OpType.MUL:
            result = format_infix(node.op, args[0], args[1], bits)
        case OpType.ABS:
            result = format_call("abs", args, bits)
        case OpType.MINIMUM:
            result = format_call("min", args, bits)
        case OpType.MAXIMUM:
            result = format_call("max", args, bits)
        case OpType.FLOORDIV:
            result = _format_floor_division(node, args[0], args[1], bits)
        case OpType.ISQRT:
            operand_bits = 32 if node.args[0].fits(np.uint32) else 64
            result = Expression(f"isqrt{operand_bits}((uint{operand_bits}_t){args[0].format_operand()})", 32)
        case OpType.LESS:
            if args[0] == args[1]:
                # Compilers warn about x < x, and x - x is also 0.
                result = format_infix(OpType.SUB, args[0], args[1], bits)
            else:
                result = Expression(
                    "{} < {}".format(*(arg.format_operand(_SUM) for arg in args)), 32, _LOWEST
                )
        case OpType.WHERE:
            result = Expression(
                "{} ? {} : {}".format(*(arg.format_operand(_SUM) for arg in args)), bits, _LOWEST
            )
        case (
            OpType.CHANNEL
            | OpType.CONSTANT
            | OpType.SERIES
            | OpType.LOOKUP
            | OpType.SLICE
            | OpType.ITEM
            | OpType.SUM
            | OpType.REDUCE_MIN
            | OpType.REDUCE_MAX
            | OpType.SORT
            | OpType.DOT
        ):
            raise ValueError(f"operator {node.op} has no C expression: it needs a load, table or loop")
        case _:
            assert_never(node.op)
    return result.cast_to(get_bit_width(node))
