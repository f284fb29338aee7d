"""A simulated serial port. It relies on Linux failing reads of a pty that no client has open."""

import asyncio
import os
import sys
import tty
from contextlib import suppress
from pathlib import Path

from ethotag.firmware_sim.devices.device import SimulatedDevice

assert sys.platform == "linux"

_CLIENT_POLL_INTERVAL_S = 0.01


class PtyPort:
    """A pty behind a symbolic link, which keeps the path stable as /dev/serial/by-id does for USB."""

    def __init__(self, device: SimulatedDevice, symlink_path: Path) -> None:
        self.target = str(symlink_path)
        self._device, self._symlink_path = device, symlink_path
        self._loop = asyncio.get_running_loop()
        self._fd: int | None = None
        self._client_poll_timer: asyncio.TimerHandle | None = None  # Set while there is no client.
        self._write_buffer = bytearray()

    @property
    def backlog_bytes(self) -> int:
        return len(self._write_buffer)

    async def open(self) -> None:
        self._fd, client_fd = os.openpty()
        tty.setraw(client_fd)
        self._symlink_path.symlink_to(os.ttyname(client_fd))
        os.close(client_fd)
        os.set_blocking(self._fd, False)
        self._read_input(self._fd)

    def _read_input(self, fd: int) -> None:
        try:
            data: bytes | None = os.read(fd, 4096)
        except BlockingIOError:
            data = None
        except OSError:
            data = b""
        if data == b"":  # No client has the port open, and no event signals when one opens it.
            self._detach_client(fd)
            self._client_poll_timer = self._loop.call_later(_CLIENT_POLL_INTERVAL_S, self._read_input, fd)
            return
        self._client_poll_timer = None
        self._loop.add_reader(fd, self._read_input, fd)
        if data:
            self._device.receive_bytes(data, "")

    def send_bytes(self, data: bytes, characteristic: str) -> None:
        if self._fd is None or self._client_poll_timer:
            return
        is_waiting_for_writable = bool(self._write_buffer)
        self._write_buffer += data
        if not is_waiting_for_writable:
            self._write_buffered_bytes(self._fd)
            if self._write_buffer:
                self._loop.add_writer(self._fd, self._handle_writable, self._fd)

    def _write_buffered_bytes(self, fd: int) -> None:
        with suppress(OSError):
            written_bytes = os.write(fd, self._write_buffer)
            del self._write_buffer[:written_bytes]

    def _handle_writable(self, fd: int) -> None:
        self._write_buffered_bytes(fd)
        if not self._write_buffer:
            self._loop.remove_writer(fd)

    def _detach_client(self, fd: int) -> None:
        self._loop.remove_reader(fd)
        self._loop.remove_writer(fd)
        self._write_buffer.clear()

    def close(self) -> None:
        if self._fd is not None:
            if self._client_poll_timer:
                self._client_poll_timer.cancel()
            self._detach_client(self._fd)
            self._symlink_path.unlink(missing_ok=True)
            os.close(self._fd)
            self._fd = None
