from datetime import datetime, timedelta

import numpy as np
import pytest

from ethotag.firmware_sim.cwa_writer import write_cwa
from ethotag.firmware_sim.herd.pasture import START, make_pasture
from ethotag.host import read_samples, write_report
from ethotag.host.report.analysis.rotation import find_rotations
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.report.inputs.signal_monitor import MINUTE_DTYPE


@pytest.mark.parametrize(
    ("start_h", "end_h", "signs", "inactive_h"),
    [
        pytest.param(9, 48, (-1, -1, 1), 0, id="back to front"),
        pytest.param(6, 12, (1, -1, -1), 0, id="temporary"),
        pytest.param(4, 48, (1, -1, -1), 3.8, id="few active minutes before it"),
    ],
)
def test_find_rotations_on_first_day_reports_rotated_period(start_h, end_h, signs, inactive_h):
    minute_indices = np.arange(48 * 60)
    hours = minute_indices / 60
    minutes = np.zeros(len(hours), MINUTE_DTYPE)
    minutes["time_s"] = minute_indices * 60
    minutes["activity_g"] = (hours >= inactive_h) | (minute_indices % 12 == 0)
    # The head is lowered from 04:00 to 20:00. The upright posture is the same back to front.
    is_head_down = (hours % 24 >= 4) & (hours % 24 < 20)
    minutes["mean_g"] = np.where(is_head_down[:, None], (-0.6, 0, 0.8), (0, 0, 1))
    minutes["mean_g"][start_h * 60 : end_h * 60] *= signs
    findings = find_rotations([RecordingSummary(minutes=minutes)], [np.empty((0, 2))])
    periods_h = [(finding.start_s / 3600, finding.end_s / 3600) for finding in findings]
    assert periods_h == [pytest.approx((start_h, end_h), abs=0.5)]


@pytest.fixture(scope="module")
def acceleration_g(tmp_path_factory):
    """Twelve hours of one synthetic animal at 25 Hz."""
    pasture = make_pasture(tmp_path_factory.mktemp("pasture"), animals=1, days=0.5)
    samples = read_samples(pasture.study.parent / "logs/cow1.cwa")
    return np.column_stack([samples[channel] for channel in ("ax", "ay", "az")])


@pytest.mark.parametrize(
    ("start_h", "end_h", "signs"),
    [
        pytest.param(1, 12, (1, -1, -1), id="after the first hour"),
        pytest.param(0, 7, (1, -1, -1), id="refitted"),
    ],
)
def test_report_of_log_with_rotated_period_finds_that_period(
    validated_model, acceleration_g, tmp_path, read_csv_rows, start_h, end_h, signs
):
    hours = np.arange(len(acceleration_g))[:, None] / (25 * 3600)
    rotated_g = acceleration_g * np.where((start_h <= hours) & (hours < end_h), signs, 1)
    log = write_cwa(tmp_path / "cow.cwa", [rotated_g], start=START, rate_hz=25)
    # Stating `axes` turns off the refusal of a log that is mostly rotated.
    write_report(validated_model, log, tmp_path / "out", axes="x,y,z")
    periods_h = [
        [(datetime.fromisoformat(row[end]) - START) / timedelta(hours=1) for end in ("from", "until")]
        for row in read_csv_rows(tmp_path / "out/health.csv", finding="turned")
    ]
    assert periods_h == [pytest.approx([start_h, end_h], abs=0.5)]
