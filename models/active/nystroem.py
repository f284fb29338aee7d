"""A Nystroem approximation of a Gaussian kernel over windows.

The number of landmarks is fixed, so the cost of a fit does not grow with the number of labels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky
from scipy.linalg.lapack import strtri

Float32Array = NDArray[np.float32]

LANDMARK_COUNT = 1536
_MAX_SAMPLE_ROWS = 8192
_QUANTILE_COUNT = 128
_CLIP_SD = 4
_JITTER = 1e-3
_BLOCK_ROWS = 1024


def compute_squared_distances(points: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """Return the pairwise squared Euclidean distances between `points` and `others`."""
    squared = points @ (-2 * others.T)
    squared += np.einsum("ij,ij->i", points, points)[:, None]
    squared += np.einsum("ij,ij->i", others, others)
    return np.asarray(np.maximum(squared, 0, out=squared))


class KernelMap:
    """Maps features to coordinates whose dot products approximate the kernel. It is fitted without labels."""

    def __init__(self, values: NDArray[Any], rng: np.random.Generator) -> None:
        sample = values[rng.permutation(len(values))[:_MAX_SAMPLE_ROWS]].astype(np.float64)
        self._mean, self._sd = sample.mean(axis=0), np.where(np.ptp(sample, axis=0), sample.std(axis=0), 1)
        self._quantiles = np.quantile(sample, (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT, axis=0).T
        points = self._encode_features(sample)
        self._landmarks = points[self._select_landmarks(points, rng)]
        landmark_kernel = self._compute_landmark_kernel(self._landmarks)
        landmark_kernel[np.diag_indices_from(landmark_kernel)] += _JITTER
        # Store the inverse, because SciPy's solvers hold the GIL and would stall the labelling server.
        self._whitening, _ = strtri(cholesky(landmark_kernel, check_finite=False))

    def __call__(self, values: NDArray[Any]) -> Float32Array:
        mapped = np.empty((len(values), len(self._landmarks)), np.float32)
        for block in (slice(start, start + _BLOCK_ROWS) for start in range(0, len(values), _BLOCK_ROWS)):
            np.matmul(
                self._compute_landmark_kernel(self._encode_features(values[block])),
                self._whitening,
                out=mapped[block],
            )
        return mapped

    def _encode_features(self, values: NDArray[Any]) -> Float32Array:
        """Encode each feature as a rank, which resolves low activity, and a z-score, for high activity."""
        ranks = np.column_stack(
            [
                quantiles.searchsorted(column)
                for quantiles, column in zip(self._quantiles, values.T, strict=True)
            ]
        )
        z_scores = ((values - self._mean) / self._sd).clip(-_CLIP_SD, _CLIP_SD)
        encoded = np.hstack([(ranks / _QUANTILE_COUNT - 0.5) * np.sqrt(12), z_scores])
        return np.asarray(encoded / np.sqrt(encoded.shape[1]), np.float32)

    def _compute_landmark_kernel(self, points: Float32Array) -> Float32Array:
        return np.asarray(np.exp(-compute_squared_distances(points, self._landmarks)))

    @staticmethod
    def _select_landmarks(points: Float32Array, rng: np.random.Generator) -> NDArray[np.int64]:
        """Sample rows in 16 stages, weighted by squared distance as in k-means++, to cover rare motion."""
        chosen, nearest = np.empty(0, np.int64), np.full(len(points), 1e3)
        for _ in range(16):
            sampling_keys = rng.exponential(size=len(points)) / (nearest + 1e-9)
            sampling_keys[chosen] = np.inf
            new_rows = np.argsort(sampling_keys)[: min(LANDMARK_COUNT // 16, len(points) - len(chosen))]
            chosen = np.concatenate([chosen, new_rows])
            nearest = np.minimum(
                nearest, compute_squared_distances(points, points[new_rows]).min(axis=1, initial=np.inf)
            )
        return chosen
