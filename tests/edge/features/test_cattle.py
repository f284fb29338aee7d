import itertools

import numpy as np
import pytest

from ethotag.edge import FeatureSet, Windower, WindowSpec
from ethotag.edge.kernel.numpy_backend.program import NumpyProgram
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.host import load_study
from ethotag.models.onnx_export.model_builder import convert_features_to_onnx, generate_stress_windows


def make_spec(samples):
    return WindowSpec(("ax", "ay", "az"), 25.0, samples, samples)


def compute_paper_formulas(windows):
    g = windows / 2048
    x, y, z = g.transpose(2, 0, 1)
    expected = {}
    for letter, axis in zip("xyz", (x, y, z), strict=True):
        statistics = (axis.min(1), axis.max(1), axis.mean(1), axis.std(1, ddof=1))
        expected |= {
            f"{name}_{letter}": s for name, s in zip(("min", "max", "avg", "sd"), statistics, strict=True)
        }
    u, horizontal_norm = (1 + x + y + z) ** 2, np.hypot(x, y)
    slope = np.divide(horizontal_norm, z, out=np.where(horizontal_norm > 0, np.inf, 0), where=z != 0)
    return expected | {
        "mag": np.sqrt((g**2).sum(2)).mean(1),
        "mva": np.abs(np.diff(g, axis=1)).sum(2).mean(1),
        "sma": np.abs(g).sum(2).mean(1),
        "ent": (u * np.log(np.where(u > 0, u, 1))).mean(1),
        "eng": ((g**2).sum(2) ** 2).mean(1),
        "pit": np.degrees(np.arctan2(-x, np.hypot(y, z))).mean(1),
        "rol": np.degrees(np.arctan2(y, z)).mean(1),
        "inc": np.degrees(np.arctan(slope)).mean(1),
    }


def assert_near_formulas(windows):
    features = FeatureSet.trace("cattle", make_spec(windows.shape[1]))
    expected = compute_paper_formulas(windows)
    assert features.names == list(expected)
    for name, actual in zip(features.names, features.compute_physical_values(windows).T, strict=True):
        tolerance = 0.05 if name in ("pit", "rol", "inc") else 0.001
        if name in ("ent", "eng"):
            tolerance = np.maximum(0.005 * np.abs(expected[name]), 0.002)
        assert (np.abs(actual - expected[name]) <= tolerance).all(), name


def make_constant_windows():
    """Errors do not average out in constant windows, so these show the worst error of a single sample."""
    rng = np.random.default_rng(1)
    corners = list(itertools.product([-32768, -2048, -683, -2, -1, 0, 1, 3, 2048, 32767], repeat=3))
    random_vectors = rng.choice([-1, 1], (100_000, 3)) * 2 ** rng.uniform(-1, 14.999, (100_000, 3))
    return np.concatenate([corners, random_vectors]).astype(np.int16)[:, None].repeat(4, axis=1)


def test_cattle_constant_windows_match_formulas():
    assert_near_formulas(make_constant_windows())


@pytest.mark.parametrize("samples", [4, 50, 250, 16_384])
def test_cattle_stress_windows_match_formulas(samples):
    assert_near_formulas(generate_stress_windows(make_spec(samples)))


def test_cattle_real_windows_match_formulas(data):
    recording = load_study(data / "seals/coarse.toml", animal="abbey").tracks[0].recording
    assert_near_formulas(next(Windower(make_spec(50)).iter_batches(recording.chunks())).samples)


@pytest.mark.parametrize(
    "windows", [make_constant_windows(), *(generate_stress_windows(make_spec(n)) for n in (250, 16_384))]
)
def test_cattle_numpy_matches_onnx(windows):
    features = FeatureSet.trace("cattle", make_spec(windows.shape[1]))
    from_onnx = OnnxSession(convert_features_to_onnx(features))(windows)[0]
    np.testing.assert_array_equal(features.compute(windows[:12]), from_onnx[:12])
    np.testing.assert_array_equal(NumpyProgram(features.graph, "optimized")(windows), from_onnx)
