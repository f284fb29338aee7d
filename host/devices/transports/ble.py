"""One BLE connection. Each uses a new client, because a client on macOS cannot subscribe twice."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from bleak import BleakAdapter, BleakClient
from bleak.backends.device import BLEDevice
from bleak.backends.scanner import AdvertisementData

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.devices.address import Address
from ethotag.host.devices.driver import DeviceInfo, Gatt
from ethotag.host.devices.transports.base import DisconnectCallback, ReceiveCallback
from ethotag.host.devices.transports.ble_adapter import get_ble_adapter

_SCAN_TIMEOUT_S = 10.0
_DUPLICATE_NAME_SCAN_S = 1.0  # Many sensors share their factory default name.
_CONNECT_TIMEOUT_S = 20.0
_OPERATION_TIMEOUT_S = 5.0
_MAX_WRITE_BYTES = 20


class BleTransport:
    def __init__(
        self, address: Address, gatt: Gatt, on_receive: ReceiveCallback, on_disconnect: DisconnectCallback
    ) -> None:
        self._address, self._gatt = address, gatt
        self._on_receive, self._on_disconnect = on_receive, on_disconnect
        self._caller_loop = asyncio.get_running_loop()
        self._adapter = get_ble_adapter(address.options.get("bus"))
        self._client: BleakClient | None = None

    async def open(self) -> DeviceInfo:
        # These wait for other devices' connection attempts, so each step has its own timeout.
        device, rssi_dbm = await self._run_on_adapter(self._find_device(), None)
        await self._run_on_adapter(self._connect_client(device), None)
        await self._run_on_adapter(self._enable_notifications(), _CONNECT_TIMEOUT_S)
        return {"name": device.name, "ble_address": device.address, "rssi_dbm": rssi_dbm}

    async def write(self, data: bytes, characteristic: str) -> None:
        await self._run_on_adapter(self._write_packets(data, characteristic or self._gatt.write))

    async def read(self, characteristic: str) -> bytes:
        assert self._client
        return bytes(await self._run_on_adapter(self._client.read_gatt_char(characteristic)))

    async def close(self) -> None:
        if self._client:
            with suppress(EthotagError):
                await self._run_on_adapter(self._client.disconnect())

    async def _run_on_adapter[T](
        self, coroutine: Coroutine[Any, Any, T], timeout_s: float | None = _OPERATION_TIMEOUT_S
    ) -> T:
        try:
            return await self._adapter.run(asyncio.wait_for(coroutine, timeout_s))
        except EthotagError as error:
            raise error.with_path(str(self._address)) from error

    # The methods below run on the adapter's thread.

    async def _find_device(self) -> tuple[BLEDevice, int | None]:
        """Return the one device whose name or address is the target, and its RSSI in dBm."""
        target = self._address.target.lower()
        matches: dict[str, tuple[BLEDevice, int | None]] = {}

        def check_device(device: BLEDevice, advertisement: AdvertisementData | None) -> None:
            names = (device.address, device.name, advertisement.local_name if advertisement else None)
            if target in (name.lower() for name in names if name):
                matches[device.address.lower()] = device, advertisement.rssi if advertisement else None

        async with self._adapter.subscribe_to_scan(check_device):
            # BlueZ keeps the connection of a killed process, and a connected device does not advertise.
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                bleak_adapter = await BleakAdapter.get()
                for device in await bleak_adapter.get_connected_devices([self._gatt.service]):
                    check_device(device, None)
            await self._adapter.wait_while_scanning(_SCAN_TIMEOUT_S, lambda: bool(matches))
            if matches and target not in matches:
                await self._adapter.wait_while_scanning(_DUPLICATE_NAME_SCAN_S)
        if not matches:
            raise self._address.make_error(
                ErrorCode.NOT_FOUND,
                "no such device is in range",
                "Switch it on and close any app that is connected to it; `ethotag scan` lists devices",
            )
        if len(matches) > 1:
            raise self._address.make_error(
                ErrorCode.AMBIGUOUS_INPUT,
                "several devices have this name",
                f"Use one of {', '.join(matches).upper()}",
            )
        (match,) = matches.values()
        return match

    async def _connect_client(self, device: BLEDevice) -> None:
        self._client = BleakClient(device, self._handle_disconnect, timeout=_CONNECT_TIMEOUT_S)
        async with (
            self._adapter.reserve_for_connection(),
            asyncio.timeout(_CONNECT_TIMEOUT_S + _OPERATION_TIMEOUT_S),
        ):
            await self._client.connect()

    async def _enable_notifications(self) -> None:
        assert self._client
        for uuid in self._gatt.notify:
            if self._client.services.get_characteristic(uuid) is None:
                raise self._address.make_error(
                    ErrorCode.PROTOCOL_ERROR,
                    f"this is not a {self._address.kind} device",
                    "`ethotag scan` shows its kind",
                )
            await self._client.start_notify(uuid, partial(self._handle_notification, uuid))

    def _handle_disconnect(self, _: BleakClient) -> None:
        error = self._address.make_error(
            ErrorCode.CONNECTION_FAILED, "the link dropped", "Check the distance and the battery"
        )
        self._schedule_callback(self._on_disconnect, error)

    def _handle_notification(self, uuid: str, _: object, data: bytearray) -> None:
        self._schedule_callback(self._on_receive, bytes(data), uuid)

    def _schedule_callback[*Args](self, callback: Callable[[*Args], None], *arguments: *Args) -> None:
        with suppress(RuntimeError):  # The caller's event loop has closed.
            self._caller_loop.call_soon_threadsafe(callback, *arguments)

    async def _write_packets(self, data: bytes, uuid: str) -> None:
        assert self._client
        characteristic = self._client.services.get_characteristic(uuid)
        with_response = characteristic is not None and "write" in characteristic.properties
        for offset in range(0, len(data), _MAX_WRITE_BYTES):
            await self._client.write_gatt_char(uuid, data[offset : offset + _MAX_WRITE_BYTES], with_response)
