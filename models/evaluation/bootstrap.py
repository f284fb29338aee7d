"""Confidence intervals of metrics, from a bootstrap that resamples whole animals."""

from collections.abc import Sequence

import numpy as np

from ethotag.edge.signals.samples import Ints
from ethotag.models.evaluation.metrics import (
    CLASS_METRICS,
    MAIN_METRICS,
    Scores,
    compute_accuracies,
    compute_f1_scores,
    compute_kappas,
)

_INTERVAL_QUANTILES = (0.025, 0.975)
_MIN_BOOTSTRAP_ANIMALS = 3
_BOOTSTRAP_RESAMPLES = 2000


def _resample_animals(animal_scores: Sequence[Scores]) -> tuple[Ints, Ints]:
    """Return the pooled confusion matrix and true class counts of each bootstrap resample of the animals."""
    animal_count = len(animal_scores)
    probabilities = np.full(animal_count, 1 / animal_count)
    draw_counts = np.random.default_rng(0).multinomial(animal_count, probabilities, _BOOTSTRAP_RESAMPLES)
    counts = np.stack(
        [np.column_stack([scores.confusion, scores.unknown_by_class]) for scores in animal_scores]
    )
    resampled = np.tensordot(draw_counts.astype(float), counts, 1).astype(np.int64)
    return resampled[..., :-1], resampled.sum(axis=2)


def bootstrap_intervals(animal_scores: Sequence[Scores]) -> dict[str, list[float]] | None:
    """Return 95% intervals of the pooled `MAIN_METRICS` by a cluster bootstrap, or None for too few animals.

    A resample without a window of a class omits it from macro-F1.
    """
    if len(animal_scores) < _MIN_BOOTSTRAP_ANIMALS:
        return None
    is_predicted = np.any([scores.confusion.any(axis=0) for scores in animal_scores], axis=0)
    is_only_predicted = is_predicted & ~np.any([scores.has_support for scores in animal_scores], axis=0)
    confusions, true_counts = _resample_animals(animal_scores)
    metrics = (
        compute_accuracies(confusions, true_counts),
        compute_f1_scores(confusions, true_counts).mean(axis=1, where=(true_counts > 0) | is_only_predicted),
        compute_kappas(confusions, true_counts),
    )
    return dict(zip(MAIN_METRICS, np.quantile(metrics, _INTERVAL_QUANTILES, axis=1).T.tolist(), strict=True))


def bootstrap_class_intervals(animal_scores: Sequence[Scores]) -> dict[str, dict[str, list[float]]]:
    """Return 95% intervals of `CLASS_METRICS` by class, over the resamples that have the class.

    A class that too few animals show has no entry, because its resamples would hardly vary.
    """
    confusions, true = _resample_animals(animal_scores)
    correct, predicted = confusions.diagonal(axis1=1, axis2=2), confusions.sum(axis=1)
    negative = true.sum(axis=1, keepdims=True) - true
    numerators = correct, negative - predicted + correct, correct, 2 * correct
    denominators = true, negative, predicted, true + predicted
    animal_counts = np.sum([scores.has_support for scores in animal_scores], axis=0)
    intervals: dict[str, dict[str, list[float]]] = {}
    for label in np.flatnonzero(animal_counts >= _MIN_BOOTSTRAP_ANIMALS):
        by_metric = intervals[animal_scores[0].classes[label]] = {}
        for metric, numerator, denominator in zip(CLASS_METRICS, numerators, denominators, strict=True):
            is_defined = (true[:, label] > 0) & (denominator[:, label] > 0)
            if is_defined.any():
                ratios = numerator[is_defined, label] / denominator[is_defined, label]
                by_metric[metric] = np.quantile(ratios, _INTERVAL_QUANTILES).tolist()
    return intervals
