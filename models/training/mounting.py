"""Fits a model's mounting record: its default axes, its gravity, and the density that detects rotations."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ethotag.edge.model_format.metadata import Mounting, MountingDensity
from ethotag.edge.mounting.assessment import MIN_WINDOW_COUNT, measure_gravity_g
from ethotag.edge.mounting.density import Mixture, compute_rotated_descriptors, score_rotations
from ethotag.edge.mounting.descriptor import WindowMoments, get_descriptor_size, to_vectors
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.study.study import Track
from ethotag.models.data.dataset import Dataset

_MAX_WINDOWS_PER_ANIMAL = 150
_MAX_WINDOWS, _MAX_SAMPLE_ROWS = 2400, 1 << 20
_AUGMENTATION_COUNT, _ROTATION_SD_DEGREES = 3, 10
_COMPONENT_COUNT, _KMEANS_ITERATIONS = 8, 8
_COVARIANCE_RIDGE, _SHRINKAGE_WINDOWS = 0.02, 30
_MAX_FOLDS = 12
_MIN_MARGIN, _MAX_SINGLE_CLASS_MARGIN = 0.8, 1.25
# Few animals understate the variation between animals. Each value is at least 1.2 times the largest wrong
# lead that was measured for an unrotated cow, seal or stork under a density of that many other animals.
_MIN_MARGIN_BY_ANIMAL_COUNT = {1: 5.5, 2: 4.5, 3: 2.8, 4: 2.25, 5: 1.5}


def fit_mounting(dataset: Dataset, seed: int) -> Mounting:
    rng = np.random.default_rng(seed)
    sample = dataset[_sample_rows(dataset, rng)]
    gravity_g = measure_gravity_g(sample.windows.samples, dataset.spec)
    has_density = get_descriptor_size(dataset.spec.channels) and len(sample) >= MIN_WINDOW_COUNT
    return Mounting(
        axes=str(_choose_default_axes(dataset.tracks)),
        gravity_g=None if gravity_g is None else round(gravity_g, 3),
        density=_fit_density(sample, rng) if has_density else None,
    )


def _choose_default_axes(tracks: Sequence[Track]) -> Axes:
    """Return the commonest mapping, or the identity if any track has it, so that the study stays valid."""
    counts = Counter(track.axes or IDENTITY_AXES for track in tracks)
    return IDENTITY_AXES if IDENTITY_AXES in counts else counts.most_common(1)[0][0]


def _sample_rows(dataset: Dataset, rng: np.random.Generator) -> Ints:
    animals = dataset.animal_indices
    rows = [
        rng.permutation(np.flatnonzero(animals == animal))[:_MAX_WINDOWS_PER_ANIMAL]
        for animal in np.unique(animals)
    ]
    max_count = min(_MAX_WINDOWS, _MAX_SAMPLE_ROWS // dataset.spec.window_samples)
    return rng.permutation(np.concatenate(rows))[:max_count]


def _fit_density(sample: Dataset, rng: np.random.Generator) -> MountingDensity:
    from scipy.spatial.transform import Rotation

    rate_hz, vectors = sample.spec.rate_hz, to_vectors(sample.windows.samples, sample.spec.channels)
    moments = WindowMoments(vectors, rate_hz)
    versions = [moments.compute_descriptors([IDENTITY_AXES])]
    for _ in range(_AUGMENTATION_COUNT):
        rotations = Rotation.from_rotvec(rng.normal(0, np.radians(_ROTATION_SD_DEGREES), (len(sample), 3)))
        rotated_moments = WindowMoments(vectors @ rotations.as_matrix(), rate_hz)
        versions.append(rotated_moments.compute_descriptors([IDENTITY_AXES]))
    descriptors = np.concatenate(versions)
    margin = _calibrate_margin(sample, moments, descriptors, rng)
    return _fit_mixture(np.concatenate(descriptors), rng).to_stored(round(margin, 3))


def _calibrate_margin(
    sample: Dataset, moments: WindowMoments, descriptors: Floats, rng: np.random.Generator
) -> float:
    """Return the largest lead of a wrong rotation for a held-out animal, or for one of its classes."""
    animals = sample.animal_indices
    animal_count = int(animals.max()) + 1
    min_margin = _MIN_MARGIN_BY_ANIMAL_COUNT.get(animal_count, _MIN_MARGIN)
    if animal_count == 1:
        return min_margin
    rotated_descriptors, cells = compute_rotated_descriptors(moments), moments.compute_posture_cells()
    folds, log_distances = animals % _MAX_FOLDS, np.empty(rotated_descriptors.shape[:2])
    for fold in np.unique(folds):
        mixture = _fit_mixture(np.concatenate(descriptors[:, folds != fold]), rng)
        log_distances[:, folds == fold] = mixture.compute_log_distances(rotated_descriptors[:, folds == fold])

    def compute_largest_lead(groups: Ints) -> float:
        masks = (groups == group for group in np.unique(groups))
        all_scores = (score_rotations(log_distances[:, mask], cells[mask]) for mask in masks)
        return max(float(scores[0] - scores.min()) for scores in all_scores)

    single_class_lead = compute_largest_lead(animals * len(sample.classes) + sample.labels)
    return max(min_margin, compute_largest_lead(animals), min(single_class_lead, _MAX_SINGLE_CLASS_MARGIN))


def _fit_mixture(descriptors: Floats, rng: np.random.Generator) -> Mixture:
    """Cluster by k-means, and shrink each cluster's covariance towards the pooled one."""
    centres = descriptors[rng.choice(len(descriptors), _COMPONENT_COUNT)]
    for _ in range(_KMEANS_ITERATIONS):
        assignments = ((centres**2).sum(axis=1) - 2 * descriptors @ centres.T).argmin(axis=1)
        memberships = assignments == np.arange(_COMPONENT_COUNT)[:, None]
        counts = memberships.sum(axis=1, keepdims=True)
        centres = np.where(counts, memberships @ descriptors / np.maximum(counts, 1), centres)
    residuals = descriptors - centres[assignments]
    scatters = np.array([residuals[mask].T @ residuals[mask] for mask in memberships])
    prior = _SHRINKAGE_WINDOWS * scatters.sum(axis=0) / len(descriptors)
    covariances = (scatters + prior) / (counts[:, :, None] + _SHRINKAGE_WINDOWS)
    covariances += _COVARIANCE_RIDGE * np.eye(descriptors.shape[1])
    return Mixture(centres, np.linalg.inv(np.linalg.cholesky(covariances)).transpose(0, 2, 1))
