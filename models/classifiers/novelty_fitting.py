"""Fits the novelty detector: k-means centres with diagonal weights, and a threshold from held-out animals."""

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.model_format.postprocessing import (
    MAX_NOVELTY_INPUT,
    MAX_NOVELTY_THRESHOLD,
    MAX_NOVELTY_WEIGHT,
    NoveltyDetector,
)
from ethotag.edge.postprocessing.novelty import compute_centre_distances, compute_novelty_inputs
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.data.feature_matrix import FeatureMatrix

_LOG_FEATURES = (
    *("am_mean", "a_jerk_mean", "a_sd", "ax_sd", "ay_sd", "az_sd", "av_sd", "am_sd", "a_jerk_p25"),
    *("a_jerk_p90", "a_octave1", "a_octave3", "a_roughness", "a_octave1_slope", "a_octave2_slope"),
    *("a_octave3_slope", "a_jerk_evenness", "a_steadiness", "av_sd_share", "g_sd", "g_jerk_mean"),
)
_UP_FEATURES = ("up_x", "up_y", "up_z")
_CENTRE_COUNT, _SAMPLE_ROWS, _ITERATION_COUNT = 16, 2048, 8
_TRANSITION_SAMPLE_ROWS = 256
# A weight is this divided by the variance. Variances are shrunk to the pooled one, and have a floor.
_WEIGHT_SCALE, _SHRINKAGE_ROWS, _VARIANCE_FLOOR, _INITIAL_VARIANCE_FLOOR = 1024, 8, 4, 64
_INNER_FOLD_COUNT = 3
_TAIL_QUANTILE, _THRESHOLD_FACTOR = 0.001, 2
# Range limits, in the logarithm's counts.
_OCTAVE, _MAGNITUDE_MARGIN, _JERK_MARGIN = 16, 5, 48


def _fit_centres(
    inputs: NDArray[np.int32], transition_inputs: NDArray[np.int32], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return whole-number centres and weights for a random sample of both ``[..., inputs]`` arrays."""
    points = rng.choice(inputs.reshape(-1, inputs.shape[-1]), _SAMPLE_ROWS).astype(float)
    if len(transition_inputs):
        rows = rng.choice(_SAMPLE_ROWS, _TRANSITION_SAMPLE_ROWS, replace=False)
        points[rows] = rng.choice(transition_inputs, len(rows))
    centres = points[:_CENTRE_COUNT]
    weights = np.tile(1 / (points.var(axis=0) + _INITIAL_VARIANCE_FLOOR), (_CENTRE_COUNT, 1))
    for _ in range(_ITERATION_COUNT):
        membership = np.eye(_CENTRE_COUNT)[
            compute_centre_distances(points, centres, weights).argmin(axis=1)
        ].T
        counts = membership.sum(axis=1, keepdims=True)
        centres = np.where(counts, membership @ points / np.maximum(counts, 1), centres)
    squares = membership @ (points * points) - counts * centres**2
    pooled_variances = squares.sum(axis=0) / len(points)
    variances = (squares + _SHRINKAGE_ROWS * pooled_variances) / (counts + _SHRINKAGE_ROWS) + _VARIANCE_FLOOR
    return np.rint(centres), np.rint(_WEIGHT_SCALE / variances).clip(1, MAX_NOVELTY_WEIGHT)


def _choose_threshold(
    inputs: NDArray[np.int32],
    transition_inputs: NDArray[np.int32],
    source_rows: Ints,
    animal_indices: Ints,
    rng: np.random.Generator,
) -> int:
    """Return twice the 99.9% quantile of held-out distances. One animal is split into thirds by time."""
    folds = np.unique(animal_indices, return_inverse=True)[1] % _INNER_FOLD_COUNT
    if not folds.any():
        folds = np.arange(len(folds)) * _INNER_FOLD_COUNT // len(folds)
    if not folds.any():
        return MAX_NOVELTY_THRESHOLD
    distances = []
    for fold in np.unique(folds):
        is_training = folds != fold
        centres, weights = _fit_centres(
            inputs[:, is_training], transition_inputs[is_training[source_rows].all(axis=1)], rng
        )
        distances.append(compute_centre_distances(inputs[0, ~is_training], centres, weights))
    quantile = np.quantile(np.concatenate(distances).min(axis=1), 1 - _TAIL_QUANTILE)
    return int(np.clip(quantile * _THRESHOLD_FACTOR, 1, MAX_NOVELTY_THRESHOLD))


def _choose_input_range(name: str, values: NDArray[np.int32]) -> tuple[int, int]:
    """Limit the mean magnitude, against a scale error, and the mean jerk, against a stuck sensor."""
    low, median, high = np.quantile(values, [_TAIL_QUANTILE, 0.5, 1 - _TAIL_QUANTILE]).astype(int).tolist()
    match name:
        case "am_mean":
            low = min(median - _OCTAVE, low - _MAGNITUDE_MARGIN)
            high = max(median + _OCTAVE, high + _MAGNITUDE_MARGIN)
        case "a_jerk_mean":
            low, high = low - _JERK_MARGIN, MAX_NOVELTY_INPUT
        case _:
            low, high = 0, MAX_NOVELTY_INPUT
    return max(low, 0), min(high, MAX_NOVELTY_INPUT)


def fit_novelty_detector(matrix: FeatureMatrix, seed: int) -> NoveltyDetector | None:
    """Fit to the original, augmented and transition windows of `matrix`, which has ``motion`` features.

    Inputs that `matrix` lacks, as for short windows or without a gyro, are skipped. If none is left, the
    result is None.
    """
    names, transitions = matrix.feature_names, matrix.transitions
    assert transitions is not None
    log_features, up_features = (
        [name for name in candidates if name in names] for candidates in (_LOG_FEATURES, _UP_FEATURES)
    )
    if not log_features:
        return None
    rng = np.random.default_rng(seed)
    inputs, transition_inputs = (
        compute_novelty_inputs(values, names, log_features, up_features)
        for values in (matrix.augmented_values, transitions.values)
    )
    threshold = _choose_threshold(
        inputs, transition_inputs, transitions.source_rows, matrix.animal_indices, rng
    )
    centres, weights = _fit_centres(inputs, transition_inputs, rng)
    return NoveltyDetector(
        log_features=log_features,
        up_features=up_features,
        centres=centres.astype(int).tolist(),
        weights=weights.astype(int).tolist(),
        input_ranges=list(map(_choose_input_range, log_features + up_features, inputs[0].T, strict=True)),
        threshold=threshold,
    )
