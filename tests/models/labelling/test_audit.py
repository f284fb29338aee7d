"""Audits of the synthetic herd. The answers are constant, so the corrected times are known exactly."""

import csv
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from ethotag.edge.errors import ErrorCode
from ethotag.edge.inference.model import load_model
from ethotag.host import load_study, write_report
from ethotag.models import Labelling, export_batch, import_answers, train

from ...errors import expect_error
from .browser import press_keys, wait_until_ready
from .helpers import VIDEO_START_S, record_labels


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill_batch(path, labels):
    rows = [row | {"label": label} for row, label in zip(read_rows(path), labels, strict=True)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def compute_recorded_fraction(study, start_s, duration_s):
    extents_s = np.array([track.extents_s[0] for track in load_study(study).tracks])
    return np.diff(extents_s.clip(start_s, start_s + duration_s)).sum() / np.diff(extents_s).sum()


def record_audit(study, model_path, count=40, label="eating", **options):
    with Labelling(study, audit=model_path, **options) as labelling:
        labelling.record_answers(dict.fromkeys(labelling.select_batch(count), label))
        return labelling.get_progress()


def test_audit_exported_list_corrects_report(cli, make_study, model_path, tmp_path):
    study, batch, output = make_study(), tmp_path / "audit.csv", tmp_path / "report"
    cli("label", study, "--audit", model_path, "--export", batch, "--batch", 90)
    assert {row["suggestion"] for row in read_rows(batch)} == {""}
    fill_batch(batch, ["skip", "", *["Eating"] * 88])
    progress = cli("label", study, "--import", batch, "--json")
    assert (progress["imported"], progress["skipped"]) == (89, 1)
    assert progress["audit"]["answers_needed"] > 0
    assert not any(track.answers for track in load_study(study).tracks)

    result = cli("report", model_path, study, "-o", output, "--json")
    audit, eating = result["audit"], result["budget"]["eating"]
    total_s = result["classified_s"] + result["unknown_s"]
    assert (result["headline"], audit["answers"], audit["skipped"]) == ("corrected", 88, 2)
    assert audit["covered_fraction"] == pytest.approx(1, abs=0.01)
    assert eating["counted_s"] < 0.8 * total_s
    assert eating["corrected_s"] == pytest.approx(total_s, rel=0.01)
    assert audit["accuracy"]["value"] == pytest.approx(eating["counted_s"] / total_s, abs=0.001)
    for name in ("budget.csv", "budget_hourly.csv", "budget_total.csv"):
        rows = [row for row in read_rows(output / name) if row["label"] == "eating"]
        assert sum(float(row["corrected_seconds"]) for row in rows) == pytest.approx(eating["corrected_s"])
    assert {float(row["minutes"]) for row in read_rows(output / "intake.csv")} == {0}
    assert '<section id="audit">' in (output / "report.html").read_text()
    assert "Corrected" in cli("report", model_path, study, "-o", output).output


def test_report_with_active_answers_or_other_model_stays_counted(make_study, herd, model_path, tmp_path):
    study = make_study()
    record_labels(study, ["eating"] * 25)
    assert write_report(model_path, study, tmp_path / "report").audit is None
    record_audit(study, model_path)
    other_model = train(herd, window_s=2, features="cattle", classifier="dt", validate=False)
    assert write_report(other_model, study, tmp_path / "report").audit is None
    assert "audit is of another model" in (tmp_path / "report/report.html").read_text()


def test_report_with_changed_predictions_drops_that_animal(make_study, model_path, tmp_path):
    study = make_study()
    record_audit(study, model_path, 60)
    first_log, second_log, _ = sorted(tmp_path.glob("logs/*.cwa"))
    shutil.copy(second_log, first_log)
    assert write_report(model_path, study, tmp_path / "report").as_dict()["audit"]["animals"] == 2
    assert f"predictions of {first_log.stem} have changed" in (tmp_path / "report/report.html").read_text()


def test_audit_reopened_classifies_only_changed_logs(make_study, model_path, tmp_path):
    def select_rows():
        with Labelling(study, audit=model_path) as labelling:
            return labelling.select_batch(1500)

    def list_cache_entries():
        return {(path.name, path.stat().st_mtime_ns) for path in tmp_path.glob(".study.audit-*/**/*.scan")}

    study = make_study()
    rows, entries = select_rows(), list_cache_entries()
    assert (select_rows(), list_cache_entries()) == (rows, entries)
    shutil.copy(tmp_path / "logs/cow2.cwa", tmp_path / "logs/cow1.cwa")
    assert select_rows() != rows
    assert (len(list_cache_entries()), len(list_cache_entries() & entries)) == (3, 2)


def test_report_with_short_video_states_coverage(study_with_video, model_path, tmp_path):
    record_audit(study_with_video, model_path)
    result = write_report(model_path, study_with_video, tmp_path / "report").as_dict()
    expected_fraction = compute_recorded_fraction(study_with_video, VIDEO_START_S, 240)
    assert result["audit"]["covered_fraction"] == pytest.approx(expected_fraction, abs=0.01)
    assert "in the hours 10:00 to 11:00" in result["correction"]


def test_audit_with_wider_hours_covers_them_only_after_catching_up(make_study, model_path, tmp_path):
    study = make_study()
    record_audit(study, model_path, 30, hours="10:00-10:10")

    def get_covered_fraction():
        return write_report(model_path, study, tmp_path / "report").as_dict()["audit"]["covered_fraction"]

    assert record_audit(study, model_path, 1)["audit"]["half_width"] is None
    expected_fraction = compute_recorded_fraction(study, VIDEO_START_S - 300, 600)
    assert get_covered_fraction() == pytest.approx(expected_fraction, abs=0.01)
    assert record_audit(study, model_path, 200)["audit"]["half_width"] < 0.1
    assert get_covered_fraction() == pytest.approx(1, abs=0.01)


def test_audit_rejects_windows_that_it_did_not_draw(make_study, model_path, tmp_path):
    study, batch = make_study(), tmp_path / "active.csv"
    with Labelling(study, features="cattle") as labelling:
        export_batch(labelling, batch, 2)
    fill_batch(batch, ["eating"] * 2)
    with Labelling(study, audit=load_model(model_path)) as labelling:
        with expect_error(ErrorCode.CONFLICTING_ARGUMENTS, "not a random sample"):
            import_answers(labelling, batch)
        with expect_error(ErrorCode.INVALID_ARGUMENT, "not drawn"):
            labelling.record_answers({labelling.get_current_row() ^ 1: "eating"})


def test_audit_page_hides_prediction_and_shows_intervals(study_with_video, model_path, serve, page):
    record_audit(study_with_video, model_path, 19)
    page.goto(serve(study_with_video, options=["--audit", model_path])[1])
    wait_until_ready(page)
    expect(page.locator("#accept")).to_be_disabled()
    expect(page.locator("#reason")).to_contain_text("at least 1 more answer")
    press_keys(page, "1")
    expect(page.locator("#reason")).to_contain_text("For ±2.0%, give about")
    expect(page.locator("#audit-budget div")).to_have_count(len(load_model(model_path).classes))


def test_report_with_audit_fits_intake_rate_to_corrected_minutes(make_study, model_path, tmp_path):
    study, weighings = make_study(), tmp_path / "weighings.csv"
    weighings.write_text("start,end,animals,loss_g\n2025-05-12 10:08,2025-05-12 10:18,all,60\n")
    record_audit(study, model_path, 90, label="licking")
    result = write_report(model_path, study, tmp_path / "report", weighings=weighings).as_dict()
    assert result["grams_per_minute"]["value"] == pytest.approx(60 / (3 * 10), rel=0.01)
    rows = read_rows(tmp_path / "report/intake.csv")
    assert sum(float(row["grams"]) for row in rows) == pytest.approx(2 * result["recorded_s"] / 60, rel=0.02)


def test_report_with_undated_logs_of_one_animal_uses_every_answer(model_path, tmp_path):
    for index, tilt_g in enumerate((0, 0.7)):
        samples_g = np.random.default_rng(index).normal([tilt_g, 0, 0.8], 0.05, (1500, 3))
        rows = np.column_stack([np.arange(1500) / 25, samples_g])
        np.savetxt(tmp_path / f"{index}.csv", rows, "%.3f", ",", header="time,ax,ay,az", comments="")
    study = tmp_path / "study.toml"
    study.write_text('[[recordings]]\nfiles = "*.csv"\nanimal = "cow"\naxes = "x,y,z"\n')
    record_audit(study, model_path, 60)
    result = write_report(model_path, study, tmp_path / "report").as_dict()
    assert (result["audit"]["answers"], result["audit"]["covered_fraction"]) == (60, 1)
    assert result["budget"]["eating"]["corrected_s"] == pytest.approx(120)
