"""Wraps one device's `Runtime` to predict when the next window ends, and to support switching models."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from ethotag.edge.inference.runtime import Result, Runtime
from ethotag.edge.signals.axes import Axes
from ethotag.edge.signals.samples import Chunk
from ethotag.host.live.mounting_monitor import MountingMonitor

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model

_HISTORY_MARGIN_SAMPLES = 32  # At the model's rate. It exceeds any resampler's look-ahead.
_CLOCK_DRIFT_MARGIN = 0.8  # A device's true rate may differ considerably from its nominal rate.


class _RecentChunk(NamedTuple):
    chunk: Chunk
    last_time_s: float


class LiveClassifier:
    def __init__(self, model: Model, axes: Axes | None = None) -> None:
        """Chunks are in the sensor's axes. `axes` replaces the model's default mapping."""
        self.model, self._axes = model, axes
        self.mounting_monitor = MountingMonitor(model, is_axes_stated=axes is not None)
        self.runtime = Runtime(model, on_windows=self.mounting_monitor.add_windows)
        self._history: deque[_RecentChunk] = deque()  # Only chunks of the current epoch.
        self._next_window_start_s = 0.0

    def push(self, chunk: Chunk) -> list[Result]:
        """Return the results of the windows that `chunk` completes, including the previous epoch's last."""
        spec = self.model.spec
        first_time_s, last_time_s = chunk.clock.get_times_s([0, len(chunk) - 1]).tolist()
        previous_epoch_results = []
        if not self._history or self._history[-1].chunk.epoch != chunk.epoch:
            previous_epoch_results = self.finish_epoch()
            self._next_window_start_s = first_time_s
        results = self.runtime.push(self._axes.remap_chunk(chunk) if self._axes else chunk)
        if results:
            self.mounting_monitor.update_alarm()
            latest = results[-1]
            hop_s = (latest.end_s - latest.start_s) * spec.hop_samples / spec.window_samples
            self._next_window_start_s = latest.start_s + hop_s
        self._history.append(_RecentChunk(chunk, last_time_s))
        history_start_s = last_time_s - 1.5 * spec.window_s - _HISTORY_MARGIN_SAMPLES / spec.rate_hz
        while self._history[0].last_time_s < history_start_s:
            self._history.popleft()
        return previous_epoch_results + results

    def finish_epoch(self) -> list[Result]:
        """Return the results that were waiting for the resampler's look-ahead."""
        self._history.clear()
        return self.runtime.finish()

    def estimate_samples_until_result(self) -> int:
        """Return a lower bound on the samples that complete the next window. They can be pushed together."""
        if not self._history:
            return 1
        chunk, last_time_s = self._history[-1]
        remaining_s = self._next_window_start_s + self.model.spec.window_s - last_time_s
        return max(int(remaining_s * chunk.signal.rate_hz * _CLOCK_DRIFT_MARGIN) - 1, 1)

    def get_unclassified_chunks(self) -> list[Chunk]:
        """Return the samples from the start of the next window, so that another model can continue there."""
        chunks = []
        for chunk, _ in self._history:
            half_period_s = 0.5 / chunk.signal.rate_hz
            start_row = int(chunk.times_s().searchsorted(self._next_window_start_s - half_period_s))
            if start_row < len(chunk):
                chunks.append(chunk.slice_rows(start_row, len(chunk)))
        return chunks
