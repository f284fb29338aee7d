"""Reports from what `predict` or a gateway wrote."""

import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from msgspec.structs import replace

from ethotag.edge.errors import ErrorCode
from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.edge.onnx_io.parser import parse_model
from ethotag.host import write_report
from ethotag.host.output.tables import TextColumn, write_table
from ethotag.host.predictions.batch import write_predictions

from ....errors import expect_error


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_report_from_predictions_matches_budget_from_logs(
    validated_model, short_pasture, tmp_path, read_csv_rows, name
):
    write_predictions(validated_model, short_pasture.study, tmp_path / name)
    write_report(validated_model, short_pasture.study, tmp_path / "logs")
    write_report(validated_model, tmp_path / name, tmp_path / "predicted")
    expected, actual = (
        read_csv_rows(tmp_path / directory_name / "budget.csv") for directory_name in ("logs", "predicted")
    )
    assert len(expected) == 15
    assert [float(r["seconds"]) for r in actual] == pytest.approx(
        [float(r["seconds"]) for r in expected], abs=0.01
    )


@pytest.mark.parametrize(
    ("row", "code", "expected_value"),
    [
        ((0, 10, "ada", "flying"), ErrorCode.MODEL_MISMATCH, "flying"),
        ((45829, 45829.0001, "ada", "lying"), ErrorCode.INVALID_TIMESTAMP, "10 s"),
    ],
)
def test_report_incompatible_predictions_are_rejected(
    validated_model, tmp_path, write_label_runs, row, code, expected_value
):
    with expect_error(code, expected_value):
        write_report(validated_model, write_label_runs(tmp_path / "p.csv", [row]), tmp_path / "out")


def write_spreadsheet_export(path, *lines):
    path.write_text(
        "\r\n".join(["Start;End;Animal;Label;Confidence;Placement", *lines]), encoding="utf-8-sig"
    )
    return path


def test_report_spreadsheet_export_keeps_placements(validated_model, tmp_path):
    times = "31.05.2025 10:00:00;31.05.2025 10:00:10"
    tags = "ada;lying;0,9;ear", "Ada;eating;0,9;leg", "ada;eating;0,9;LEG"
    source = write_spreadsheet_export(tmp_path / "p.csv", *(f"{times};{tag}" for tag in tags))
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "`placement`"):
        write_report(validated_model, source, tmp_path)
    budget = write_report(validated_model, source, tmp_path, placement="leg").as_dict()["budget"]
    assert (budget["lying"]["counted_s"], budget["eating"]["counted_s"]) == (0, 10)


def test_report_spreadsheet_export_separates_undated_logs(validated_model, tmp_path, read_csv_rows):
    lines = [f"{s},0;{s + 10},0;ada;{label};0,9;" for label in ("lying", "eating") for s in (0, 10, 20)]
    write_report(validated_model, write_spreadsheet_export(tmp_path / "p.csv", *lines), tmp_path, merge_s=0)
    assert [bout["seconds_in_label"] for bout in read_csv_rows(tmp_path / "bouts.csv")] == ["30.0", "30.0"]


def test_report_invalid_row_raises_with_line(validated_model, tmp_path):
    source = write_spreadsheet_export(tmp_path / "p.csv", "0;10;ada;lying;1;", "#VALUE!;20;ada;lying;1;")
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "line 3", "#VALUE!"):
        write_report(validated_model, source, tmp_path)


@pytest.mark.parametrize(("day", "hours"), [("2025-03-30", 23), ("2025-10-26", 25)])
def test_report_gateway_times_across_daylight_saving_require_logger_zone(
    validated_model, tmp_path, read_csv_rows, write_label_runs, day, hours
):
    def to_local_time(minutes):
        timestamp = datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(minutes=minutes)
        return timestamp.astimezone(ZoneInfo("Europe/London")).replace(tzinfo=None)

    runs = [
        (to_local_time(m), to_local_time(m) + timedelta(minutes=10), "ada", "lying")
        for m in range(-120, 1680, 10)
    ]
    source, zone = write_label_runs(tmp_path / "p.csv", runs), {"time_zone": "Europe/London"}
    with expect_error(ErrorCode.MISSING_SETTING, '`logger_zone="Europe/London"`'):
        write_report(validated_model, source, tmp_path, **zone)
    write_report(validated_model, source, tmp_path, logger_zone="Europe/London", **zone)
    (row,) = read_csv_rows(tmp_path / "coverage.csv", date=day)
    assert (float(row["recorded_seconds"]) / 3600, row["missing_seconds"]) == (hours, "0.0")
    assert {row["finding"] for row in read_csv_rows(tmp_path / "health.csv")} == {"unchanging"}

    write_report(validated_model, write_label_runs(source, runs[-3:]), tmp_path, **zone)
    assert read_csv_rows(tmp_path / "bouts.csv")[0]["bout_start"] == f"{runs[-3][0]}.000"


def write_model_predictions(path, hashes, label="lying"):
    starts_s = 10.0 * np.arange(len(hashes))
    names = {
        "animal": TextColumn.from_constant("ada", len(hashes)),
        "label": TextColumn.from_constant(label, len(hashes)),
    }
    columns = {"start": starts_s, "end": starts_s + 10, **names, "confidence": np.ones(len(hashes))}
    write_table(path, [columns | {"model": TextColumn.from_strings(hashes)}])
    return path


@pytest.mark.parametrize("variant", ["csv", "parquet", "semicolons", "capitalised"])
@pytest.mark.parametrize("hashes_by_file", [["b"], ["ab"], ["a", "b"], ["bc"], ["b", "c"]], ids=str)
def test_report_predictions_of_other_models_are_rejected(validated_model, tmp_path, variant, hashes_by_file):
    hashes = {"a": validated_model.sha256, "b": "b" * 64, "c": "c" * 64}
    suffix = "parquet" if variant == "parquet" else "csv"
    paths = [
        write_model_predictions(tmp_path / f"{keys}.{suffix}", [hashes[key] for key in keys])
        for keys in hashes_by_file
    ]
    if replacement := {"semicolons": (",", ";"), "capitalised": ("model", "Model")}.get(variant):
        for path in paths:
            path.write_text(path.read_text().replace(*replacement))
    with expect_error(ErrorCode.MODEL_MISMATCH) as raised:
        write_report(validated_model, paths, tmp_path / "out")
    assert all(hashes[key] in str(raised.value) for key in "a" + "".join(hashes_by_file))
    assert not (tmp_path / "out/report.html").exists()


def test_report_model_with_other_classes_is_rejected_by_hash(validated_model, tmp_path):
    matching = write_model_predictions(tmp_path / "a.csv", [validated_model.sha256])
    other = write_model_predictions(tmp_path / "b.csv", ["b" * 64], label="flying")
    with expect_error(ErrorCode.MODEL_MISMATCH, "b" * 64):
        write_report(validated_model, [matching, other], tmp_path / "out")


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_report_predict_output_of_other_model_is_rejected(
    validated_model, short_pasture, tmp_path, monkeypatch, name
):
    monkeypatch.setattr("ethotag.host.output.records._get_record_directory", lambda: tmp_path / "records")
    metadata = replace(validated_model.metadata, validation=None)
    other_model = Model(serialize_model(parse_model(validated_model.content), metadata))
    write_predictions(other_model, short_pasture.study, tmp_path / name, animal="cow1")
    moved_path = (tmp_path / name).rename(tmp_path / f"moved-{name}")
    with expect_error(ErrorCode.MODEL_MISMATCH, other_model.sha256, validated_model.sha256):
        write_report(validated_model, moved_path, tmp_path / "out")

    write_predictions(validated_model, short_pasture.study, tmp_path / name, animal="cow1")
    assert (tmp_path / name).read_bytes() == moved_path.read_bytes()
    for model in (validated_model, other_model):
        assert write_report(model, moved_path, tmp_path / "out").as_dict()["budget"]


def write_zoned_log(path, day, suffix):
    """Write 100 s of synthetic rest from 09:00:00 on `day` of July 2026."""
    start, values = datetime(2026, 7, day, 9), np.random.default_rng(0).normal([0, 0, 1], 0.05, (2500, 3))
    rows = (
        f"{start + timedelta(seconds=row / 25):%FT%T.%f}{suffix},{x:.3f},{y:.3f},{z:.3f}\n"
        for row, (x, y, z) in enumerate(values)
    )
    path.write_text("time,ax,ay,az\n" + "".join(rows))
    return path


@pytest.mark.parametrize(("suffix", "local_time"), [("Z", "10:00"), ("+02:00", "08:00"), ("", "09:00")])
def test_report_predictions_of_zoned_log_are_in_local_time(
    validated_model, tmp_path, read_csv_rows, suffix, local_time
):
    log, predictions = write_zoned_log(tmp_path / "ada.csv", 1, suffix), tmp_path / "p.csv"
    write_predictions(validated_model, log, predictions, axes="x,y,z")
    write_report(validated_model, predictions, tmp_path / "out", time_zone="Europe/London")
    assert read_csv_rows(tmp_path / "out/bouts.csv")[0]["bout_start"] == f"2026-07-01 {local_time}:00.000"


def test_report_predictions_of_logs_in_two_zones_are_rejected(validated_model, tmp_path):
    logs = [write_zoned_log(tmp_path / "a.csv", 1, "Z"), write_zoned_log(tmp_path / "b.csv", 2, "+02:00")]
    write_predictions(validated_model, logs, tmp_path / "p.csv", animal="ada", axes="x,y,z")
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "ada", "--utc"):
        write_report(validated_model, tmp_path / "p.csv", tmp_path / "out", time_zone="Europe/London")


def test_report_matching_or_empty_model_cells_are_accepted(validated_model, tmp_path):
    path = write_model_predictions(
        tmp_path / "p.csv", [validated_model.sha256, validated_model.sha256.upper(), ""]
    )
    assert (
        write_report(validated_model, path, tmp_path / "out").as_dict()["budget"]["lying"]["counted_s"] == 30
    )


def test_report_gateway_export_of_two_models_is_rejected(tmp_path, cli):
    gateway = shutil.copytree(Path(__file__).parents[3] / "stored/version1/gateway", tmp_path / "gateway")
    (model_path,) = gateway.glob("slots/*.onnx")
    cli("gateway", "export", gateway, "-o", tmp_path / "one.csv", "--details")
    cli("report", model_path, tmp_path / "one.csv", "-o", tmp_path / "one")
    with closing(sqlite3.connect(gateway / "results.sqlite")) as database, database:
        database.execute("INSERT INTO sources VALUES (99, 'run', 'cow1', 'device', ?)", ["b" * 64])
        database.execute("UPDATE windows SET source = 99 WHERE number > 40")
    cli("gateway", "export", gateway, "-o", tmp_path / "two.csv")
    with expect_error(ErrorCode.MODEL_MISMATCH, model_path.stem, "b" * 64):
        write_report(model_path, tmp_path / "two.csv", tmp_path / "two")


def test_report_of_evaluation_predictions_names_the_cause(cli, herd, model_path, tmp_path):
    cli("evaluate", herd, "--model", model_path, "-o", tmp_path / "evaluation")
    result = cli(
        "report", model_path, tmp_path / "evaluation/predictions.csv", "-o", tmp_path / "out", status=1
    )
    assert result.error.code == ErrorCode.UNSUPPORTED_FORMAT
    assert "ethotag evaluate" in result.stderr


def make_detached_tag_rows(first_start_s):
    """Return 2 h in bouts of 30 s, then a still hour labelled lying, then 1 h flagged as detached."""
    labels = (["eating"] * 3 + ["lying"] * 3) * 120 + ["lying"] * 360 + ["unknown"] * 360
    starts_s = first_start_s + 10 * np.arange(len(labels))
    return [f"{s},{s + 10},ada,{label},0.9,0.5" for s, label in zip(starts_s, labels, strict=True)]


def write_rows(path, rows):
    path.write_text("\n".join(["start,end,animal,label,confidence,novelty", *rows]))
    return path


REORDERINGS = {
    "label": lambda rows: sorted(rows, key=lambda row: row.split(",")[3]),
    "reversed": lambda rows: rows[::-1],
    "shuffled": lambda rows: np.random.default_rng(0).permutation(rows),
}


@pytest.mark.parametrize("first_start_s", [0, 1_750_000_000])
@pytest.mark.parametrize("order", REORDERINGS)
def test_report_reordered_rows_give_the_same_result(
    validated_model, tmp_path, read_csv_rows, order, first_start_s
):
    source = write_rows(tmp_path / "p.csv", REORDERINGS[order](make_detached_tag_rows(first_start_s)))
    result = write_report(validated_model, source, tmp_path / "out").as_dict()
    counted_s = [result["budget"][label]["counted_s"] for label in ("eating", "lying")]
    assert (counted_s, result["fallen_off_s"]) == ([3600, 3600], 7200)
    assert len(read_csv_rows(tmp_path / "out" / "bouts.csv", label="eating")) == 1


@pytest.mark.parametrize("order", REORDERINGS)
def test_report_reordered_rows_of_overlapping_logs_are_rejected(validated_model, tmp_path, order):
    rows = make_detached_tag_rows(1_750_000_000)
    rows += rows[:60]
    result = write_report(validated_model, write_rows(tmp_path / "p.csv", rows), tmp_path / "out")
    assert result.as_dict()["findings_by_kind"]["overlap"] == 1
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "p.csv", "time order"):
        write_report(
            validated_model, write_rows(tmp_path / "p.csv", REORDERINGS[order](rows)), tmp_path / "out"
        )
