import numpy as np
import pytest

from ethotag.edge.postprocessing.detachment import create_detachment_rule, trace_static_features
from ethotag.edge.signals.samples import ACCELERATION, Chunk, Clock
from ethotag.edge.signals.windowing import Windower, WindowSpec
from ethotag.firmware_sim.cwa_writer import write_cwa
from ethotag.firmware_sim.herd.pasture import START
from ethotag.host import open_recording
from ethotag.host.report.inputs.recording_summary import summarise_recording
from ethotag.host.report.inputs.window_monitor import find_still_intervals_s
from ethotag.host.study.load import load_study


def compute_still_s(signal, counts, window_s):
    """Return the still time in `counts` at 10 Hz, by the default rule for windows of `window_s`."""
    spec = WindowSpec(ACCELERATION, 10, 10 * window_s, 10 * window_s)
    features = trace_static_features(spec)
    rule, chunk = create_detachment_rule(features), Chunk(signal, counts, Clock.even(0, 10, len(counts)))
    batches = list(Windower(spec).iter_batches([chunk]))
    times_s = np.concatenate([windows.start_s for windows in batches])[:: rule.stride_windows]
    samples = np.concatenate([windows.samples for windows in batches])[:: rule.stride_windows]
    return np.diff(find_still_intervals_s(rule, times_s, features.compute(samples))).sum()


@pytest.mark.parametrize("window_s", [2, 10])
def test_find_still_intervals_real_resting_cows_are_not_still(data, window_s):
    """The clips are short, so each is repeated forwards and backwards for two hours."""
    tracks = [track for track in load_study(data / "cows/study.toml").tracks if track.label == "Resting"]
    clips = [chunk for track in tracks for chunk in track.recording.chunks() if len(chunk) >= 300]
    assert len(clips) >= 4
    for clip in clips:
        counts = np.resize(np.vstack([clip.counts, clip.counts[::-1]]), (72_000, clip.counts.shape[1]))
        assert not compute_still_s(clip.signal, counts, window_s)
    noise = np.random.default_rng(0).normal(0, 0.02, counts.shape) / clip.signal.units_per_count
    assert compute_still_s(clip.signal, counts[0] + noise, window_s) > 7100


def test_summarise_recording_vedba_matches_sine_amplitude(validated_model, tmp_path):
    # A 2 s running mean removes only gravity. The mean magnitude of a sine is 2 / pi of its amplitude.
    samples = np.outer(0.5 * np.sin(4 * np.pi * np.arange(7500) / 25), [0.6, 0.8, 0]) + np.array([0, 0, 1])
    recording = open_recording(write_cwa(tmp_path / "a.cwa", [samples], start=START, rate_hz=25))
    summary, _ = summarise_recording(validated_model.content, recording)
    vedba_g = summary.vedba["vedba_g"]
    assert vedba_g.tolist() == pytest.approx([1 / np.pi] * 5, rel=0.01)
