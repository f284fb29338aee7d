"""Compares a sample of windows with a model's training data. docs/mounting.md states each rule."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.metadata import MountingDensity
from ethotag.edge.model_format.serialization import make_invalid_model_error
from ethotag.edge.mounting.density import Mixture, compute_rotated_descriptors, score_rotations
from ethotag.edge.mounting.descriptor import WindowMoments, get_descriptor_size, to_vectors
from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.axes import IDENTITY_AXES, ROTATIONS, Axes
from ethotag.edge.signals.samples import ACCELERATION, COUNTS_PER_G, Floats, Ints, find_channel_indices
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.edge.system.arithmetic import ceil_div

MIN_WINDOW_COUNT = 10
_MIN_CHANGED_FRACTION = 0.05
# Only a model of few animals has a larger margin than this.
_MIN_SUSPECT_LEAD = 1.5
_MAX_CLASSIFIED_WINDOWS = 256

_MAX_GRAVITY_RATIO, _MAX_TRANSIENT_GRAVITY_RATIO = 1.5, 3
# Up to this ratio, a recording that the model labels unknown is accepted with those labels.
_MAX_UNKNOWN_GRAVITY_RATIO = 5
_MIN_UNKNOWN_FRACTION = 0.95
# Keeps the ratio stable for high-pass filtered data, whose gravity is near 0.
_GRAVITY_OFFSET_G = 0.1

_STATIC_QUANTILE, _MAX_STATIC_SD_G, _MAX_STATIC_DRIFT_G = 0.9, 0.06, 0.03

_MIN_SEGMENTED_S = 3 * 3600
# As fractions of the sample: eighths, and shorter initial segments.
_SEGMENT_BOUNDS = [(0, 1 / 32), (0, 1 / 16), *((index / 8, (index + 1) / 8) for index in range(8))]


class GravityMismatch(NamedTuple):
    measured_g: float
    training_g: float
    is_labelled_unknown: bool
    """Whether the model's own labels already show the problem."""

    def __str__(self) -> str:
        return f"gravity measures {self.measured_g:.2g} g, but {self.training_g:.2g} g in the training data"


@dataclass(frozen=True)
class Orientation:
    """`rotation` maps the sample to the training orientation. It is None if the data cannot tell."""

    rotation: Axes | None = None
    changed_fraction: float = 0.0
    """The fraction of the per-window labels that the likeliest rotation changes."""
    is_intermittent: bool = False
    """Whether one segment is clearly oriented as in training, although the whole sample is not."""
    is_suspect: bool = False
    """Whether a rotation that changes labels is likelier than the identity, but by less than the margin."""

    @property
    def is_mismatch(self) -> bool:
        return self.rotation is not None and self.changed_fraction > _MIN_CHANGED_FRACTION


def measure_gravity_g(windows: NDArray[np.int16], spec: WindowSpec) -> float | None:
    """Return the median magnitude of the windows' mean acceleration, or None without all three axes."""
    if not len(windows) or not set(ACCELERATION) <= set(spec.channels):
        return None
    means = windows.mean(axis=1)[:, find_channel_indices(spec.channels, ACCELERATION)]
    return float(np.median(np.linalg.norm(means, axis=1))) / COUNTS_PER_G


def find_gravity_mismatch(model: Model, sample: WindowSample) -> GravityMismatch | None:
    windows, mounting = _drop_constant_windows(sample.windows), model.metadata.mounting
    measured_g = measure_gravity_g(windows, model.spec)
    if not mounting or mounting.gravity_g is None or measured_g is None:
        return None
    ratio = (measured_g + _GRAVITY_OFFSET_G) / (mounting.gravity_g + _GRAVITY_OFFSET_G)
    # In a few windows, a roll can lower the mean and a sharp turn can raise it.
    is_inconclusive = len(windows) < MIN_WINDOW_COUNT and ratio < _MAX_TRANSIENT_GRAVITY_RATIO
    if is_inconclusive or 1 / _MAX_GRAVITY_RATIO <= ratio <= _MAX_GRAVITY_RATIO:
        return None
    unknown_fraction = float(np.mean(_predict_labels(model, windows) == len(model.classes)))
    is_labelled_unknown = ratio < _MAX_UNKNOWN_GRAVITY_RATIO and unknown_fraction >= _MIN_UNKNOWN_FRACTION
    return GravityMismatch(measured_g, mounting.gravity_g, is_labelled_unknown)


def find_orientation(model: Model, sample: WindowSample) -> Orientation:
    """Score `sample` under the 24 rotations. A rotation must beat the identity by the model's margin."""
    spec, mounting, windows = model.spec, model.metadata.mounting, _drop_constant_windows(sample.windows)
    if not mounting or not mounting.density or len(windows) < MIN_WINDOW_COUNT:
        return Orientation()
    mixture, margin = _load_mixture(model, mounting.density), mounting.density.margin
    vectors = to_vectors(windows, spec.channels)
    if _is_static(vectors[0] / COUNTS_PER_G):
        return Orientation()
    moments = WindowMoments(vectors, spec.rate_hz)
    log_distances = mixture.compute_log_distances(compute_rotated_descriptors(moments))
    cells = moments.compute_posture_cells()
    scores = score_rotations(log_distances, cells)
    best_index = int(scores.argmin())
    if best_index == 0:
        return Orientation(IDENTITY_AXES if np.median(scores) - scores[0] > margin / 2 else None)
    lead = scores[0] - scores[best_index]
    if lead <= min(margin, _MIN_SUSPECT_LEAD):
        return Orientation()
    can_be_segmented = lead > margin and sample.get_duration_s(spec) >= _MIN_SEGMENTED_S
    if can_be_segmented and _has_unrotated_segment(log_distances, cells, best_index, margin):
        return Orientation(is_intermittent=True)
    rotation = ROTATIONS[best_index]
    orientation = Orientation(rotation, _compute_changed_fraction(model, windows, rotation))
    return orientation if lead > margin else Orientation(is_suspect=orientation.is_mismatch)


def find_rotated_segment(model: Model, windows: NDArray[np.int16]) -> slice | None:
    """Return the rows of `windows` whose rotation changes their labels, next to rows that are unrotated."""
    spec, mounting = model.spec, model.metadata.mounting
    if not mounting or not mounting.density or len(windows) <= MIN_WINDOW_COUNT:
        return None
    mixture, margin = _load_mixture(model, mounting.density), mounting.density.margin
    moments = WindowMoments(to_vectors(windows, spec.channels), spec.rate_hz)
    log_distances = mixture.compute_log_distances(compute_rotated_descriptors(moments))
    cells = moments.compute_posture_cells()
    # The candidate is the maximum-sum subarray of any rotation's lead over the identity.
    leads = (log_distances[0] - log_distances) * np.exp(-log_distances.min(axis=0))
    sums = np.pad(leads, ((0, 0), (1, 0))).cumsum(axis=1)
    index, stop = np.unravel_index((sums - np.minimum.accumulate(sums, axis=1)).argmax(), sums.shape)
    start = sums[index, : stop + 1].argmin()

    def compute_lead(rows: slice) -> float:
        """Return the identity's score minus the rotation's, or 0 for empty `rows`."""
        if not len(cells[rows]):
            return 0
        scores = score_rotations(log_distances[:, rows], cells[rows])
        return float(scores[0] - scores[index])

    # Some postures look the same under a rotation, so a side that is not clearly unrotated is included.
    is_head_unrotated, is_tail_unrotated = (compute_lead(side) < -margin for side in np.s_[:start, stop:])
    rows = slice(int(start) if is_head_unrotated else 0, int(stop) if is_tail_unrotated else len(windows))
    is_rotated = stop - start >= MIN_WINDOW_COUNT and compute_lead(rows) > margin
    if not is_rotated or not (is_head_unrotated or is_tail_unrotated):
        return None
    changed_fraction = _compute_changed_fraction(model, windows[rows], ROTATIONS[index])
    return rows if changed_fraction > _MIN_CHANGED_FRACTION else None


def _compute_changed_fraction(model: Model, windows: NDArray[np.int16], rotation: Axes) -> float:
    windows = windows[:: ceil_div(len(windows), _MAX_CLASSIFIED_WINDOWS)]
    rotated_labels = _predict_labels(model, rotation.remap_windows(windows, model.spec.channels))
    return float(np.mean(rotated_labels != _predict_labels(model, windows)))


def _load_mixture(model: Model, density: MountingDensity) -> Mixture:
    try:
        return Mixture.from_stored(density, get_descriptor_size(model.spec.channels) or 0)
    except ValueError as error:
        raise make_invalid_model_error("the model's mounting density is not valid", model.path) from error


def _drop_constant_windows(windows: NDArray[np.int16]) -> NDArray[np.int16]:
    """Return the `windows` whose samples vary. A stuck sensor shows neither scale nor orientation."""
    return np.asarray(windows[(windows != windows[:, :1]).any(axis=(1, 2))])


def _is_static(acceleration_g: Floats) -> bool:
    """Return whether nearly all windows are still and in one posture, as for a tag that is not worn."""
    means_g = acceleration_g.mean(axis=1)
    drifts_g = np.linalg.norm(means_g - np.median(means_g, axis=0), axis=1)
    if np.quantile(drifts_g, _STATIC_QUANTILE) >= _MAX_STATIC_DRIFT_G:
        return False
    sds_g = np.sqrt(acceleration_g.var(axis=1).sum(axis=1))
    return bool(np.quantile(sds_g, _STATIC_QUANTILE) < _MAX_STATIC_SD_G)


def _has_unrotated_segment(log_distances: Floats, cells: Ints, best_index: int, margin: float) -> bool:
    for start, stop in (np.array(_SEGMENT_BOUNDS) * len(cells)).astype(int):
        if stop > start:
            scores = score_rotations(log_distances[:, start:stop], cells[start:stop])
            if scores.argmin() == 0 and scores[best_index] - scores[0] > margin:
                return True
    return False


def _predict_labels(model: Model, windows: NDArray[np.int16]) -> Ints:
    """Return per-window labels, with ``len(model.classes)`` for a window above the novelty threshold."""
    measurements, detector = model.measure_windows(windows), model.postprocessor.parameters.novelty
    labels = measurements.predictions.labels
    if detector is None or measurements.novelty_distances is None:
        return labels
    return np.where(measurements.novelty_distances > detector.threshold, len(model.classes), labels)
