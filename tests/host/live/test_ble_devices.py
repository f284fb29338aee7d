"""BLE devices through bleak's BlueZ back end: their settings, and sharing one adapter."""

import asyncio

import pytest

from ethotag.firmware_sim.devices.device import PlaybackSource
from ethotag.firmware_sim.devices.simulator import DEVICES, Faults, Simulator, simulate
from ethotag.host.devices.transports.ble_adapter import get_ble_adapter
from ethotag.host.live.device_commands import identify_device
from ethotag.host.live.stream import Stream

from .helpers import run_with_timeout, wait_until

pytestmark = pytest.mark.usefixtures("ble")


async def add_peripheral(bluez, source):
    """Add a WAX9 to `bluez`, and return its address."""
    from ethotag.firmware_sim.devices.bluez import BlePeripheral

    device = DEVICES["wax9"](PlaybackSource(source))
    simulator = Simulator("wax9", device, BlePeripheral(device, bluez), 1, Faults())
    await simulator.port.open()
    return simulator.address


def test_stream_wax9_above_rate_limit_reports_clamped_rate(source):
    async def run_scenario():
        async with (
            simulate("wax9", source, loop=True) as simulator,
            Stream(f"{simulator.address},rate=400") as stream,
        ):
            (status,) = stream.status.values()
            await wait_until(lambda: status.samples)
            return status.nominal_rate_hz

    assert run_with_timeout(run_scenario()) == 200


@pytest.mark.parametrize(("kind", "options"), [("wax9", ",range=2,gyro_range=250"), ("witmotion", "")])
def test_stream_end_after_reconnection_restores_settings(source, kind, options):
    async def run_scenario():
        async with simulate(kind, source, loop=True) as simulator:
            device = simulator.device
            saved_settings = getattr(device, "saved_settings", None)
            async with Stream(f"{simulator.address},rate=50{options}") as stream:
                (status,) = stream.status.values()
                await wait_until(lambda: status.samples)
                simulator.port.close()
                await simulator.port.open()
                await wait_until(lambda: status.reconnections)
                assert device.rate_hz == 50
            assert (device.rate_hz, getattr(device, "saved_settings", None)) == (100, saved_settings)

    run_with_timeout(run_scenario())


def test_identify_devices_concurrently_serializes_scans_and_connections(source):
    async def run_scenario():
        async with simulate("nus", source) as simulator:
            bluez = simulator.port.bluez
            addresses = [await add_peripheral(bluez, source) for _ in range(4)]
            absent_task = asyncio.create_task(identify_device(f"wax9:absent,bus={bluez.socket_path}"))
            device_infos = await asyncio.gather(*map(identify_device, addresses))
            assert not absent_task.done()  # Its scan delayed no other device.
            absent_task.cancel()
            return [device_info["model"] for device_info in device_infos], bluez.conflict_count

    assert run_with_timeout(run_scenario()) == (["WAX9"] * 4, 0)


def test_identify_device_during_scan_without_duplicates_finds_reported_device(source):
    async def run_scenario():
        async with simulate("wax9", source) as simulator:
            bluez, reported_devices = simulator.port.bluez, []
            bluez.report_duplicates = False
            adapter = get_ble_adapter(str(bluez.socket_path))

            async def scan_until_cancelled():
                async with adapter.subscribe_to_scan(lambda device, _: reported_devices.append(device)):
                    await asyncio.Event().wait()

            scan_task = asyncio.create_task(adapter.run(scan_until_cancelled()))
            await wait_until(lambda: reported_devices)
            device_info = await identify_device(simulator.address)
            scan_task.cancel()
            return device_info

    assert run_with_timeout(run_scenario())["model"] == "WAX9"
