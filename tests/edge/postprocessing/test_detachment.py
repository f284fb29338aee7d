"""The default detached-tag rule, on synthetic signals and on real resting cows."""

import numpy as np
import pytest

from ethotag.edge import WindowSpec
from ethotag.edge.postprocessing.detachment import (
    create_detachment_rule,
    find_detached_windows,
    find_static_windows,
    trace_static_features,
)
from ethotag.host.study.load import load_study
from ethotag.host.study.windows import iter_recording_windows

XYZ, RATE_HZ = ("ax", "ay", "az"), 25
WINDOW_SHAPES = [(50, 50), (250, 250), (250, 25), (1500, 1500)]


def generate_noise_g(duration_s, noise_g):
    return np.random.default_rng(0).normal([0.3, -0.2, 0.93], noise_g, (duration_s * RATE_HZ, 3))


def find_detached_times_s(signal_g, window_samples, hop_samples):
    features = trace_static_features(WindowSpec(XYZ, RATE_HZ, window_samples, hop_samples))
    samples = np.rint(signal_g * 2048).astype(np.int16)
    windows = np.lib.stride_tricks.sliding_window_view(samples, window_samples, axis=0)[::hop_samples]
    values = features.compute(windows.transpose(0, 2, 1))
    is_detached, _ = find_detached_windows(create_detachment_rule(features), values)
    return np.flatnonzero(is_detached) * hop_samples / RATE_HZ


@pytest.mark.parametrize("noise_g", [0, 0.002, 0.02, 0.03])
@pytest.mark.parametrize(("window_samples", "hop_samples"), WINDOW_SHAPES)
def test_find_detached_windows_sensor_noise_is_detached_after_one_hour(window_samples, hop_samples, noise_g):
    times_s = find_detached_times_s(generate_noise_g(5400, noise_g), window_samples, hop_samples)
    assert 3600 <= times_s[0] <= 4000
    assert len(times_s) * hop_samples / RATE_HZ >= 5400 - times_s[0] - window_samples / RATE_HZ


def test_find_detached_windows_knock_is_tolerated_and_movement_ends_detachment():
    signal_g = generate_noise_g(6000, 0.02)
    signal_g[5000 * RATE_HZ + 10] += 2
    signal_g[5500 * RATE_HZ :] += np.random.default_rng(1).normal(0, 0.2, (500 * RATE_HZ, 3))
    times_s = find_detached_times_s(signal_g, 50, 50)
    assert (np.diff(times_s) == 2).all()
    assert 5500 <= times_s[-1] <= 5540


@pytest.mark.parametrize(("window_samples", "hop_samples"), WINDOW_SHAPES)
def test_find_detached_windows_drifting_posture_is_never_detached(window_samples, hop_samples):
    """The posture is a random walk of 3 mg per axis in 10 s, under 5 mg of sensor noise."""
    signal_g = generate_noise_g(4 * 3600, 0.005)
    signal_g += np.random.default_rng(1).normal(0, 0.003 / 250**0.5, signal_g.shape).cumsum(axis=0)
    assert not len(find_detached_times_s(signal_g, window_samples, hop_samples))


@pytest.mark.parametrize("window_samples", [20, 100])
def test_find_static_windows_real_cows_stay_below_required_fraction(data, window_samples):
    """The counter rises only if over 95% of the checks are static."""
    features = trace_static_features(WindowSpec(XYZ, 10.0, window_samples, window_samples))
    rule, fractions = create_detachment_rule(features), []
    for track in load_study(data / "cows/study.toml").tracks:
        batches = [batch.samples for batch in iter_recording_windows(track.recording, features.spec)]
        windows = np.concatenate(batches)[:: rule.stride_windows] if batches else []
        if len(windows) > 10:
            fractions.append(find_static_windows(rule, features.compute(windows))[1:].mean())
    assert len(fractions) > 10
    assert max(fractions) < 0.9
