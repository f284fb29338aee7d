"""An axis-dependent descriptor of a window. A rotation only permutes its moments and flips their signs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.axes import Axes
from ethotag.edge.signals.samples import ACCELERATION, CHANNELS, Floats, Ints, find_channel_indices

_LAG_S = 0.12
# The axis pairs xy, xz and yz.
_FIRST_AXES, _SECOND_AXES = [0, 0, 1], [1, 2, 2]
_VALUES_PER_SENSOR = 20


class _SensorMoments(NamedTuple):
    """``[3, 3, N]`` matrices, and the ``[3, N]`` skewness compressed to ±0.5."""

    covariance: Floats
    step_covariance: Floats
    lag_asymmetry: Floats
    skewness: Floats


def get_descriptor_size(channels: Sequence[str]) -> int | None:
    """Return None unless `channels` are the accelerometer's three, with all or none of the gyroscope's."""
    if set(channels) not in (set(ACCELERATION), set(CHANNELS)):
        return None
    return 3 + _VALUES_PER_SENSOR * (len(channels) // 3)


def to_vectors(windows: NDArray[np.int16], channels: Sequence[str]) -> Floats:
    """Convert windows to ``[sensors, N, samples, 3]`` counts, with the accelerometer first."""
    columns = find_channel_indices(channels, CHANNELS[: len(channels)])
    # Each axis's samples are contiguous in memory, which makes reductions over them several times faster.
    series = [windows.transpose(0, 2, 1)[:, indices] for indices in np.reshape(columns, (-1, 3))]
    return np.array(series, np.float64, order="C").transpose(0, 1, 3, 2)


def _compute_mean_products(left: Floats, right: Floats) -> Floats:
    return np.asarray(left.transpose(0, 2, 1) @ right / left.shape[1]).transpose(1, 2, 0)


class WindowMoments:
    """The moments of the windows in `vectors`, from which the descriptor under any rotation follows."""

    def __init__(self, vectors: Floats, rate_hz: float) -> None:
        means = vectors.mean(axis=2, keepdims=True)
        gravity = means[0, :, 0]
        self._up = gravity / (np.linalg.norm(gravity, axis=1, keepdims=True) + 1)
        lag = min(max(round(_LAG_S * rate_hz), 1), vectors.shape[2] - 1)
        self._sensors = []
        for centred in vectors - means:
            steps = np.diff(centred, axis=1)
            lagged = _compute_mean_products(centred[:, :-lag], centred[:, lag:])
            covariance = _compute_mean_products(centred, centred)
            third_moments = (centred * centred * centred).mean(axis=1)
            self._sensors.append(
                _SensorMoments(
                    covariance,
                    _compute_mean_products(steps, steps),
                    lagged - lagged.transpose(1, 0, 2),
                    np.tanh(third_moments / (covariance.diagonal() + 1) ** 1.5).T / 2,
                )
            )

    def compute_descriptors(self, rotations: Sequence[Axes]) -> Floats:
        """Return the ``[rotations, N, size]`` descriptors. Stored models fix their layout."""
        order = np.array([rotation.order for rotation in rotations])
        signs = np.array([rotation.signs for rotation in rotations])[:, :, None]
        first, second = order[:, _FIRST_AXES], order[:, _SECOND_AXES]
        pair_signs = signs[:, _FIRST_AXES] * signs[:, _SECOND_AXES]
        parts = [self._up.T[order] * signs]  # Each part is [rotations, values, N].
        for sensor in self._sensors:
            for matrix in (sensor.step_covariance, sensor.covariance):
                variances = matrix[order, order] + 1
                total = variances.sum(axis=1, keepdims=True)
                pair_scales = pair_signs / np.sqrt(variances[:, _FIRST_AXES] * variances[:, _SECOND_AXES])
                parts += [np.sqrt(variances / total), matrix[first, second] * pair_scales, np.log(total) / 8]
            parts += [sensor.lag_asymmetry[first, second] * pair_scales / 2, sensor.skewness[order] * signs]
        return np.ascontiguousarray(np.concatenate(parts, axis=1).transpose(0, 2, 1))

    def compute_posture_cells(self) -> Ints:
        """Return an integer for each window's rounded direction of gravity and the octave of its SD."""
        variances = np.trace(self._sensors[0].covariance)
        keys = np.column_stack([np.rint(2 * self._up) + 2, np.log2(variances + 1) // 2]).astype(np.int64)
        return np.asarray(keys @ [1, 5, 25, 125])
