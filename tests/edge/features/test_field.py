"""The `field` set against a float64 implementation, on synthetic signals."""

import numpy as np
import pytest

from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.signals.samples import ACCELERATION
from ethotag.edge.signals.windowing import WindowSpec


def compute_features(windows, rate_hz):
    sample_count = windows.shape[1]
    features = FeatureSet.trace("field", WindowSpec(ACCELERATION, rate_hz, sample_count, sample_count))
    return dict(zip(features.names, features.compute_physical_values(windows).T, strict=True))


def compute_reference(window_g, rate_hz):
    sample_count = len(window_g)
    width = min(max(round(2 * rate_hz), 2), sample_count)
    starts = np.clip(np.arange(sample_count) - width // 2, 0, sample_count - width)
    dynamic = window_g - [window_g[start : start + width].mean(axis=0) for start in starts]
    x, y, z = window_g.mean(axis=0)
    segment_count = -(-sample_count // 1024)
    length = sample_count // segment_count
    segments = window_g[: segment_count * length].reshape(segment_count, length, 3)
    power = (abs(np.fft.fft(segments, axis=1)) ** 2).sum(axis=(0, 2))
    cycles = np.minimum(np.arange(length), length - np.arange(length))
    return {
        "odba": abs(dynamic).sum(axis=1).mean(),
        "vedba": np.linalg.norm(dynamic, axis=1).mean(),
        "enmo": (np.linalg.norm(window_g, axis=1) - 1).clip(0).mean(),
        "pitch": np.degrees(np.arctan2(x, np.hypot(y, z))),
        "roll": np.degrees(np.arctan2(y, z)),
        "dominant_hz": (np.bincount(cycles, power)[1:].argmax() + 1) * rate_hz / length,
    }


@pytest.mark.parametrize(("rate_hz", "sample_count"), [(25, 250), (12.5, 125), (25, 25), (1, 4), (50, 1100)])
def test_field_from_rest_to_saturation_matches_float64(rate_hz, sample_count):
    rng = np.random.default_rng(0)
    amplitudes_g = np.geomspace(0.003, 20, 40)[:, None, None]
    gravity = rng.normal(size=(40, 1, 3))
    phases = rng.uniform(0.1, 2.5, (40, 1, 1)) * np.arange(sample_count)[:, None] + rng.uniform(
        0, 6, (40, 1, 3)
    )
    windows_g = gravity / np.linalg.norm(gravity, axis=2, keepdims=True)
    windows_g = windows_g + amplitudes_g * (np.sin(phases) + rng.normal(0, 0.3, phases.shape))
    windows = np.rint(windows_g * 2048).clip(-32768, 32767).astype(np.int16)
    references = [compute_reference(window / 2048, rate_hz) for window in windows]
    for name, actual in compute_features(windows, rate_hz).items():
        expected = [reference[name] for reference in references]
        tolerance = 0.05 if name in ("pitch", "roll") else 4e-6
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


def test_field_sinusoid_and_constant_match_closed_form():
    motion_g = 0.5 * np.sin(2 * np.pi * 2.5 * np.arange(250) / 25)[:, None] * [1, 1, 0]
    windows_g = np.array([motion_g + np.array([0.5, 0, 0.75**0.5]), np.tile([0, -1, -1], (250, 1))])
    features = compute_features(np.rint(windows_g * 2048).astype(np.int16), 25)
    mean_amplitude_g = 0.5 * 0.2 / np.tan(np.pi / 10)
    assert features["odba"] == pytest.approx([2 * mean_amplitude_g, 0], abs=5e-4)
    assert features["vedba"] == pytest.approx([2**0.5 * mean_amplitude_g, 0], abs=5e-4)
    assert features["enmo"][1] == pytest.approx(2**0.5 - 1, abs=1e-5)
    assert [*features["pitch"], *features["roll"]] == pytest.approx([30, 0, 0, -135], abs=0.05)
    assert features["dominant_hz"].tolist() == [2.5, 0]
