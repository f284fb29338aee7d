"""Runs a driver's command sequences over a transport, and enforces the driver's allow-list."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from ethotag.edge.errors import ErrorCode
from ethotag.host.devices.driver import CommandSequence, Driver, Listen, Read, Send
from ethotag.host.devices.transports.base import TransportFactory

_BULK_TRANSFER_TIMEOUT_S = 5.0


class DeviceConnection:
    """One connection to a device, as an async context manager.

    Attributes:
        on_samples: Called whenever the driver has decoded samples.
        last_received_s: When bytes last arrived, on the monotonic clock.
    """

    def __init__(self, driver: Driver, transport_factory: TransportFactory) -> None:
        self.on_samples: Callable[[], None] | None = None
        self.last_received_s: float | None = None
        self._driver = driver
        self._error: Exception | None = None
        self._pending_request: Send | None = None
        self._reply_or_error = asyncio.Event()
        self._transport = transport_factory(driver, self._receive_bytes, self._set_error)

    async def __aenter__(self) -> Self:
        self._driver.reset()
        try:
            self._driver.device_info.update(await self._transport.open())
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._set_error(self._driver.address.make_error(ErrorCode.CONNECTION_FAILED, "the link was closed"))
        await self._transport.close()

    async def run_commands[T](self, commands: CommandSequence[T]) -> T:
        """Execute each request that `commands` yields, and return its final result."""
        reply = None
        while True:
            try:
                request = commands.send(reply)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if isinstance(request, Listen):
                reply = None
                await self.wait_for_event(request.duration_s)
            elif isinstance(request, Read):
                reply = await self._transport.read(request.characteristic)
            else:
                reply = await self._send_request(request)

    async def stop_device(self) -> None:
        """Stop the measurement, if this driver started it."""
        if self._driver.started:
            await self.run_commands(self._driver.stop())
            self._driver.started = False

    async def wait_for_event(self, timeout_s: float) -> None:
        """Wait for the pending reply or `timeout_s`. Raise immediately if the connection fails."""
        if not self._error:
            self._reply_or_error.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._reply_or_error.wait()
        if self._error:
            raise self._error

    async def _send_request(self, request: Send) -> Any:
        """Write `request`, with retries, and return the reply if it expects one."""
        driver = self._driver
        if not driver.allows(request):
            raise driver.address.make_error(
                ErrorCode.REQUEST_REJECTED,
                f"the command {request.data.hex(' ')} is not on the driver's allow-list",
            )
        driver.replies.pop(request.reply_key, None)
        for _ in range(request.attempts):
            await self._transport.write(request.data, request.characteristic)
            if request.reply_key is None:
                return None
            if await self._wait_for_reply(request):
                return driver.replies.pop(request.reply_key)
        if request.optional:
            return None
        raise driver.address.make_error(
            ErrorCode.TIMEOUT,
            "the device does not reply",
            f"Check that it is switched on, and that it is a {driver.address.kind}",
        )

    async def _wait_for_reply(self, request: Send) -> bool:
        """Return whether the reply to `request` arrived before the timeout."""
        timeout_s = max(request.timeout_s, _BULK_TRANSFER_TIMEOUT_S if request.is_bulk_transfer else 0)
        self._pending_request = request
        try:
            while request.reply_key not in self._driver.replies:
                previous_received_s = self.last_received_s
                await self.wait_for_event(timeout_s)
                is_idle = self.last_received_s == previous_received_s
                if is_idle:
                    self._driver.flush()  # The reply may be buffered behind a truncated frame.
                if is_idle or not request.is_bulk_transfer:
                    break
        finally:
            self._pending_request = None
        return request.reply_key in self._driver.replies

    def _receive_bytes(self, data: bytes, characteristic: str) -> None:
        if self._error:
            return
        self.last_received_s = time.monotonic()
        try:
            self._driver.feed(data, characteristic)
            if self._driver.samples and self.on_samples:
                self.on_samples()
        except Exception as error:  # The event loop would only log it.
            self._set_error(error)
        if self._pending_request and self._pending_request.reply_key in self._driver.replies:
            self._reply_or_error.set()

    def _set_error(self, error: Exception) -> None:
        self._error = self._error or error
        self._reply_or_error.set()
