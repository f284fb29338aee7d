"""The ONNX nodes of postprocessing, from `FEATURES` and `SCORES` to `FINAL_LABEL`.

They compute the same int32 values as `ethotag.edge.postprocessing`. A batch may hold consecutive windows.
Only the recurrences run in a Scan, where each node costs time for every window.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from ethotag.edge.features.definition import CLASSIFIER_INPUT_MAX
from ethotag.edge.model_format.postprocessing import Decoder, DetachmentRule, NoveltyDetector
from ethotag.edge.model_format.serialization import (
    FEATURES,
    FINAL_LABEL,
    NEXT_STATE,
    NOVELTY_DISTANCE,
    SCORES,
    STARTS_SEQUENCE,
    STATE,
)
from ethotag.edge.postprocessing import detachment
from ethotag.edge.postprocessing.novelty import UP_OFFSET, UP_SHIFT_BITS
from ethotag.edge.postprocessing.postprocessor import Postprocessor
from ethotag.models.classifiers.onnx_graph import GraphFragment


class _NodeList:
    """Collects nodes and constants whose names start with `prefix`. Methods return tensor names."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = prefix

    def add_constant(self, values: ArrayLike, dtype: type[np.generic] = np.int32) -> str:
        name = f"{self._prefix}_c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add_node(self, op_type: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add an operator. An input that is not a tensor name becomes an int32 constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output = output or f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output], **attributes))
        return output

    def add_shape_node(self, op_type: str, tensor: str, *arguments: Sequence[int], **attributes: Any) -> str:
        """Add an operator whose further inputs are int64 shapes, axes or indices."""
        names = [self.add_constant(argument, np.int64) for argument in arguments]
        return self.add_node(op_type, tensor, *names, **attributes)

    def add_slice(self, tensor: str, start: int, stop: int) -> str:
        return self.add_shape_node("Slice", tensor, [start], [stop])

    def add_cast(self, tensor: str, element_type: int = TensorProto.INT32) -> str:
        return self.add_node("Cast", tensor, to=element_type)

    def add_feature_columns(self, columns: Sequence[int]) -> str:
        return self.add_cast(self.add_shape_node("Gather", FEATURES, columns, axis=1))


def _add_logarithm(graph: _NodeList, values: str) -> str:
    """Add `novelty.compute_log`. The exponent is the number of powers of two that the value reaches."""
    add_node, powers = graph.add_node, 1 << np.arange(CLASSIFIER_INPUT_MAX.bit_length() + 1)
    positive = add_node("Add", add_node("Clip", values, 0, CLASSIFIER_INPUT_MAX), 1)
    reaches_power = add_node("GreaterOrEqual", graph.add_shape_node("Unsqueeze", positive, [2]), powers[1:])
    exponent = graph.add_shape_node("ReduceSum", graph.add_cast(reaches_power), [2], keepdims=0)
    mantissa = add_node("Div", add_node("Mul", positive, 16), add_node("Gather", powers, exponent))
    return add_node("Add", add_node("Gather", 16 * np.arange(len(powers)) - 16, exponent), mantissa)


def _add_novelty(graph: _NodeList, detector: NoveltyDetector, postprocessor: Postprocessor) -> str:
    """Add `NOVELTY_DISTANCE`, and return the mask of the windows above the threshold."""
    add_node, parts = graph.add_node, []
    if detector.log_features:
        values = graph.add_feature_columns(postprocessor.get_columns(detector.log_features))
        parts.append(_add_logarithm(graph, values))
    if detector.up_features:
        values = graph.add_feature_columns(postprocessor.get_columns(detector.up_features))
        offset_values = add_node("Add", add_node("Clip", values, -UP_OFFSET, UP_OFFSET), UP_OFFSET)
        parts.append(add_node("Div", offset_values, 1 << UP_SHIFT_BITS))
    inputs = add_node("Concat", *parts, axis=1)
    offsets = add_node("Sub", graph.add_shape_node("Unsqueeze", inputs, [1]), detector.centres)
    terms = add_node("Mul", add_node("Mul", offsets, offsets), detector.weights)
    distances = graph.add_shape_node("ReduceSum", terms, [2], keepdims=0)
    low, high = np.array(detector.input_ranges).T
    is_outside = add_node("Or", add_node("Less", inputs, low), add_node("Greater", inputs, high))
    is_any_outside = add_node("ReduceMax", graph.add_cast(is_outside), axes=[1], keepdims=0)
    add_node(
        "Add",
        add_node("ReduceMin", distances, axes=[1], keepdims=0),
        add_node("Mul", is_any_outside, detector.threshold + 1),
        output=NOVELTY_DISTANCE,
    )
    return add_node("Greater", NOVELTY_DISTANCE, detector.threshold)


def _add_scan(graph: _NodeList, body: _NodeList, inputs: dict[str, str], outputs: Sequence[str]) -> list[str]:
    """Add a Scan over the windows, and return its final state and its stacked output.

    `inputs` maps the inputs of `body` to tensors of `graph`. The first input and output are the state.
    """
    inputs_info, outputs_info = (
        [helper.make_tensor_value_info(name, TensorProto.INT32, None) for name in names]
        for names in (inputs, outputs)
    )
    step = helper.make_graph(body.nodes, "step", inputs_info, outputs_info, body.constants)
    results = [f"{name}_scanned" for name in outputs]
    graph.nodes.append(
        helper.make_node("Scan", list(inputs.values()), results, body=step, num_scan_inputs=len(inputs) - 1)
    )
    return results


def _add_decoder(
    graph: _NodeList, decoder: Decoder, class_count: int, carries: str, keeps_state: str
) -> tuple[str, str]:
    """Return the ``[N, classes]`` decoded scores and the next flat carries.

    The Scan's state has a row before the carries, which the mask clears: the recurrence that starts anew.
    """
    body, row_count = _NodeList("decoder"), decoder.history_windows
    decoded = body.add_node("Add", body.add_node("Mul", "decoder_state", "decoder_mask"), "decoder_scores")
    margins = body.add_node("Sub", decoded, body.add_node("ReduceMax", decoded, axes=[1]))
    next_state = body.add_shape_node(
        "Gather", body.add_node("Max", margins, -decoder.switch_penalty), [0, *range(row_count - 1)]
    )

    flags = graph.add_node("Expand", STARTS_SEQUENCE, graph.add_node("Shape", SCORES, end=1))
    row_mask = graph.add_node("Mul", np.arange(row_count)[:, None] > 0, keeps_state)
    padded_carries = graph.add_node("Concat", np.zeros(class_count), carries, axis=0)
    inputs = {
        "decoder_state": graph.add_shape_node("Reshape", padded_carries, [row_count, class_count]),
        "decoder_mask": graph.add_node(
            "Where", graph.add_shape_node("Unsqueeze", flags, [1, 2]), 0, row_mask
        ),
        "decoder_scores": SCORES,
    }
    final_state, all_decoded = _add_scan(graph, body, inputs, [next_state, decoded])
    next_carries = graph.add_shape_node("Reshape", graph.add_slice(final_state, 1, row_count), [-1])
    return graph.add_node("Gather", all_decoded, row_count - 1, axis=1), next_carries


def _add_movement_test(graph: _NodeList, rule: DetachmentRule, sd: str, mean_changes: str) -> str:
    """Return the ``[N, 1]`` negation of `detachment.find_static_windows`."""
    add_node = graph.add_node
    change = graph.add_shape_node("ReduceSum", add_node("Abs", mean_changes), [1])
    noise = add_node("Mul", add_node("Clip", sd, 0, rule.max_sd), rule.change_gain)
    max_change = add_node("Add", add_node("Div", noise, 1 << detachment.CHANGE_GAIN_BITS), rule.change_offset)
    return add_node("Or", add_node("Greater", sd, rule.max_sd), add_node("Greater", change, max_change))


def _add_detachment(
    graph: _NodeList, rule: DetachmentRule, columns: Sequence[int], state: str, keeps_state: str
) -> tuple[str, str]:
    """Return the ``[N]`` mask of the windows in which the tag is detached, and the rule's next state."""
    add_node = graph.add_node
    sd, means = graph.add_feature_columns(columns[:1]), graph.add_feature_columns(columns[1:])
    skip_count = add_node(
        "Mul", graph.add_slice(state, detachment.SKIP_INDEX, detachment.STATE_SIZE), keeps_state
    )
    stride = add_node("Add", add_node("Mul", keeps_state, rule.stride_windows - 1), 1)
    window_count = graph.add_cast(add_node("Gather", add_node("Shape", SCORES), 0))
    indices = add_node("Range", 0, window_count, 1)
    windows_since_check = add_node("Mod", add_node("Sub", indices, skip_count), stride)
    # Row 0 holds the means of the last check before this batch, and row i + 1 those of window i.
    state_means = graph.add_shape_node("Unsqueeze", graph.add_slice(state, 0, detachment.COUNTER_INDEX), [0])
    all_means, rows = add_node("Concat", state_means, means, axis=0), add_node("Add", indices, 1)
    previous_means = add_node("Gather", all_means, add_node("Max", add_node("Sub", rows, stride), 0))
    is_moving = _add_movement_test(
        graph, rule, sd, add_node("Sub", means, add_node("Mul", previous_means, keeps_state))
    )
    check_steps = add_node(
        "Where", graph.add_shape_node("Squeeze", is_moving, [1]), -rule.movement_penalty, 1
    )

    body = _NodeList("counter")
    total = body.add_node("Add", body.add_node("Mul", "counter_state", keeps_state), "counter_step")
    counter = body.add_node("Clip", total, 0, rule.max_count)
    inputs = {
        "counter_state": graph.add_slice(state, detachment.COUNTER_INDEX, detachment.SKIP_INDEX),
        "counter_step": add_node("Where", add_node("Equal", windows_since_check, 0), check_steps, 0),
    }
    final_counter, counters = _add_scan(graph, body, inputs, [counter, body.add_node("Identity", counter)])

    last_checked_row = add_node("Sub", window_count, add_node("Gather", windows_since_check, [-1]))
    next_means = graph.add_shape_node(
        "Reshape", add_node("Gather", all_means, add_node("Max", last_checked_row, 0)), [-1]
    )
    next_skip_count = add_node(
        "Sub", add_node("Add", last_checked_row, rule.stride_windows - 1), window_count
    )
    is_detached = add_node(
        "GreaterOrEqual", graph.add_shape_node("Squeeze", counters, [1]), rule.timeout_count
    )
    return is_detached, add_node("Concat", next_means, final_counter, next_skip_count, axis=0)


def build_postprocessing_graph(postprocessor: Postprocessor) -> GraphFragment:
    """Return the nodes and constants, including the default values of the optional inputs."""
    graph, parameters = _NodeList("post"), postprocessor.parameters
    # Element 0 of the default state is 1, which makes the windows of a batch independent.
    keeps_state = graph.add_node("Sub", 1, graph.add_slice(STATE, 0, 1))
    decoded, next_state_parts = SCORES, [graph.add_constant([0])]
    if parameters.decoder:
        carries = graph.add_slice(STATE, postprocessor.carry_slice.start, postprocessor.carry_slice.stop)
        decoded, next_carries = _add_decoder(
            graph, parameters.decoder, postprocessor.class_count, carries, keeps_state
        )
        next_state_parts.append(next_carries)
    labels = graph.add_node("ArgMax", decoded, axis=1, keepdims=0)
    if parameters.detachment:
        columns = postprocessor.get_columns(parameters.detachment.feature_names)
        rule_state = graph.add_slice(STATE, postprocessor.detachment_slice.start, postprocessor.state_size)
        is_detached, next_rule_state = _add_detachment(
            graph, parameters.detachment, columns, rule_state, keeps_state
        )
        next_state_parts.append(next_rule_state)
        labels = graph.add_node(
            "Where", is_detached, graph.add_constant(postprocessor.class_count, np.int64), labels
        )
    graph.add_node("Concat", *next_state_parts, output=NEXT_STATE, axis=0)
    if parameters.novelty:
        is_novel = _add_novelty(graph, parameters.novelty, postprocessor)
        labels = graph.add_node(
            "Where", is_novel, graph.add_constant(postprocessor.class_count, np.int64), labels
        )
    graph.add_node("Identity", labels, output=FINAL_LABEL)

    default_state = postprocessor.create_state()
    default_state[0] = 1
    defaults = [
        numpy_helper.from_array(default_state, STATE),
        numpy_helper.from_array(np.zeros(1, bool), STARTS_SEQUENCE),
    ]
    return GraphFragment(graph.nodes, graph.constants + defaults)


def declare_postprocessing_tensors(graph: onnx.GraphProto, postprocessor: Postprocessor) -> None:
    """Declare the optional inputs of `graph`, and the results that a caller can add to its outputs."""
    state_shape = [postprocessor.state_size]
    graph.input.append(helper.make_tensor_value_info(STATE, TensorProto.INT32, state_shape))
    graph.input.append(helper.make_tensor_value_info(STARTS_SEQUENCE, TensorProto.BOOL, ["N_or_1"]))
    graph.value_info.append(helper.make_tensor_value_info(FINAL_LABEL, TensorProto.INT64, ["N"]))
    if postprocessor.parameters.novelty:
        graph.value_info.append(helper.make_tensor_value_info(NOVELTY_DISTANCE, TensorProto.INT32, ["N"]))
    graph.value_info.append(helper.make_tensor_value_info(NEXT_STATE, TensorProto.INT32, state_shape))
