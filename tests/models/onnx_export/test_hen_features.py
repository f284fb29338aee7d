from itertools import combinations

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ethotag.edge.errors import EthotagError
from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.signals.samples import CHANNELS
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.models.onnx_export.model_builder import convert_features_to_onnx, generate_stress_windows

RATE_HZ = 100
# Tolerances as (exponent of the unit, absolute tolerance in counts, relative tolerance).
TOLERANCES = {
    **dict.fromkeys(["min", "q1", "median", "q3", "max", "peak_hz", "crossings"], (0, 1e-9, 0)),
    **dict.fromkeys(["mean", "sd"], (1, 0.07, 0)),
    "ma_sd": (1, 0.5, 0),
    **dict.fromkeys(["var", "band1", "band2", "band3", "band4"], (2, 10, 0.002)),
    **dict.fromkeys(["entropy", "spectral_entropy", "corr"], (0, 0.02, 0)),
    **dict.fromkeys(["skewness", "kurtosis"], (0, 0.02, 0.03)),
}


def divide_or_zero(numerator, denominator):
    return np.divide(
        numerator,
        denominator,
        out=np.zeros(np.broadcast(numerator, denominator).shape),
        where=denominator > 1e-9,
    )


def compute_entropy_bits(weights):
    probabilities = divide_or_zero(weights, weights.sum(axis=1, keepdims=True))
    return -(probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))).sum(axis=1)


def compute_signal_statistics(x, unit, rate_hz):
    n, centred = x.shape[1], x - x.mean(axis=1, keepdims=True)
    scores = divide_or_zero(centred, x.std(axis=1, keepdims=True))
    ranks = np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=1, method="lower") / unit
    length = n // int(np.ceil(n / 128))
    segments = centred[:, : n // length * length].reshape(len(x), -1, length)
    power = (np.abs(np.fft.rfft(segments)) ** 2).mean(axis=1)[:, 1:] / length**2
    cycles = np.fft.rfftfreq(length)[1:]
    power *= np.where(np.isclose(cycles, 0.5), 1, 2)
    band = np.searchsorted([1 / 16, 1 / 8, 1 / 4], cycles - 1e-9)
    return {
        "mean": x.mean(axis=1) / unit,
        "sd": x.std(axis=1) / unit,
        "var": x.var(axis=1) / unit**2,
        **dict(zip(["min", "q1", "median", "q3", "max"], ranks, strict=True)),
        "skewness": (scores**3).mean(axis=1),
        "kurtosis": (scores**4).mean(axis=1),
        "crossings": np.diff(x > np.floor(x.mean(axis=1, keepdims=True) + 0.5)).sum(axis=1),
        "entropy": compute_entropy_bits(np.array([np.histogram(row, 8)[0] for row in x])),
        "ma_sd": np.lib.stride_tricks.sliding_window_view(x, 5, axis=1).mean(axis=2).std(axis=1) / unit,
        **{f"band{k + 1}": power[:, band == k].sum(axis=1) / unit**2 for k in range(4)},
        "peak_hz": cycles[power.argmax(axis=1)] * rate_hz * (power.max(axis=1) > 1e-9),
        "spectral_entropy": compute_entropy_bits(power),
    }


def compute_float64_features(windows, rate_hz=RATE_HZ):
    """Compute the documented definitions in float64, keyed by (signal, statistic)."""
    features = {}
    for first, letter, unit in [(0, "a", 2048), (3, "g", 16)][: windows.shape[2] // 3]:
        axes = {letter + axis: windows[:, :, first + i].astype(float) for i, axis in enumerate("xyz")}
        for (a, x), (b, y) in combinations(axes.items(), 2):
            covariance = (x * y).mean(axis=1) - x.mean(axis=1) * y.mean(axis=1)
            features[f"{a}_{b}", "corr"] = divide_or_zero(covariance, x.std(axis=1) * y.std(axis=1))
        for name, x in (axes | {letter + "m": np.linalg.norm(list(axes.values()), axis=0).round()}).items():
            features |= {
                (name, key): value for key, value in compute_signal_statistics(x, unit, rate_hz).items()
            }
    return features


def trace_hen_features(samples, axes=3):
    return FeatureSet.trace("hen", WindowSpec(CHANNELS[:axes], RATE_HZ, samples, samples))


@pytest.mark.parametrize(("samples", "axes"), [(16, 3), (25, 3), (128, 6), (250, 3), (1001, 3)])
def test_hen_features_match_float64_up_to_full_scale(samples, axes):
    rng = np.random.default_rng(samples)
    shape = (60, 1, axes)
    waves = np.sin(np.arange(samples)[:, None] * rng.uniform(0.1, 3, shape))
    sizes = np.geomspace(20, 60_000, 60)[:, None, None]
    windows = (waves + rng.normal(0, 0.5, waves.shape)) * sizes + rng.uniform(-2048, 2048, shape)
    windows[:3] = np.array([0, -32768, 32767])[:, None, None]
    windows = windows.clip(-32768, 32767).astype(np.int16)
    features, expected = trace_hen_features(samples, axes), compute_float64_features(windows)
    assert features.names == [f"{signal}_{name}" for signal, name in expected]
    for actual, ((signal, name), values) in zip(
        features.compute_physical_values(windows).T, expected.items(), strict=True
    ):
        power, counts, relative_tolerance = TOLERANCES[name]
        absolute_tolerance = counts / (2048 if signal[0] == "a" else 16) ** power
        np.testing.assert_allclose(
            actual, values, rtol=relative_tolerance, atol=absolute_tolerance, err_msg=f"{signal}_{name}"
        )


@pytest.mark.parametrize(("samples", "axes"), [(128, 6), (301, 3)])
def test_hen_features_in_onnx_match_numpy(samples, axes):
    features = trace_hen_features(samples, axes)
    windows = generate_stress_windows(features.spec)
    assert (OnnxSession(convert_features_to_onnx(features))(windows)[0] == features.compute(windows)).all()


def test_hen_features_for_long_window_use_small_tables():
    assert sum(np.size(table) for table in trace_hen_features(4096).to_stored().graph.tables) < 18_000


def test_hen_features_for_short_window_name_minimum_length():
    with pytest.raises(EthotagError, match="16"):
        trace_hen_features(15)


@pytest.mark.usefixtures("one_thread")
def test_integer_hen_features_on_real_cows_lose_no_accuracy(cow_windows):
    cows = cow_windows
    floats = np.column_stack(list(compute_float64_features(cows.windows.samples, 10).values()))
    integers = FeatureSet.trace("hen", cows.spec).saturate_values().compute(cows.windows.samples)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(alpha=100))

    def compute_macro_f1(values):
        predicted = cross_val_predict(
            pipeline, values, cows.labels, groups=cows.animals, cv=LeaveOneGroupOut()
        )
        return f1_score(cows.labels, predicted, average="macro")

    assert compute_macro_f1(integers) >= compute_macro_f1(floats) - 0.01
