"""`predict` and `convert` with `utc`, and reading their output back. The logs are synthetic."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.binary_log_writers import write_omgui_wav
from ethotag.host import convert, load_study, predict, write_predictions, write_report
from ethotag.host.plots.predictions import read_predictions
from ethotag.host.timebase.time_zones import UtcOffsetTracker
from ethotag.host.timebase.timestamps import to_seconds
from ethotag.models import train

from ..errors import expect_error

START = datetime(2024, 7, 1, 0, 30)
UTC_START = datetime(2024, 6, 30, 23, 30, tzinfo=UTC)
IS_WALKING = np.arange(6000) // 500 % 2 == 1
VALUES_G = np.random.default_rng(0).normal([0, 0, 1], np.where(IS_WALKING, 0.2, 0.02)[:, None], (6000, 3))


@pytest.fixture(scope="module")
def model():
    frame = pd.DataFrame(VALUES_G, columns=["ax", "ay", "az"]).assign(
        label=np.where(IS_WALKING, "walk", "rest")
    )
    return train(frame, rate_hz=25, window_s=2, features="field", validate=False)


@pytest.fixture
def log(tmp_path):
    write_omgui_wav(tmp_path / "cow.wav", [np.pad(VALUES_G * 4096, [(0, 0), (0, 1)])], START, 25)
    return tmp_path / "cow.wav"


@pytest.mark.parametrize(
    "settings",
    [
        {"time_zone": "Europe/London"},
        {"logger_zone": "+01:00"},
        {"time_zone": "Asia/Tokyo", "logger_zone": "+01:00"},
    ],
)
def test_predict_utc_subtracts_logger_offset(model, log, settings):
    table = predict(model, log, utc=True, **settings)
    assert (table["start"][0].as_py(), table["end"][0].as_py()) == (
        UTC_START,
        UTC_START + timedelta(seconds=2),
    )
    assert table["label"].equals(predict(model, log)["label"])


def test_utc_unknown_zone_or_undated_log_is_rejected(model, log, tmp_path):
    with expect_error(ErrorCode.MISSING_SETTING, log, "logger_zone", "time_zone"):
        convert(log, tmp_path / "samples.csv", utc=True)
    assert not (tmp_path / "samples.csv").exists()
    with expect_error(ErrorCode.MISSING_SETTING, "no date"):
        predict(model, VALUES_G, rate_hz=25, utc=True, time_zone="UTC")


def test_utc_offset_tracker_repeated_hour_uses_second_offset():
    zone = ZoneInfo("Europe/London")
    utc_times = [datetime(2024, 10, 26, 23, tzinfo=UTC) + timedelta(minutes=minute) for minute in range(300)]
    local_times_s = np.array([to_seconds(time.astimezone(zone)) for time in utc_times])
    tracker = UtcOffsetTracker(zone)
    offsets_s = np.concatenate([tracker.get_offsets_s(part) for part in np.split(local_times_s, 10)])
    assert (local_times_s - offsets_s).tolist() == [time.timestamp() for time in utc_times]


@pytest.mark.parametrize(("name", "separator"), [("utc.parquet", None), ("utc.csv", None), ("utc.csv", ";")])
def test_report_and_plot_utc_predictions_match_logger_time(model, log, tmp_path, name, separator):
    utc_path, local_path = tmp_path / name, tmp_path / "local.csv"
    write_predictions(model, log, utc_path, utc=True, time_zone="Europe/London")
    write_predictions(model, log, local_path)
    if separator:
        utc_path.write_text(utc_path.read_text().replace(",", separator))
    for path, directory in ((utc_path, "utc"), (local_path, "local")):
        write_report(model, path, tmp_path / directory, time_zone="Europe/London")
    assert (tmp_path / "utc/bouts.csv").read_text() == (tmp_path / "local/bouts.csv").read_text()
    np.testing.assert_array_equal(
        read_predictions(utc_path, ["cow"], timezone(timedelta(hours=1)))["cow"]["walk"],
        read_predictions(local_path, ["cow"])["cow"]["walk"],
    )
    with expect_error(ErrorCode.MISSING_SETTING, "UTC"):
        read_predictions(utc_path, ["cow"])
    with expect_error(ErrorCode.MISSING_SETTING, "`time_zone`"):
        write_report(model, [utc_path, local_path], tmp_path / "mixed")
    write_report(model, utc_path, tmp_path / "default")
    assert "2024-06-30 23:30" in (tmp_path / "default/bouts.csv").read_text()


@pytest.mark.parametrize("name", ["utc.csv", "utc.parquet"])
def test_convert_utc_output_reads_back_as_same_instants(model, log, tmp_path, name):
    convert(log, tmp_path / name, utc=True, logger_zone="+01:00")
    expected = predict(model, log, utc=True, logger_zone="+01:00")
    assert predict(model, tmp_path / name, utc=True, animal="cow").equals(expected)
    cropped = predict(model, tmp_path / name, utc=True, time_zone="Europe/London", start="2024-07-01 00:31")
    assert cropped["start"][0].as_py() == UTC_START + timedelta(minutes=1)


@pytest.mark.parametrize("zone", ["UTC", "America/Denver"])
def test_predict_utc_table_with_zone_needs_no_setting(model, zone):
    times = pd.date_range(UTC_START, periods=len(VALUES_G), freq="40ms").tz_convert(zone)
    frame = pd.DataFrame(VALUES_G, times, ["ax", "ay", "az"])
    assert predict(model, frame, utc=True)["start"][0].as_py() == UTC_START


def test_load_study_utc_predictions_as_annotations_align_with_log(model, log, tmp_path):
    path = tmp_path / "utc.csv"
    write_predictions(model, log, path, utc=True, time_zone="Europe/London")
    bouts = load_study(log, annotations=path, time_zone="Europe/London").tracks[0].bouts
    assert min(bout.start_s for bout in bouts if bout.label == "walk") == to_seconds(START) + 20
    with expect_error(ErrorCode.MISSING_SETTING, "UTC labels"):
        _ = load_study(log, annotations=path).tracks[0].bouts
