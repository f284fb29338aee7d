"""Discovers serial ports and BLE devices. Ports are only listed: none is opened, and nothing is sent."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from serial.tools.list_ports import comports

from ethotag.edge.errors import EthotagError
from ethotag.host.devices.driver import Driver
from ethotag.host.devices.kinds import load_driver_classes
from ethotag.host.devices.transports.serial_port import make_permission_error
from ethotag.host.jobs.diagnostics import collect_diagnostics

if TYPE_CHECKING:
    from bleak.backends.device import BLEDevice
    from bleak.backends.scanner import AdvertisementData

type _DriverClasses = Mapping[str, type[Driver]]


@dataclass(frozen=True)
class DiscoveredDevice:
    address: str
    """The address to stream from. It starts with ``KIND`` if `kind` is None."""
    kind: str | None
    link: str
    """``serial`` or ``ble``."""
    description: str
    rssi_dbm: int | None = None


@dataclass
class ScanResult:
    devices: list[DiscoveredDevice] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """An error message for each part of the scan that failed."""


async def scan(duration_s: float = 4.0, *, bus: str | None = None) -> ScanResult:
    """List serial ports and BLE devices.

    Args:
        duration_s: How long to receive BLE advertisements. 0 lists only serial ports.
        bus: A simulator's D-Bus socket, to scan instead of the system's Bluetooth adapter.

    Returns:
        The `devices`, each with the `address` to stream from, and `problems`, which holds an error message
        for each part of the scan that failed.
    """
    with collect_diagnostics() as plugin_diagnostics:
        driver_classes = load_driver_classes()
    result = ScanResult(problems=[str(diagnostic) for diagnostic in plugin_diagnostics])
    for port in sorted(comports()):
        kind = _detect_serial_kind(f"{port.device} {port.description} {port.hwid}", driver_classes)
        address = f"{kind or 'KIND'}:{port.device}"
        description = "" if port.description == "n/a" else port.description
        result.devices.append(DiscoveredDevice(address, kind, "serial", description))
        if os.name == "posix" and not os.access(port.device, os.R_OK | os.W_OK):
            result.problems.append(str(make_permission_error(port.device)))
    if duration_s > 0:
        try:
            result.devices += await _scan_ble(duration_s, bus, driver_classes)
        except EthotagError as error:
            result.problems.append(f"BLE was not scanned: {error}")
    return result


async def _scan_ble(
    duration_s: float, bus: str | None, driver_classes: _DriverClasses
) -> list[DiscoveredDevice]:
    """Return the devices that advertise within `duration_s`, strongest signal first."""
    from ethotag.host.devices.transports.ble_adapter import get_ble_adapter

    adapter = get_ble_adapter(bus)
    advertisements: dict[str, AdvertisementData] = {}

    def record_advertisement(device: BLEDevice, advertisement: AdvertisementData) -> None:
        # On macOS, some advertisements lack the name.
        if advertisement.local_name or device.address not in advertisements:
            advertisements[device.address] = advertisement

    async def collect_advertisements() -> None:
        async with adapter.subscribe_to_scan(record_advertisement):
            await adapter.wait_while_scanning(duration_s)

    await adapter.run(collect_advertisements())
    name_counts = Counter(advertisement.local_name for advertisement in advertisements.values())
    bus_option = f",bus={bus}" if bus else ""
    devices = []
    for ble_address, advertisement in sorted(advertisements.items(), key=lambda item: -item[1].rssi):
        name = advertisement.local_name or ""
        kind = _detect_ble_kind(name, advertisement.service_uuids, driver_classes)
        # The name is untrusted input, and users paste the address into a shell.
        is_usable_name = name_counts[name] == 1 and re.fullmatch(r"[\w.-]+", name)
        address = f"{kind or 'KIND'}:{name if is_usable_name else ble_address}{bus_option}"
        description = f"{name} {ble_address}".strip()
        devices.append(DiscoveredDevice(address, kind, "ble", description, advertisement.rssi))
    return devices


def _detect_serial_kind(description: str, driver_classes: _DriverClasses) -> str | None:
    for kind, driver_class in driver_classes.items():
        if driver_class.gatt is None and _matches_name_pattern(driver_class, description):
            return kind
    return None


def _detect_ble_kind(name: str, service_uuids: list[str], driver_classes: _DriverClasses) -> str | None:
    for kind, driver_class in driver_classes.items():
        gatt = driver_class.gatt
        if gatt and (_matches_name_pattern(driver_class, name) or gatt.service in service_uuids):
            return kind
    return None


def _matches_name_pattern(driver_class: type[Driver], text: str) -> bool:
    return bool(driver_class.name_pattern and re.search(driver_class.name_pattern, text, re.IGNORECASE))
