"""Data augmentation: random time shifts, speed, gain and rotation, which imitate another animal and tag."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import ACCELERATION, GYRO, INT16_MAX, INT16_MIN, Floats, Ints
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.models.data.sequences import find_run_starts

_MAX_AUGMENTATIONS = 12
_TARGET_AUGMENTED_WINDOWS = 24_000
_SMALL_ROTATION_DEGREES, _LARGE_ROTATION_DEGREES = 8, 17
# Tags count as mounted alike if the median angle between animals is below this, over enough pairs.
_SIMILAR_MOUNTING_DEGREES, _MIN_ANIMAL_PAIRS, _MIN_POSTURE_WINDOWS = 20, 6, 5
_LOG_SPEED_SD = _LOG_GAIN_SD = 0.2
_BATCH_SAMPLES = 1 << 18


def _normalize_vectors(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))


def compute_up_vectors(windows: NDArray[np.int16], spec: WindowSpec) -> Floats:
    """Return the direction of each window's mean acceleration, or zeros without all three axes."""
    if not set(ACCELERATION) <= set(spec.channels):
        return np.zeros((len(windows), 3))
    return _normalize_vectors(windows.mean(axis=1)[:, [spec.channels.index(name) for name in ACCELERATION]])


def choose_rotation_degrees(up_vectors: Floats, labels: Ints, animal_indices: Ints) -> int:
    """Return the SD of random rotations, from the angles between animals' mean directions in each class."""
    cosines: list[float] = []
    for label in np.unique(labels):
        animals, vectors = animal_indices[labels == label], up_vectors[labels == label]
        sums = np.column_stack([np.bincount(animals, component) for component in vectors.T])
        means = _normalize_vectors(sums[np.bincount(animals) >= _MIN_POSTURE_WINDOWS])
        cosines.extend((means @ means.T)[np.triu_indices(len(means), 1)])
    if len(cosines) >= _MIN_ANIMAL_PAIRS and np.median(cosines) > np.cos(
        np.radians(_SIMILAR_MOUNTING_DEGREES)
    ):
        return _SMALL_ROTATION_DEGREES
    return _LARGE_ROTATION_DEGREES


def _draw_rotation_matrices(count: int, sd_degrees: float, rng: np.random.Generator) -> Floats:
    """Return ``[count, 3, 3]`` matrices for normally distributed rotation vectors."""
    from scipy.spatial.transform import Rotation

    rotation_vectors = rng.normal(0, np.radians(sd_degrees), (count, 3))
    return np.asarray(Rotation.from_rotvec(rotation_vectors).as_matrix())


def _rotate_windows(windows: NDArray[np.int16], spec: WindowSpec, matrices: Floats) -> NDArray[np.int16]:
    """Apply each window's rotation matrix to every sensor that has all three axes."""
    rotated = windows.copy()
    for sensor_channels in (ACCELERATION, GYRO):
        if set(sensor_channels) <= set(spec.channels):
            columns = [spec.channels.index(channel) for channel in sensor_channels]
            vectors = windows[:, :, columns] @ matrices.transpose(0, 2, 1)
            rotated[:, :, columns] = np.rint(vectors).clip(INT16_MIN, INT16_MAX)
    return rotated


def _warp_time(windows: NDArray[np.int16], rng: np.random.Generator) -> NDArray[np.int16]:
    """Resample each window at a random speed, with reflection padding at both ends.

    It takes the nearest sample, because interpolation would low-pass filter every augmented window.
    """
    window_count, sample_count = windows.shape[:2]
    speeds = np.exp(rng.normal(0, _LOG_SPEED_SD, (window_count, 1)))
    last_index = sample_count - 1
    offsets = rng.random((window_count, 1)) * last_index * (1 - speeds)
    indices = np.rint(np.arange(sample_count) * speeds + offsets).astype(np.int64)
    reflected_indices = last_index - abs(indices % (2 * last_index) - last_index)
    return np.asarray(windows[np.arange(window_count)[:, None], reflected_indices])


def _scale_movement(windows: NDArray[np.int16], rng: np.random.Generator) -> NDArray[np.int16]:
    """Multiply each window's deviations from its mean by a random gain."""
    means = windows.mean(axis=1, keepdims=True)
    gains = np.exp(rng.normal(0, _LOG_GAIN_SD, (len(windows), 1, 1)))
    return np.asarray(np.rint(means + (windows - means) * gains).clip(INT16_MIN, INT16_MAX), np.int16)


def count_augmentations(window_count: int) -> int:
    """Return the number of augmented versions of each window, which falls as `window_count` grows."""
    return min(_MAX_AUGMENTATIONS, ceil(_TARGET_AUGMENTED_WINDOWS / max(window_count, 1)))


def draw_time_shifts(spec: WindowSpec, positions: Ints, labels: Ints, seed: int) -> Ints:
    """Return ``[augmentations, N]`` shifts in samples, of up to half a window into a neighbour of its class.

    Overlapping windows are shifted versions of each other already, so their shifts are 0.
    """
    max_shift = spec.window_samples // 2 if spec.hop_samples == spec.window_samples else 0
    joins_previous = ~find_run_starts(positions, labels)
    low, high = -max_shift * joins_previous, max_shift * np.roll(joins_previous, -1)
    shape = count_augmentations(len(labels)), len(labels)
    return np.random.default_rng([seed, 1]).integers(low, high, shape, endpoint=True)


def augment_windows(
    windows: NDArray[np.int16], spec: WindowSpec, seed: int, shifts: Ints, rotation_sd_degrees: float
) -> Iterator[NDArray[np.int16]]:
    """Yield an augmented version of ``[N, samples, channels]`` `windows` for each row of `shifts`.

    Row i depends only on window i, and on the neighbour that its shift points to.
    """
    rng = np.random.default_rng(seed)
    length = spec.window_samples
    batch_size = _BATCH_SAMPLES // length
    samples = windows.reshape(-1, windows.shape[2])
    for first_samples in np.arange(len(windows)) * length + shifts:
        augmented = np.empty_like(windows)
        for start in range(0, len(windows), batch_size):
            rows = slice(start, start + batch_size)
            shifted = samples.take(first_samples[rows, None] + np.arange(length), axis=0)
            scaled = _scale_movement(_warp_time(shifted, rng), rng)
            matrices = _draw_rotation_matrices(len(scaled), rotation_sd_degrees, rng)
            augmented[rows] = _rotate_windows(scaled, spec, matrices)
        yield augmented
