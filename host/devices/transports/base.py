"""The interface between a device connection and the medium that carries its bytes."""

from collections.abc import Callable
from typing import Protocol

from ethotag.edge.errors import EthotagError
from ethotag.host.devices.driver import DeviceInfo, Driver

type ReceiveCallback = Callable[[bytes, str], None]
"""Takes the received bytes, and their BLE characteristic or ""."""
type DisconnectCallback = Callable[[EthotagError], None]


class Transport(Protocol):
    """Serves one connection. It raises only `EthotagError`, and runs callbacks on the caller's event loop."""

    async def open(self) -> DeviceInfo:
        """Connect, and return what the transport itself knows about the device."""

    async def write(self, data: bytes, characteristic: str) -> None: ...

    async def read(self, characteristic: str) -> bytes: ...

    async def close(self) -> None:
        """Disconnect. This never raises, even after `open` failed."""


type TransportFactory = Callable[[Driver, ReceiveCallback, DisconnectCallback], Transport]
"""Creates an unopened transport for each connection attempt."""
