"""The features of a dataset's windows, which classifiers train on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.model_format.postprocessing import DetachmentRule
from ethotag.edge.postprocessing.postprocessor import check_class_names
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.models.data.augmentation import (
    augment_windows,
    choose_rotation_degrees,
    compute_up_vectors,
    draw_time_shifts,
)
from ethotag.models.data.dataset import Dataset, WindowIntervals
from ethotag.models.data.splits import Split
from ethotag.models.data.transitions import TransitionFeatures, compute_transition_features
from ethotag.models.recipe import Recipe


@dataclass(frozen=True)
class SequenceFeatures:
    """A `SequenceContext` with features instead of samples. Indexing selects labelled windows."""

    spec: WindowSpec
    detachment: DetachmentRule | None
    positions: Ints
    is_detached: NDArray[np.bool_]
    unlabelled_positions: Ints
    unlabelled_values: Ints

    def __getitem__(self, rows: Ints) -> SequenceFeatures:
        return replace(self, positions=self.positions[rows], is_detached=self.is_detached[rows])


@dataclass(frozen=True)
class _Augmentations:
    """What `FeatureMatrix` needs to select augmented windows without using any other row."""

    values_by_rotation: dict[int, NDArray[np.int32]]
    up_vectors: Floats
    shift_directions: NDArray[np.int8]
    """``[augmentations, N]``: -1 or 1 if a version has samples of the previous or next row, else 0."""


@dataclass(frozen=True)
class FeatureMatrix:
    """Features and labels. Selected rows keep their augmentations, and nothing that depends on other rows."""

    augmented_values: NDArray[np.int32]
    """``[1 + augmentations, N, features]``: the original windows first, then each augmented version."""
    labels: Ints
    class_count: int
    animal_indices: Ints
    spans: WindowIntervals
    feature_names: Sequence[str] = ()
    sequences: SequenceFeatures | None = None
    """Present if the classifier kind uses postprocessing."""
    transitions: TransitionFeatures | None = None
    """Present if a novelty detector is to be fitted."""
    augmentations: _Augmentations | None = None

    @property
    def values(self) -> Ints:
        """The ``[N, features]`` values of the original windows."""
        return np.asarray(self.augmented_values[0], np.int64)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Ints) -> FeatureMatrix:
        return replace(
            self,
            augmented_values=self._select_augmented_values(rows),
            labels=self.labels[rows],
            animal_indices=self.animal_indices[rows],
            spans=self.spans[rows],
            sequences=self.sequences and self.sequences[rows],
            transitions=self.transitions and self.transitions.select_source_rows(rows, len(self)),
            augmentations=None,
        )

    def _select_augmented_values(self, rows: Ints) -> NDArray[np.int32]:
        """Use the rotation chosen for `rows`. A version shifted out of `rows` reverts to its original."""
        if (augmentations := self.augmentations) is None:
            return self.augmented_values[:, rows]
        degrees = choose_rotation_degrees(
            augmentations.up_vectors[rows], self.labels[rows], self.animal_indices[rows]
        )
        values = augmentations.values_by_rotation.get(degrees, self.augmented_values)[:, rows]
        versions, indices = np.nonzero(~np.isin(rows + augmentations.shift_directions[:, rows], rows))
        values[versions + 1, indices] = values[0, indices]
        return values

    def select_columns(self, columns: Ints) -> FeatureMatrix:
        """Return the matrix to refit a classifier, but no novelty detector, on some of the features."""
        return replace(
            self,
            augmented_values=self.augmented_values[:, :, columns],
            feature_names=[self.feature_names[column] for column in columns],
            transitions=None,
            augmentations=None,
        )


def _add_augmentations(
    matrix: FeatureMatrix, dataset: Dataset, feature_set: FeatureSet, seed: int, splits: Sequence[Split]
) -> FeatureMatrix:
    """Augment once for each rotation that the whole dataset, or a fold of `splits`, calls for."""
    windows, spec = dataset.windows.samples, dataset.spec
    up_vectors = compute_up_vectors(windows, spec)
    fold_rows = [train_rows for split in splits for train_rows, _ in split.iter_folds(dataset)]
    rotations = [
        choose_rotation_degrees(up_vectors[rows], matrix.labels[rows], matrix.animal_indices[rows])
        for rows in (np.arange(len(dataset)), *fold_rows)
    ]
    shifts = draw_time_shifts(spec, dataset.context.positions, dataset.labels, seed)
    values_by_rotation = {}
    for degrees in set(rotations):
        values = values_by_rotation[degrees] = matrix.augmented_values.repeat(1 + len(shifts), axis=0)
        for index, augmented in enumerate(augment_windows(windows, spec, seed, shifts, degrees), 1):
            values[index] = feature_set.compute(augmented)
    return replace(
        matrix,
        augmented_values=values_by_rotation[rotations[0]],
        augmentations=_Augmentations(values_by_rotation, up_vectors, np.sign(shifts).astype(np.int8)),
    )


def compute_feature_matrix(
    dataset: Dataset, recipe: Recipe, splits: Sequence[Split] = ()
) -> tuple[FeatureSet, FeatureMatrix]:
    """Compute the recipe's features. `splits` are those whose training rows will be selected."""
    kind, context = recipe.classifier_kind, dataset.context
    # Saturated features fit in int32.
    feature_set = FeatureSet.trace(recipe.features, dataset.spec).saturate_values()
    sequences = transitions = None
    if kind.uses_postprocessing:
        check_class_names(dataset.classes)
        sequences = SequenceFeatures(
            dataset.spec,
            dataset.detachment,
            context.positions,
            context.is_detached,
            context.unlabelled_positions,
            feature_set.compute(context.unlabelled_samples),
        )
        if recipe.uses_motion_features:
            transitions = compute_transition_features(dataset, feature_set, recipe.seed)
    matrix = FeatureMatrix(
        feature_set.compute(dataset.windows.samples).astype(np.int32)[None],
        dataset.labels,
        len(dataset.classes),
        dataset.animal_indices,
        dataset.spans,
        feature_set.names,
        sequences,
        transitions,
    )
    if kind.uses_augmentation:
        matrix = _add_augmentations(matrix, dataset, feature_set, recipe.seed, splits)
    return feature_set, matrix
