"""Receives payloads from BLE advertisements, without connecting."""

import asyncio
import time
from collections.abc import Callable, Container

from bleak.backends.device import BLEDevice
from bleak.backends.scanner import AdvertisementData

from ethotag.host.devices.transports.ble_adapter import get_ble_adapter
from ethotag.host.uplink.address import BeaconSource

# bleak does not report the end of a scan, as when the adapter is reset, so the scan is renewed.
_SCAN_DURATION_S = 60


class BeaconReceiver:
    """One subscription to the adapter's scan, for any number of `targets`."""

    def __init__(
        self, source: BeaconSource, targets: Container[str], on_payload: Callable[[str, float, bytes], None]
    ) -> None:
        self._source, self._targets, self._on_payload = source, targets, on_payload
        self._start_s = time.time()

    async def receive_payloads(self, on_connected: Callable[[], None]) -> None:
        """Call `on_payload` on the caller's event loop until cancelled, or raise an `EthotagError`."""
        loop, adapter = asyncio.get_running_loop(), get_ble_adapter(self._source.bus)

        def handle_advertisement(device: BLEDevice, advertisement: AdvertisementData) -> None:
            target, content = (
                device.address.upper(),
                advertisement.manufacturer_data.get(self._source.company_id),
            )
            if content and target in self._targets and not loop.is_closed():
                time_s = self._start_s + (time.time() - self._start_s) * self._source.speed
                loop.call_soon_threadsafe(self._on_payload, target, time_s, bytes(content))

        async def scan_advertisements() -> None:
            async with adapter.subscribe_to_scan(handle_advertisement):
                loop.call_soon_threadsafe(on_connected)
                await asyncio.sleep(_SCAN_DURATION_S)

        while True:
            await adapter.run(scan_advertisements())
