"""The default query strategy: error-weighted variance reduction, with temporal smoothing.

1. Behaviour occurs in bouts, so each window's probabilities are smoothed with those of its neighbours in
time.
2. A window's priority is the probability that the classifier is wrong, according to the smoothed
probabilities, weighted towards classes with few labels.
3. Windows are selected greedily to minimise the kernel model's priority-weighted posterior variance. The
variance does not depend on labels, so each selection accounts for the earlier ones. This avoids
near-duplicates and outliers.

With no labels all priorities are equal, which gives a diverse first batch.
"""

from copy import copy

import numpy as np
from scipy.linalg import solve_triangular

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.active.pool import NOISE_VARIANCE, LabelledSet, QueryState

_SHORTLIST_SIZE = 600
_SMOOTHING_RADIUS_WINDOWS = 6
_SMOOTHING_DECAY_WINDOWS = 2.5
_LABEL_WEIGHT = 3
_CENTRE_WEIGHT = 0.3
_CENTRE_EXPONENT, _CONTEXT_GAIN = 0.65, 4
_RARITY_EXPONENT = 2
_PRIOR_LABELS = 2


def select_by_default_strategy(state: QueryState, count: int) -> Ints:
    """Return the `count` candidate rows to label next."""
    labelled, priority = state.labelled, np.ones(len(state.labelled.pool))
    if np.count_nonzero(labelled.counts) > 1:
        rarity = (labelled.counts > 0) / (labelled.counts + _PRIOR_LABELS) ** _RARITY_EXPONENT
        priority = (
            _smooth_probabilities_over_time(labelled, state.probabilities) * (1 - state.probabilities)
        ) @ rarity + 1e-30
    ranked, selected = (
        state.select_top(priority[state.candidates], len(state.candidates)),
        np.empty(0, np.int64),
    )
    while len(selected) < count and len(ranked):
        shortlist, part_size = ranked[:_SHORTLIST_SIZE], min(count - len(selected), _SHORTLIST_SIZE // 4)
        part = _select_by_variance_reduction(labelled, shortlist, priority[shortlist], part_size)
        selected, ranked = np.concatenate([selected, shortlist[part]]), np.delete(ranked, part)
        # A large batch is selected in parts. Dummy labels suffice to update the variance between them.
        labelled = copy(labelled)
        labelled.add(shortlist[part], np.zeros(len(part), np.int64))
    return selected


def _smooth_probabilities_over_time(labelled: LabelledSet, probabilities: Floats) -> Floats:
    """Combine each window's `probabilities` with the labels and predictions of its neighbours in time."""
    spans, weights = labelled.pool.spans, np.ones(len(probabilities))
    known_probabilities = probabilities.copy()
    known_probabilities[labelled.rows] = np.eye(labelled.class_count)[labelled.labels]
    weights[labelled.rows] = _LABEL_WEIGHT
    order = np.lexsort((spans.times_s[:, 0], spans.clock))
    window_s = np.median(np.diff(spans.times_s))
    starts, clock = spans.times_s[order, 0] / window_s, spans.clock[order]
    # The last column sums the weights.
    votes = np.column_stack([known_probabilities * weights[:, None], weights])[order].astype(np.float32)
    totals = votes * _CENTRE_WEIGHT
    for step in range(1, _SMOOTHING_RADIUS_WINDOWS + 1):
        distance_windows = np.where(clock[step:] == clock[:-step], starts[step:] - starts[:-step], np.inf)
        decay = np.exp(-distance_windows / _SMOOTHING_DECAY_WINDOWS).astype(np.float32)[:, None]
        totals[step:] += decay * votes[:-step]
        totals[:-step] += decay * votes[step:]
    context = np.empty_like(probabilities)
    context[order] = totals[:, :-1] / totals[:, -1:]
    smoothed = (probabilities + 0.01) ** _CENTRE_EXPONENT * np.exp(_CONTEXT_GAIN * context)
    return np.asarray(smoothed / smoothed.sum(axis=1, keepdims=True))


def _select_by_variance_reduction(
    labelled: LabelledSet, rows: Ints, priority: Floats, count: int
) -> list[int]:
    """Greedily select `count` indices into `rows` that most reduce the priority-weighted variance."""
    mapped = labelled.pool.kernel_features[rows]
    whitened = solve_triangular(labelled.ridge_factor, mapped.T, lower=True, check_finite=False)
    covariance = NOISE_VARIANCE * (whitened.T @ whitened)
    weights = (priority / priority.max()).astype(np.float32)
    selected: list[int] = []
    for _ in range(min(count, len(rows))):
        variance = covariance.diagonal() + NOISE_VARIANCE
        gains = covariance**2 @ weights / variance
        gains[selected] = -1
        best = int(gains.argmax())
        selected.append(best)
        covariance -= np.outer(covariance[best], covariance[best] / variance[best])
    return selected
