"""Downsampling with an integer polyphase FIR filter (a Kaiser-windowed sinc)."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import INT16_MAX, INT16_MIN, Floats
from ethotag.edge.system.arithmetic import ceil_div
from ethotag.edge.system.threads import MAX_SINGLE_THREAD_MATMUL_SIZE

# AX3 loggers deviate up to 2% from their nominal rate, so a model must tolerate this much in any case.
RATE_TOLERANCE = 0.03
MAX_RATIO = 1024
TAP_BITS = 20
# The radius is in output samples. The passband ends at 0.35 of the output rate; attenuation is 50 dB at 0.55.
_RADIUS, _CUTOFF, _KAISER_BETA = 8, 0.45, 5.0
_BLOCK_SAMPLES = 1 << 17


class Resampler:
    """Produces `up` samples for every `down` source rows. Output j is at source row ``j * down / up``.

    It is the dot product of ``taps[j % up]`` with the source rows within `radius` of that row, divided by
    ``2**TAP_BITS`` and rounded. Each row of taps sums to exactly that divisor, so the DC gain is exactly 1.
    """

    def __init__(self, up: int, down: int) -> None:
        self.up, self.down = up, down
        self.radius = 0 if up == down else math.ceil(_RADIUS * down / up)
        fractions = np.arange(up) * down % up / up
        distance = (np.arange(-self.radius, self.radius + 1) - fractions[:, None]) * up / down
        kaiser_window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(1 - (distance / _RADIUS) ** 2, 0)))
        impulse_response = np.sinc(2 * _CUTOFF * distance) * kaiser_window * (np.abs(distance) <= _RADIUS)
        self.taps = np.rint(
            impulse_response / impulse_response.sum(axis=1, keepdims=True) * 2**TAP_BITS
        ).astype(np.int64)
        self.taps[:, self.radius] += 2**TAP_BITS - self.taps.sum(axis=1)

        # The same filter as matrices from `_stride` source rows to a group of outputs, for BLAS.
        cycles = math.ceil(16 / up)
        self._stride, self._group_size = cycles * down, cycles * up
        last_row = (self._group_size - 1) * down // up + 2 * self.radius
        matrix = np.zeros(((last_row // self._stride + 1) * self._stride, self._group_size))
        for output in range(self._group_size):
            first = output * down // up
            matrix[first : first + 2 * self.radius + 1, output] = self.taps[output % up] / 2**TAP_BITS
        self._matrices: Floats = matrix.reshape(-1, self._stride, self._group_size)

    def apply(self, source: NDArray[np.int16], source_start: int, start: int, stop: int) -> NDArray[np.int16]:
        """Return outputs `start` to `stop`, given ``[channels, rows]`` that begin at row `source_start`.

        `source` is extended at both ends by repeating its edge values.
        """
        if self.up == self.down:
            return source[:, start - source_start : stop - source_start]
        first_group = start // self._group_size
        group_count = max(ceil_div(stop, self._group_size) - first_group, 1)
        height = min(max(MAX_SINGLE_THREAD_MATMUL_SIZE // self._matrices[0].size, 1), group_count)
        result = np.empty((len(source), ceil_div(group_count, height), height, self._group_size), np.int16)
        step = max(_BLOCK_SAMPLES // (height * self._stride), 1)
        for channel, output_blocks in zip(source, result, strict=True):
            for offset in range(0, len(output_blocks), step):
                first_row = (first_group + offset * height) * self._stride - self.radius - source_start
                self._filter_channel(channel, first_row, output_blocks[offset : offset + step])
        skipped = first_group * self._group_size
        return result.reshape(len(source), -1)[:, start - skipped : stop - skipped]

    def _filter_channel(
        self, channel: NDArray[np.int16], first_row: int, output_blocks: NDArray[np.int16]
    ) -> None:
        """Fill ``[products, height, group]`` with consecutive outputs."""
        group_count = output_blocks.size // self._group_size
        rows = np.empty((group_count + len(self._matrices) - 1) * self._stride)
        available = channel[max(first_row, 0) : max(first_row + len(rows), 0)]
        padding = max(-first_row, 0)
        rows[:padding], rows[padding + len(available) :] = channel[0], channel[-1]
        rows[padding : padding + len(available)] = available
        strides = rows.reshape(-1, self._stride)
        # Every product and partial sum is a multiple of 2**-20 below 2**17, so float64 is exact in any order.
        total: Any = 0.5
        for shift, matrix in enumerate(self._matrices):
            product = (
                strides[shift : shift + group_count].reshape(len(output_blocks), -1, self._stride) @ matrix
            )
            total = np.add(product, total, out=product)
        output_blocks[:] = np.floor(total, out=total).clip(INT16_MIN, INT16_MAX, out=total)


@lru_cache(maxsize=32)
def get_resampler(source_hz: float, target_hz: float) -> Resampler:
    """Return the filter between two nominal rates. Within `RATE_TOLERANCE` it is the identity."""
    ratio = source_hz / target_hz
    rates = f"the data is at {source_hz:.6g} Hz and the windows need {target_hz:.6g} Hz"
    if abs(ratio - 1) <= RATE_TOLERANCE + 1e-9:
        return Resampler(1, 1)
    if ratio < 1:
        raise EthotagError(
            f"{rates}, and upsampling is not supported",
            f"Train with `model_rate_hz={source_hz:.6g}` or less",
            code=ErrorCode.INCOMPATIBLE_SIGNAL,
        )
    if ratio > MAX_RATIO:
        raise EthotagError(
            f"{rates}, a ratio above the limit of {MAX_RATIO}",
            "Check both rates",
            code=ErrorCode.INCOMPATIBLE_SIGNAL,
        )
    fraction = Fraction(ratio).limit_denominator(32 if ratio < 32 else 1)
    return Resampler(fraction.denominator, fraction.numerator)
