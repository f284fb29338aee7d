import asyncio
from contextlib import AsyncExitStack

import numpy as np
import pytest

from ethotag.edge.signals.samples import ACCELERATION, Chunk, Clock, Signal
from ethotag.firmware_sim.devices.simulator import DEVICES, simulate
from ethotag.host.devices.kinds import make_driver
from ethotag.host.live import device_monitor, device_session
from ethotag.host.live.device_monitor import DeviceMonitor
from ethotag.host.live.stream import Stream

from .helpers import run_with_timeout, wait_until

SIGNAL = Signal(ACCELERATION, 50, (1.0,) * 3)


def add_bursts(monitor, arrivals_s, sample_count=50, lost_count=0, is_constant=False):
    """Add one chunk of `SIGNAL` at each of `arrivals_s`, and return the alarms after each."""
    rng, alarms = np.random.default_rng(0), []
    gap_samples = np.array([lost_count] if lost_count else [], np.int64)
    for arrival_s in arrivals_s:
        counts = np.ones((sample_count, 3)) if is_constant else rng.normal(size=(sample_count, 3))
        clock = Clock(np.arange(sample_count) / 50)
        monitor.add_chunk(Chunk(SIGNAL, counts, clock, 0, np.zeros_like(gap_samples), gap_samples))
        monitor.end_burst(arrival_s)
        alarms.append(monitor.get_alarms())
    return alarms


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"sample_count": 250}, "250 Hz, expected 50 Hz"),
        ({"sample_count": 40}, "40 Hz, expected 50 Hz"),
        ({"sample_count": 35, "lost_count": 15}, "missing"),
        ({"is_constant": True}, "constant"),
    ],
)
def test_device_monitor_with_fault_raises_one_alarm_until_recovery(options, expected_text):
    monitor = DeviceMonitor(make_driver("lines:x"))
    (alarm,) = add_bursts(monitor, range(70), **options)[-1]
    assert expected_text in alarm
    assert add_bursts(monitor, range(70, 82))[-1] == []


def test_device_monitor_with_backlog_and_small_errors_raises_no_alarm():
    arrivals_s = [*range(20), 23, 23.01, 23.02, 23.03, *range(24, 60)]
    assert not any(add_bursts(DeviceMonitor(make_driver("lines:x")), arrivals_s, 50, lost_count=2))


def test_device_monitor_without_results_raises_alarm_until_next_result():
    monitor = DeviceMonitor(make_driver("lines:x"))
    monitor.expect_results(2)
    alarms = add_bursts(monitor, range(40))
    assert (alarms[30], "no complete window" in alarms[-1][0]) == ([], True)
    monitor.record_result()
    assert monitor.get_alarms() == []


@pytest.mark.parametrize(("model_rate_hz", "expected_count"), [(25, 1), (12.5, 0)])
def test_device_monitor_with_sensor_below_model_rate_raises_alarm(model_rate_hz, expected_count):
    driver = make_driver("ax3:x")
    driver.device_info["sensor_rate_hz"], driver.required_rate_hz = 12.5, model_rate_hz
    assert len(add_bursts(DeviceMonitor(driver), [0])[-1]) == expected_count


@pytest.mark.parametrize(("options", "has_alarm"), [(",speed=5", False), (",speed=2", True), ("", True)])
def test_monitor_speed_option_scales_expected_rate(options, has_alarm):
    alarms = add_bursts(DeviceMonitor(make_driver(f"lines:x{options}")), [index / 5 for index in range(100)])
    assert any(alarms) == has_alarm


@pytest.mark.usefixtures("ble")
def test_stream_of_every_kind_at_five_times_its_rate_raises_alarm(source, monkeypatch):
    monkeypatch.setattr(device_monitor, "_MIN_INTERVAL_S", 0.5)

    async def run_scenario():
        async with AsyncExitStack() as stack:
            simulators = [
                await stack.enter_async_context(simulate(kind, source, speed=5, loop=True))
                for kind in DEVICES
            ]
            async with Stream([simulator.address for simulator in simulators]) as stream:
                for status in stream.status.values():
                    await wait_until(lambda status=status: "expected 100 Hz" in "".join(status.alarms))

    run_with_timeout(run_scenario())


def test_stream_with_silent_or_absent_device_raises_alarm_until_samples_resume(source, monkeypatch, tmp_path):
    monkeypatch.setattr(device_session, "_INACTIVITY_TIMEOUT_S", 0.5)

    async def run_scenario():
        async with (
            simulate("lines", source, loop=True) as simulator,
            Stream([simulator.address, f"ax3:{tmp_path}/missing"], keep_trying=True) as stream,
        ):
            status, absent_status = stream.status.values()
            await wait_until(lambda: status.samples and absent_status.alarms)
            assert (status.alarms, absent_status.last_seen) == ([], None)
            assert "no such port" in absent_status.alarms[0]
            simulator.device.on_output = lambda *_: None
            await wait_until(lambda: status.alarms)
            assert status.alarms[0].startswith("no samples are arriving: the device is silent. Check")
            last_seen = status.last_seen
            await asyncio.sleep(0.5)
            simulator.device.on_output = simulator.port.send_bytes
            await wait_until(lambda: not status.alarms)
            assert status.last_seen > last_seen

    run_with_timeout(run_scenario())
