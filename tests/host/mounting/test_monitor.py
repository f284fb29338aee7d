from dataclasses import replace

import numpy as np
import pytest

from ethotag.edge import load_model
from ethotag.edge.signals.windowing import Windower, Windows
from ethotag.host import open_recording
from ethotag.host.live.mounting_monitor import MountingMonitor

from .helpers import REMOUNT_AXES, REMOUNT_MATRIX


@pytest.fixture(scope="module")
def model(model_path):
    return load_model(model_path)


@pytest.fixture(scope="module")
def windows(model, log):
    """Twenty minutes."""
    return Windows.concatenate_batches(list(Windower(model.spec).iter_batches(open_recording(log).chunks())))


def feed_hours(monitor, windows, matrix, hours):
    transformed = replace(windows, samples=(windows.samples @ matrix.T).astype(np.int16))
    for _ in range(3 * hours):
        monitor.add_windows(transformed)
        monitor.update_alarm()
    return monitor.alarm


def test_monitor_after_remounting_raises_alarm_and_clears_it_after_correction(model, windows):
    monitor = MountingMonitor(model, is_axes_stated=False)
    assert feed_hours(monitor, windows, np.eye(3), hours=30) is None
    assert f"axes={REMOUNT_AXES}" in feed_hours(monitor, windows, REMOUNT_MATRIX, hours=16)
    assert feed_hours(monitor, windows, np.eye(3), hours=16) is None


def test_monitor_with_stated_axes_checks_only_gravity(model, windows):
    assert feed_hours(MountingMonitor(model, is_axes_stated=True), windows, REMOUNT_MATRIX, hours=1) is None
    alarm = feed_hours(MountingMonitor(model, is_axes_stated=True), windows, 4 * np.eye(3), hours=1)
    assert "gravity is far above" in alarm
