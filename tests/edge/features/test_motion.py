import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ethotag.edge.features.definition import CLASSIFIER_INPUT_MAX, FeatureSet
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.signals.samples import CHANNELS
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.models.onnx_export.model_builder import convert_features_to_onnx, generate_stress_windows

REFERENCE = Path(__file__).resolve().parents[3] / "benchmarks" / "motion_in_floats.py"
compute_motion_features = runpy.run_path(str(REFERENCE))["motion_in_floats"]
SHAPES = [(3, 1, 4), (6, 1, 7), (6, 10, 100), (3, 25, 50), (6, 100, 128), (3, 400, 16_384)]


def trace_motion(channels, rate_hz, samples):
    return FeatureSet.trace("motion", WindowSpec(CHANNELS[:channels], rate_hz, samples, samples))


def compute_features_by_name(features, windows):
    return dict(
        zip(
            features.names, features.compute_physical_values(np.rint(windows).astype(np.int16)).T, strict=True
        )
    )


def make_synthetic_windows(spec, amplitude, count=20):
    """Noise and a wave of about `amplitude` counts, on top of gravity in any direction."""
    rng = np.random.default_rng(0)
    shape = (count, 1, len(spec.channels))
    phase = np.arange(spec.window_samples)[:, None] * rng.uniform(0.05, 1, shape) + rng.uniform(0, 6, shape)
    windows = amplitude * (np.sin(phase) + rng.normal(0, 0.5, phase.shape))
    windows[:, :, :3] += Rotation.random(count, 0).apply([0, 0, 2048])[:, None]
    return np.rint(windows)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("amplitude", [15, 4000], ids=["resting", "vigorous"])
def test_motion_synthetic_windows_match_float_reference(shape, amplitude):
    features = trace_motion(*shape)
    windows = make_synthetic_windows(features.spec, amplitude)
    actual, expected = (
        compute_features_by_name(features, windows),
        compute_motion_features(windows, features.spec.rate_hz),
    )
    assert actual.keys() == expected.keys()
    for name, counts_per_unit in zip(features.names, features.counts_per_unit, strict=True):
        # A sample within a count of the mean may fall on either side of it.
        relative_tolerance = 0.2 if "crossings" in name else 0.08 if amplitude < 100 else 0.003
        tolerance = relative_tolerance * np.median(abs(expected[name])) + 1 / counts_per_unit
        assert np.median(abs(actual[name] - expected[name])) <= tolerance, name


@pytest.mark.parametrize("shape", SHAPES)
def test_motion_stress_windows_match_onnx_without_saturation(shape):
    features = trace_motion(*shape)
    windows = generate_stress_windows(features.spec, 4)
    values = features.compute(windows)
    assert abs(values).max() <= CLASSIFIER_INPUT_MAX + 1
    np.testing.assert_array_equal(OnnxSession(convert_features_to_onnx(features))(windows)[0], values)


def test_motion_full_rotation_is_continuous():
    features = trace_motion(3, 25, 50)
    window = make_synthetic_windows(features.spec, 200)[0]
    for axis in "xyz":
        rotations = [Rotation.from_euler(axis, degrees / 2, degrees=True) for degrees in range(721)]
        for name, values in compute_features_by_name(
            features, np.array([rotation.apply(window) for rotation in rotations])
        ).items():
            if "crossings" not in name:
                assert abs(np.diff(values)).max() <= 0.06 * abs(values).max(), name


def test_motion_magnitude_features_are_rotation_invariant():
    features = trace_motion(6, 10, 100)
    windows = make_synthetic_windows(features.spec, 400)
    rotated = Rotation.from_rotvec([1, 2, -0.5]).apply(windows.reshape(-1, 3)).reshape(windows.shape)
    before, after = compute_features_by_name(features, windows), compute_features_by_name(features, rotated)
    for name in ("gravity", "a_sd", "g_sd", "av_sd", "gv_sd", "av_max", "am_step", "gm_mean"):
        np.testing.assert_allclose(after[name], before[name], rtol=0.005, err_msg=name)


def test_motion_reversed_loop_changes_sign():
    angle = np.arange(100) * 0.3
    circle = np.column_stack([500 * np.cos(angle), 500 * np.sin(angle), np.full(100, 2048)])
    loops = compute_features_by_name(trace_motion(3, 25, 100), np.array([circle, circle[::-1]]))["ax_ay_loop"]
    np.testing.assert_allclose(loops, [2 * np.sin(0.3), -2 * np.sin(0.3)], rtol=0.03)
