"""Rates, gaps and restarts, from the time timestamps of synthetic logs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.host.timebase.bouts import Bout

from ..helpers import HEADER, START_S, format_times, make_csv, read_all


def test_problems_are_bounded_and_reset_on_each_pass(read):
    log = read(make_csv(np.delete(np.arange(3000), np.s_[5::10]) / 10)).recording
    first = list(log.problems)
    read_all(log)
    assert log.problems == first
    assert (len(first), first[-1]) == (11, "There are 290 more gaps.")


def test_backward_clock_step_starts_epoch(read, small_blocks):
    log = read(
        make_csv(np.r_[500:1500, 0:1000] / 10, header=f"{HEADER},label", extra=["a"] * 1500 + [""] * 500)
    )
    assert (log.epochs.tolist(), log.gaps) == ([0] * 1000 + [1] * 1000, [])
    assert log.recording.bouts() == [Bout(50, pytest.approx(150), "a", 0), Bout(0, 50, "a", 1)]


@pytest.mark.parametrize("outlier", ["00:00:00.0", "23:59:59.0"])
def test_outlier_timestamp_is_interpolated(read, outlier):
    times = format_times(np.arange(300) / 10, "%H:%M:%S.%f")
    times[100] = outlier
    log = read(make_csv(times))
    assert np.allclose(np.diff(log.times_s), 0.1)
    assert len(log.recording.problems) == 1


@pytest.mark.parametrize("rate_hz", [2, 10, 12.5, 25, 98.5])
@pytest.mark.parametrize("tick_s", [1, 60])
def test_truncated_timestamps_have_no_gaps(read, small_blocks, rate_hz, tick_s):
    offsets_s = 0.4 + np.arange(round(200 * rate_hz)) / rate_hz
    log = read(make_csv(format_times(offsets_s, "%Y-%m-%d %H:%M" + (":%S" if tick_s == 1 else ""))))
    assert (log.gaps, log.recording.problems) == ([], [])
    assert log.recording.signal.rate_hz == (100 if rate_hz == 98.5 else rate_hz)
    assert np.abs(log.times_s - START_S - offsets_s).max() <= 1.01 / rate_hz
    assert np.all(np.diff(log.times_s) > 0)


@pytest.mark.parametrize("lost", [np.s_[1005:1042], np.s_[1010:1510]])
def test_truncated_timestamps_preserve_real_gap(read, lost):
    offsets_s = np.delete(np.arange(3000), lost) / 25
    log = read(make_csv(format_times(offsets_s, "%Y-%m-%d %H:%M:%S")))
    assert log.gaps == [(lost.start, lost.stop - lost.start)]
    assert np.allclose(log.times_s - START_S, offsets_s, atol=1e-4)


@pytest.mark.parametrize("rate_hz", [400, 800, 1600, 3200])
def test_millisecond_timestamps_at_high_rate_have_no_gaps(read, rate_hz):
    log = read(make_csv([f"{START_S + int(i * 1000 / rate_hz) / 1000:.3f}" for i in range(6000)]))
    assert (log.recording.signal.rate_hz, log.gaps) == (rate_hz, [])


@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f"])
def test_burst_sampling_keeps_nominal_rate(read, time_format):
    log = read(
        make_csv(format_times((120 * np.arange(30)[:, None] + np.arange(100) / 25).ravel(), time_format))
    )
    assert log.recording.signal.rate_hz == 25
    assert log.gaps == [(row, 2900) for row in range(100, 3000, 100)]


def test_jittered_timestamps_have_no_gaps(read):
    log = read(make_csv((np.arange(5000) + np.random.default_rng(0).uniform(0, 0.7, 5000)) / 50))
    assert (log.recording.signal.rate_hz, log.gaps) == (50, [])


def test_arrival_timestamps_recover_sample_times_and_gap(read, small_blocks):
    taken_s = np.delete(np.arange(16_000), np.s_[8000:8200]) / 100
    arrived_s = taken_s[7::8] + np.random.default_rng(0).uniform(0, 0.05, len(taken_s) // 8)
    arrived_s[300] += 0.6  # A stall, after which the link catches up.
    log = read(make_csv(format_times(np.repeat(np.maximum.accumulate(arrived_s), 8))))
    assert log.gaps == [(8000, pytest.approx(200, abs=5))]
    assert np.abs(log.times_s - START_S - taken_s).max() < 0.06


@given(lost=st.sets(st.integers(1, 598), max_size=100), rate_hz=st.sampled_from([1, 10, 25, 100]))
def test_gaps_count_every_lost_row(read, lost, rate_hz):
    kept = np.delete(np.arange(600), list(lost))
    log = read(make_csv(format_times(kept / rate_hz)))
    assert log.gaps == [(row + 1, step - 1) for row, step in enumerate(np.diff(kept)) if step > 1]
    assert log.recording.signal.rate_hz == rate_hz


@pytest.mark.parametrize("samples", [40, 80, 120])
def test_omgui_sector_timestamps_have_no_gaps(read, samples):
    log = read(
        make_csv(
            format_times(np.arange(12_000) // samples * samples / 98.5, "%Y-%m-%d %H:%M:%S.000"), header=None
        )
    )
    assert (log.recording.signal.rate_hz, log.gaps) == (100, [])


@pytest.mark.parametrize(("rate_hz", "decimals"), [(80, 2), (8, 1)])
def test_rounded_timestamps_have_no_gaps(read, rate_hz, decimals):
    log = read(make_csv((np.arange(1000) / rate_hz).round(decimals)))
    assert (log.recording.signal.rate_hz, log.gaps) == (rate_hz, [])


def test_random_loss_is_not_treated_as_rounding(read):
    kept = np.flatnonzero(np.random.default_rng(0).random(1000) > 0.15)
    log = read(make_csv(kept / 100))
    assert (log.recording.signal.rate_hz, len(log.gaps)) == (100, np.sum(np.diff(kept) > 1))
