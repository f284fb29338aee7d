import csv
import shlex
import shutil
import subprocess
import sys
from datetime import datetime

import numpy as np
import pyarrow.parquet
import pytest

from ethotag.edge import ErrorCode
from ethotag.firmware_sim import write_cwa
from ethotag.host.gateway.results.store import ResultStore


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def log(herd, tmp_path):
    return shutil.copy(herd.parent / "logs/cow1.cwa", tmp_path / "cow1.cwa")


def test_demo_existing_study_is_preserved(cli, tmp_path):
    (tmp_path / "study.toml").write_text("# mine")
    assert cli("demo", tmp_path, status=1).error.code == ErrorCode.OUTPUT_EXISTS
    assert [path.read_text() for path in tmp_path.iterdir()] == ["# mine"]


def test_unknown_command_suggests_nearest(cli):
    assert "Did you mean 'train'?" in cli("trian", status=2).stderr


def test_init_hint_runs_with_space_in_path(cli, log, tmp_path):
    (directory := tmp_path / "my trial").mkdir()
    shutil.move(log, directory)
    _, command, study = shlex.split(cli("init", directory).stdout.split("`")[-2])
    assert command == "label"  # The log has no labels.
    cli("check", study)


@pytest.mark.parametrize("broker", [[], ["--broker", "mqtt://localhost"]])
def test_gateway_status_shows_unsent_only_with_broker(cli, tmp_path, broker):
    cli("gateway", "init", tmp_path / "barn", *broker)
    ResultStore(tmp_path / "barn").close()
    assert ("unsent" in cli("gateway", "status", tmp_path / "barn").stdout) == bool(broker)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "ethotag.cli", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "rich", "pyarrow", "onnx", "sklearn", "bleak", "asyncio"}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_convert_preserves_info_and_predictions(cli, model_path, log, tmp_path, name):
    cli("convert", log, "-o", tmp_path / name)
    before, after = cli("info", log, "--json"), cli("info", tmp_path / name, "--json")
    for key in ("samples", "segments", "start", "end", "channels", "mean"):
        assert after[key] == before[key]
    predictions = []
    for source in (log, tmp_path / name):
        cli("predict", model_path, source, "-o", tmp_path / "labels.csv")
        predictions.append([(row["label"], row["confidence"]) for row in read_rows(tmp_path / "labels.csv")])
    assert predictions[0] == predictions[1]


def test_convert_long_log_preserves_samples(cli, tmp_path):
    values = np.random.default_rng(0).integers(-2048, 2048, (300_000, 3)) / 256
    log = write_cwa(tmp_path / "a.cwa", [values], start=datetime(2025, 5, 1), rate_hz=100, layout="unpacked")
    cli("convert", log, "-o", tmp_path / "a.csv")
    assert '"' not in (tmp_path / "a.csv").read_text()
    converted = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    np.testing.assert_array_equal(converted, values)


def test_predictions_with_placements_can_be_written_again(cli, model_path, log, tmp_path):
    entries = [f'[[recordings]]\nfiles = "{name}.cwa"\nanimal = "a"\nplacement = "{name}"\n' for name in "xy"]
    (tmp_path / "study.toml").write_text("".join(entries))
    for name in "xy":
        (tmp_path / f"{name}.cwa").write_bytes(log.read_bytes())
    for _ in range(2):
        cli("predict", model_path, tmp_path / "study.toml", "-o", tmp_path / "out.csv")
        assert {row["placement"] for row in read_rows(tmp_path / "out.csv")} == {"x", "y"}


def test_predict_windows_are_contiguous(cli, model_path, log, tmp_path):
    summary = cli("predict", model_path, log, "-o", tmp_path / "out.csv", "--json")
    description, rows = cli("info", log, "--json"), read_rows(tmp_path / "out.csv")
    assert list(rows[0]) == ["start", "end", "animal", "label", "confidence", "novelty"]
    assert len(rows) == summary["windows"] == description["samples"] // 50
    assert datetime.fromisoformat(rows[0]["start"]) == datetime.fromisoformat(description["start"])
    starts, ends = (np.array([row[key] for row in rows], "M8[us]") for key in ("start", "end"))
    assert np.abs(starts[1:] - ends[:-1]).max() < np.timedelta64(1, "ms")
    assert all(row["animal"] == "cow1" and 0 <= float(row["confidence"]) <= 1 for row in rows)


def test_features_are_in_physical_units(cli, tmp_path):
    (tmp_path / "still.csv").write_text(
        "time,ax,ay,az\n" + "".join(f"{i / 25},0.6,0,0.8\n" for i in range(110))
    )
    cli("features", tmp_path / "still.csv", "--set", "cattle", "--window", 2, "-o", tmp_path / "out.csv")
    first, second = ({k: float(v) for k, v in row.items()} for row in read_rows(tmp_path / "out.csv"))
    assert (first["start"], second["start"], len(first)) == (0, 2, 21)
    assert [first[name] for name in ("avg_x", "sd_x", "mag", "sma")] == pytest.approx(
        [0.6, 0, 1, 1.4], abs=0.001
    )
    assert first["pit"] == pytest.approx(-36.87, abs=0.05)


def test_predict_escapes_formula_in_csv_only(cli, model_path, log, tmp_path):
    for name in ("out.csv", "out.parquet"):
        cli("predict", model_path, log, "--animal", '=1+1,"x"', "-o", tmp_path / name)
    assert read_rows(tmp_path / "out.csv")[0]["animal"] == '\'=1+1,"x"'
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["animal"][0].as_py() == '=1+1,"x"'


def test_no_command_overwrites_a_recording_or_labels(cli, herd, model_path, log, tmp_path):
    cli("convert", log, "-o", tmp_path / "other.csv")
    labels = shutil.copy(herd.parent / "labels.csv", tmp_path / "labels.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for target in (tmp_path / "other.csv", labels):
        for command in (("convert", log), ("features", log), ("predict", model_path, log)):
            assert cli(*command, "-o", target, status=1).error.code == ErrorCode.OUTPUT_EXISTS
    cli("convert", tmp_path / "other.csv", "-o", tmp_path / "other.csv", "--overwrite", status=1)
    cli("train", herd, "-o", log, status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_predict_failure_preserves_previous_result(cli, model_path, log, tmp_path):
    cli("predict", model_path, log, "-o", tmp_path / "out.csv")
    before = (tmp_path / "out.csv").read_bytes()
    (tmp_path / "short.csv").write_text("time,ax,ay,az\n" + "".join(f"{i / 25},0,0,1\n" for i in range(30)))
    failed = cli("predict", model_path, tmp_path / "short.csv", "-o", tmp_path / "out.csv", status=1)
    assert failed.error.code in (ErrorCode.NO_DATA, ErrorCode.INSUFFICIENT_DATA)
    assert (tmp_path / "out.csv").read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("content", [None, b"", b"\x00\xff" * 600, b"some notes\n"])
def test_invalid_input_error_names_file(cli, model_path, log, tmp_path, content):
    bad = tmp_path / "bad.dat"
    if content is not None:
        bad.write_bytes(content)
    out = ("-o", tmp_path / "out.csv")
    for command in (
        ("info", bad),
        ("predict", bad, log, *out),
        ("predict", model_path, bad, *out),
        ("evaluate", bad),
    ):
        assert "bad.dat" in cli(*command, status=1).stderr


def test_info_on_a_model(cli, model_path):
    description = cli("info", model_path, "--json")
    assert (
        description["kind"],
        description["format_version"],
        description["rate_hz"],
        description["window_s"],
    ) == (
        "model",
        2,
        25,
        2,
    )
    assert "not validated" in cli("info", model_path).stdout


def test_train_refuses_to_replace_non_model(cli, herd, tmp_path):
    (video := tmp_path / "pen.mp4").write_bytes(b"frames")
    assert cli("train", herd, "-o", video, status=1).error.code == ErrorCode.OUTPUT_EXISTS
    assert video.read_bytes() == b"frames"


def test_evaluate_missing_label_column_names_option(cli, tmp_path):
    log = tmp_path / "cow.csv"
    log.write_text("time,ax,ay,az,behaviour\n" + "".join(f"{i / 25},0,0,1,lying\n" for i in range(99)))
    assert "--columns label=NAME" in cli("evaluate", log, status=1).output
