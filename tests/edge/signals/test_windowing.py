import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge import Chunk, Clock, ErrorCode, Signal, Windower, WindowSpec
from ethotag.edge.signals.resampling import TAP_BITS, get_resampler
from ethotag.edge.signals.windowing import Windows

from ...errors import expect_error

AXES = ("ax", "ay", "az")


def make_chunk(counts, rate_hz=25.0, ticks=None, epoch=0):
    """`ticks` are the sample indices that were delivered."""
    ticks = np.arange(len(counts)) if ticks is None else np.asarray(ticks)
    missing = np.diff(ticks, prepend=ticks[0] - 1) - 1
    counts = np.column_stack([counts] * 3).astype(np.int16)
    signal = Signal(AXES, rate_hz, (1 / 2048,) * 3)
    return Chunk(signal, counts, Clock(ticks / rate_hz), epoch, np.flatnonzero(missing), missing[missing > 0])


def extract_windows(chunks, samples, hop=None):
    batches = list(Windower(WindowSpec(AXES, 25.0, samples, hop or samples)).iter_batches(chunks))
    return Windows.concatenate_batches(batches) if batches else None


def simulate_firmware_windowing(ticks, samples, hop):
    """Return the windows that a device forms, one sample at a time."""
    buffer, windows = [], []
    for tick in ticks:
        buffer.append(tick)
        if buffer[-1] - buffer[0] + 1 - len(buffer) > samples * 0.05:
            buffer = [tick]
        if len(buffer) == samples:
            windows.append(buffer)
            buffer = buffer[hop:]
    return windows


steps = st.lists(st.sampled_from([1] * 60 + [2, 2, 3, 4, 30]), min_size=200, max_size=900)


@given(steps, st.sampled_from([(20, 20), (40, 40), (40, 13), (60, 1), (7, 7)]))
def test_windower_with_dropouts_matches_firmware(steps, shape):
    ticks = np.cumsum(steps)
    actual = extract_windows([make_chunk(ticks, ticks=ticks)], *shape)
    expected = simulate_firmware_windowing(ticks.tolist(), *shape)
    assert (actual.samples[:, :, 0].tolist() if actual else []) == expected
    if actual:
        np.testing.assert_allclose(actual.start_s, [window[0] / 25 for window in expected])
        np.testing.assert_allclose(actual.end_s, [(window[-1] + 1) / 25 for window in expected])
        hop = shape[1]
        sample_index = {tick: index for index, tick in enumerate(ticks.tolist())}
        start_indices = [sample_index[window[0]] for window in expected]
        has_irregular_hop = np.diff(start_indices) != hop
        follows_long_gap = np.array(steps)[start_indices[1:]] - 1 > shape[0] * 0.05
        assert actual.starts_sequence.tolist() == [True, *(has_irregular_hop | follows_long_gap)]


@given(st.integers(0, 999), st.sampled_from([25.0, 26.0, 30.0, 50.0, 98.5, 100.0]), st.sampled_from([20, 9]))
def test_windower_any_chunking_gives_same_windows(seed, rate_hz, hop):
    rng = np.random.default_rng(seed)
    ticks = np.cumsum(rng.choice([1, 2, 3, 50], 3000, p=[0.98, 0.012, 0.006, 0.002]))
    full_chunk = make_chunk(rng.integers(-32768, 32768, 3000), rate_hz, ticks)
    edges = np.unique([0, *rng.integers(0, 3000, rng.choice([3, 300, 3000])), 3000])
    expected = extract_windows([full_chunk], 20, hop)
    actual = extract_windows([full_chunk.slice_rows(a, b) for a, b in itertools.pairwise(edges)], 20, hop)
    np.testing.assert_array_equal(actual.samples, expected.samples)
    np.testing.assert_array_equal(actual.starts_sequence, expected.starts_sequence)
    np.testing.assert_allclose(actual.start_s, expected.start_s, atol=1e-9)
    np.testing.assert_allclose(actual.end_s, expected.end_s, atol=1e-9)


def test_windower_new_epoch_starts_new_window():
    actual = extract_windows([make_chunk(np.full(30, 1)), make_chunk(np.full(30, 2), epoch=1)], 20)
    assert actual.samples[:, :, 0].tolist() == [[1] * 20, [2] * 20]
    assert actual.epoch.tolist() == [0, 1]
    assert actual.starts_sequence.tolist() == [True, True]


def test_windower_one_percent_loss_keeps_coverage():
    ticks = np.flatnonzero(np.random.default_rng(0).random(100_000) > 0.01)
    windower = Windower(WindowSpec(AXES, 25.0, 50, 50))
    classified_s = sum(
        (w.end_s - w.start_s).sum() for w in windower.iter_batches([make_chunk(ticks, ticks=ticks)])
    )
    assert windower.tally.coverage == pytest.approx(classified_s / 4000, abs=1e-3)
    assert windower.tally.coverage > 0.97


def test_windower_out_of_scale_values_are_saturated():
    values = np.array([[20.0, -20.0, 0.5004]] * 4)
    windower = Windower(WindowSpec(AXES, 25.0, 4, 4))
    (batch,) = windower.push(Chunk(Signal(AXES, 25.0, (1.0,) * 3), values, Clock.even(0, 25, 4)))
    assert batch.samples[0, 0].tolist() == [32767, -32768, 1025]
    assert windower.tally.saturated_values == 8


def test_windower_rate_within_tolerance_is_not_resampled():
    assert extract_windows([make_chunk(np.arange(50), 24.3)], 50).samples[0, :, 0].tolist() == list(range(50))


@pytest.mark.parametrize(
    ("channels", "rate_hz", "expected_value"), [(AXES, 12.5, 12.5), (("ax", "gx"), 25.0, "gx")]
)
def test_windower_incompatible_signal_raises(channels, rate_hz, expected_value):
    with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, expected_value):
        Windower(WindowSpec(channels, 25.0, 20, 20)).push(make_chunk(np.arange(50), rate_hz))


def test_check_signal_unknown_rate_checks_only_channels():
    spec = WindowSpec(AXES, 25.0, 20, 20)
    spec.check_signal((*AXES, "gx"), None)
    with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, "az"):
        spec.check_signal(AXES[:2], None)


@pytest.mark.parametrize("rate_hz", [30.0, 50.0, 62.5, 100.0, 1000.0])
def test_windower_downsampling_has_no_delay_or_aliasing(rate_hz):
    def compute_signal(times_s, fast):
        return 2048 + 2000 * np.sin(2 * np.pi * 3 * times_s) + fast * np.sin(2 * np.pi * 14 * times_s)

    actual = extract_windows(
        [make_chunk(compute_signal(np.arange(60 * rate_hz) / rate_hz, 2000).round(), rate_hz)], 250
    )
    np.testing.assert_allclose(actual.start_s, np.arange(6) * 10, atol=1e-9)
    error = actual.samples[:, :, 0].ravel() - compute_signal(np.arange(1500) / 25, 0)
    assert np.abs(error[8:-8]).max() < 12


@pytest.mark.parametrize("rate_hz", [26.0, 62.5, 100.0, 799.0, 3200.0])
@pytest.mark.parametrize(
    ("source_start", "rows", "start", "stop"),
    [(0, 700, 0, 150), (0, 1, 0, 1), (37, 700, 36, 37), (20_000, 30_000, 0, 3), (11, 300_000, 5, 300_000)],
)
def test_resampler_matches_integer_convolution(rate_hz, source_start, rows, start, stop):
    resampler = get_resampler(rate_hz, 25)
    stop = min(stop, (source_start + rows) * resampler.up // resampler.down + 50)
    source = np.random.default_rng(0).choice([-32768, 32767, 5], (1, rows)).astype(np.int16)
    outputs = np.arange(start, stop)
    centres = outputs * resampler.down // resampler.up - source_start
    total = sum(
        source[0].take(centres + offset, mode="clip") * taps[outputs % resampler.up]
        for offset, taps in enumerate(resampler.taps.T, -resampler.radius)
    )
    expected = ((total + 2 ** (TAP_BITS - 1)) >> TAP_BITS).clip(-32768, 32767)
    np.testing.assert_array_equal(resampler.apply(source, source_start, start, stop)[0], expected)
