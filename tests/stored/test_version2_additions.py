"""Synthetic samples of what release 0.2.0 added to other formats. Never make them again.

They refer to the logs and the study of version 1.
"""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from ethotag.edge import load_model
from ethotag.host import load_study
from ethotag.host.uplink.payload import UplinkSchema

SAMPLES = Path(__file__).parent / "version2"


@pytest.fixture
def audited_study(stored):
    """A study whose audit has 29 answers and 7 skips, and has exported lists/audit.csv."""
    shutil.copy(SAMPLES / "models/default.onnx", stored)
    shutil.copy(SAMPLES / "study.audit-f01e9c406841.answers.jsonl", stored)
    return stored / "study.toml"


def count_list_labels(path):
    with path.open(newline="") as file:
        return Counter(row["label"] for row in csv.DictReader(file))


def test_report_uses_stored_audit_and_its_imported_list(cli, stored, audited_study):
    def count_audit_answers():
        audit = cli("report", stored / "default.onnx", audited_study, "-o", stored / "out", "--json")["audit"]
        return audit["answers"], audit["skipped"]

    assert count_audit_answers() == (29, 7)
    cli("label", audited_study, "--import", SAMPLES / "lists/audit.csv")
    labels = count_list_labels(SAMPLES / "lists/audit.csv")
    assert count_audit_answers() == (29 + 5 - labels["skip"], 7 + labels["skip"])


def test_import_stored_batch_list_gives_its_labels(cli, stored):
    (stored / "study.answers.jsonl").unlink()
    cli("label", stored / "study.toml", "--features", "cattle", "--import", SAMPLES / "lists/batch.csv")
    tracks = load_study(stored / "study.toml").tracks
    labels = Counter(answer.label or "skip" for track in tracks for answer in track.answers)
    assert labels == count_list_labels(SAMPLES / "lists/batch.csv")


def test_stream_log_keeps_live_bouts_and_axes():
    (track,) = load_study(SAMPLES / "live.etlog").tracks
    start_s = track.extents_s[0][0]
    bouts = [(bout.label, bout.start_s - start_s, bout.end_s - start_s) for bout in track.bouts]
    assert bouts == [("eating", 1, 5), ("walking", 5, 8)]
    assert (track.animal, str(track.axes)) == ("daisy", "-x,-y,z")


def test_study_keeps_axes_and_animal_attributes(stored):
    study = load_study(shutil.copy(SAMPLES / "season.toml", stored))
    assert [str(track.axes) for track in study.tracks] == ["-x,-y,z"] * 2
    assert study.animal_attributes == {"cow1": {"treatment": "control", "pen": "3"}}


def test_model_keeps_default_axes_and_mounting_density(cli, stored):
    arguments = SAMPLES / "models/mounted.onnx", stored / "logs/cow2.cwa", "--json"
    labels = cli("predict", *arguments, "-o", stored / "out.csv")["windows_by_label"]
    assert labels == {"eating": 79, "licking": 22, "lying": 52, "standing": 72, "unknown": 0}
    assert cli("orient", *arguments)["recordings"][0]["axes"] == "-x,-y,z"


@pytest.mark.parametrize("form", ["ble", "lorawan"])
def test_decode_stored_uplink_payload(form):
    content = bytes.fromhex(json.loads((SAMPLES / "messages/uplink_payloads.json").read_bytes())[form])
    payload = UplinkSchema.from_model(load_model(SAMPLES / "models/default.onnx")).decode_payload(content)
    assert (payload.boot_count, payload.battery_v, payload.label) == (3, 3.6, "eating")
    assert payload.window_counts == (5, 300, 0, 70, 2)
