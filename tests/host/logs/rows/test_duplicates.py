"""Synthetic logs with rows that were written twice, and logs that only look so."""

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode

from ....errors import expect_error
from ..helpers import HEADER, START_S, format_times, make_csv, make_samples

WHOLE_SECONDS = "%Y-%m-%d %H:%M:%S"


def make_stationary_samples(rows, noise_fraction):
    """Return a low-resolution stationary signal in which `noise_fraction` of the rows differ by one count."""
    values = np.tile([0, 0, 1.0], (rows, 1))
    values[:, 0] = (np.random.default_rng(0).random(rows) < noise_fraction) / 256
    return values


def make_repeated_csv(offsets_s, values, times, *time_format):
    return make_csv(format_times(np.repeat(offsets_s, times), *time_format), np.repeat(values, times, axis=0))


@pytest.mark.parametrize("rate_hz", [1, 25, 100])
@pytest.mark.parametrize("values", [make_samples(3000), make_stationary_samples(3000, 0.1), make_samples(10)])
@pytest.mark.parametrize("times", [2, 3])
def test_repeated_rows_match_clean_file(read, small_blocks, rate_hz, values, times):
    offsets_s = np.arange(len(values)) / rate_hz
    log = read(make_repeated_csv(offsets_s, values, times))
    assert np.array_equal(log.values, values)
    assert np.allclose(log.times_s - START_S, offsets_s, atol=1e-6)
    assert (log.recording.signal.rate_hz, log.gaps) == (rate_hz, [])
    assert log.recording.problems == [
        f"Rows left out as copies of the row before: {(times - 1) * len(values):,}."
    ]


@pytest.mark.parametrize("fraction", [0.002, 0.05, 0.4])
def test_partial_duplicates_preserve_gaps(read, fraction):
    times = 1 + (np.random.default_rng(0).random(5000) < fraction)
    log = read(make_repeated_csv(np.delete(np.arange(5010), np.s_[700:710]) / 25, make_samples(5000), times))
    assert np.array_equal(log.values, make_samples(5000))
    assert (log.recording.signal.rate_hz, log.gaps) == (25, [(700, 10)])


@pytest.mark.parametrize("times", [2, 3])
@pytest.mark.parametrize(
    "values",
    [
        make_samples(9000),
        np.r_[make_stationary_samples(4000, 0), make_samples(5000)],
        make_stationary_samples(9000, 0.1),
    ],
)
def test_duplicates_with_truncated_timestamps_raise(read, small_blocks, times, values):
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "`rate_hz`"):
        read(make_repeated_csv(np.arange(9000) / 25, values, times, WHOLE_SECONDS))


def test_duplicates_with_different_labels_raise(read):
    times, values = format_times(np.arange(400) // 2 / 25), np.repeat(make_samples(200), 2, axis=0)
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "`rate_hz`"):
        read(make_csv(times, values, f"{HEADER},label", ["lying", "ruminating"] * 200))


@pytest.mark.parametrize("rate_hz", [2, 3, 10, 25])
@pytest.mark.parametrize("noise_fraction", [0, 0.003, 0.05, 0.5])
def test_stationary_sensor_with_truncated_timestamps_keeps_all_rows(
    read, small_blocks, rate_hz, noise_fraction
):
    values = make_stationary_samples(6000, noise_fraction)
    log = read(make_csv(format_times(np.arange(6000) / rate_hz, WHOLE_SECONDS), values))
    assert np.array_equal(log.values, values)
    assert (log.recording.signal.rate_hz, log.recording.problems) == (rate_hz, [])
