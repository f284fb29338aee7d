import asyncio

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.devices.device import PlaybackSource
from ethotag.firmware_sim.devices.simulator import DEVICES, Faults, Simulator, simulate
from ethotag.host.devices.scan import scan
from ethotag.host.live.device_commands import identify_device

from ..live.helpers import make_synthetic_recording, run_with_timeout


@pytest.fixture(scope="module")
def source(tmp_path_factory, program):
    program("dbus-daemon")
    return make_synthetic_recording(tmp_path_factory, 9, 100, gyro=True)


def test_scan_with_duplicate_names_returns_usable_addresses(source):
    from ethotag.firmware_sim.devices.bluez import BlePeripheral

    async def run_scenario():
        async with simulate("witmotion", source, loop=True) as simulator:
            bluez = simulator.port.bluez
            for kind in ("witmotion", "wax9"):
                device = DEVICES[kind](PlaybackSource(source))
                await Simulator(kind, device, BlePeripheral(device, bluez), 1, Faults()).port.open()
            result = await scan(1, bus=str(bluez.socket_path))
            addresses = [device.address for device in result.devices if device.link == "ble"]
            assert [address.partition(",")[0] for address in addresses] == [
                "witmotion:E7:00:00:00:00:01",
                "witmotion:E7:00:00:00:00:02",
                "wax9:WAX9-0001",
            ]
            return await asyncio.gather(
                identify_device(f"witmotion:wt901ble68,bus={bluez.socket_path}"),
                identify_device(addresses[2]),
                identify_device(addresses[1].replace("witmotion", "nus")),
                return_exceptions=True,
            )

    duplicate_name_error, device_info, wrong_kind_error = run_with_timeout(run_scenario())
    assert duplicate_name_error.code == ErrorCode.AMBIGUOUS_INPUT
    assert "E7:00:00:00:00:02" in duplicate_name_error.remedy
    assert device_info["model"] == "WAX9"
    assert wrong_kind_error.code == ErrorCode.PROTOCOL_ERROR
    assert "nus" in wrong_kind_error.cause


@pytest.mark.parametrize(
    ("adapter_properties", "expected_text"),
    [(None, "LE adapter"), ({"Powered": False, "Roles": ["central"]}, "bluetoothctl power on")],
)
def test_scan_without_usable_adapter_reports_problem(source, adapter_properties, expected_text):
    async def run_scenario():
        async with simulate("nus", source) as simulator:
            simulator.port.bluez.adapter_properties = adapter_properties
            return await scan(0.1, bus=str(simulator.port.bluez.socket_path))

    assert expected_text in run_with_timeout(run_scenario()).problems[-1]
