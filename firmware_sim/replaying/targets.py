"""The devices that a replay can run on."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from os import PathLike
from typing import Protocol

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError, UsageError
from ethotag.edge.inference.model import Model
from ethotag.edge.inference.runtime import Result, Runtime
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.postprocessing.postprocessor import State
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import Chunk
from ethotag.edge.signals.windowing import Windows
from ethotag.firmware_sim.cortex_m.metrics import DeviceMetrics
from ethotag.firmware_sim.cortex_m.toolchain import CORES, require_tools
from ethotag.firmware_sim.replaying.registry import TARGETS
from ethotag.firmware_sim.replaying.window_table import WindowTable, create_window_table, tabulate_batch
from ethotag.host.jobs.executor import map_on_spare_cores


class ReplayTarget(Protocol):
    def push(self, chunk: Chunk | None) -> tuple[Sequence[Result], float]:
        """Return the results that `chunk` completes and the processing seconds. None ends a recording."""

    def get_metrics(self) -> DeviceMetrics:
        """Return the device-specific measurements for the report."""


class GatewayTarget:
    """The edge runtime, timed on this computer."""

    def __init__(self, model: Model) -> None:
        self._runtime = Runtime(model)
        self._deferred_batches: list[Windows] = []

    def push(self, chunk: Chunk | None) -> tuple[Sequence[Result], float]:
        start_s = time.perf_counter()
        results = self._runtime.finish() if chunk is None else self._runtime.push(chunk)
        duration_s = time.perf_counter() - start_s
        if chunk is None:
            self._runtime = Runtime(self._runtime.model)
        return results, duration_s

    def defer_chunk(self, chunk: Chunk) -> None:
        """Window many packets at once. Call `classify_deferred` before the next `push`."""
        self._deferred_batches += self._runtime.extract_windows(chunk)

    def classify_deferred(self, predicted_states: Mapping[int, State]) -> WindowTable:
        """Run the whole graph on the deferred windows, with the result of one sequential run.

        Each key of `predicted_states` is the index of a window that starts a batch. Batches run in parallel
        from those states, and one runs again if its predecessor ends in a different state.
        """
        model, classifier = self._runtime.model, self._runtime.classifier
        if not self._deferred_batches:
            return create_window_table(model, 0)
        windows, self._deferred_batches = Windows.concatenate_batches(self._deferred_batches), []
        states = {**predicted_states, 0: classifier.state}
        bounds = list(pairwise([*sorted(start for start in states if start < len(windows)), len(windows)]))

        def classify_batch(
            batch_bounds: tuple[int, int], state: State | None = None
        ) -> tuple[WindowTable, State]:
            batch, batch_classifier = (
                windows[slice(*batch_bounds)],
                SequenceClassifier(model, use_full_graph=True),
            )
            batch_classifier.state = states[batch_bounds[0]] if state is None else state
            return tabulate_batch(model, batch, batch_classifier.push(batch)), batch_classifier.state

        tables = []
        for batch_bounds, outcome in zip(bounds, map_on_spare_cores(classify_batch, bounds), strict=True):
            is_state_correct = np.array_equal(states[batch_bounds[0]], classifier.state)
            table, classifier.state = (
                outcome if is_state_correct else classify_batch(batch_bounds, classifier.state)
            )
            tables.append(table)
        return np.concatenate(tables)

    def get_metrics(self) -> DeviceMetrics:
        return {}


def open_target(
    name: str,
    model: Model,
    clock_mhz: float | None,
    c_source: str | PathLike[str] | None,
    axes: Axes = IDENTITY_AXES,
) -> ReplayTarget:
    if name not in TARGETS:
        raise UsageError(f"unknown target {name}", f"Use {', '.join(TARGETS)}", code=ErrorCode.UNKNOWN_NAME)
    if name not in CORES:
        if clock_mhz is not None or c_source is not None:
            raise UsageError(
                "`clock_mhz` and `c_source` apply only to a Cortex-M",
                f"Set `target` to {' or '.join(CORES)}",
                code=ErrorCode.CONFLICTING_ARGUMENTS,
            )
        return GatewayTarget(model)
    if clock_mhz is not None and not 1e-3 <= clock_mhz < math.inf:
        raise EthotagError(
            f"`clock_mhz` is {clock_mhz}, which is out of range",
            "Give a finite value of 0.001 or more",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    require_tools()
    from ethotag.firmware_sim.cortex_m.target import CortexMTarget

    return CortexMTarget(model, CORES[name], clock_mhz, c_source, axes)
