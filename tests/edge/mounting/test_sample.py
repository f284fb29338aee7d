import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.windowing import WindowSpec

SPEC = WindowSpec(("ax",), 25, 4, 4)


def make_indexed_windows(count):
    return np.arange(count, dtype=np.int16)[:, None, None].repeat(4, axis=1)


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=10))
def test_add_windows_with_any_batch_sizes_keeps_bounded_even_sample(batch_sizes):
    windows, sample = make_indexed_windows(sum(batch_sizes)), WindowSample.from_spec(SPEC)
    for batch in np.split(windows, np.cumsum(batch_sizes)):
        sample.add_windows(batch)
    assert min(len(windows), 256) <= len(sample.windows) <= 512
    assert (sample.windows == windows[:: sample.stride]).all()


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=10))
def test_add_sample_with_any_lengths_stays_within_one_stride_of_even_sample(lengths):
    windows, pooled = make_indexed_windows(sum(lengths)), WindowSample.from_spec(SPEC)
    for part in np.split(windows, np.cumsum(lengths)):
        sample = WindowSample.from_spec(SPEC)
        sample.add_windows(part)
        pooled.add_sample(sample)
    assert (abs(pooled.windows - windows[:: pooled.stride]) < pooled.stride).all()
