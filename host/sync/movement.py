"""Summarises a recording as posture and activity features, up to five times a second."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from ethotag.edge.signals.samples import ACCELERATION, Chunk, Ints

type Float32Array = NDArray[np.float32]

_MIN_STEP_S = 0.2
_SMOOTHING_STEPS = 3
# Slower changes are removed: they correlate by chance, and hardly constrain the shift.
_TREND_WINDOW_S = 60
# A longer gap starts a new segment, so that a clock jump of years costs no memory.
_MAX_GAP_S = 3600
_NOISE_VARIANCE_G2 = 1e-4
_BLOCK_STEPS = 1 << 16

# The rows of the table of per-step sums. `_convert_sums_to_features` reuses them in place.
_AXIS_ROWS = slice(0, 3)
_SQUARE_ROWS = slice(3, 6)
_SQUARED_JERK_ROW = 6
_POWER_ROWS = slice(3, 7)  # The squares and the squared jerk.
_COUNT_ROW = 7
_STANDARD_DEVIATION_ROW = _COUNT_ROW
_ROW_COUNT = 8


@dataclass(frozen=True)
class MotionSummary:
    """One segment of a recording, in steps of `step_s` from `start_s`."""

    start_s: float
    step_s: float
    features: Float32Array
    """``[features, steps]``, detrended and whitened. 0 where samples are missing."""
    activity_g: Float32Array
    """The standard deviation of the acceleration, for plots. NaN where samples are missing."""

    def find_steps(self, start_s: float, end_s: float) -> slice:
        """Return the steps from `start_s` to `end_s`, clipped to this segment."""
        steps = (np.array([start_s, end_s]) - self.start_s) / self.step_s
        return slice(*steps.clip(0, len(self.activity_g)).round().astype(int).tolist())


def remove_trend(values: Float32Array, step_s: float) -> Float32Array:
    """Subtract a moving average along the last axis. Labels get the same filter, to stay comparable."""
    window_steps = max(round(_TREND_WINDOW_S / step_s), 15)
    return np.asarray(values - uniform_filter1d(values, window_steps, mode="nearest"))


def iter_motion_summaries(chunks: Iterable[Chunk], rate_hz: float) -> Iterator[MotionSummary]:
    """Yield a summary for each segment of `chunks` that has one epoch and no gap over `_MAX_GAP_S`."""
    step_s = max(_MIN_STEP_S, 1 / rate_hz)
    batches: list[tuple[int, Float32Array]] = []
    last_epoch = last_step = 0
    for chunk in chunks:
        chunk_steps, chunk_sums = _sum_by_step(chunk, step_s)
        gap_indices = np.flatnonzero(np.diff(chunk_steps) * step_s > _MAX_GAP_S) + 1
        for steps, sums in zip(
            np.split(chunk_steps, gap_indices), np.split(chunk_sums, gap_indices, axis=1), strict=True
        ):
            if batches and (chunk.epoch != last_epoch or (steps[0] - last_step) * step_s > _MAX_GAP_S):
                yield _consume_batches(batches, step_s)
            dense_sums = np.zeros((_ROW_COUNT, steps[-1] - steps[0] + 1), np.float32)
            dense_sums[:, steps - steps[0]] = sums
            batches.append((int(steps[0]), dense_sums))
            last_epoch, last_step = chunk.epoch, steps[-1]
    if batches:
        yield _consume_batches(batches, step_s)


def _sum_by_step(chunk: Chunk, step_s: float) -> tuple[Ints, Float32Array]:
    """Return the steps that have samples, and the table of sums with one column for each."""
    steps = np.floor(chunk.times_s() / step_s + 1e-4).astype(np.int64)
    start_rows = np.flatnonzero(np.diff(steps, prepend=steps[0] - 1))
    terms = np.zeros((_COUNT_ROW, len(chunk)), np.float32)
    for axis, column in enumerate(chunk.signal.find_columns(ACCELERATION)):
        terms[axis] = chunk.counts[:, column] * np.float32(chunk.signal.units_per_count[column])
    np.square(terms[_AXIS_ROWS], out=terms[_SQUARE_ROWS])
    terms[_SQUARED_JERK_ROW, 1:] = np.square(np.diff(terms[_AXIS_ROWS])).sum(axis=0)
    sample_counts = np.diff(start_rows, append=len(chunk)).astype(np.float32)
    return steps[start_rows], np.vstack([np.add.reduceat(terms, start_rows, axis=1), sample_counts])


def _consume_batches(batches: list[tuple[int, Float32Array]], step_s: float) -> MotionSummary:
    """Summarise and empty `batches`. It works in place, because a week has three million steps."""
    first_step = batches[0][0]
    step_count = batches[-1][0] + batches[-1][1].shape[1] - first_step
    table = np.zeros((_ROW_COUNT, step_count), np.float32)
    while batches:
        start_step, sums = batches.pop()
        start_column = start_step - first_step
        table[:, start_column : start_column + sums.shape[1]] += sums
    for row in table:
        row[:] = uniform_filter1d(row, _SMOOTHING_STEPS, mode="nearest")
    has_samples = table[_COUNT_ROW] > 0.1
    blocks = np.array_split(table, math.ceil(step_count / _BLOCK_STEPS), axis=1)
    for block in blocks:
        _convert_sums_to_features(block)
    activity_g = np.where(has_samples, table[_STANDARD_DEVIATION_ROW], np.nan)
    # Forward-fill gaps before detrending, or the edge of a gap would look like a change of behaviour.
    fill_indices = np.maximum.accumulate(np.where(has_samples, np.arange(step_count), 0))
    for row in table:
        row[:] = remove_trend(row[fill_indices], step_s) * has_samples
        row[:] = np.arcsinh(row / max(row.std(), 1e-3))  # Compresses outliers, so that they do not dominate.
    variances, eigenvectors = np.linalg.eigh(table @ table.T / np.count_nonzero(has_samples))
    whitening = (eigenvectors / np.sqrt(variances.clip(0) + 0.05 * variances.mean() + 1e-3)).T
    for block in blocks:
        block[:] = whitening @ block
    return MotionSummary(first_step * step_s, step_s, table, activity_g)


def _convert_sums_to_features(table: Float32Array) -> None:
    """Replace the sums with the gravity direction, log variances, log jerk power and standard deviation."""
    table[:_COUNT_ROW] /= table[_COUNT_ROW].clip(0.1)
    means, variances, powers = table[_AXIS_ROWS], table[_SQUARE_ROWS], table[_POWER_ROWS]
    variances -= np.square(means)
    powers.clip(0, out=powers)
    table[_STANDARD_DEVIATION_ROW] = np.sqrt(variances.sum(axis=0))
    np.log(powers + _NOISE_VARIANCE_G2, out=powers)
    means /= np.linalg.norm(means, axis=0).clip(0.1)
