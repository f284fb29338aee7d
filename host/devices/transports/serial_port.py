"""Serial ports through pyserial, and ``socket://HOST:PORT`` for simulators and serial servers."""

import asyncio
import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import serial

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.devices.address import Address
from ethotag.host.devices.driver import DeviceInfo
from ethotag.host.devices.transports.base import DisconnectCallback, ReceiveCallback

_DEFAULT_BAUD_RATE = 115200
_MAX_READ_BYTES = 1 << 16
_TIMEOUT_S = 5
# Only on Linux can the event loop poll every kind of port. Elsewhere a thread does blocking reads.
USE_READER_THREAD = sys.platform != "linux"
# On Windows, pyserial sets no errno and keeps only the repr of the cause. "Access denied" means in use.
_ERRNO_BY_WINDOWS_CAUSE = {"PermissionError(": errno.EBUSY, "FileNotFoundError(": errno.ENOENT}


class SerialTransport:
    def __init__(
        self, address: Address, on_receive: ReceiveCallback, on_disconnect: DisconnectCallback
    ) -> None:
        self._address, self._on_receive, self._on_disconnect = address, on_receive, on_disconnect
        self._loop = asyncio.get_running_loop()
        # A Bluetooth port can block for many seconds, so each port has its own threads.
        self._executor = ThreadPoolExecutor(2)
        self._port = serial.Serial(
            baudrate=int(address.get_number("baud") or _DEFAULT_BAUD_RATE),
            timeout=0.1,
            write_timeout=_TIMEOUT_S,
            exclusive=True,
        )
        self._port.port = address.target
        self._open_future: asyncio.Future[None] | None = None
        self._reader_future: asyncio.Future[None] | None = None
        self._fd: int | None = None
        self._is_closing = False

    async def open(self) -> DeviceInfo:
        self._open_future = self._loop.run_in_executor(self._executor, self._port.open)
        try:
            await asyncio.shield(self._open_future)
        except Exception as error:  # pyserial propagates termios.error, which is not an OSError.
            raise convert_open_error(self._address, error) from error
        if USE_READER_THREAD:
            self._reader_future = self._loop.run_in_executor(self._executor, self._read_until_closed)
        else:
            self._fd = self._port.fileno()
            self._loop.add_reader(self._fd, self._read_available_bytes, self._fd)
        return {}

    def _read_available_bytes(self, fd: int) -> None:
        try:
            data = os.read(fd, _MAX_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._on_receive(data, "")
        else:
            self._loop.remove_reader(fd)
            self._on_disconnect(_make_disconnect_error(self._address))

    def _read_until_closed(self) -> None:
        try:
            while not self._is_closing:
                data = self._port.read(self._port.in_waiting or 1)
                if data:
                    self._loop.call_soon_threadsafe(self._on_receive, data, "")
        except OSError:
            self._loop.call_soon_threadsafe(self._on_disconnect, _make_disconnect_error(self._address))

    async def write(self, data: bytes, characteristic: str) -> None:
        try:
            await self._loop.run_in_executor(self._executor, self._port.write, data)
        except OSError as error:
            raise _make_disconnect_error(self._address) from error

    async def read(self, characteristic: str) -> bytes:
        raise self._address.make_error(
            ErrorCode.UNSUPPORTED_OPERATION, "a serial port has no characteristics to read"
        )

    async def close(self) -> None:
        self._is_closing = True
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
        for future in (self._open_future, self._reader_future):
            if future:
                with suppress(Exception):
                    await future
        with suppress(OSError):
            await self._loop.run_in_executor(self._executor, self._port.close)
        self._executor.shutdown(wait=False)


class SocketTransport(asyncio.Protocol):
    """A TCP client. pyserial's ``socket://`` cannot be polled, and does not report the bytes available."""

    def __init__(
        self, address: Address, on_receive: ReceiveCallback, on_disconnect: DisconnectCallback
    ) -> None:
        self._address, self._on_receive, self._on_disconnect = address, on_receive, on_disconnect
        self._transport: asyncio.Transport | None = None

    async def open(self) -> DeviceInfo:
        try:
            url = urlsplit(self._address.target)
            if not url.hostname or not url.port:
                raise ValueError("it needs a host and a port")
            async with asyncio.timeout(_TIMEOUT_S):
                loop = asyncio.get_running_loop()
                self._transport, _ = await loop.create_connection(lambda: self, url.hostname, url.port)
        except ValueError as error:
            raise self._address.make_error(
                ErrorCode.INVALID_ARGUMENT, f"invalid address: {error}", "Use the form socket://HOST:PORT"
            ) from error
        except OSError as error:
            raise self._address.make_error(
                ErrorCode.CONNECTION_FAILED, "cannot connect", "Check that the server is running"
            ) from error
        return {}

    def data_received(self, data: bytes) -> None:
        self._on_receive(data, "")

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_disconnect(_make_disconnect_error(self._address))

    async def write(self, data: bytes, characteristic: str) -> None:
        if not self._transport or self._transport.is_closing():
            raise _make_disconnect_error(self._address)
        self._transport.write(data)

    async def read(self, characteristic: str) -> bytes:
        raise self._address.make_error(
            ErrorCode.UNSUPPORTED_OPERATION, "a socket has no characteristics to read"
        )

    async def close(self) -> None:
        if self._transport:
            self._transport.close()
            await asyncio.sleep(0)  # The socket closes in the next iteration of the event loop.


def make_permission_error(port: str) -> EthotagError:
    return EthotagError(
        "no permission to use the port",
        "Join the group that owns it (on Debian: sudo usermod -aG dialout $USER), then log in again",
        port,
        code=ErrorCode.PERMISSION_DENIED,
    )


def convert_open_error(address: Address, error: Exception) -> EthotagError:
    """Classify a failure to open a port by its errno."""
    match _get_errno(error):
        case errno.EBUSY | errno.EAGAIN:
            return address.make_error(
                ErrorCode.RESOURCE_BUSY,
                "the port is busy",
                "Close the program that has it open: another ethotag, the manufacturer's software or "
                "ModemManager",
            )
        case errno.EACCES | errno.EPERM:
            return make_permission_error(str(address))
        case errno.ENOENT:
            return address.make_error(
                ErrorCode.NOT_FOUND,
                "there is no such port",
                "Plug in or pair the device; `ethotag scan` lists ports",
            )
    return address.make_error(
        ErrorCode.CONNECTION_FAILED,
        f"cannot open the port ({error})",
        "Check that it is a serial port and the device is on",
    )


def _get_errno(error: Exception) -> int | None:
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno
    return next((number for cause, number in _ERRNO_BY_WINDOWS_CAUSE.items() if cause in str(error)), None)


def _make_disconnect_error(address: Address) -> EthotagError:
    return address.make_error(
        ErrorCode.CONNECTION_FAILED, "the link dropped", "Check the cable, or the distance and the battery"
    )
