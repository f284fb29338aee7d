"""Interval arithmetic, compared with a mask that has one element for each second."""

import numpy as np
import pytest

from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, contains_times, merge_intervals

DURATION_S = 120


@pytest.fixture(params=range(20))
def intervals_s(request):
    starts_s, lengths_s = np.random.default_rng(request.param).integers(1, [[100], [12]], (2, request.param))
    return np.column_stack([starts_s, starts_s + lengths_s])


def build_mask(intervals_s):
    mask = np.zeros(DURATION_S, bool)
    for start_s, end_s in intervals_s.astype(int):
        mask[start_s:end_s] = True
    return mask


def test_merge_intervals_random_input_covers_same_time_in_disjoint_order(intervals_s):
    merged_s = merge_intervals(intervals_s)
    assert np.array_equal(build_mask(merged_s), build_mask(intervals_s))
    assert (np.diff(merged_s.ravel()) > 0).all()


@pytest.mark.parametrize(("gap_s", "expected"), [(1, [[0, 1], [3, 4]]), (2, [[0, 4]])])
def test_merge_intervals_gap_limit_is_inclusive(gap_s, expected):
    assert merge_intervals([(3, 4), (0, 1)], gap_s).tolist() == expected


def test_contains_times_random_input_is_half_open(intervals_s):
    actual = contains_times(merge_intervals(intervals_s), np.arange(float(DURATION_S)))
    assert np.array_equal(actual, build_mask(intervals_s))


def test_cumulative_overlap_random_input_matches_mask(intervals_s):
    actual_s = compute_cumulative_overlap_s(merge_intervals(intervals_s), np.arange(1.0, DURATION_S + 1))
    assert np.array_equal(actual_s, build_mask(intervals_s).cumsum())
