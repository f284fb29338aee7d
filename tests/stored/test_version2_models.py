"""A version 2 model, trained on synthetic data. The CSV file has its results for a synthetic log."""

import csv
import re
from pathlib import Path

import pytest

from ethotag.edge import Runtime, load_model
from ethotag.host.study.load import load_study

MODEL_PATH = Path(__file__).parent / "version2/models/default.onnx"


def test_runtime_matches_stored_results(stored):
    model = load_model(MODEL_PATH)
    assert model.metadata.format_version == 2
    threshold = model.metadata.postprocessing.novelty.threshold
    with MODEL_PATH.with_suffix(".cow2.csv").open(newline="") as file:
        expected = [(row["label"], int(row["novelty_distance"]) / threshold) for row in csv.DictReader(file)]
    runtime, (track,) = Runtime(model), load_study(stored / "logs/cow2.cwa").tracks
    results = [result for chunk in track.recording.chunks() for result in runtime.push(chunk)]
    assert [(result.label, result.novelty) for result in results + runtime.finish()] == expected


@pytest.mark.parametrize("target", ["gateway", "cortex-m4"])
def test_replay_with_loss_has_no_mismatches(cli, stored, target):
    report = cli("replay", MODEL_PATH, stored / "logs/cow2.cwa", "--target", target, "--loss", 0.03, "--json")
    assert report["windows"] > 150
    assert report["mismatches"] == 0


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(r"(#define SWITCH_PENALTY )\d+", r"\g<1>30000"), (r"(return min_distance \+ penalty)", r"\1 + 1")],
    ids=["decoder", "novelty"],
)
def test_replay_modified_c_postprocessing_has_mismatches(cli, stored, tmp_path, pattern, replacement):
    cli("export", MODEL_PATH, "-o", tmp_path / "c")
    path = tmp_path / "c/ethotag_trees.c"
    path.write_text(re.sub(pattern, replacement, path.read_text()))
    options = "--target", "cortex-m4", "--c-source", tmp_path / "c", "--json"
    assert cli("replay", MODEL_PATH, stored / "logs/cow2.cwa", *options, status=1)["mismatches"]


def test_info_shows_score_interval_and_postprocessing(cli):
    text = cli("info", MODEL_PATH).stdout
    assert "macro-F1 0.963 (95% interval 0.95 to 0.97)" in text.splitlines()[1]
    assert "decoder, novelty, detachment" in text
