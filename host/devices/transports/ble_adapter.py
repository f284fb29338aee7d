"""Access to bleak: a dedicated thread, one shared scan, serialized connections and error conversion."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

from bleak import BleakScanner
from bleak.backends.device import BLEDevice
from bleak.backends.scanner import AdvertisementData
from bleak.exc import BleakBluetoothNotAvailableError, BleakDBusError
from bleak.exc import BleakBluetoothNotAvailableReason as Reason

from ethotag.edge.errors import ErrorCode, EthotagError

type AdvertisementCallback = Callable[[BLEDevice, AdvertisementData], None]

_BUS_ADDRESS_VARIABLE = "DBUS_SYSTEM_BUS_ADDRESS"
_POLL_INTERVAL_S = 0.02
_SCANNER_TIMEOUT_S = 20.0


class BleAdapter:
    """The Bluetooth stack on one bus. It has its own event loop, as bleak keeps one BlueZ client per loop."""

    def __init__(self, bus: str | None) -> None:
        self._bus = bus
        # On Windows, the default loop type would take over the caller's Ctrl-C wake-up descriptor.
        self._loop = asyncio.SelectorEventLoop()
        self._subscribers: list[AdvertisementCallback] = []
        self._scanner: BleakScanner | None = None
        self._radio_lock = asyncio.Lock()  # Held to start or stop the scan, and during a connection attempt.
        threading.Thread(target=self._loop.run_forever, name="bluetooth", daemon=True).start()

    async def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the adapter's event loop, and await it from any other loop."""
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))
        except EthotagError:
            raise
        except Exception as error:  # bleak propagates the exceptions of each platform's stack.
            raise convert_bluetooth_error(error) from error

    @asynccontextmanager
    async def subscribe_to_scan(self, callback: AdvertisementCallback) -> AsyncIterator[None]:
        """Pass advertisements to `callback`. Subscribers share one scan, because BlueZ rejects a second."""
        self._subscribers.append(callback)
        try:
            async with self._radio_lock:
                await self._stop_scan()  # On macOS, a scan reports each device only once.
                await self._start_scan()
            yield
        finally:
            self._subscribers.remove(callback)
            async with self._radio_lock:
                await self._update_scan()

    @asynccontextmanager
    async def reserve_for_connection(self) -> AsyncIterator[None]:
        """Pause the scan and exclude other connection attempts, because simultaneous ones fail."""
        async with self._radio_lock:
            try:
                await self._stop_scan()
                async with self.select_bus():
                    yield
            finally:
                await self._update_scan()

    async def wait_while_scanning(
        self, duration_s: float, is_done: Callable[[], bool] = lambda: False
    ) -> None:
        """Wait until `is_done`, or for `duration_s` not counting the time that the scan is paused."""
        while duration_s > 0 and not is_done():
            await asyncio.sleep(_POLL_INTERVAL_S)
            if not self._radio_lock.locked():
                duration_s -= _POLL_INTERVAL_S

    async def _update_scan(self) -> None:
        """Scan only if there are subscribers. If the scan cannot resume, they time out."""
        if not self._subscribers:
            await self._stop_scan()
        elif self._scanner is None:
            with suppress(Exception):
                await self._start_scan()

    async def _start_scan(self) -> None:
        scanner = BleakScanner(self._dispatch_advertisement)
        async with self.select_bus(), asyncio.timeout(_SCANNER_TIMEOUT_S):
            await scanner.start()
        self._scanner = scanner

    async def _stop_scan(self) -> None:
        scanner, self._scanner = self._scanner, None
        if scanner:
            with suppress(Exception):
                await asyncio.wait_for(scanner.stop(), _SCANNER_TIMEOUT_S)

    def _dispatch_advertisement(self, device: BLEDevice, advertisement: AdvertisementData) -> None:
        for callback in self._subscribers:
            callback(device, advertisement)

    @asynccontextmanager
    async def select_bus(self) -> AsyncIterator[None]:
        """Make the D-Bus connections that bleak opens in this block use this adapter's bus."""
        while not _bus_address_lock.try_acquire(self._bus):
            await asyncio.sleep(_POLL_INTERVAL_S)
        try:
            yield
        finally:
            _bus_address_lock.release()


class _BusAddressLock:
    """Guards the D-Bus address environment variable. Holders for the same bus share the lock.

    bleak has no parameter for the bus address, and one stream may use several simulators and the real
    adapter. The environment is modified only for a simulator's bus.
    """

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._holder_count = 0
        self._bus: str | None = None
        self._original_address: str | None = None

    def try_acquire(self, bus: str | None) -> bool:
        with self._mutex:
            if self._holder_count and bus != self._bus:
                return False
            if bus and not self._holder_count:
                self._original_address = os.environ.get(_BUS_ADDRESS_VARIABLE)
                os.environ[_BUS_ADDRESS_VARIABLE] = f"unix:path={bus}"
            self._bus = bus
            self._holder_count += 1
            return True

    def release(self) -> None:
        with self._mutex:
            self._holder_count -= 1
            if self._bus and not self._holder_count:
                del os.environ[_BUS_ADDRESS_VARIABLE]
                if self._original_address:
                    os.environ[_BUS_ADDRESS_VARIABLE] = self._original_address


_bus_address_lock = _BusAddressLock()


@cache
def get_ble_adapter(bus: str | None) -> BleAdapter:
    """Return the adapter on the D-Bus socket `bus`, or the system's adapter if `bus` is None."""
    if bus and sys.platform != "linux":  # Elsewhere bleak would ignore `bus` and use the real adapter.
        raise EthotagError(
            "a simulator's bus needs Linux",
            "Omit it to use this computer's Bluetooth adapter",
            code=ErrorCode.UNSUPPORTED_OPERATION,
        )
    return BleAdapter(bus)


def convert_bluetooth_error(error: Exception) -> EthotagError:
    """Classify an exception from bleak by its type and fields."""
    match error:
        case BleakBluetoothNotAvailableError(reason=Reason.NO_BLUETOOTH | Reason.NO_BLE_CENTRAL_ROLE):
            return EthotagError("there is no Bluetooth LE adapter", "Plug one in", code=ErrorCode.NOT_FOUND)
        case BleakBluetoothNotAvailableError(reason=Reason.POWERED_OFF):
            return EthotagError(
                "Bluetooth is switched off",
                "Switch it on (on Linux: bluetoothctl power on)",
                code=ErrorCode.CONNECTION_FAILED,
            )
        case (
            BleakBluetoothNotAvailableError(
                reason=Reason.DENIED_BY_USER | Reason.DENIED_BY_SYSTEM | Reason.DENIED_BY_UNKNOWN
            )
            | BleakDBusError(dbus_error="org.freedesktop.DBus.Error.AccessDenied")
            | PermissionError()
        ):
            return EthotagError(
                "no permission to use Bluetooth",
                "On Linux join the group bluetooth; on macOS allow the terminal under Privacy & Security, "
                "Bluetooth",
                code=ErrorCode.PERMISSION_DENIED,
            )
        case (
            BleakDBusError(dbus_error="org.freedesktop.DBus.Error.ServiceUnknown")
            | FileNotFoundError()
            | ConnectionRefusedError()
        ):
            return EthotagError(
                "no Bluetooth service is running",
                "Plug in an adapter and start BlueZ (sudo systemctl start bluetooth), or start the simulator "
                "if bus= names one",
                code=ErrorCode.MISSING_DEPENDENCY,
            )
    return EthotagError(
        f"Bluetooth failed: {str(error) or type(error).__name__}",
        "Move closer and try again",
        code=ErrorCode.TIMEOUT if isinstance(error, TimeoutError) else ErrorCode.CONNECTION_FAILED,
    )
