"""Evaluates a graph on a batch of windows, in blocks of bounded size."""

from functools import cached_property
from threading import Lock
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.kernel.graph import Graph, sort_nodes
from ethotag.edge.kernel.numpy_backend.kernels import (
    Array,
    Interpreter,
    find_narrowest_dtype,
    transpose_in_tiles,
)
from ethotag.edge.kernel.numpy_backend.rewrites import narrow_input_range, replace_with_lookup_tables
from ethotag.edge.kernel.op_types import OpType
from ethotag.edge.kernel.ops import Value
from ethotag.edge.signals.samples import Ints
from ethotag.edge.system.arithmetic import ceil_div
from ethotag.edge.system.malloc import raise_malloc_thresholds
from ethotag.edge.system.threads import map_in_threads

# The size of a block's widest series. Smaller blocks need less memory, but more NumPy calls, and each call
# must reacquire the GIL.
_BLOCK_BYTES = 3 << 19
# Rewriting a graph costs about as much as evaluating it directly on this many samples.
_OPTIMIZE_AFTER_SAMPLES = 1 << 18
# 4 g, or 512 deg/s. Nearly all of an animal's windows stay within it, and most operations then fit int16.
FAST_PATH_MAX_ABS = 2**13 - 1
# Without it, every thread that starts at once would build its own copy of a plan.
_PLANNING_LOCK = Lock()

type PlanChoice = Literal["auto", "direct", "optimized"]


def _get_channel_nodes(graph: Graph) -> dict[int, Value]:
    return {node.params[0]: node for node in graph.nodes if node.op is OpType.CHANNEL}


class _ExecutionPlan:
    """Two stages: operations on series run block by block, and the remaining scalar operations run once."""

    def __init__(self, graph: Graph, limit: int | None = None, use_tables: bool = False) -> None:
        # Narrowing may eliminate a channel, which must still be checked against the limit.
        self._checked_channels, self._limit = list(_get_channel_nodes(graph)), limit
        graph = narrow_input_range(graph, limit) if limit else graph
        graph = replace_with_lookup_tables(graph) if use_tables else graph
        self._channel_nodes = _get_channel_nodes(graph)
        series_nodes = set(sort_nodes(node for node in graph.nodes if any(arg.length for arg in node.args)))
        scalar_stage_args = [arg for node in graph.nodes if node not in series_nodes for arg in node.args]
        intermediates = [
            node for node in dict.fromkeys(scalar_stage_args + graph.outputs) if node in series_nodes
        ]
        self._series_stage, self._scalar_stage = (
            Interpreter(intermediates, list(self._channel_nodes.values())),
            Interpreter(graph.outputs, intermediates),
        )
        self._output_count = len(graph.outputs)
        self._bytes_per_sample = max(
            (np.dtype(find_narrowest_dtype(node)).itemsize for node in graph.nodes if node.length), default=1
        )

    def _run_block(self, windows: NDArray[np.int16]) -> list[Array]:
        series, exceeds_limit = {}, np.zeros(len(windows), np.bool_)
        for index in self._checked_channels:
            series[index] = samples = transpose_in_tiles(windows[:, :, index], np.int16)
            if self._limit and (samples.min() < -self._limit or samples.max() > self._limit):
                series[index] = samples.clip(np.int16(-self._limit), np.int16(self._limit))
                exceeds_limit |= (series[index] != samples).any(axis=0)
        results = self._series_stage([series[index] for index in self._channel_nodes])
        return [
            exceeds_limit,
            *(result if len(result) == len(windows) else result.repeat(len(windows)) for result in results),
        ]

    def __call__(self, windows: NDArray[np.int16], use_threads: bool) -> tuple[Ints, NDArray[np.bool_]]:
        """Return the outputs, and a mask of the windows that exceed the limit, whose outputs are invalid."""
        result = np.empty((self._output_count, len(windows)), np.int64)
        if not len(windows):
            return result.T, np.zeros(0, np.bool_)
        series_bytes = len(windows) * windows.shape[1] * self._bytes_per_sample
        blocks = np.array_split(windows, ceil_div(series_bytes, _BLOCK_BYTES))
        map_blocks = map_in_threads if use_threads and len(blocks) > 1 else map
        block_results = map_blocks(self._run_block, blocks)
        exceeds_limit, *intermediates = (
            np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
            for arrays in zip(*block_results, strict=True)
        )
        for row, column in zip(result, self._scalar_stage(intermediates), strict=True):
            row[:] = column
        return result.T, exceeds_limit


class NumpyProgram:
    """Maps int16 ``[windows, samples, channels]`` to int64 ``[windows, outputs]``.

    Args:
        graph: The graph to evaluate.
        plan: ``direct`` evaluates the graph as traced. ``optimized`` first rewrites it, with lookup tables
            and narrower types. ``auto`` switches to that after enough samples to repay the rewrite.
        limit: The optimized plan is specialised for samples within ±`limit`. Other windows are evaluated
            again at full range. All choices give identical results.
    """

    def __init__(
        self, graph: Graph, plan: PlanChoice = "auto", limit: int | None = FAST_PATH_MAX_ABS
    ) -> None:
        self._graph, self._plan_choice, self._limit = graph, plan, limit
        self._samples_seen = 0

    @cached_property
    def _direct_plan(self) -> _ExecutionPlan:
        return _ExecutionPlan(self._graph)

    @cached_property
    def _optimized_plan(self) -> _ExecutionPlan:
        raise_malloc_thresholds()
        return _ExecutionPlan(self._graph, self._limit, use_tables=True)

    @cached_property
    def _full_range_program(self) -> NumpyProgram:
        return NumpyProgram(self._graph, self._plan_choice, limit=None)

    def __call__(self, windows: NDArray[np.int16], threads: bool = True) -> Ints:
        self._samples_seen += windows.shape[0] * windows.shape[1]
        if self._plan_choice == "auto":
            should_optimize = self._samples_seen >= _OPTIMIZE_AFTER_SAMPLES
        else:
            should_optimize = self._plan_choice == "optimized"
        with _PLANNING_LOCK:
            plan = self._optimized_plan if should_optimize else self._direct_plan
        result, exceeds_limit = plan(windows, threads)
        if exceeds_limit.any():
            result[exceeds_limit] = self._full_range_program(windows[exceeds_limit], threads)
        return result
