"""Synthetic windows that span a change of class.

Training uses only windows that lie within one class, but a deployed model also gets those in between. The
novelty detector is fitted to some, so that it does not label a change of behaviour as unknown.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.signals.samples import Ints
from ethotag.models.data.dataset import Dataset

_MAX_TRANSITION_COUNT = 1024


@dataclass(frozen=True)
class TransitionFeatures:
    """The features of windows that each splice two labelled windows of one animal."""

    values: Ints
    """``[transitions, features]``"""
    source_rows: Ints
    """``[transitions, 2]``: the labelled windows that supply the first and the last samples."""

    def select_source_rows(self, rows: Ints, row_count: int) -> TransitionFeatures:
        """Keep the transitions between `rows`, and renumber `source_rows` as indices into `rows`."""
        new_indices = np.full(row_count, -1)
        new_indices[rows] = np.arange(len(new_indices[rows]))
        source_rows = new_indices[self.source_rows]
        is_kept = (source_rows >= 0).all(axis=1)
        return TransitionFeatures(self.values[is_kept], source_rows[is_kept])


def _draw_source_rows(labels: Ints, animal_indices: Ints, rng: np.random.Generator) -> Ints:
    """Return random pairs of rows that have the same animal and different `labels`."""
    first_rows = rng.permutation(len(labels))[:_MAX_TRANSITION_COUNT]
    last_rows = np.full(len(first_rows), -1)
    groups = np.column_stack([animal_indices[first_rows], labels[first_rows]])
    for animal, label in np.unique(groups, axis=0):
        candidates = np.flatnonzero((animal_indices == animal) & (labels != label))
        if len(candidates):
            is_in_group = (groups == (animal, label)).all(axis=1)
            last_rows[is_in_group] = rng.choice(candidates, np.count_nonzero(is_in_group))
    return np.column_stack([first_rows, last_rows]).compress(last_rows >= 0, axis=0)


def splice_windows(dataset: Dataset, seed: int) -> tuple[NDArray[np.int16], Ints]:
    """Return windows that change class at a random sample, and their `TransitionFeatures.source_rows`."""
    rng = np.random.default_rng(seed)
    source_rows = _draw_source_rows(dataset.labels, dataset.animal_indices, rng)
    sample_count = dataset.spec.window_samples
    is_first = np.arange(sample_count) < rng.uniform(0, sample_count - 1, (len(source_rows), 1))
    first_windows, last_windows = dataset.windows.samples[source_rows.T]
    return np.where(is_first[..., None], first_windows, last_windows), source_rows


def compute_transition_features(dataset: Dataset, feature_set: FeatureSet, seed: int) -> TransitionFeatures:
    windows, source_rows = splice_windows(dataset, seed)
    return TransitionFeatures(feature_set.compute(windows), source_rows)
