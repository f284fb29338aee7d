"""Reruns, unreadable files, and identical results on processes and on a cluster."""

import shutil
from pathlib import Path

import pytest

from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.host import write_report


def read_tables(directory):
    tables = {path.name: path.read_bytes() for path in directory.glob("*.csv")}
    assert len(tables) == 12
    return tables


@pytest.fixture
def study(short_pasture, tmp_path):
    return Path(shutil.copytree(short_pasture.study.parent, tmp_path / "herd"), "study.toml")


def test_rerun_reads_only_changed_files(validated_model, model_path, study, tmp_path):
    def count_cache_hits(model=validated_model):
        return write_report(model, study, tmp_path / "out").as_dict()["reused"]

    assert count_cache_hits() == 0
    first = read_tables(tmp_path / "out")
    assert (count_cache_hits(), read_tables(tmp_path / "out")) == (3, first)
    next((tmp_path / "out/.scans").iterdir()).write_bytes(b"PK damaged")
    assert (count_cache_hits(), read_tables(tmp_path / "out")) == (2, first)
    logs = study.parent / "logs"
    shutil.copy(logs / "cow1.cwa", logs / "cow4.cwa")
    shutil.copy(logs / "cow1.cwa", logs / "cow2.cwa")
    assert count_cache_hits() == 2
    study.write_text(study.read_text() + 'axes = "y,-x,z"')
    assert (count_cache_hits(), count_cache_hits(model_path)) == (0, 0)
    assert len(list((tmp_path / "out/.scans").iterdir())) == 4


@pytest.mark.parametrize(
    "content", [b"", b"time,ax,ay,az\n" + b"".join(b"%d,0,0,1\n" % i for i in range(99))]
)
def test_bad_file_is_skipped_with_status_1(cli, validated_model, study, tmp_path, read_csv_rows, content):
    (study.parent / "logs/cow2.cwa").write_bytes(content)  # cannot be opened, or has too low a rate
    for command, output, table in (("report", "out", "out/budget.csv"), ("predict", "p.csv", "p.csv")):
        result = cli(command, validated_model.path, study, "-o", tmp_path / output, "--json", status=1)
        assert ["cow2.cwa" in failure for failure in result["failures"]] == [True]
        assert {row["animal"] for row in read_csv_rows(tmp_path / table)} == {"cow1", "cow3"}
    assert "cow2.cwa" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_missing_file_is_skipped(cli, validated_model, study, tmp_path, read_csv_rows):
    logs = tmp_path / "gone.cwa", study.parent / "logs/cow1.cwa"
    assert (
        "gone.cwa" in cli("predict", validated_model.path, *logs, "-o", tmp_path / "p.csv", status=1).stderr
    )
    assert read_csv_rows(tmp_path / "p.csv", animal="cow1")


def test_directory_among_logs_is_skipped(cli, validated_model, study, tmp_path, read_csv_rows):
    (directory := study.parent / "logs/older").mkdir()
    result = cli(
        "report", validated_model.path, *directory.parent.iterdir(), "-o", tmp_path, "--json", status=1
    )
    assert ["older" in failure for failure in result["failures"]] == [True]
    assert {row["animal"] for row in read_csv_rows(tmp_path / "budget.csv")} == {"cow1", "cow2", "cow3"}
    assert (
        cli("report", validated_model.path, study.parent, "-o", tmp_path, status=1).error.path == study.parent
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bouts.csv", "animal,start,end,label\ncow1,0,10,lying\n"),
        ("health.csv", "animal,treatment\ncow1,wormed\n"),
        ("report.html", "<title>My thesis</title>"),
    ],
)
def test_user_files_are_not_replaced(cli, validated_model, study, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert name in cli("report", validated_model.path, study, "-o", tmp_path, status=1).stderr
    assert (tmp_path / name).read_text() == text


def test_all_executors_give_identical_results(cli, validated_model, study, tmp_path, cluster, monkeypatch):
    monkeypatch.chdir(study.parent)
    options_by_executor = {
        "serial": ("--workers", 1),
        "joblib": ("--workers", 2),
        "dask": ("--scheduler", cluster.scheduler_address),
    }
    for name, options in options_by_executor.items():
        cli("report", validated_model.path, "study.toml", "-o", tmp_path / name, *options)
        cli("predict", validated_model.path, "study.toml", "-o", tmp_path / f"{name}.csv", *options)
        assert read_tables(tmp_path / name) == read_tables(tmp_path / "serial")
        assert (tmp_path / f"{name}.csv").read_bytes() == (tmp_path / "serial.csv").read_bytes()


@pytest.mark.parametrize(("command", "output"), [("report", "out"), ("predict", "p.csv")])
def test_invalid_model_error_names_the_model(cli, validated_model, study, tmp_path, command, output):
    proto = Model(validated_model.content).onnx
    for node in proto.graph.node:
        node.ClearField("attribute")
    (tmp_path / "bad.onnx").write_bytes(serialize_model(proto, validated_model.metadata))
    message = cli(command, tmp_path / "bad.onnx", study, "-o", tmp_path / output, status=1).stderr
    assert "bad.onnx" in message
    assert ".cwa" not in message
