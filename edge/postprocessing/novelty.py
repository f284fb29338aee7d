"""Novelty: the integer distance of a window's features from the training data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ethotag.edge.features.definition import CLASSIFIER_INPUT_MAX
from ethotag.edge.features.statistics import ONE
from ethotag.edge.model_format.postprocessing import NoveltyDetector
from ethotag.edge.signals.samples import Floats
from ethotag.edge.system.threads import MAX_SINGLE_THREAD_MATMUL_SIZE

# A component of the unit vector `up` is offset by ONE and shifted, which gives 0 to 64.
UP_OFFSET, UP_SHIFT_BITS = ONE, 7
_NOVELTY_DECIMALS = 4


def compute_log(values: NDArray[Any]) -> NDArray[np.int32]:
    """Return about ``16 * log2(values + 1)``, from 0 to 384: the exponent and the next 4 mantissa bits."""
    exact_floats = (values.clip(0, CLASSIFIER_INPUT_MAX) + 1).astype(np.float32)
    return np.asarray((exact_floats.view(np.int32) >> 19) - (127 << 4))


def compute_novelty_inputs(
    values: NDArray[Any], names: Sequence[str], log_features: Sequence[str], up_features: Sequence[str]
) -> NDArray[np.int32]:
    """Return ``[..., inputs]`` from the ``[..., features]`` array `values`, whose columns have `names`."""
    logs = compute_log(values[..., [names.index(name) for name in log_features]])
    up = values[..., [names.index(name) for name in up_features]].clip(-UP_OFFSET, UP_OFFSET)
    return np.concatenate([logs, (up.astype(np.int32) + UP_OFFSET) >> UP_SHIFT_BITS], axis=-1)


def compute_centre_distances(inputs: NDArray[Any], centres: ArrayLike, weights: ArrayLike) -> Floats:
    """Return ``sum(weights * (inputs - centres) ** 2)`` as ``[N, centres]``. It is exact for integers."""
    points, centres, weights = (np.asarray(array, np.float64) for array in (inputs, centres, weights))
    weighted_centres = weights * centres
    return np.asarray(
        (points * points) @ weights.T
        - points @ (2 * weighted_centres).T
        + (weighted_centres * centres).sum(axis=1)
    )


def compute_novelty_distances(
    detector: NoveltyDetector, values: NDArray[Any], names: Sequence[str]
) -> NDArray[np.int32]:
    """Return the distance of each row of `values`. A window is unknown above `detector.threshold`."""
    inputs = compute_novelty_inputs(values, names, detector.log_features, detector.up_features)
    centres, weights = np.array([detector.centres, detector.weights], np.float64)
    distances, block_rows = np.empty(len(inputs)), max(MAX_SINGLE_THREAD_MATMUL_SIZE // centres.size, 1)
    for first_row in range(0, len(inputs), block_rows):
        rows = slice(first_row, first_row + block_rows)
        distances[rows] = compute_centre_distances(inputs[rows], centres, weights).min(axis=1)
    low, high = np.array(detector.input_ranges, np.int32).T
    is_out_of_range = ((inputs < low) | (inputs > high)).any(axis=1)
    return np.asarray(distances + is_out_of_range * (detector.threshold + 1), np.int32)


def round_up_novelty(novelty: ArrayLike) -> Floats:
    """Round `novelty` up to 4 decimals for output, so that a value above 1 stays above 1."""
    return np.asarray(np.ceil(np.asarray(novelty) * 10**_NOVELTY_DECIMALS) / 10**_NOVELTY_DECIMALS)
