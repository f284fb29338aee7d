"""Every recorded second is counted once."""

import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.cwa_writer import write_cwa
from ethotag.firmware_sim.herd.motion import AnimalTraits, generate_bout_schedule, generate_motion
from ethotag.host import write_report
from ethotag.host.predictions.batch import write_predictions

from ....errors import expect_error

RECORDED_COLUMNS = ("classified_seconds", "unclassified_seconds", "fallen_off_seconds")


def generate_animal_motion(minutes, seed=0):
    rng = np.random.default_rng(seed)
    return np.concatenate(
        list(generate_motion(generate_bout_schedule(minutes * 60, rng), AnimalTraits(), 25, rng))
    )


def generate_still_samples(minutes):
    return np.random.default_rng(0).normal((0, 0.1, 1), 0.013, (minutes * 1500, 3))


def write_log(path, start, *blocks):
    return write_cwa(path, blocks, start=datetime.fromisoformat(start), rate_hz=25)


def test_coverage_with_gaps_overlaps_and_wear_periods_sums_to_recorded_time(
    validated_model, tmp_path, read_csv_rows
):
    write_log(tmp_path / "shared.cwa", "2025-03-01 23:00", generate_animal_motion(150))
    write_log(
        tmp_path / "ada1.cwa", "2025-03-02 00:10", generate_animal_motion(40, 1)
    )  # 20 min of it overlap ada's shared collar
    write_log(
        tmp_path / "ada2.cwa", "2025-03-04 08:00", generate_animal_motion(30, 2), generate_still_samples(120)
    )
    write_log(
        tmp_path / "ada3.cwa", "2025-03-04 10:00", generate_animal_motion(45, 3)
    )  # a new collar, while the old one lies there
    write_log(tmp_path / "ada4.cwa", "2025-03-04 12:00", generate_animal_motion(0.1))  # shorter than a window
    (tmp_path / "study.toml").write_text("""
        [[recordings]]
        files = "shared.cwa"
        wear = [{animal = "ada", end = 2025-03-02 00:30:00}, {animal = "bea", start = 2025-03-02 00:45:00}]
        [[recordings]]
        files = "ada*.cwa"
        animal = "ada"
    """)
    write_report(validated_model, tmp_path / "study.toml", tmp_path / "out")
    days = {(row["animal"], row["date"][-2:]): row for row in read_csv_rows(tmp_path / "out/coverage.csv")}
    minutes = {
        ("ada", "01"): 60,
        ("ada", "02"): 50,
        ("ada", "03"): 0,
        ("ada", "04"): 165.1,
        ("bea", "02"): 45,
    }
    assert days.keys() == minutes.keys()
    for key, row in days.items():
        assert float(row["recorded_seconds"]) == pytest.approx(minutes[key] * 60, abs=0.05)
        assert sum(float(row[part]) for part in RECORDED_COLUMNS) == pytest.approx(
            minutes[key] * 60, abs=0.05
        )
        assert float(row["missing_seconds"]) == pytest.approx(86400 - minutes[key] * 60, abs=0.05)
        for name in ("budget.csv", "budget_hourly.csv"):
            budget = read_csv_rows(tmp_path / "out" / name, animal=key[0], date=row["date"])
            assert sum(float(r["seconds"]) for r in budget) == pytest.approx(
                float(row["classified_seconds"]) + float(row["unknown_seconds"]), abs=0.01
            )
            assert bool(budget) == bool(minutes[key])
    assert float(days["ada", "04"]["fallen_off_seconds"]) == pytest.approx(90 * 60, abs=30)
    unknown_s = float(days["ada", "04"]["unknown_seconds"])
    assert float(days["ada", "04"]["unclassified_seconds"]) == pytest.approx(6 + unknown_s, abs=0.1)
    overlap = read_csv_rows(tmp_path / "out/health.csv", finding="overlap")[0]
    assert float(overlap["seconds"]) == pytest.approx(1200, abs=11)


@pytest.mark.parametrize(("day", "hours"), [("2025-03-30", 23), ("2025-10-26", 25)])
def test_coverage_daylight_saving_change_has_local_day_length(
    validated_model, tmp_path, read_csv_rows, write_label_runs, day, hours
):
    start = datetime.fromisoformat(day) - timedelta(hours=2)
    source = write_label_runs(tmp_path / "p.csv", [(start, start + timedelta(hours=30), "ada", "lying")])
    write_report(
        validated_model,
        source,
        tmp_path,
        time_zone="Europe/London",
        logger_zone="UTC" if hours == 23 else "+01:00",
    )
    recorded = [float(row["recorded_seconds"]) / 3600 for row in read_csv_rows(tmp_path / "coverage.csv")]
    assert recorded == [2, hours, 28 - hours]
    assert read_csv_rows(tmp_path / "coverage.csv", date=day)[0]["missing_seconds"] == "0.0"
    assert read_csv_rows(tmp_path / "health.csv")[0]["finding"] == "unchanging"


def test_bouts_short_interruption_merges_unless_time_is_missing(
    validated_model, tmp_path, read_csv_rows, write_label_runs
):
    def to_time(seconds):
        return datetime(2025, 1, 1, 23, 59) + timedelta(seconds=seconds)

    runs = [(0, 50, "licking"), (50, 80, "eating"), (80, 100, "licking"), (100, 140, "eating")]
    runs += [(140, 150, "licking"), (160, 190, "licking")]
    source = write_label_runs(
        tmp_path / "p.csv", [(to_time(a), to_time(b), "ada", label) for a, b, label in runs]
    )
    write_report(validated_model, source, tmp_path)
    bouts = read_csv_rows(tmp_path / "bouts.csv", label="licking")
    assert [(b["date"][-2:], b["bout_end"][11:19], b["seconds_in_label"]) for b in bouts] == [
        ("01", "00:00:40", "70.0"),
        ("02", "00:01:30", "10.0"),
        ("02", "00:02:10", "30.0"),
    ]
    daily = read_csv_rows(tmp_path / "bouts_daily.csv", label="licking")
    assert [(day["bouts"], day["mean_seconds"]) for day in daily] == [("1", "100.0"), ("2", "20.0")]
    write_report(validated_model, source, tmp_path, merge_s=0)
    assert len(read_csv_rows(tmp_path / "bouts.csv", label="licking")) == 4


@pytest.mark.parametrize(
    ("from_predictions", "expected_logs"), [(False, {"a", "b"}), (True, {"log 1 in p.csv", "log 2 in p.csv"})]
)
def test_coverage_undated_logs_of_one_animal_are_summed(
    validated_model, tmp_path, read_csv_rows, from_predictions, expected_logs
):
    sources = [tmp_path / "a.csv", tmp_path / "b.csv"]
    np.savetxt(sources[0], generate_animal_motion(2), "%.3f", ",", header="ax,ay,az", comments="")
    shutil.copy(*sources)
    settings = {"rate_hz": 25, "animal": "ada", "units": {"acceleration": "g"}}
    if from_predictions:
        write_predictions(validated_model, sources, tmp_path / "p.csv", **settings)
        sources, settings = tmp_path / "p.csv", {}
    write_report(validated_model, sources, tmp_path / "out", **settings)
    (row,) = read_csv_rows(tmp_path / "out/coverage.csv")
    assert (row["date"], row["recorded_seconds"], row["missing_seconds"]) == ("", "240.0", "")
    bouts = read_csv_rows(tmp_path / "out/bouts.csv")
    assert {bout["log"] for bout in bouts if float(bout["bout_end"]) >= 120} == expected_logs


def test_finding_in_undated_log_names_log(validated_model, tmp_path, read_csv_rows):
    logs = {
        tmp_path / "worn.csv": generate_animal_motion(2),
        tmp_path / "=lost.csv": generate_still_samples(8),
    }
    for path, samples in logs.items():
        np.savetxt(path, samples, "%.3f", ",", header="ax,ay,az", comments="")
    settings = {"rate_hz": 25, "animal": "ada", "units": {"acceleration": "g"}}
    write_report(validated_model, list(logs), tmp_path, fallen_after_s=300, **settings)
    (finding,) = read_csv_rows(tmp_path / "health.csv", finding="fallen off")
    assert (finding["log"], finding["from"]) == ("'=lost", "0.0")
    assert "0 s into =lost" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_report_two_placements_requires_selection(validated_model, tmp_path):
    for placement in ("ear", "leg"):
        write_log(tmp_path / f"ada_{placement}.cwa", "2025-03-01 10:00", generate_animal_motion(1))
    (tmp_path / "study.toml").write_text('[[recordings]]\nfiles = "{animal}_{placement}.cwa"')
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "`placement`"):
        write_report(validated_model, tmp_path / "study.toml", tmp_path / "out")
    assert write_report(
        validated_model, tmp_path / "study.toml", tmp_path / "out", placement="ear"
    ).as_dict()["animals"] == ["ada"]


def test_report_never_attached_tag_has_no_budget(cli, validated_model, tmp_path, read_csv_rows):
    source = write_log(tmp_path / "ada.cwa", "2025-03-01 10:00", generate_still_samples(70))
    assert "fallen off (1)" in cli("report", validated_model.path, source, "-o", tmp_path).stdout
    assert not read_csv_rows(tmp_path / "budget.csv")


@pytest.mark.parametrize(("origin", "classified_s"), [(datetime(2025, 1, 1), 600), (None, 630)])
@pytest.mark.parametrize("clip_start_s", [103, 590.5])
def test_budget_nested_recording_keeps_outer_labels(
    validated_model, tmp_path, write_label_runs, origin, classified_s, clip_start_s
):
    def to_time(seconds):
        return origin + timedelta(seconds=seconds) if origin else seconds

    def make_runs(start_s, windows, label):
        return [
            (to_time(start_s + 10 * n), to_time(start_s + 10 * n + 10), "ada", label) for n in range(windows)
        ]

    runs = make_runs(0, 60, "lying") + make_runs(clip_start_s, 3, "eating")
    result = write_report(validated_model, write_label_runs(tmp_path / "p.csv", runs), tmp_path).as_dict()
    beyond_s = max(clip_start_s + 30 - 600, 0) if origin else 0
    assert result["classified_s"] == classified_s + beyond_s
    assert result["budget"]["lying"]["counted_s"] == 600
