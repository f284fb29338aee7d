"""Translates a graph into standard ONNX operators.

Every value is an int32 or int64 tensor of ``[windows, length]``, with length 1 for a scalar.
onnxruntime has few int16 kernels, and some releases compute int64 Min, Max and reductions incorrectly beyond
the int32 range. Those operations are expressed with operators that are exact in every release.
"""

from collections.abc import Callable
from typing import Any, assert_never

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ethotag.edge.kernel.graph import Graph
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value

OPSET = 17

TensorType = type[np.int32] | type[np.int64]


def _select_dtype(*nodes: Value) -> TensorType:
    return np.int32 if all(node.fits(np.int32) for node in nodes) else np.int64


class _OnnxEmitter:
    """Collects ONNX nodes and constants. Methods return tensor names, and reuse identical nodes."""

    def __init__(self, input_name: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._input_name = input_name
        self._name_by_key: dict[object, str] = {}
        self._tensors: dict[Value, tuple[str, TensorType]] = {}

    def add_operator(
        self, op_type: str, *inputs: str, unused_output_count: int = 0, **attributes: Any
    ) -> str:
        key = (op_type, inputs, repr(attributes))
        if key not in self._name_by_key:
            name = self._name_by_key[key] = f"k{len(self._name_by_key)}"
            outputs = [name, *(f"{name}_{index}" for index in range(unused_output_count))]
            self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return self._name_by_key[key]

    def add_constant(self, numbers: ArrayLike, dtype: TensorType = np.int64) -> str:
        array = np.asarray(numbers, dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._name_by_key:
            self._name_by_key[key] = f"k{len(self._name_by_key)}"
            self.constants.append(numpy_helper.from_array(array, self._name_by_key[key]))
        return self._name_by_key[key]

    def add_cast(self, name: str, dtype: type[np.generic]) -> str:
        return self.add_operator("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def get_tensor(self, node: Value, dtype: TensorType) -> str:
        if node.op is OpType.CONSTANT:
            return self.add_constant([[node.low]], dtype)
        name, tensor_dtype = self._tensors[node]
        return name if tensor_dtype is dtype else self.add_cast(name, dtype)

    def add_value(self, node: Value) -> None:
        if node.op is not OpType.CONSTANT:
            dtype = _select_dtype(node, *node.args)
            translate = self._get_translator(node.op)
            self._tensors[node] = (
                translate(node, dtype, *(self.get_tensor(arg, dtype) for arg in node.args)),
                dtype,
            )

    def _get_translator(self, op: OpType) -> Callable[..., str]:  # noqa: C901
        match op:
            case OpType.CHANNEL:
                return self._emit_channel
            case OpType.CONSTANT:
                raise ValueError("a constant node has no translator: it is emitted where it is used")
            case OpType.SERIES:
                return self._emit_series
            case OpType.ADD:
                return self._emit_add
            case OpType.SUB:
                return self._emit_sub
            case OpType.MUL:
                return self._emit_mul
            case OpType.FLOORDIV:
                return self._emit_floordiv
            case OpType.ABS:
                return self._emit_abs
            case OpType.MINIMUM:
                return self._emit_minimum
            case OpType.MAXIMUM:
                return self._emit_maximum
            case OpType.LESS:
                return self._emit_less
            case OpType.WHERE:
                return self._emit_where
            case OpType.ISQRT:
                return self._emit_isqrt
            case OpType.LOOKUP:
                return self._emit_lookup
            case OpType.SLICE:
                return self._emit_slice
            case OpType.ITEM:
                return self._emit_item
            case OpType.SUM:
                return self._emit_sum
            case OpType.REDUCE_MIN:
                return self._emit_min
            case OpType.REDUCE_MAX:
                return self._emit_max
            case OpType.SORT:
                return self._emit_sort
            case OpType.DOT:
                return self._emit_dot
            case _:
                assert_never(op)

    def _emit_channel(self, node: Value, dtype: TensorType) -> str:
        return self.add_operator(
            "Gather", self.add_cast(self._input_name, dtype), self.add_constant(node.params[0]), axis=2
        )

    def _emit_series(self, node: Value, dtype: TensorType) -> str:
        return self.add_constant(np.asarray(node.table)[None], dtype)

    def _emit_add(self, node: Value, dtype: TensorType, a: str, b: str) -> str:
        return self.add_operator("Add", a, b)

    def _emit_sub(self, node: Value, dtype: TensorType, a: str, b: str) -> str:
        return self.add_operator("Sub", a, b)

    def _emit_mul(self, node: Value, dtype: TensorType, a: str, b: str) -> str:
        return self.add_operator("Mul", a, b)

    def _emit_floordiv(self, node: Value, dtype: TensorType, a: str, b: str) -> str:
        quotient = self.add_operator("Div", a, b)
        if node.args[0].low >= 0:
            return quotient
        rounded_up = self.add_operator(
            "Less", a, self.add_operator("Mul", quotient, b)
        )  # Div truncates towards zero.
        return self.add_operator("Sub", quotient, self.add_cast(rounded_up, dtype))

    def _emit_abs(self, node: Value, dtype: TensorType, a: str) -> str:
        return self.add_operator("Abs", a)

    def _emit_minimum(self, node: Value, dtype: TensorType, a: str, b: str) -> str:
        return (
            self.add_operator("Min", a, b)
            if dtype is np.int32
            else self.add_operator("Where", self.add_operator("Less", a, b), a, b)
        )

    def _emit_maximum(self, node: Value, dtype: TensorType, a: str, b: str) -> str:
        return (
            self.add_operator("Max", a, b)
            if dtype is np.int32
            else self.add_operator("Where", self.add_operator("Less", a, b), b, a)
        )

    def _emit_less(self, node: Value, dtype: TensorType, a: str, b: str) -> str:
        return self.add_cast(self.add_operator("Less", a, b), dtype)

    def _emit_where(self, node: Value, dtype: TensorType, condition: str, a: str, b: str) -> str:
        return self.add_operator("Where", self.add_cast(condition, np.bool_), a, b)

    def _emit_isqrt(self, node: Value, dtype: TensorType, a: str) -> str:
        return self.add_cast(self.add_operator("Sqrt", self.add_cast(a, np.float64)), dtype)

    def _emit_lookup(self, node: Value, dtype: TensorType, index: str) -> str:
        return self.add_operator(
            "Gather", self.add_constant(np.asarray(node.table)[: node.args[0].high + 1], dtype), index
        )

    def _emit_slice(self, node: Value, dtype: TensorType, a: str) -> str:
        start, length, step = node.params
        stop = start + (length - 1) * step + 1
        return self.add_operator(
            "Slice", a, *(self.add_constant([number]) for number in (start, stop, 1, step))
        )

    def _emit_item(self, node: Value, dtype: TensorType, a: str) -> str:
        return self.add_operator("Gather", a, self.add_constant(node.params), axis=1)

    def _emit_sum(self, node: Value, dtype: TensorType, a: str) -> str:
        if max(-node.low, node.high) < 2**53:
            return self.add_operator("ReduceSum", a, self.add_constant([1]))
        return self.add_operator("MatMul", a, self.add_constant(np.ones((node.args[0].length, 1))))

    def _emit_min(self, node: Value, dtype: TensorType, a: str) -> str:
        return (
            self.add_operator("ReduceMin", a, axes=[1])
            if dtype is np.int32
            else self._emit_top_k(a, 1, largest=0)
        )

    def _emit_max(self, node: Value, dtype: TensorType, a: str) -> str:
        return (
            self.add_operator("ReduceMax", a, axes=[1])
            if dtype is np.int32
            else self._emit_top_k(a, 1, largest=1)
        )

    def _emit_sort(self, node: Value, dtype: TensorType, a: str) -> str:
        return self._emit_top_k(a, node.length, largest=0)

    def _emit_top_k(self, a: str, count: int, largest: int) -> str:
        return self.add_operator(
            "TopK", a, self.add_constant([count]), unused_output_count=1, axis=1, largest=largest
        )

    def _emit_dot(self, node: Value, dtype: TensorType, a: str) -> str:
        return self.add_operator("MatMul", a, self.add_constant(np.asarray(node.table).T, dtype))

    def get_output_column(self, node: Value, dtype: TensorType, depends_on_input: bool) -> str:
        if depends_on_input:
            return self.get_tensor(node, dtype)
        # A constant output must be broadcast to the batch size.
        windows = self.add_operator("Shape", self._input_name, end=1)
        return self.add_operator(
            "Expand",
            self.get_tensor(node, dtype),
            self.add_operator("Concat", windows, self.add_constant([1]), axis=0),
        )


def emit(graph: Graph, input_name: str) -> tuple[list[NodeProto], list[TensorProto], str]:
    """Return the nodes, the constants and the ``[N, outputs]`` tensor's name, for the int16 input."""
    emitter = _OnnxEmitter(input_name)
    input_dependent_nodes: set[Value] = set()
    for node in graph.nodes:
        emitter.add_value(node)
        if node.op is OpType.CHANNEL or any(arg in input_dependent_nodes for arg in node.args):
            input_dependent_nodes |= {node}
    dtype = _select_dtype(*graph.outputs)
    result = emitter.add_operator(
        "Concat",
        *(
            emitter.get_output_column(output, dtype, output in input_dependent_nodes)
            for output in graph.outputs
        ),
        axis=1,
    )
    used = {name for node in emitter.nodes for name in node.input}
    return emitter.nodes, [constant for constant in emitter.constants if constant.name in used], result
