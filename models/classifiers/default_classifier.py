"""The default classifier: boosted trees, a class prior, a decoder, and the rules for the label unknown.

Every parameter is derived from the trainer's rows alone. See docs/default-model.md.
"""

import re
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ethotag.edge.model_format.postprocessing import Decoder, Postprocessing
from ethotag.edge.signals.samples import Ints
from ethotag.models.classifiers.base import FittedTrees
from ethotag.models.classifiers.boosting import fit_boosted_trees
from ethotag.models.classifiers.novelty_fitting import fit_novelty_detector
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.classifiers.tree_growth import COUNTS_PER_NAT
from ethotag.models.data.feature_matrix import FeatureMatrix
from ethotag.models.data.sequences import choose_history_windows, find_run_starts
from ethotag.models.recipe import Recipe

# These gyro features of `motion` cost flash and did not improve accuracy.
_EXCLUDED_FEATURES = re.compile(
    r"^gv_|^gm_|_gm_corr|^g_jerk_(p|even|median)|^g._(plus|minus)_|^g._g._(slow_loop|in_step)|^g._crossings"
)
_PRIOR_EXPONENT = 0.4
_PENALTY_PER_LOG_RUN, _MAX_PENALTY_NATS = 1.5, 2


def _compute_prior_scores(matrix: FeatureMatrix, run_length: float) -> Ints:
    """Return each class's log prior. It is divided by `run_length`, because the decoder sums it."""
    counts = np.bincount(matrix.labels, minlength=matrix.class_count).clip(1)
    prior_nats = _PRIOR_EXPONENT / run_length * np.log(counts / len(matrix))
    return np.asarray(np.rint(prior_nats * COUNTS_PER_NAT), np.int64)


def fit_default_classifier(trainer: ClassifierTrainer, recipe: Recipe) -> FittedTrees:
    """Fit the default classifier. This is the fit function of its `ClassifierKind`."""
    matrix = trainer.matrix
    sequences, names = matrix.sequences, matrix.feature_names
    assert sequences is not None
    columns = np.flatnonzero(
        [not (recipe.uses_motion_features and _EXCLUDED_FEATURES.search(name)) for name in names]
    )
    values = matrix.augmented_values
    trees, link = fit_boosted_trees(
        values[:, :, columns] if len(columns) < len(names) else values,
        matrix.labels,
        matrix.class_count,
        trainer.seed,
        groups=matrix.animal_indices,
    )

    # Overlapping windows repeat their evidence, so runs are measured in window lengths.
    overlap = sequences.spec.window_samples / sequences.spec.hop_samples
    run_count = np.count_nonzero(find_run_starts(sequences.positions, matrix.labels))
    run_length = max(len(matrix) / run_count / overlap, 1)
    history_windows = choose_history_windows(sequences.spec)
    penalty_nats = min(_PENALTY_PER_LOG_RUN * np.log(run_length), _MAX_PENALTY_NATS)
    decoder = Decoder(round(penalty_nats * min(overlap, history_windows) * COUNTS_PER_NAT), history_windows)

    novelty = None
    if matrix.transitions:
        with threadpool_limits(1, "blas"):
            novelty = fit_novelty_detector(matrix, trainer.seed)
    return FittedTrees(
        name=recipe.classifier_name,
        class_count=matrix.class_count,
        columns=columns,
        link=link,
        trees=replace(trees, base_scores=trees.base_scores + _compute_prior_scores(matrix, run_length)),
        postprocessing=Postprocessing(decoder=decoder, novelty=novelty, detachment=sequences.detachment),
    ).drop_unused_features()
