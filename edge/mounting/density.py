"""A Gaussian mixture over window descriptors, and the score of each rotation under it."""

from typing import NamedTuple

import numpy as np

from ethotag.edge.model_format.metadata import MountingDensity
from ethotag.edge.mounting.descriptor import WindowMoments
from ethotag.edge.signals.axes import ROTATIONS
from ethotag.edge.signals.samples import Floats, Ints

_STORED_DTYPE = "<f2"
_MIN_SQUARED_DISTANCE = 1e-6


class Mixture(NamedTuple):
    """``[components, size]`` centres, and for each an upper triangular whitening matrix."""

    centres: Floats
    whitening: Floats

    @classmethod
    def from_stored(cls, density: MountingDensity, descriptor_size: int) -> Mixture:
        """Decode the tables. Raises ValueError if their sizes do not match `descriptor_size`."""
        centres = np.frombuffer(density.centres, _STORED_DTYPE).reshape(-1, descriptor_size)
        rows, columns = np.triu_indices(descriptor_size)
        whitening = np.zeros((len(centres), descriptor_size, descriptor_size))
        whitening[:, rows, columns] = np.frombuffer(density.whitening, _STORED_DTYPE).reshape(
            len(centres), -1
        )
        return cls(centres.astype(np.float64), whitening)

    def to_stored(self, margin: float) -> MountingDensity:
        rows, columns = np.triu_indices(self.centres.shape[1])
        return MountingDensity(
            centres=self.centres.astype(_STORED_DTYPE).tobytes(),
            whitening=self.whitening[:, rows, columns].astype(_STORED_DTYPE).tobytes(),
            margin=margin,
        )

    def compute_log_distances(self, descriptors: Floats) -> Floats:
        """Return the log squared Mahalanobis distance of ``[..., size]`` to the nearest component."""
        rows = descriptors.reshape(-1, descriptors.shape[-1])
        distances = np.full(len(rows), np.inf)
        for centre, matrix in zip(self.centres, self.whitening, strict=True):
            whitened = (rows - centre) @ matrix
            np.minimum(distances, np.einsum("ij,ij->i", whitened, whitened), out=distances)
        return np.log(distances.clip(_MIN_SQUARED_DISTANCE)).reshape(descriptors.shape[:-1])


def compute_rotated_descriptors(moments: WindowMoments) -> Floats:
    """Return the ``[rotations, N, size]`` descriptors under each of `ROTATIONS`."""
    return moments.compute_descriptors(ROTATIONS)


def score_rotations(log_distances: Floats, cells: Ints) -> Floats:
    """Reduce ``[rotations, N]`` log distances to a score for each rotation. The lowest is the likeliest.

    Windows in one posture cell are correlated, so a cell's weight is the root of its size. Scores scale with
    the root of the effective cell count, so that one margin suits any length and variety of behaviour.
    """
    weights = np.bincount(cells)[cells] ** -0.5
    weights /= weights.sum()
    effective_cell_count = 1 / (np.bincount(cells, weights) ** 2).sum()
    weights *= np.exp(-log_distances.min(axis=0))  # A window that fits no rotation gets little weight.
    return np.asarray(log_distances @ weights / weights.sum() * np.sqrt(effective_cell_count))
