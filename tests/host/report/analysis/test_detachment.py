"""Unknown and detached time is never counted as behaviour, whatever the input."""

from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pytest

from ethotag.edge import Runtime
from ethotag.firmware_sim.cwa_writer import write_cwa
from ethotag.firmware_sim.herd.motion import AnimalTraits, generate_bout_schedule, generate_motion
from ethotag.host import Gateway, export_results, open_recording, predict, write_predictions, write_report
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.live.events import Behaviour

START = datetime(2025, 3, 1, 10)
ATTACHED_S, DETACHED_S = 1200, 5400


def generate_attached_samples(rng):
    return np.concatenate(
        list(generate_motion(generate_bout_schedule(ATTACHED_S, rng), AnimalTraits(), 25, rng))
    )


def export_gateway_results(model, log, directory):
    """Classify `log` as a gateway does, and export the results to two files, split while the tag is still."""
    Gateway.create(directory / "gateway")
    runtime, paths = Runtime(model), [directory / "first.csv", directory / "second.csv"]
    results = [result for chunk in open_recording(log).chunks() for result in runtime.push(chunk)]
    with closing(ResultWriter(directory / "gateway", 1e8)) as writer:
        for path, part in zip(paths, (results[:300], results[300:]), strict=True):
            writer.write([Behaviour("tag", "ada", result, model) for result in part])
            export_results(directory / "gateway", path, new=True)
    return paths


@pytest.mark.parametrize("noise_g", [0.004, 0.02])
@pytest.mark.parametrize("source_kind", ["log", "predictions", "gateway"])
def test_report_detached_tag_is_not_counted_as_behaviour(
    validated_model, tmp_path, read_csv_rows, source_kind, noise_g
):
    rng = np.random.default_rng(0)
    blocks = generate_attached_samples(rng), rng.normal((0.12, 0.21, 0.97), noise_g, (25 * DETACHED_S, 3))
    sources = log = write_cwa(tmp_path / "ada.cwa", blocks, start=START, rate_hz=25)
    if source_kind == "predictions":
        write_predictions(validated_model, log, sources := tmp_path / "p.parquet")
    elif source_kind == "gateway":
        sources = export_gateway_results(validated_model, log, tmp_path)
    result = write_report(validated_model, sources, tmp_path / "out").as_dict()
    # Predictions do not show when the timeout expired if the windows around it are novel.
    max_excluded_s = 60 if source_kind == "log" or noise_g == 0.02 else 360
    assert ATTACHED_S - max_excluded_s <= result["classified_s"] <= ATTACHED_S + 20
    assert result["fallen_off_s"] + result["unknown_s"] >= DETACHED_S - 30
    last_bout_end = max(row["bout_end"] for row in read_csv_rows(tmp_path / "out/bouts.csv"))
    assert datetime.fromisoformat(last_bout_end) <= START + timedelta(seconds=ATTACHED_S + 20)
    if source_kind == "log" or noise_g == 0.02:
        assert result["findings_by_kind"] == {"fallen off": 1}


def write_prediction_runs(path, runs):
    """Write rows from (start minute, end minute, label, novelty)."""
    lines = [
        f"{START + timedelta(minutes=start)},{START + timedelta(minutes=end)},ada,{label},0,{novelty}\n"
        for start, end, label, novelty in runs
    ]
    path.write_text("".join(["start,end,animal,label,confidence,novelty\n", *lines]))
    return path


@pytest.mark.parametrize(
    ("runs", "expected_minutes"),
    [
        ([(0, 100, "lying", 0.5), (100, 110, "unknown", 1)], (40, 0, 70)),
        ([(0, 100, "lying", 0.5), (100, 110, "unknown", 1.0001)], (100, 10, 0)),
        ([(0, 100, "lying", 0.5), (100, 110, "unknown", "")], (100, 10, 0)),
        ([(0, 80, "lying", 0.5), (200, 220, "lying", 0.5), (220, 230, "unknown", 0.5)], (40, 0, 70)),
        ([(0, 60, "lying", 0.5), (60, 120, "unknown", 0.5), (90, 150, "lying", 0.5)], (60, 0, 90)),
    ],
    ids=["detached", "novel", "no_novelty", "gap", "replacement_tag"],
)
def test_report_unknown_rows_are_split_by_novelty(validated_model, tmp_path, runs, expected_minutes):
    result = write_report(
        validated_model, write_prediction_runs(tmp_path / "p.csv", runs), tmp_path
    ).as_dict()
    minutes = [result[key] / 60 for key in ("classified_s", "unknown_s", "fallen_off_s")]
    assert minutes == pytest.approx(expected_minutes)


def test_report_unknown_time_is_in_budgets_and_not_in_bouts_or_intake(
    validated_model, tmp_path, read_csv_rows
):
    runs = [(0, 10, "licking", 0.2), (10, 60, "unknown", 3), (60, 65, "licking", 0.2)]
    write_report(validated_model, write_prediction_runs(tmp_path / "p.csv", runs), tmp_path, merge_s=4000)
    for name in ("budget.csv", "budget_total.csv", "budget_hourly.csv"):
        assert read_csv_rows(tmp_path / name, label="unknown")[0]["seconds"] == "3000.0"
    (coverage,) = read_csv_rows(tmp_path / "coverage.csv")
    assert (coverage["classified_seconds"], coverage["unknown_seconds"]) == ("900.0", "3000.0")
    assert [row["seconds_in_label"] for row in read_csv_rows(tmp_path / "bouts.csv")] == ["600.0", "300.0"]
    assert read_csv_rows(tmp_path / "intake.csv")[0]["minutes"] == "15.0"
    (finding,) = read_csv_rows(tmp_path / "health.csv")
    assert (finding["finding"], finding["seconds"]) == ("unfamiliar", "3000.0")


def test_predict_scaled_segment_is_unknown_with_novelty_above_one(validated_model, tmp_path):
    samples = generate_attached_samples(np.random.default_rng(0))
    table = predict(
        validated_model, write_cwa(tmp_path / "a.cwa", [samples, samples[:5000] / 4], start=START, rate_hz=25)
    )
    assert table.column_names[-1] == "novelty"
    is_unknown = np.array(table["label"]) == "unknown"
    assert is_unknown.tolist() == (np.array(table["novelty"]) > 1).tolist()
    assert is_unknown[:120].mean() < 0.1
    assert is_unknown[120:].all()
