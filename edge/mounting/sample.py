"""An evenly spaced sample of a window sequence of unknown length, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.windowing import Windows, WindowSpec
from ethotag.edge.system.arithmetic import ceil_div

_MIN_CAPACITY, _MAX_CAPACITY = 32, 512
_MAX_SAMPLE_ROWS = 1 << 18


@dataclass
class WindowSample:
    """`windows` has every `stride`-th of the `source_count` windows that were added."""

    windows: NDArray[np.int16]
    stride: int = 1
    source_count: int = 0

    @classmethod
    def from_spec(cls, spec: WindowSpec) -> WindowSample:
        return cls(np.empty((0, spec.window_samples, len(spec.channels)), np.int16))

    def get_duration_s(self, spec: WindowSpec) -> float:
        return self.source_count * spec.hop_samples / spec.rate_hz

    def add_windows(self, windows: NDArray[np.int16]) -> None:
        self.add_sample(WindowSample(windows, 1, len(windows)))

    def add_sample(self, other: WindowSample) -> None:
        """Append the sequence that `other` represents, and double `stride` until the result fits."""
        capacity = min(max(_MAX_SAMPLE_ROWS // self.windows.shape[1], _MIN_CAPACITY), _MAX_CAPACITY)
        first_index = self.source_count
        self.source_count += other.source_count
        while ceil_div(self.source_count, self.stride) > capacity or self.stride < other.stride:
            self.windows, self.stride = self.windows[::2], 2 * self.stride
        indices = np.arange(-first_index % self.stride, other.source_count, self.stride) // other.stride
        if len(indices):
            self.windows = np.concatenate([self.windows, other.windows[indices]])

    def collect_batches(self, batches: Iterable[Windows]) -> Iterator[Windows]:
        """Yield `batches` unchanged, and add each to the sample."""
        for batch in batches:
            self.add_windows(batch.samples)
            yield batch
