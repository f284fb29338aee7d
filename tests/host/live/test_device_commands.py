import asyncio
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.devices.simulator import simulate
from ethotag.host.devices import tsnd151
from ethotag.host.live.device_commands import download_stored, identify_device, list_stored
from ethotag.host.live.stream import Stream

from ...errors import expect_error
from .helpers import open_log, read_values, run_with_timeout


def call_on_simulator(kind, source, operation, *arguments, **keywords):
    async def run_scenario():
        async with simulate(kind, source) as simulator:
            return await operation(simulator.address, *arguments, **keywords)

    return run_with_timeout(run_scenario())


def test_identify_device_on_busy_port_raises(source):
    async def run_scenario():
        async with simulate("ax3", source, loop=True) as simulator, Stream(simulator.address) as stream:
            await anext(aiter(stream))
            with expect_error(ErrorCode.RESOURCE_BUSY, simulator.address):
                await identify_device(simulator.address)

    run_with_timeout(run_scenario())


@pytest.mark.parametrize(
    ("kind", "set_clock", "model", "battery_percent", "clock_offset_s"),
    [
        ("ax3", False, "AX6", 91, 3.5),
        ("tsnd151", False, "TSND151", 87, -42),
        ("tsnd151", True, "TSND151", 87, 0),
    ],
)
def test_identify_device_returns_model_battery_and_clock_offset(
    source, kind, set_clock, model, battery_percent, clock_offset_s
):
    device_info = call_on_simulator(kind, source, identify_device, set_clock=set_clock)
    assert (device_info["model"], device_info["battery_percent"]) == (model, battery_percent)
    assert device_info["clock_offset_s"] == pytest.approx(clock_offset_s, abs=1)


def test_identify_device_with_set_clock_in_1970_raises(source, monkeypatch):
    monkeypatch.setattr(tsnd151, "datetime", SimpleNamespace(now=lambda: datetime(1970, 1, 1)))
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "1970-01-01"):
        call_on_simulator("tsnd151", source, identify_device, set_clock=True)


def test_list_stored_returns_rate_and_sample_count(source):
    (recording,) = call_on_simulator("tsnd151", source, list_stored)
    assert (recording["rate_hz"], recording["most_samples"]) == (100, len(read_values(source)))


def test_download_stored_with_unknown_number_raises_and_leaves_no_file(source, tmp_path):
    with expect_error(ErrorCode.NOT_FOUND, "recording 2"):
        call_on_simulator("tsnd151", source, download_stored, 2, tmp_path / "a.etlog")
    assert not list(tmp_path.iterdir())


def test_download_stored_matches_source(source, tmp_path):
    result = call_on_simulator("tsnd151", source, download_stored, 1, tmp_path / "a.etlog")
    downloaded, expected_values = open_log(tmp_path / "a.etlog"), read_values(source)
    assert result["samples"] == len(expected_values)
    assert np.abs(read_values(downloaded) - expected_values).max() < 0.0051
    expected_start_s = next(source.chunks()).times_s()[0]
    assert next(downloaded.chunks()).times_s()[0] == pytest.approx(expected_start_s, abs=1e-3, rel=0)


@pytest.mark.parametrize("period_ms", [20, 165])
def test_download_stored_with_quaternion_frames_measures_rate_from_ticks(source, tmp_path, period_ms):
    async def run_scenario():
        async with simulate("tsnd151", source) as simulator:
            simulator.device.stored_quaternion_sampling = bytes((period_ms, 1, 1))
            return await download_stored(simulator.address, 1, tmp_path / "a.etlog")

    assert run_with_timeout(run_scenario())["lost_samples"] == 0
    assert open_log(tmp_path / "a.etlog").signal.rate_hz == pytest.approx(1000 / period_ms)


def test_identify_device_with_slow_tsnd151_reply_waits_for_it(source):
    async def run_scenario():
        async with simulate("tsnd151", source) as simulator:

            def delay_battery_reply(data, characteristic):
                delay_s = 2 if data.startswith(b"\x9a\xbb") else 0
                asyncio.get_running_loop().call_later(
                    delay_s, simulator.port.send_bytes, data, characteristic
                )

            simulator.device.on_output = delay_battery_reply
            return await identify_device(simulator.address)

    assert run_with_timeout(run_scenario())["battery_percent"] == 87
