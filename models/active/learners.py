"""Fits the classifiers that active learning retrains in each round."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cho_solve
from scipy.special import softmax

from ethotag.edge.signals.samples import Floats
from ethotag.models.active.pool import LabelledSet, Pool
from ethotag.models.classifiers.boosting import fit_boosted_trees
from ethotag.models.registry import DEFAULT_CLASSIFIER, KERNEL_RIDGE

Predictor = Callable[[Pool], Floats]
"""Returns ``[windows, classes]`` probabilities, with 0 for classes that have no label yet."""

_SOFTMAX_GAIN = 8


def fit_learner(classifier: Any, labelled: LabelledSet) -> Predictor:
    """Fit `classifier`, a name in `LEARNERS` or a scikit-learn estimator, to at least one label."""
    if classifier == KERNEL_RIDGE:
        return _fit_kernel_ridge(labelled)
    # Sort the rows, so that the model does not depend on the order of labelling.
    order = np.argsort(labelled.rows)
    values, labels = labelled.pool.values[labelled.rows[order]], labelled.labels[order]
    if classifier == DEFAULT_CLASSIFIER:
        clock_groups = np.unique(labelled.pool.spans.clock[labelled.rows[order]], return_inverse=True)[1]
        trees, link = fit_boosted_trees(
            values[None], labels, labelled.class_count, labelled.pool.seed, groups=clock_groups
        )
        return lambda pool: np.asarray(softmax(trees.compute_scores(pool.values) / link.scale, axis=1))
    from ethotag.models.classifiers.sklearn_estimators import (
        fit_estimator,
        make_estimator,
        predict_probabilities,
    )

    estimator = fit_estimator(make_estimator(classifier, labelled.pool.seed), values, labels)
    return lambda pool: predict_probabilities(estimator, pool.values, labelled.class_count)


def _fit_kernel_ridge(labelled: LabelledSet) -> Predictor:
    """Fit kernel ridge regression to one-hot targets. A softmax converts its outputs to probabilities."""
    targets = np.eye(labelled.class_count, dtype=np.float32)[labelled.labels]
    projected_targets = labelled.pool.kernel_features[labelled.rows].T @ targets
    weights = _SOFTMAX_GAIN * cho_solve((labelled.ridge_factor, True), projected_targets, check_finite=False)
    unseen_class_mask = np.where(labelled.counts, 0, -np.inf)
    return lambda pool: np.asarray(softmax(pool.kernel_features @ weights + unseen_class_mask, axis=1))
