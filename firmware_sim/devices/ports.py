"""The interface through which a simulated device is reached, and its portable loopback implementation."""

import asyncio
from typing import Protocol

from ethotag.firmware_sim.devices.device import SimulatedDevice


class Port(Protocol):
    target: str
    """The address to connect to. It does not change when the port is reopened."""

    @property
    def backlog_bytes(self) -> int: ...

    async def open(self) -> None: ...

    def send_bytes(self, data: bytes, characteristic: str) -> None:
        """Send `data` to the client, or discard it if none is connected."""

    def close(self) -> None: ...


class SocketPort:
    def __init__(self, device: SimulatedDevice) -> None:
        self.target = ""
        self.device = device
        self.client: asyncio.WriteTransport | None = None
        self._server: asyncio.Server | None = None
        self._port_number = 0

    @property
    def backlog_bytes(self) -> int:
        return self.client.get_write_buffer_size() if self.client else 0

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _SocketHandler(self), "127.0.0.1", self._port_number)
        _, self._port_number = self._server.sockets[0].getsockname()
        self.target = f"socket://127.0.0.1:{self._port_number}"

    def send_bytes(self, data: bytes, characteristic: str) -> None:
        if self.client and not self.client.is_closing():
            self.client.write(data)

    def close(self) -> None:
        if self._server:
            self._server.close()
        if self.client:
            self.client.close()


class _SocketHandler(asyncio.Protocol):
    def __init__(self, port: SocketPort) -> None:
        self._port = port

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        if self._port.client and not self._port.client.is_closing():
            transport.close()  # Like a serial port, it accepts one client at a time.
        else:
            self._port.client = transport

    def data_received(self, data: bytes) -> None:
        self._port.device.receive_bytes(data, "")
