"""Faults to plant in the device path, which the self-test of a model does not reveal."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ethotag.edge import Runtime, Windower, load_model
from ethotag.edge.model_format.serialization import FEATURES, serialize_model
from ethotag.host import open_recording


def write_model_with_rare_fault(model_path, log, window_index, output):
    """Write a model whose graph zeroes the features of one window of `log`, and return its start."""
    model = load_model(model_path)
    batches = list(Windower(model.spec).iter_batches(open_recording(log).chunks()))
    window = type(batches[0]).concatenate_batches(batches)[window_index : window_index + 1]
    graph, features = model.onnx.graph, model.features.compute(window.samples).astype(np.float32)
    boundary = next(index for index, node in enumerate(graph.node) if FEATURES in node.output)
    graph.node[boundary].output[0] = "correct"
    graph.initializer.append(numpy_helper.from_array(features, "trigger"))
    nodes = [
        helper.make_node("Sub", ["correct", "trigger"], ["offsets"]),
        helper.make_node("ReduceL1", ["offsets"], ["distance"], axes=[1]),
        helper.make_node("Cast", ["distance"], ["is_other_window"], to=TensorProto.BOOL),
        helper.make_node("Where", ["is_other_window", "correct", "offsets"], [FEATURES]),
    ]
    for offset, node in enumerate(nodes, 1):
        graph.node.insert(boundary + offset, node)
    output.write_bytes(serialize_model(model.onnx, model.metadata))
    return float(window.start_s[0])


def plant_packet_fault(monkeypatch, corrupt_packet):
    """Pass each single packet through `corrupt_packet` before the runtime receives it."""
    push = Runtime.push
    monkeypatch.setattr(Runtime, "push", lambda runtime, chunk: push(runtime, corrupt_packet(chunk)))


def zero_first_sample(chunk):
    return replace(chunk, counts=chunk.counts * (np.arange(len(chunk)) > 0)[:, None].astype(np.int16))


def ignore_leading_gap(chunk):
    """A fault that shows only if a gap falls exactly between two packets."""
    is_inner = chunk.gap_rows > 0
    return replace(chunk, gap_rows=chunk.gap_rows[is_inner], gap_samples=chunk.gap_samples[is_inner])
