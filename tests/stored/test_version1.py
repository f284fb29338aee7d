"""Files as version 1 of each format stored them, from a synthetic herd. They must go on opening whole.

Never make these again. A new version of a format gets a new folder beside this one.
"""

import csv
from collections import Counter

import pytest


def test_model_labels_match_on_every_backend(cli, stored, model):
    summary = cli("predict", model, stored / "logs/cow2.cwa", "-o", stored / "out.csv", "--json")
    assert summary["windows_by_label"] == {"licking": 24, "eating": 77, "standing": 72, "lying": 52}
    assert cli("replay", model, stored / "logs/cow2.cwa", "--json")["mismatches"] == 0
    cli("export", model, "-o", stored / "c")


def test_study_and_answers_label_same_windows(cli, stored, model):
    assert cli("evaluate", stored / "study.toml", "--model", model, "--json")["windows"] == 349
    (stored / "study.answers.jsonl").unlink()
    assert cli("evaluate", stored / "study.toml", "--model", model, "--json")["windows"] == 348


def test_stream_log_keeps_samples_and_gaps(cli, stored):
    log = cli("info", stored / "stream.etlog", "--json")
    assert (log["samples"], log["segments"], log["missing_samples"], log["problems"]) == (543, 9, 8, [])
    assert (log["start"], log["end"]) == ("2027-01-02T18:13:05.285000", "2027-01-02T18:13:27.285000")
    assert log["mean"] == pytest.approx([0.058904, -0.035853, 0.991368, 0, 0, 0], abs=1e-6)


def test_gateway_keeps_model_and_results(cli, stored, model):
    assert cli("gateway", "status", stored / "gateway", "--json")["sha256"] == model.stem
    cli("gateway", "export", stored / "gateway", "-o", stored / "out.csv")
    with (stored / "out.csv").open(newline="") as file:
        assert Counter(row["label"] for row in csv.DictReader(file)) == {
            "licking": 16,
            "lying": 24,
            "standing": 9,
        }
