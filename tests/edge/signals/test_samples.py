"""Sample times of chunks."""

import numpy as np
import pytest

from ethotag.edge.signals.samples import ACCELERATION, Chunk, Clock, Signal


@pytest.mark.parametrize("seed", range(6))
def test_times_s_long_chunk_matches_numpy_interp(seed):
    generator = np.random.default_rng(seed)
    rows = np.cumsum(generator.integers(1, 240, 500) / (1 + seed % 2))
    rows -= rows[seed // 2]
    times_s = 1.7e9 + np.cumsum(generator.uniform(0.1, 3, len(rows)))
    row_count = int(rows[-1 - seed // 2]) + 1
    chunk = Chunk(Signal(ACCELERATION, 100, (1, 1, 1)), np.zeros((row_count, 3)), Clock(times_s, rows))
    expected_s = np.interp(np.arange(row_count), rows, times_s)
    np.testing.assert_allclose(chunk.times_s(), expected_s, rtol=0, atol=3e-7)
