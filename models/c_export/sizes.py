"""Estimates the flash use of an exported model without compiling it.

Tables are counted exactly. Code estimates exceed the sizes measured with clang -Os for a
Cortex-M0+, whose code is larger than an M4's.
"""

from collections.abc import Sequence

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.inference.model import Model
from ethotag.edge.kernel.c_backend.emitter import get_reachable_table
from ethotag.edge.kernel.c_backend.schedule import REDUCTIONS, build_schedule
from ethotag.edge.kernel.c_backend.syntax import compute_table_size_bytes, get_bit_width
from ethotag.edge.kernel.graph import Graph, get_table_key
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value
from ethotag.edge.model_format.postprocessing import Postprocessing
from ethotag.edge.signals.axes import IDENTITY_AXES
from ethotag.edge.signals.samples import INT16_MAX, Signal
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.models.c_export.layout import TreeLayout
from ethotag.models.c_export.postprocessing import build_novelty_tables
from ethotag.models.c_export.sensor import SensorInput, create_sensor_signal
from ethotag.models.c_export.trees import extract_verified_trees

# Windowing, tree traversal, the self-test, the uplink encoder, a caller, and compiler routines.
_FIXED_BYTES = 2400
_LEAF_FIELD_BYTES = 32
_CLASS_BYTES = 16
# The code of each postprocessing stage, including its part of the self-test.
_SEQUENCE_BYTES, _DECODER_BYTES, _NOVELTY_BYTES, _DETACHMENT_BYTES = 100, 400, 600, 300
_OPERATION_BYTES = {32: 12, 64: 28}
# In a loop, operands are usually in registers, so these 32-bit operations take at most 3 instructions.
_REGISTER_OPS = frozenset({OpType.CHANNEL, OpType.ADD, OpType.SUB, OpType.MUL, OpType.ABS})
_REGISTER_OPERATION_BYTES = 6
_LOOP_BYTES, _SORT_BYTES = 32, 120
# The code of ethotag_sensor.c: one channel's conversion, the float64 emulation, and the resampler.
_CONVERSION_BYTES, _MANTISSA_BYTES, _RESAMPLER_BYTES = 100, 400, 1000


def compute_table_bytes(trees: TreeEnsemble) -> int:
    """Return the size of the tables that hold `trees`."""
    return TreeLayout(trees).total_bytes


def _estimate_code_bytes(node: Value, is_in_loop: bool) -> int:
    bits = max(map(get_bit_width, (node, *node.args)))
    has_constant = any(argument.low == argument.high for argument in node.args)
    if is_in_loop and bits == 32 and node.op in _REGISTER_OPS and not has_constant:
        return _REGISTER_OPERATION_BYTES
    return _OPERATION_BYTES[bits] + (_SORT_BYTES if node.op is OpType.SORT else 0)


def estimate_feature_bytes(graph: Graph) -> int:
    """Return an upper bound on the features' tables and code, excluding shared routines."""
    schedule = build_schedule(graph)
    nodes, code_bytes = [], _OPERATION_BYTES[32] * len(graph.outputs)
    for step in schedule.steps:
        step_nodes = step.targets + [element.node for element in step.body if element.node.length]
        is_loop = bool(step.targets[0].length) or step.targets[0].op in REDUCTIONS
        code_bytes += _LOOP_BYTES * is_loop + sum(_estimate_code_bytes(node, is_loop) for node in step_nodes)
        nodes += step_nodes
    tables = {
        get_table_key(get_reachable_table(node)): get_reachable_table(node)
        for node in nodes
        if node.table is not None
    }
    return code_bytes + sum(map(compute_table_size_bytes, tables.values()))


def estimate_classifier_bytes(trees: TreeEnsemble, classes: Sequence[str]) -> int:
    """Return an upper bound on everything except the features and postprocessing."""
    layout, names = TreeLayout(trees), "".join(classes).encode(errors="replace")
    code_bytes = _FIXED_BYTES + _LEAF_FIELD_BYTES * len(layout.leaves.records.fields)
    return code_bytes + layout.total_bytes + len(names) + _CLASS_BYTES * len(classes)


def estimate_postprocessing_bytes(postprocessing: Postprocessing | None) -> int:
    """Return an upper bound on the code and tables of `postprocessing`, excluding the features it reads."""
    if postprocessing is None:
        return 0
    total_bytes = _SEQUENCE_BYTES
    if postprocessing.decoder:
        total_bytes += _DECODER_BYTES
    if postprocessing.detachment:
        total_bytes += _DETACHMENT_BYTES
    if postprocessing.novelty:
        max_columns = [INT16_MAX] * len(postprocessing.novelty.feature_names)
        tables = build_novelty_tables(postprocessing.novelty, max_columns)
        total_bytes += _NOVELTY_BYTES + sum(map(compute_table_size_bytes, tables.values()))
    return total_bytes


def estimate_sensor_bytes(spec: WindowSpec, signal: Signal | None) -> int:
    """Return an upper bound on what `signal` needs beyond a sensor with the model's scale and rate."""
    if signal is None:
        return 0
    sensor = SensorInput(spec, signal, IDENTITY_AXES)
    total_bytes = _CONVERSION_BYTES * len(spec.channels)
    if not all(conversion.is_ratio for conversion in sensor.get_conversions().values()):
        total_bytes += _MANTISSA_BYTES
    if sensor.resampler.radius:
        total_bytes += _RESAMPLER_BYTES + compute_table_size_bytes(sensor.taps)
    return total_bytes


def flash_bound(
    model: Model,
    *,
    sensor_rate_hz: float | None = None,
    counts_per_g: float | None = None,
    counts_per_dps: float | None = None,
) -> int:
    """Estimate a tree model's flash use without a compiler.

    Args:
        model: The model.
        sensor_rate_hz: The sensor's rate, as for `export_c`. By default it has the model's rate and scale.
        counts_per_g: The accelerometer's sensitivity.
        counts_per_dps: The gyroscope's sensitivity.

    Returns:
        An upper bound on the bytes of flash that `replay` measures, on either core.

    Raises:
        EthotagError: The model is not a tree model, or its trees or the sensor are invalid.
    """
    feature_bytes = estimate_feature_bytes(model.features.saturate_values().graph)
    classifier_bytes = estimate_classifier_bytes(extract_verified_trees(model), model.classes)
    signal = create_sensor_signal(model.spec, sensor_rate_hz, counts_per_g, counts_per_dps)
    stage_bytes = estimate_postprocessing_bytes(model.metadata.postprocessing)
    return feature_bytes + classifier_bytes + stage_bytes + estimate_sensor_bytes(model.spec, signal)
