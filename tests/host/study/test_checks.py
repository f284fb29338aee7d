from pathlib import Path

import numpy as np
import pytest

from ethotag.host.study.load import load_study
from ethotag.host.study.validation.checks import check_study

STUDY = '[[recordings]]\nfiles = "logs/{animal}.csv"\nlabel = "lying"\n'
NOISE = np.random.default_rng(0).normal((0, 0, 1), 0.05, (500, 3))


def get_finding_kinds(check):
    return [(finding.level, finding.kind) for finding in check.findings]


def test_check_valid_study_sums_time_without_findings(directory, cli):
    directory.write_log("logs/a.csv")
    directory.write_log("logs/b.csv", duration_s=50)
    path = directory.write("study.toml", STUDY)
    result = cli("check", path, "--json")
    assert result["labelled_s"] == {"a": {"lying": 100}, "b": {"lying": 50}}
    assert result["recorded_s"] == {"a": 100, "b": 50}
    assert result["findings"] == []
    assert "2.5 min" in cli("check", path).stdout


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (NOISE[::-1] * 2, ("error", "gravity")),
        (NOISE - (0, 0, 1), ("error", "gravity")),
        (np.where(np.arange(500)[:, None] % 50, NOISE[::-1], 2), ("warning", "clipping")),
        (np.r_[NOISE[:163:-1], NOISE[37:201]][:, [1, 0, 2]], ("error", "duplicate")),
    ],
)
def test_check_faulty_signal_reports_its_kind(directory, values, expected):
    directory.write_log("logs/a.csv", values=NOISE)
    directory.write_log("logs/b.csv", "2025-01-01", values=values)
    check = check_study(directory.load_study(STUDY))
    assert get_finding_kinds(check) == [expected]
    assert check.ok == (expected[0] == "warning")


def test_check_two_still_sensors_reports_no_duplicate(directory):
    for name in "ab":
        directory.write_log(f"logs/{name}.csv", values=np.tile([0.016, 0, 1], (500, 1)))
    assert get_finding_kinds(check_study(directory.load_study(STUDY))) == []


@pytest.mark.parametrize(
    ("offset_s", "level", "text"), [(85, "warning", "15 s of the 20 s"), (500, "error", "all 20 s")]
)
def test_check_labels_outside_recording_reports_duration(directory, offset_s, level, text):
    labels = directory.write_labels("labels.csv", (10, 30, "lying"))
    check = check_study(load_study(directory.write_log("a.csv"), annotations=labels, offset_s=offset_s))
    assert get_finding_kinds(check)[0] == (level, "outside")
    assert text in check.findings[0].message


def test_check_bad_file_or_clock_still_checks_other_tracks(directory, cli):
    directory.write_log("logs/a.csv")
    directory.write_log("logs/b.csv")
    directory.write("logs/c.csv", "")
    directory.write_labels("labels.csv", (10, 30, "lying", "b"), (10, 30, "lying", "rex"))
    path = directory.write("study.toml", STUDY + '[[annotations]]\nfiles = "labels.csv"')
    result = cli("check", path, "--json", status=1)
    kinds = [(finding["level"], finding["kind"]) for finding in result["findings"]]
    assert kinds == [("error", "unreadable"), ("error", "labels"), ("warning", "labels")]
    assert result["labelled_s"]["a"] == {"lying": 100}


def test_check_misspelt_label_suggests_correction(directory):
    directory.write_log("logs/a.csv")
    directory.write_log("logs/b.csv")
    check = check_study(directory.load_study(STUDY + '[ethograms.main]\nrest = ["lyng"]'))
    assert any("'lyng'" in finding.message and "'lying'" in finding.message for finding in check.findings)


def test_check_empty_wear_period_reports_error(directory):
    directory.write_log("logs/a.csv")
    directory.write_log("logs/b.csv")
    assert ("error", "wear") in get_finding_kinds(
        check_study(directory.load_study(STUDY + "start = 2025-01-01"))
    )


def test_check_real_cows_flags_only_broken_sensor(data, directory):
    assert check_study(load_study(data / "cows" / "study.toml")).ok
    columns = {"time": "Time", "ax": "MPU9250_AX", "ay": "MPU9250_AY", "az": "MPU9250_AZ"}
    logs = sorted(data.glob("cows/*/*_1319_*.csv"))
    check = check_study(load_study(logs, animal=1319, columns=columns, units={"acceleration": "m/s2"}))
    assert get_finding_kinds(check).count(("error", "gravity")) == 17


def test_check_label_across_gap_counts_only_samples():
    check = check_study(load_study(Path(__file__).parent / "cases" / "labels-across-gap" / "two_bursts.csv"))
    assert check.labelled_s == {"two_bursts": {"rest": 20}}


@pytest.mark.parametrize(("shaking_s", "expected_count"), [(0.6, 1), (2, 0)])
def test_check_class_under_one_percent_and_one_minute_is_reported(directory, shaking_s, expected_count):
    directory.write_log("a.csv")
    directory.write_labels("labels.csv", (0, 90, "lying"), (90, 90 + shaking_s, "shaking"))
    study = '[[recordings]]\nfiles = "a.csv"\n[[annotations]]\nfiles = "labels.csv"\noffset_s = 0\n'
    findings = check_study(directory.load_study(study)).findings
    assert [(each.kind, "shaking" in each.message) for each in findings] == [
        ("ethogram", True)
    ] * expected_count
