"""The clocks on synthetic arrivals with known sampling times."""

import numpy as np
import pytest

from ethotag.host.devices.timing.clocks import AlignedTickClock, FittedClock


def fit_times(arrivals_s, rate_hz):
    """Return the sample times relative to the first, and the clock."""
    clock, pending_numbers, times_s = FittedClock(rate_hz), [], []
    for number, arrival_s in enumerate(np.maximum.accumulate(arrivals_s).tolist()):
        pending_numbers.append(number)
        if assigned_times_s := clock.assign_timestamps(
            pending_numbers, arrival_s, force=number == len(arrivals_s) - 1
        ):
            times_s += assigned_times_s
            pending_numbers = []
    return np.array(times_s) - times_s[0], clock


def simulate_burst_arrivals(true_s, burst_s):
    jitter_s = np.random.default_rng(0).exponential(0.005, int(true_s[-1] / burst_s) + 2)
    bursts = np.ceil(true_s / burst_s).astype(int)
    return bursts * burst_s + jitter_s[bursts]


@pytest.mark.parametrize("burst_s", [0.01, 0.135, 0.7])
@pytest.mark.parametrize("true_hz", [50, 49, 51.5, 50.01])
def test_fitted_clock_with_bursts_follows_true_rate_smoothly(true_hz, burst_s):
    true_s = np.arange(20_000) / true_hz
    times_s, clock = fit_times(simulate_burst_arrivals(true_s, burst_s), 50)
    assert clock.jump_count == 0
    assert np.diff(times_s) == pytest.approx(0.02, rel=0.06)
    assert np.abs(times_s - true_s).max() < 0.2
    assert np.abs(times_s - true_s)[2000:].max() < 0.05


def test_fitted_clock_with_backlog_does_not_jump():
    true_s = np.arange(2000) / 100
    times_s, clock = fit_times(np.where((true_s > 5) & (true_s < 7), 7, true_s), 100)
    assert clock.jump_count == 0
    assert times_s == pytest.approx(true_s, abs=0.01)


def test_fitted_clock_with_lost_samples_jumps_once():
    true_s = np.delete(np.arange(2000) / 100, slice(500, 600))
    times_s, clock = fit_times(true_s, 100)
    assert clock.jump_count == 1
    assert times_s == pytest.approx(true_s, abs=0.01)


def test_fitted_clock_with_slow_device_converges():
    true_s = np.arange(8000) / 80
    times_s, clock = fit_times(true_s, 100)
    assert clock.jump_count <= 4
    assert times_s[-4000:] == pytest.approx(true_s[-4000:], abs=0.05)


def test_fitted_clock_with_fast_replay_keeps_nominal_period():
    times_s, _ = fit_times(np.arange(10_000) / 1000, 100)
    assert times_s == pytest.approx(np.arange(10_000) / 100, abs=1e-3)


@pytest.mark.parametrize("burst_s", [0.01, 0.3])
@pytest.mark.parametrize("rate_hz", [10, 25, 100])
def test_fitted_clock_without_rate_measures_it(rate_hz, burst_s):
    assert fit_times(simulate_burst_arrivals(np.arange(500) / rate_hz, burst_s), None)[1].rate_hz == rate_hz


def align_ticks(ticks_ms, arrivals_s):
    clock = AlignedTickClock(10, is_time_of_day=True, host_offset_s=0)
    pairs = zip(ticks_ms.tolist(), arrivals_s.tolist(), strict=True)
    return np.array([clock.assign_timestamps([tick_ms], now_s, False)[0] for tick_ms, now_s in pairs]), clock


@pytest.mark.parametrize("drift", [-0.01, 0, 1e-3])
def test_aligned_tick_clock_with_offset_and_drift_follows_host_smoothly(drift):
    true_s = np.arange(36_000) / 10
    times_s, clock = align_ticks(5 * 3_600_000 + 1000 * true_s * (1 + drift), true_s + 0.02)
    assert clock.jump_count == 0
    assert np.abs(times_s - true_s).max() < 0.5
    assert np.abs(np.diff(times_s) - 0.1).max() < 0.003


def test_aligned_tick_clock_with_stale_first_sample_steps_once():
    true_s = np.arange(600) / 10
    times_s, clock = align_ticks(5 * 3_600_000 + 1000 * true_s, np.maximum(true_s, 4))
    assert clock.jump_count == 1
    assert times_s[200:] == pytest.approx(true_s[200:], abs=0.01)
