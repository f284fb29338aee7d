import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.signals.windowing import WindowSpec
from ethotag.host.timebase.label_intervals import MISSING, LabelIntervals, find_window_runs, merge_by_priority


@given(
    st.lists(st.lists(st.sampled_from([MISSING, 0, 1, 2]), min_size=12, max_size=12), min_size=1, max_size=4)
)
def test_merge_by_priority_random_layers_match_per_second_reference(layers):
    seconds = np.arange(12.0)
    timelines = [
        LabelIntervals.from_runs(
            find_window_runs(np.c_[seconds, seconds + 1, codes][is_present], WindowSpec(("ax",), 10, 10, 10))
        )
        for codes in np.array(layers)
        for is_present in [codes != MISSING]
    ]
    actual = merge_by_priority(timelines).find_codes(seconds + 0.5)
    expected = [
        next((code for code in column if code != MISSING), MISSING) for column in zip(*layers, strict=True)
    ]
    assert actual.tolist() == expected


def test_find_window_runs_overlapping_windows_count_once():
    starts_s = np.arange(4) * 5.0
    windows = np.c_[starts_s, starts_s + 10, [0, 0, 1, 0]]
    assert find_window_runs(windows, WindowSpec(("ax",), 10, 100, 50)).tolist() == [
        [0, 10, 0],
        [10, 15, 1],
        [15, 25, 0],
    ]
