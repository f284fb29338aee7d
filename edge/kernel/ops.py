"""The kernel's primitives. Each call creates a `Value` whose range is known by interval analysis.

A value is either one integer per window (`length` 0) or a series of `length` integers per window. The two
combine by broadcasting. Arithmetic is exact: a definition that could overflow int64 is rejected when
it is traced, so no back end needs overflow handling.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, assert_never

import numpy as np
from numpy.typing import ArrayLike

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.signals.samples import INT16_MAX, INT16_MIN, Ints

type Operand = "Value | int"

INT64_MAX = 2**63 - 1
# Below this, a float64 square root floors to the exact integer root.
ISQRT_MAX = 2**52
ELEMENTWISE = frozenset(
    {
        OpType.ADD,
        OpType.SUB,
        OpType.MUL,
        OpType.FLOORDIV,
        OpType.ABS,
        OpType.MINIMUM,
        OpType.MAXIMUM,
        OpType.LESS,
        OpType.WHERE,
        OpType.ISQRT,
        OpType.LOOKUP,
    }
)


def _reject_definition(
    cause: str, remedy: str, code: ErrorCode = ErrorCode.UNSUPPORTED_OPERATION
) -> NoReturn:
    raise EthotagError(f"in a feature definition, {cause}", remedy, code=code)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A node of a feature graph. It has Python's integer operators; ``//`` and ``>>`` round down."""

    op: OpType
    args: tuple[Value, ...]
    low: int
    high: int
    length: int
    params: tuple[int, ...] = ()
    table: Ints | None = None

    def __post_init__(self) -> None:
        if max(-self.low, self.high) > INT64_MAX:
            bits = max(-self.low, self.high).bit_length() + 1
            _reject_definition(
                f"'{self.op}' could overflow: it needs {bits} bits",
                "Shift or clip its inputs first",
                ErrorCode.INTEGER_OVERFLOW,
            )

    def __repr__(self) -> str:
        return f"<{self.op} in [{self.low}, {self.high}], length {self.length}>"

    def fits(self, dtype: type[np.integer[Any]]) -> bool:
        limits = np.iinfo(dtype)
        return limits.min <= self.low and self.high <= limits.max

    def __add__(self, other: Operand) -> Value:
        return add(self, other)

    def __radd__(self, other: int) -> Value:
        return add(self, other)

    def __sub__(self, other: Operand) -> Value:
        return sub(self, other)

    def __rsub__(self, other: int) -> Value:
        return sub(other, self)

    def __neg__(self) -> Value:
        return sub(0, self)

    def __mul__(self, other: Operand) -> Value:
        return mul(self, other)

    def __rmul__(self, other: int) -> Value:
        return mul(self, other)

    def __floordiv__(self, other: Operand) -> Value:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Value:
        return floordiv(other, self)

    def __lshift__(self, bits: int) -> Value:
        return mul(self, 1 << bits)

    def __rshift__(self, bits: int) -> Value:
        return floordiv(self, 1 << bits)

    def __abs__(self) -> Value:
        return absolute(self)

    def __lt__(self, other: Operand) -> Value:
        return less(self, other)

    def __gt__(self, other: Operand) -> Value:
        return less(other, self)

    def __getitem__(self, key: int | slice) -> Value:
        try:
            indices = range(self.length)[key]
        except IndexError:
            _reject_definition(
                f"index {key} is outside a series of length {self.length}", "Use a longer window"
            )
        if isinstance(indices, int):
            return index_series(self, indices)
        return slice_series(self, indices.start, len(indices), indices.step)

    def __bool__(self) -> bool:
        _reject_definition(
            "`if`, `min` and `max` cannot evaluate a traced value", "Use where, minimum or maximum"
        )

    def sum(self) -> Value:
        return Value(OpType.SUM, (self,), self.low * _require_series_length(self), self.high * self.length, 0)

    def min(self) -> Value:
        _require_series_length(self)
        return Value(OpType.REDUCE_MIN, (self,), self.low, self.high, 0)

    def max(self) -> Value:
        _require_series_length(self)
        return Value(OpType.REDUCE_MAX, (self,), self.low, self.high, 0)


def _require_series_length(value: Value) -> int:
    if not value.length:
        _reject_definition("a series is needed, but this value is a scalar", "Reduce a series only once")
    return value.length


def _to_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else constant(operand)


def _to_table(numbers: ArrayLike, dimensions: int) -> Ints:
    table = np.asarray(numbers)
    if table.dtype.kind not in "iu" or table.ndim != dimensions or not table.size:
        _reject_definition(f"a table must be a {dimensions}-D array of integers", "Scale and round it first")
    return table.astype(np.int64, copy=table.flags.writeable)  # Nodes may share a read-only table.


def _build_elementwise(op: OpType, args: tuple[Value, ...], low: int, high: int) -> Value:
    lengths = {arg.length for arg in args} - {0}
    if len(lengths) > 1:
        _reject_definition(f"'{op}' got series of lengths {sorted(lengths)}", "Slice them to the same length")
    if not lengths and low == high:
        return constant(low)
    return Value(op, args, low, high, max(lengths, default=0))


def _equals_constant(value: Value, number: int) -> bool:
    return value.op is OpType.CONSTANT and value.low == number


def channel(index: int, length: int) -> Value:
    """Return one input channel of the window."""
    return Value(OpType.CHANNEL, (), INT16_MIN, INT16_MAX, length, (index, length))


def constant(number: int) -> Value:
    if not isinstance(number, int | np.integer):
        _reject_definition(f"{number!r} is not an integer", "Scale it and round it, as in (x * 181) >> 8")
    return Value(OpType.CONSTANT, (), int(number), int(number), 0, (int(number),))


def series(table: ArrayLike) -> Value:
    """Return a constant series."""
    table = _to_table(table, 1)
    return Value(OpType.SERIES, (), int(table.min()), int(table.max()), len(table), table=table)


def add(a: Operand, b: Operand) -> Value:
    a, b = _to_value(a), _to_value(b)
    return (
        a
        if _equals_constant(b, 0)
        else _build_elementwise(OpType.ADD, (a, b), a.low + b.low, a.high + b.high)
    )


def sub(a: Operand, b: Operand) -> Value:
    a, b = _to_value(a), _to_value(b)
    return (
        a
        if _equals_constant(b, 0)
        else _build_elementwise(OpType.SUB, (a, b), a.low - b.high, a.high - b.low)
    )


def mul(a: Operand, b: Operand) -> Value:
    a, b = _to_value(a), _to_value(b)
    if _equals_constant(b, 1):
        return a
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return _build_elementwise(
        OpType.MUL, (a, b), max(min(corners), 0) if a is b else min(corners), max(corners)
    )


def floordiv(a: Operand, b: Operand) -> Value:
    a, b = _to_value(a), _to_value(b)
    if b.low < 1:
        _reject_definition("a divisor could be zero or negative", "Divide by maximum(divisor, 1)")
    if _equals_constant(b, 1):
        return a
    corners = [x // y for x in (a.low, a.high) for y in (b.low, b.high)]
    return _build_elementwise(OpType.FLOORDIV, (a, b), min(corners), max(corners))


def absolute(a: Value) -> Value:
    return a if a.low >= 0 else _build_elementwise(OpType.ABS, (a,), max(-a.high, 0), max(-a.low, a.high))


def minimum(a: Operand, b: Operand) -> Value:
    a, b = _to_value(a), _to_value(b)
    if a.high <= b.low and not b.length:
        return a
    return _build_elementwise(OpType.MINIMUM, (a, b), min(a.low, b.low), min(a.high, b.high))


def maximum(a: Operand, b: Operand) -> Value:
    a, b = _to_value(a), _to_value(b)
    if a.low >= b.high and not b.length:
        return a
    return _build_elementwise(OpType.MAXIMUM, (a, b), max(a.low, b.low), max(a.high, b.high))


def less(a: Operand, b: Operand) -> Value:
    """Return 1 where `a` < `b`, and 0 elsewhere."""
    a, b = _to_value(a), _to_value(b)
    return _build_elementwise(OpType.LESS, (a, b), int(a.high < b.low), int(a.low < b.high))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """Return `a` where `condition` is 1, and `b` where it is 0."""
    a, b = _to_value(a), _to_value(b)
    if condition.low < 0 or condition.high > 1:
        _reject_definition("a condition must be 0 or 1", "Use a comparison")
    return _build_elementwise(OpType.WHERE, (condition, a, b), min(a.low, b.low), max(a.high, b.high))


def isqrt(a: Value) -> Value:
    """Return the square root, rounded down."""
    if a.low < 0 or a.high > ISQRT_MAX:
        _reject_definition("isqrt needs a value from 0 to 2**52", "Shift or clip it first")
    return _build_elementwise(OpType.ISQRT, (a,), math.isqrt(a.low), math.isqrt(a.high))


def lookup(index: Value, table: ArrayLike) -> Value:
    """Return ``table[index]``. The range of `index` must lie within the table."""
    table = _to_table(table, 1)
    if index.low < 0 or index.high >= len(table):
        _reject_definition(
            f"an index from {index.low} to {index.high} could be outside its table", "Clip the index first"
        )
    reachable_entries = table[index.low : index.high + 1]
    if index.op is OpType.CONSTANT:
        return constant(reachable_entries[0])
    return Value(
        OpType.LOOKUP,
        (index,),
        int(reachable_entries.min()),
        int(reachable_entries.max()),
        index.length,
        table=table,
    )


def slice_series(a: Value, start: int, length: int, step: int) -> Value:
    """Return `length` elements of `a`, from `start` in steps of `step`."""
    if length < 1 or step < 1 or start < 0 or start + (length - 1) * step >= _require_series_length(a):
        _reject_definition("a slice is empty or reversed", "Use a longer window, and a positive step")
    return (
        a if length == a.length else Value(OpType.SLICE, (a,), a.low, a.high, length, (start, length, step))
    )


def index_series(a: Value, position: int) -> Value:
    """Return the element of `a` at `position`."""
    if not 0 <= position < _require_series_length(a):
        _reject_definition(
            f"index {position} is outside a series of length {a.length}", "Use a longer window"
        )
    return Value(OpType.ITEM, (a,), a.low, a.high, 0, (position,))


def sort(a: Value) -> Value:
    """Return the series in ascending order, so that ``sort(a)[k]`` is the value of rank k."""
    return Value(OpType.SORT, (a,), a.low, a.high, _require_series_length(a))


def dot(a: Value, table: ArrayLike) -> Value:
    """Return the series of dot products of `a` with each row of `table`."""
    table = _to_table(table, 2)
    if table.shape[1] != _require_series_length(a):
        _reject_definition(
            f"the table has {table.shape[1]} columns, but the series has length {a.length}", "Make them equal"
        )
    can_overflow = max(-int(table.min()), int(table.max())) * table.shape[1] > INT64_MAX
    positive_sums, negative_sums = (
        part.sum(axis=1, dtype=object if can_overflow else np.int64).astype(object)
        for part in (np.maximum(table, 0), np.minimum(table, 0))
    )
    # The range includes zero, so that it also bounds every partial sum.
    low, high = min(a.low, 0), max(a.high, 0)
    lowest, highest = (
        min(positive_sums * low + negative_sums * high),
        max(positive_sums * high + negative_sums * low),
    )
    return Value(OpType.DOT, (a,), lowest, highest, len(table), table=table)


def get_builder(op: OpType) -> Callable[..., Value]:  # noqa: C901
    """Return the function that builds an `op` node from its arguments, parameters and table, in order."""
    match op:
        case OpType.CHANNEL:
            return channel
        case OpType.CONSTANT:
            return constant
        case OpType.SERIES:
            return series
        case OpType.ADD:
            return add
        case OpType.SUB:
            return sub
        case OpType.MUL:
            return mul
        case OpType.FLOORDIV:
            return floordiv
        case OpType.ABS:
            return absolute
        case OpType.MINIMUM:
            return minimum
        case OpType.MAXIMUM:
            return maximum
        case OpType.LESS:
            return less
        case OpType.WHERE:
            return where
        case OpType.ISQRT:
            return isqrt
        case OpType.LOOKUP:
            return lookup
        case OpType.SLICE:
            return slice_series
        case OpType.ITEM:
            return index_series
        case OpType.SUM:
            return Value.sum
        case OpType.REDUCE_MIN:
            return Value.min
        case OpType.REDUCE_MAX:
            return Value.max
        case OpType.SORT:
            return sort
        case OpType.DOT:
            return dot
        case _:
            assert_never(op)
