"""Degraded recordings against analytic signals, and the cost that `evaluate` reports."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from ethotag.edge import Chunk, Clock, ErrorCode, Signal
from ethotag.host.logs.recording import Recording
from ethotag.models import PlannedSensor, evaluate
from ethotag.models.data.planned_sensor import DegradedRecording

from ...errors import expect_error


@dataclass(eq=False, kw_only=True)
class MemoryRecording(Recording):
    parts: list

    def chunks(self):
        return iter(self.parts)


def degrade_chunks(chunks, **sensor):
    attributes = {"path": Path("a.csv"), "format": "csv", "signal": chunks[0].signal, "dated": False}
    source = MemoryRecording(**attributes, parts=chunks)
    degraded = DegradedRecording(**attributes, source=source, sensor=PlannedSensor(**sensor))
    return Chunk.concatenate_chunks(list(degraded.chunks()))


def test_degraded_recording_bits_range_and_gyro_match_worked_example():
    values = np.array([[0.03, 5], [0.04, 5], [1, 5], [9, 5], [-9, 5]])
    chunk = Chunk(Signal(("ax", "gx"), 25.0, (1, 1)), values, Clock.even(0, 25, 5))
    degraded = degrade_chunks([chunk], sensor_bits=8, sensor_range_g=8, gyro=False)
    assert degraded.signal == Signal(("ax",), 25.0, (1 / 16,))
    assert degraded.counts.ravel().tolist() == [0, 1, 16, 127, -128]


@pytest.mark.parametrize(("rate_hz", "rate_error"), [(26, 0), (26, -0.05), (100, 0.1)])
def test_degraded_recording_rate_samples_sine_without_aliasing_or_filling_gap(rate_hz, rate_error):
    times_s = np.delete(np.arange(3000), np.s_[1000:1500]) / 100
    values = np.sin(2 * np.pi * 3 * times_s) + (rate_hz < 50) * np.sin(2 * np.pi * 40 * times_s)
    chunk = Chunk(
        Signal(("ax",), 100.0, (1,)), values[:, None], Clock(times_s), 0, np.array([1000]), np.array([500])
    )
    sensor = {"sensor_rate_hz": rate_hz, "sensor_rate_error": rate_error}
    degraded = degrade_chunks([chunk], **sensor)
    packets = [chunk.slice_rows(start, min(start + 7, 2500)) for start in range(0, 2500, 7)]
    np.testing.assert_array_equal(degrade_chunks(packets, **sensor).counts, degraded.counts)

    actual_s, actual_rate_hz = degraded.times_s(), rate_hz * (1 + rate_error)
    assert degraded.signal.rate_hz == rate_hz
    assert np.median(np.diff(actual_s)) == pytest.approx(1 / actual_rate_hz)
    assert not ((actual_s > 9.995) & (actual_s < 14.995)).any()
    assert degraded.gap_samples.tolist() == pytest.approx([5 * actual_rate_hz], abs=1)
    is_interior = abs(actual_s[:, None] - [0, 10, 15, 30]).min(axis=1) > 0.5
    expected = np.sin(2 * np.pi * 3 * actual_s)
    np.testing.assert_allclose(degraded.values()[is_interior, 0], expected[is_interior], atol=0.01)


def test_evaluate_coarse_sensor_counts_changed_labels(cli, herd, model_path, tmp_path):
    original = evaluate(herd, model=model_path)
    degraded = evaluate(herd, tmp_path, model=model_path, sensor_bits=5, sensor_range_g=8)
    cost = degraded.sensor_cost
    assert cost.changed_labels == (original.predicted != degraded.predicted).sum() > 0
    assert cost.compared_windows == len(original.rows)
    assert cost.original_accuracy == original.scores.accuracy > cost.accuracy == degraded.scores.accuracy
    page = (tmp_path / "evaluation.html").read_text("utf-8")
    assert f"{cost.changed_labels:,} of {cost.compared_windows:,} labels differ" in page
    assert f"<th>Original recordings</th><td>{cost.original_accuracy:.3f}</td>" in page
    [scores] = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8").splitlines())
    assert int(scores["sensor_cost_changed_labels"]) == cost.changed_labels
    report = cli("evaluate", herd, "--model", model_path, "--sensor-range-g", 16, "--json")
    assert report["sensor_cost"]["changed_labels"] == 0


def test_evaluate_slower_sensor_trains_at_that_rate(herd):
    evaluation = evaluate(
        herd, classifier="gnb", features="cattle", window_s=2, sensor_rate_hz=12.5, workers=1
    )
    assert evaluation.data.spec.rate_hz == 12.5
    assert evaluation.sensor_cost.compared_windows > 0.9 * len(evaluation.rows)


@pytest.mark.parametrize(
    ("sensor", "code", "text"),
    [
        ({"sensor_bits": 8}, ErrorCode.INVALID_ARGUMENT, "sensor_range_g"),
        ({"sensor_rate_error": 3}, ErrorCode.INVALID_ARGUMENT, "sensor_rate_error"),
        ({"sensor_rate_hz": 400}, ErrorCode.INCOMPATIBLE_SIGNAL, "400 Hz"),
        ({"sensor_rate_hz": 10}, ErrorCode.INCOMPATIBLE_SIGNAL, "10 Hz"),
    ],
)
def test_evaluate_invalid_sensor_raises(herd, model_path, sensor, code, text):
    with expect_error(code, text):
        evaluate(herd, model=model_path, **sensor)


def test_model_with_gyro_is_announced_and_refused_without_one(cli, tmp_path):
    rng, labels = np.random.default_rng(0), np.tile(np.repeat(["still", "turning"], 200), 6)
    values = rng.normal(0, 0.05, (len(labels), 6)) + np.array([0, 0, 1, 0, 0, 0])
    values[labels == "turning", 3] += 90
    rows = (
        f"{row / 10},{','.join(map(str, values[row].round(3)))},{label}\n" for row, label in enumerate(labels)
    )
    (log := tmp_path / "log.csv").write_text("time,ax,ay,az,gx,gy,gz,label\n" + "".join(rows))
    inputs, recipe = (log, "--units", "acceleration=g,gyro=deg/s"), ("--classifier", "gnb", "--window", 2)
    model_path = tmp_path / "model.onnx"
    assert "needs a gyroscope" in cli("train", *inputs, *recipe, "--no-validate", "-o", model_path).stdout
    assert (
        cli("replay", model_path, *inputs, "--no-gyro", status=1).error.code == ErrorCode.INCOMPATIBLE_SIGNAL
    )
    cost = cli("evaluate", *inputs, *recipe, "--no-gyro", "--workers", 1, "--json")["sensor_cost"]
    assert cost["original_accuracy"] > 0.95
    assert cost["accuracy"] < 0.7
