import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ethotag.edge.features import statistics
from ethotag.edge.features.definition import Feature, FeatureSet
from ethotag.edge.features.statistics import GAIN, ONE
from ethotag.edge.signals.windowing import WindowSpec


def compute_statistics(a, b):
    def define_features(window):
        x, y = window["ax"], window["ay"]
        yield Feature("sd", statistics.deviation(x), GAIN)
        yield Feature("covariance", statistics.covariance(x, y), GAIN**2)
        yield Feature("correlation", statistics.correlation(x, y), ONE)
        yield Feature("skewness", statistics.skewness(x), ONE)
        yield Feature("kurtosis", statistics.kurtosis(x), ONE)
        yield Feature("crossings", statistics.crossings(x))

    features = FeatureSet.trace(define_features, WindowSpec(("ax", "ay"), 10, len(a), len(a)))
    window = np.column_stack([a, b]).astype(np.int16)
    return dict(zip(features.names, features.compute_physical_values(window[None])[0], strict=True))


@given(st.integers(0, 99), st.sampled_from([8, 100, 16_384]), st.sampled_from([20, 500, 20_000]))
def test_statistics_random_series_match_scipy(seed, samples, amplitude):
    rng = np.random.default_rng(seed)
    a = np.rint(rng.exponential(amplitude, samples) - 9000).clip(-32768, 32767)
    b = np.rint(rng.normal(-a / 2, amplitude)).clip(-32768, 32767)
    actual = compute_statistics(a, b)
    assert actual["sd"] == pytest.approx(a.std(), abs=1 / GAIN + 0.001)
    assert actual["covariance"] == pytest.approx(np.cov(a, b, bias=True)[0, 1], abs=0.01)
    assert actual["correlation"] == pytest.approx(stats.pearsonr(a, b).statistic, abs=0.01)
    assert actual["skewness"] == pytest.approx(stats.skew(a), rel=0.03, abs=0.03)
    assert actual["kurtosis"] == pytest.approx(stats.kurtosis(a, fisher=False), rel=0.04)


@pytest.mark.parametrize("level", [-32768, 0, 32767])
def test_statistics_constant_series_are_zero(level):
    assert set(compute_statistics(np.full(50, level), np.arange(50)).values()) == {0}


def test_crossings_cosine_counts_two_per_cycle():
    wave = 3000 + 1000 * np.cos(np.arange(200) / 40 * 2 * np.pi + 0.05)
    assert compute_statistics(wave, wave)["crossings"] == 10


def test_statistics_full_scale_spike_in_longest_window_do_not_overflow():
    spike = np.full(16_384, -32768.0)
    spike[7] = 32767
    actual = compute_statistics(spike, spike)
    assert actual["kurtosis"] == pytest.approx(stats.kurtosis(spike, fisher=False), rel=0.01)
    assert actual["correlation"] == 1
