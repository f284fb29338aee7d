"""Axis mappings: parsing, formatting, composition, and their application to chunks and windows."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations, product

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, GYRO, INT16_MAX, Chunk, Signal

AUTO_AXES = "auto"


@dataclass(frozen=True)
class Axes:
    """An axis mapping. Output axis i is ``signs[i]`` times sensor axis ``order[i]``."""

    order: tuple[int, ...] = (0, 1, 2)
    signs: tuple[int, ...] = (1, 1, 1)

    @classmethod
    def parse(cls, value: object) -> Axes:
        """Parse ``"y,-x,z"`` or a list of three names: the signed sensor axes that become x, y and z."""
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if is_auto_axes(text):
            raise EthotagError(
                "axes cannot be auto here, because detection needs a recording and a model",
                "Give the axes that `ethotag orient` prints for a recording of this sensor",
                code=ErrorCode.INVALID_VALUE,
            )
        tokens = re.split(r"[,\s]+", text.lower().strip())
        matches = [re.fullmatch(r"(?P<sign>[-+]?)a?(?P<axis>[xyz])", token) for token in tokens]
        order = tuple("xyz".index(match["axis"]) for match in matches if match)
        if len(tokens) != 3 or sorted(order) != [0, 1, 2]:
            cause = f"{text[:40]!r} does not name x, y and z once each"
            raise EthotagError(cause, 'Write it like "y,-x,z"', code=ErrorCode.INVALID_VALUE)
        return cls(order, tuple(-1 if match["sign"] == "-" else 1 for match in matches if match))

    def __str__(self) -> str:
        return ",".join(
            "-" * (sign < 0) + "xyz"[axis] for axis, sign in zip(self.order, self.signs, strict=True)
        )

    @property
    def determinant(self) -> int:
        """1 for a rotation, and -1 for a reflection."""
        inversion_count = sum(left > right for left, right in combinations(self.order, 2))
        return math.prod(self.signs) * (-1 if inversion_count % 2 else 1)

    def compose_after(self, first: Axes) -> Axes:
        """Return the mapping that applies `first` and then this one."""
        return Axes(
            tuple(first.order[axis] for axis in self.order),
            tuple(sign * first.signs[axis] for axis, sign in zip(self.order, self.signs, strict=True)),
        )

    def compute_inverse(self) -> Axes:
        order = tuple(self.order.index(axis) for axis in range(3))
        return Axes(order, tuple(self.signs[axis] for axis in order))

    def map_channels(self, channels: Sequence[str]) -> tuple[list[int], list[int]]:
        """Return, for each of `channels`, the index of its source in `channels` and its sign."""
        columns, signs = [], []
        for channel in channels:
            sensor_channels = ACCELERATION if channel in ACCELERATION else GYRO
            axis = sensor_channels.index(channel)
            source_channel = sensor_channels[self.order[axis]]
            if source_channel not in channels:
                raise EthotagError(
                    f"axes {self} requires the channel {source_channel}, but there is only"
                    f" {','.join(channels)}",
                    "Correct axes or the channels",
                    code=ErrorCode.MISSING_COLUMN,
                )
            columns.append(channels.index(source_channel))
            # Angular rate is a pseudovector, so a reflection reverses it.
            signs.append(self.signs[axis] * (self.determinant if sensor_channels is GYRO else 1))
        return columns, signs

    def remap_signal(self, signal: Signal) -> Signal:
        """Return the remapped signal. Signs go into the scales, so that no count can overflow."""
        columns, signs = self.map_channels(signal.channels)
        scales = (signal.units_per_count[column] * sign for column, sign in zip(columns, signs, strict=True))
        return replace(signal, units_per_count=tuple(scales), is_remapped=True)

    def remap_chunk(self, chunk: Chunk) -> Chunk:
        counts = chunk.counts[:, self.map_channels(chunk.signal.channels)[0]]
        return replace(chunk, signal=self.remap_signal(chunk.signal), counts=counts)

    def remap_windows(self, windows: NDArray[np.int16], channels: Sequence[str]) -> NDArray[np.int16]:
        """Remap ``[..., channels]`` kernel counts. The negation of -32768 saturates."""
        columns, signs = self.map_channels(channels)
        return np.minimum(windows[..., columns] * np.array(signs, np.int32), INT16_MAX).astype(np.int16)


def is_auto_axes(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == AUTO_AXES


IDENTITY_AXES = Axes()
_ALL_MAPPINGS = (
    Axes(order, signs) for order in permutations(range(3)) for signs in product((1, -1), repeat=3)
)
# The 24 rotations of a cube. The identity is first.
ROTATIONS = tuple(axes for axes in _ALL_MAPPINGS if axes.determinant == 1)
