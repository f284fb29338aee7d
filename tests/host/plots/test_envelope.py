import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.signals.samples import ACCELERATION, Chunk, Clock, Signal
from ethotag.host.plots.envelope import compute_envelope


@given(st.integers(1, 60_000), st.integers(500, 30_000), st.integers(0, 99))
def test_compute_envelope_any_length_is_bounded_and_keeps_extremes(samples, chunk_samples, seed):
    signal = Signal(ACCELERATION, 25, (0.5, -0.5, 1))
    counts = np.random.default_rng(seed).integers(-32768, 32768, (samples, 3), dtype=np.int16)
    whole = Chunk(signal, counts, Clock.even(1.7e9, 25, samples))
    chunks = (
        whole.slice_rows(start, min(start + chunk_samples, samples))
        for start in range(0, samples, chunk_samples)
    )
    envelope = compute_envelope(chunks, signal)
    lows, means, highs = envelope.compute_curves(25)
    assert len(means) <= 2400
    assert lows[:, :3].min(axis=0).tolist() == whole.values().min(axis=0).tolist()
    assert highs[:, :3].max(axis=0).tolist() == whole.values().max(axis=0).tolist()
    assert envelope.sums[:, :3].sum(axis=0) == pytest.approx(whole.values().sum(axis=0))


def test_compute_envelope_gap_breaks_line():
    signal = Signal(ACCELERATION, 25, (1, 1, 1))
    chunks = [Chunk(signal, np.ones((100, 3)), Clock.even(start_s, 25, 100)) for start_s in (0, 4, 9)]
    assert np.flatnonzero(
        np.isnan(compute_envelope(chunks, signal).compute_curves(25)[1][:, 0])
    ).tolist() == [200]
