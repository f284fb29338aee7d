"""A NumPy kernel for each primitive, and an interpreter that runs them.

A series is a ``[length, windows]`` array, so that reductions add whole rows, and each node has the narrowest
type that holds its range.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.kernel.graph import sort_nodes
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value
from ethotag.edge.system.arithmetic import ceil_div

Array = NDArray[Any]
Kernel = Callable[..., Array]
IntType = type[np.integer[Any]]

_DTYPES = (np.int8, np.int16, np.uint16, np.int32, np.uint32, np.int64)
_TILE_ROWS = 480
_ITEM_BYTES: dict[type, int] = {dtype: np.dtype(dtype).itemsize for dtype in _DTYPES}


@cache
def _find_dtype_for_range(low: int, high: int) -> IntType:
    return next(dtype for dtype in _DTYPES if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)


def find_narrowest_dtype(*nodes: Value) -> IntType:
    return _find_dtype_for_range(min(node.low for node in nodes), max(node.high for node in nodes))


def _cast_wrapping(array: Array, dtype: IntType) -> Array:
    """Cast with wrap-around, like `astype`, but without a copy if only the signedness changes."""
    if array.dtype.type is dtype:
        return array
    return array.view(dtype) if array.itemsize == _ITEM_BYTES[dtype] else array.astype(dtype)


def _make_modular_kernel(node: Value) -> Kernel:
    """Wrapping arithmetic is exact whenever the result fits, even if an operand does not."""
    dtype = find_narrowest_dtype(node)
    if node.op is OpType.WHERE:
        # Several times faster than np.where, which branches on every element.
        def select_elements(condition: Array, a: Array, b: Array) -> Array:
            b = _cast_wrapping(b, dtype)
            return np.asarray((_cast_wrapping(a, dtype) - b) * _cast_wrapping(condition, dtype) + b)

        return select_elements
    ufunc = {OpType.ADD: np.add, OpType.SUB: np.subtract, OpType.MUL: np.multiply}[node.op]
    # The ufunc casts in cache-sized buffers, which is faster than `astype` and releases the GIL only once.
    return partial(ufunc, dtype=dtype, casting="unsafe")


def _make_range_dependent_kernel(node: Value) -> Kernel:
    """Return the kernel of an operator that overflow would corrupt, using a type that holds every operand."""
    wide, dtype, last = find_narrowest_dtype(*node.args), find_narrowest_dtype(node), node.args[-1]
    if node.op is OpType.LESS:
        return lambda a, b: np.less(_cast_wrapping(a, wide), _cast_wrapping(b, wide)).view(np.int8)
    if node.op is OpType.ABS:
        # np.abs leaves the minimum integer unchanged, which is correct when viewed as unsigned.
        unsigned = np.dtype(f"u{_ITEM_BYTES[wide]}")
        return lambda a: _cast_wrapping(np.abs(a).view(unsigned), dtype)
    if last.op is OpType.CONSTANT and node.op is OpType.FLOORDIV and last.low.bit_count() == 1:
        return lambda a, _: _cast_wrapping(a >> (last.low.bit_length() - 1), dtype)
    if last.op is OpType.CONSTANT and node.op is not OpType.FLOORDIV and node.length:
        # np.minimum and np.maximum are vectorised only between arrays; clip also is for scalar bounds.
        bounds = wide(node.low), wide(node.high)
        return lambda a, _: _cast_wrapping(_cast_wrapping(a, wide).clip(*bounds), dtype)
    ufunc = {OpType.FLOORDIV: np.floor_divide, OpType.MINIMUM: np.minimum, OpType.MAXIMUM: np.maximum}[
        node.op
    ]
    return lambda a, b: _cast_wrapping(ufunc(a, b, dtype=wide, casting="unsafe"), dtype)


def _compute_square_root(a: Array) -> Array:
    root = a.astype(np.float64)
    return np.sqrt(root, out=root)


def _make_sum_kernel(node: Value) -> Kernel:
    """Widening costs more than adding, so rows are first added in groups that the series' own type holds."""
    series, dtype = node.args[0], find_narrowest_dtype(node)
    # A series that is never negative may use its sign bit too.
    series_dtype = np.dtype(f"{'i' if series.low < 0 else 'u'}{_ITEM_BYTES[find_narrowest_dtype(series)]}")
    group_size = min(np.iinfo(series_dtype).max // max(-series.low, series.high, 1), series.length)
    if group_size < 2 or series_dtype.itemsize == _ITEM_BYTES[dtype]:
        return lambda a: np.add.reduce(
            _cast_wrapping(a, dtype) if series_dtype.itemsize == _ITEM_BYTES[dtype] else a, 0, dtype
        )
    group_count = ceil_div(series.length, group_size)
    grouped_length = series.length // group_count * group_count

    def sum_in_groups(a: Array) -> Array:
        a = a.view(series_dtype)
        partial_sums = np.add.reduce(a[:grouped_length].reshape(-1, group_count, a.shape[1]), 0, series_dtype)
        if grouped_length < len(a):
            partial_sums[: len(a) - grouped_length] += a[grouped_length:]
        return np.asarray(np.add.reduce(partial_sums, 0, dtype))

    return sum_in_groups


def _make_table_kernel(node: Value) -> Kernel:
    assert node.table is not None
    dtype, size = find_narrowest_dtype(node), max(-node.low, node.high)
    if node.op is OpType.DOT:
        # BLAS on integers is exact while every partial sum fits the mantissa.
        matmul_dtype = np.float32 if size < 2**24 else np.float64 if size < 2**53 else np.int64
        matrix = node.table.astype(matmul_dtype)
        return lambda a: (matrix @ a.astype(matmul_dtype)).astype(dtype)
    table = node.table.astype(dtype)
    if node.op is OpType.SERIES:
        return lambda: table[:, None]
    return lambda index: table.take(index.astype(np.intp), mode="wrap")


def transpose_in_tiles(matrix: Array, dtype: IntType) -> Array:
    """Return ``matrix.T`` as a C-ordered array. Tiles keep the strided reads in the L1 cache."""
    result = np.empty(matrix.shape[::-1], dtype)
    for first_row in range(0, len(matrix), _TILE_ROWS):
        result[:, first_row : first_row + _TILE_ROWS] = matrix[first_row : first_row + _TILE_ROWS].T
    return result


def _sort_series(a: Array) -> Array:
    """Sort each window's series, as a contiguous row of at least 32-bit values.

    NumPy's SIMD sort needs AVX-512 for 16-bit values on x86, and its scalar sort is 8 times slower.
    """
    rows = a.T.astype(np.promote_types(a.dtype, np.int32), order="C")
    rows.sort()
    return rows.astype(a.dtype, copy=False).T


def _make_kernel(node: Value) -> Kernel:  # noqa: C901
    dtype = find_narrowest_dtype(node)
    match node.op:
        case OpType.ADD | OpType.SUB | OpType.MUL | OpType.WHERE:
            return _make_modular_kernel(node)
        case OpType.LESS | OpType.ABS | OpType.FLOORDIV | OpType.MINIMUM | OpType.MAXIMUM:
            return _make_range_dependent_kernel(node)
        case OpType.SERIES | OpType.LOOKUP | OpType.DOT:
            return _make_table_kernel(node)
        case OpType.SUM:
            return _make_sum_kernel(node)
        case OpType.SLICE:
            start, length, step = node.params
            rows = slice(start, start + length * step, step)
            return lambda a: a[rows]
        case OpType.CONSTANT:
            number = np.array([node.low], dtype)
            return lambda: number
        case OpType.ISQRT:
            return lambda a: _compute_square_root(a).astype(dtype)
        case OpType.ITEM:
            return lambda a: a[node.params[0]].copy()
        case OpType.REDUCE_MIN:
            return np.minimum.reduce
        case OpType.REDUCE_MAX:
            return np.maximum.reduce
        case OpType.SORT:
            return _sort_series
        case OpType.CHANNEL:
            raise ValueError("a channel node has no kernel: it must be an input of the interpreter")
        case _:
            assert_never(node.op)


class Interpreter:
    """Computes `outputs` from `input_nodes`, and releases each array after its last use."""

    def __init__(self, outputs: Sequence[Value], input_nodes: Sequence[Value]) -> None:
        input_set = set(input_nodes)
        nodes = [node for node in sort_nodes(outputs, input_set.__contains__) if node not in input_set]
        output_set = set(outputs)
        last_consumer = {arg: node for node in nodes for arg in node.args if arg not in output_set}
        self._steps = [
            (node, _make_kernel(node), {arg for arg in node.args if last_consumer.get(arg) is node})
            for node in nodes
        ]
        self._outputs, self._input_nodes = outputs, input_nodes

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = dict(zip(self._input_nodes, inputs, strict=True))
        for node, kernel, released_nodes in self._steps:
            arrays[node] = kernel(*map(arrays.__getitem__, node.args))
            for arg in released_nodes:
                del arrays[arg]
        return [arrays[output] for output in self._outputs]
