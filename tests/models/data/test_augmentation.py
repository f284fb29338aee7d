import numpy as np
import pytest

from ethotag.edge.signals.samples import CHANNELS
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.models.data.augmentation import augment_windows, choose_rotation_degrees, draw_time_shifts


def stack_augmentations(windows, channels=CHANNELS, seed=0):
    samples = windows.shape[1]
    spec = WindowSpec(channels, 10, samples, samples)
    shifts = draw_time_shifts(spec, np.arange(len(windows)) * 2, np.zeros(len(windows), int), seed)
    return np.array(list(augment_windows(windows.astype(np.int16), spec, seed, shifts, 17)))


def test_augment_windows_depends_only_on_own_window_and_seed():
    windows = np.random.default_rng(0).integers(-3000, 3000, (9, 20, 6))
    others_changed = np.where(np.arange(9)[:, None, None] == 4, windows, 7)
    np.testing.assert_array_equal(
        stack_augmentations(windows)[:, 4], stack_augmentations(others_changed)[:, 4]
    )
    assert (stack_augmentations(windows) != stack_augmentations(windows, seed=1)).mean() > 0.9


@pytest.mark.parametrize("channels", [CHANNELS, ("gz", "ax", "gy", "az", "ay", "gx")])
def test_augment_windows_rotates_both_sensors_and_preserves_norm(channels):
    sample = dict(zip(CHANNELS, (0, 1200, 1600, 0, 600, 800), strict=True))
    augmented = stack_augmentations(np.tile([sample[name] for name in channels], (200, 4, 1)), channels)
    augmented = augmented[..., [channels.index(name) for name in CHANNELS]].astype(float)
    np.testing.assert_allclose(np.linalg.norm(augmented[..., :3], axis=-1), 2000, atol=1)
    np.testing.assert_allclose(augmented[..., :3], 2 * augmented[..., 3:], atol=1)
    tilts = np.degrees(np.arccos((augmented[..., :3] @ [0, 0.6, 0.8] / 2000).clip(-1, 1)))
    assert 10 < np.median(tilts) < 25


def test_augment_windows_warps_time_without_interpolation():
    square_wave = (np.arange(400) // 10 % 2 * 2000 - 1000)[None, :, None].repeat(50, axis=0)
    augmented = stack_augmentations(square_wave, ("gz",)).reshape(-1, 400)
    assert {len(set(window)) for window in augmented.tolist()} == {2}
    speeds = np.count_nonzero(np.diff(augmented), axis=1) / 40
    gains = np.ptp(augmented, axis=1) / 2000
    for factors in (speeds, gains):
        assert np.quantile(factors, [0.16, 0.5, 0.84]) == pytest.approx([0.82, 1, 1.22], abs=0.05)


def test_draw_time_shifts_reach_only_adjacent_windows_of_same_class():
    positions, labels = np.array([1, 2, 3, 4, 9, 10, 20]), np.array([0, 0, 0, 1, 1, 1, 1])
    spec = WindowSpec(("ax",), 10, 4, 4)
    shifts = np.concatenate([draw_time_shifts(spec, positions, labels, seed) for seed in range(9)])
    assert shifts.min(axis=0).tolist() == [0, -2, -2, 0, 0, -2, 0]
    assert shifts.max(axis=0).tolist() == [2, 2, 0, 0, 2, 0, 0]
    assert not draw_time_shifts(WindowSpec(("ax",), 10, 4, 2), positions, labels, 0).any()


@pytest.mark.parametrize(
    ("tilts_degrees", "expected_degrees"), [([0, 5, 10, 15], 8), ([0, 20, 40, 60], 17), ([0, 5, 10], 17)]
)
def test_choose_rotation_degrees_is_small_only_for_enough_similar_animals(tilts_degrees, expected_degrees):
    animals = np.arange(len(tilts_degrees)).repeat(5)
    angles = np.radians(tilts_degrees)[animals]
    up_vectors = np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)])
    assert choose_rotation_degrees(up_vectors, 0 * animals, animals) == expected_degrees


def test_augment_windows_at_full_scale_saturates():
    assert (
        stack_augmentations(np.full((50, 4, 3), 32767), CHANNELS[:3]).astype(int).sum(axis=-1).min() > 32767
    )


def test_augment_windows_count_falls_with_window_count():
    assert [len(stack_augmentations(np.zeros((count, 4, 1)), ("ax",))) for count in (1, 5000, 100_000)] == [
        12,
        5,
        1,
    ]
