"""The measurements of a Cortex-M replay that ran as several jobs."""

import pytest

from ethotag.firmware_sim.cortex_m.metrics import merge_device_metrics
from ethotag.firmware_sim.replaying.uplink import UplinkReport, merge_uplink_reports


def test_merge_device_metrics_matches_worked_example():
    keys = [
        "self_test_passed",
        "flash_bytes",
        "ram_bytes",
        "stack_bytes",
        "counted_windows",
        "instructions_per_window",
    ]
    keys += ["mean_instructions_per_window", "duty_cycle"]
    rows = (True, 9000, 700, 300, 1, 120, 100, 0.1), (False, 8000, 800, 200, 3, 210, 200, 0.2)
    merged = merge_device_metrics([{}, *(dict(zip(keys, row, strict=True)) for row in rows)])
    assert [merged[key] for key in keys] == [False, 9000, 800, 200, 4, 210, 175, pytest.approx(0.175)]


def test_merge_uplink_reports_adds_totals_and_keeps_mismatch():
    reports = [
        UplinkReport("ble", 24, 10, 3, {"lie": 4.0}, 2.0, 0),
        UplinkReport("ble", 24, 5, 1, {"lie": 6.0}, 0, 1),
    ]
    assert merge_uplink_reports(reports) == UplinkReport("ble", 24, 15, 4, {"lie": 10.0}, 2.0, 1)
