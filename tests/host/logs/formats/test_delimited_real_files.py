"""Real CSV logs, against the .cwa files that they came from or Python's own csv module."""

import csv
import tomllib
from datetime import date

import msgspec
import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.logs.settings import LogSettings

from ....errors import expect_error
from ..helpers import open_single_log, read_all


def test_vendor_csv_matches_source_cwa(data):
    text = read_all(open_single_log(data / "logs/example-610-steps.cwa-convert.csv"))
    cwa = read_all(open_single_log(data / "logs/example-610-steps.cwa"))
    assert np.array_equal(text.values, cwa.values)
    assert text.times_s[-1] - text.times_s[0] == pytest.approx(724.7, abs=0.05)
    assert (text.recording.signal.rate_hz, text.gaps, text.epochs.max(), text.recording.problems) == (
        100,
        [],
        0,
        [],
    )


def test_real_export_with_missing_row_has_gap(data):
    text = read_all(open_single_log(data / "logs/ax3_testfile_unix_timestamps.csv"))
    cwa = read_all(open_single_log(data / "logs/ax3_testfile.cwa"))
    assert np.array_equal(text.values, np.delete(cwa.values[:211], 22, axis=0))
    assert (text.gaps, text.recording.dated, text.times_s[0]) == ([(22, 1)], True, 1_551_178_506)


def test_headerless_seven_columns_require_gyro_setting(data):
    path = data / "logs/ax6_testfile_formatted_timestamps.csv"
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "`units` gyro=deg/s", "`columns` ax=2,ay=3,az=4"):
        open_single_log(path)
    first = [0.007324, 0.071289, 0.008789, 0.274658, -0.50354, 15.769958]
    assert read_all(open_single_log(path, LogSettings(units={"gyro": "deg/s"}))).values[0].tolist() == first
    without = LogSettings(columns={"ax": 2, "ay": "3", "az": 4})
    assert read_all(open_single_log(path, without)).values[0].tolist() == first[:3]


def test_real_times_of_day_accept_date(data):
    path = data / "logs/AX3_RAW_DATA06272024_ok.csv"
    assert not open_single_log(path).dated
    cow = read_all(
        open_single_log(path, LogSettings(date=date(2024, 6, 27), columns={"label": "Locomotion_Chloe"}))
    )
    assert (len(cow.values), cow.recording.signal.rate_hz, cow.times_s[0]) == (3255, 1, 1_719_501_599)
    assert sum(bout.end_s - bout.start_s for bout in cow.recording.bouts()) == 3255


@pytest.mark.parametrize(("study", "rate_hz"), [("cows/study.toml", 10), ("seals/fine.toml", 25)])
def test_real_study_settings_match_csv_module(data, study, rate_hz):
    keys = tomllib.loads((data / study).read_text())["recordings"][0]
    del keys["files"]
    for path in sorted((data / study).parent.glob("*/*.csv"))[::12]:
        log = read_all(open_single_log(path, msgspec.convert(keys, LogSettings)))
        assert (log.recording.signal.rate_hz, log.recording.problems) == (rate_hz, [])
        rows = csv.DictReader(path.read_text().splitlines())
        per_g = 9.80665 if keys["units"]["acceleration"] == "m/s2" else 1
        assert np.allclose(log.values[:, 2], [float(row[keys["columns"]["az"]]) / per_g for row in rows])
