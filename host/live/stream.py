"""Merges the events of several devices into one async iterator."""

from __future__ import annotations

import asyncio
import logging
import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.devices.address import Address
from ethotag.host.devices.kinds import make_driver
from ethotag.host.devices.transports.base import TransportFactory
from ethotag.host.devices.transports.factory import create_transport
from ethotag.host.live.device_session import DeviceSession
from ethotag.host.live.events import ModelFailure, Samples, StateChange, Status, StreamEvent
from ethotag.host.live.recorder import Recorder, get_recording_paths
from ethotag.host.live.uplink_session import UplinkContext, UplinkSession
from ethotag.host.parsing.names import format_list, normalize_name
from ethotag.host.uplink.address import UplinkAddress, is_uplink_address, parse_uplink_address
from ethotag.host.uplink.events import Totals, UnknownPayload

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model

_logger = logging.getLogger(__name__)
_FLUSH_INTERVAL_S = 0.4
_SYNC_INTERVAL_S = 2.0
# Devices that start together also end their windows together, which would delay the last device's labels.
_START_STAGGER_S = 0.013
_MAX_QUEUED_EVENTS = 50_000


class Stream:
    """Reads, records and classifies live devices, as an async context manager and iterator of events::

        async with Stream(["tsnd151:/dev/rfcomm0"], model=model, record="cow.etlog") as stream:
            async for event in stream:
                ...

    Args:
        addresses: One or more devices, each as ``KIND:TARGET,option=value``.
        model: The model to classify with.
        record: A new .etlog, .csv or .parquet file, or a directory. Each device gets its own file.
        duration_s: Stop this long after the first sample.
        keep_trying: Retry indefinitely when every device has failed, and report failures only as events.
        transport_factory: Creates the transport for each connection. The default is serial, TCP or BLE.
        uplink_context: The stored models and counters with which a gateway resumes decoding uplink payloads.

    Attributes:
        status: The current `Status` of each device, by name.
        paths: The recording path of each device, or an empty list without `record`.

    Raises:
        EthotagError: If an address is invalid or repeated. While running, if recording fails, or if no device
            supplies samples that the model can use and `keep_trying` is not set.
    """

    def __init__(
        self,
        addresses: str | Sequence[str],
        *,
        model: Model | None = None,
        record: str | PathLike[str] | None = None,
        duration_s: float | None = None,
        keep_trying: bool = False,
        transport_factory: TransportFactory = create_transport,
        uplink_context: UplinkContext | None = None,
    ) -> None:
        drivers = [
            parse_uplink_address(text) if is_uplink_address(text) else make_driver(text)
            for text in ([addresses] if isinstance(addresses, str) else addresses)
        ]
        if record is not None and any(isinstance(driver, UplinkAddress) for driver in drivers):
            raise EthotagError(
                "`record` stores samples, and a beacon: or lorawan: collar sends none",
                "Use a gateway to store its totals",
                code=ErrorCode.CONFLICTING_ARGUMENTS,
            )
        parsed_addresses = [driver.address for driver in drivers]
        _check_addresses(parsed_addresses)
        names = _assign_device_names(parsed_addresses)
        context = uplink_context or UplinkContext(Path())
        peers_by_source: dict[object, dict[str, UplinkSession]] = defaultdict(dict)
        self._sessions: list[DeviceSession | UplinkSession] = [
            UplinkSession(driver, name, self._enqueue_event, context, peers_by_source[driver.source])
            if isinstance(driver, UplinkAddress)
            else DeviceSession(driver, name, self._enqueue_event, transport_factory)
            for driver, name in zip(drivers, names, strict=True)
        ]
        self.status: dict[str, Status] = {session.status.device: session.status for session in self._sessions}
        self.paths: list[Path] = [] if record is None else get_recording_paths(record, names)
        self._duration_s, self._keep_trying = duration_s, keep_trying
        self._events: deque[StreamEvent] = deque(maxlen=_MAX_QUEUED_EVENTS)
        self._event_available = asyncio.Event()
        self._stop_requested = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._error: BaseException | None = None
        self._has_warned_of_overflow = False
        if model:
            self.use_model(model)

    @property
    def failures(self) -> list[EthotagError]:
        """The error of each device that has sent no sample, or whose samples the model cannot use."""
        return [session.failure for session in self._sessions if session.failure]

    def use_model(self, model: Model | None, only: Container[str] | None = None) -> None:
        """Switch models immediately, with no window missing or duplicated.

        The new model's first window starts where the previous model's next window would have. This also
        holds for about a minute after a `ModelFailure`.

        Args:
            model: The new model, or None to stop classifying.
            only: The names of the devices to switch, by default all.
        """
        for session in self._sessions:
            if only is None or session.status.device in only:
                session.use_model(model)

    def start_bout(self, device: str, label: str | None) -> float:
        """End a device's current bout now, and start another. Bouts are stored in its stream log.

        Args:
            device: The device's key in `status`.
            label: The behaviour, or None to leave the time from now on unlabelled.

        Returns:
            The bout's start, on the recording's clock.

        Raises:
            EthotagError: The device is unknown, is not being recorded or has sent no samples, or `label` is
                blank.
        """
        if label is not None and not normalize_name(label):
            raise EthotagError("`label` is blank", "Give a name or None", code=ErrorCode.INVALID_VALUE)
        return self._get_recorder(device).start_bout(label and normalize_name(label))

    def undo_bout(self, device: str) -> None:
        """Cancel a device's last `start_bout`, so that the bout before it continues.

        Args:
            device: The device's key in `status`.

        Raises:
            EthotagError: The device is unknown or is not being recorded.
        """
        self._get_recorder(device).undo_bout()

    def _get_recorder(self, device: str) -> Recorder:
        if device not in self.status:
            remedy = f"The stream has {format_list(self.status)}"
            raise EthotagError(f"there is no device {device!r}", remedy, code=ErrorCode.UNKNOWN_NAME)
        recorder = self._sessions[list(self.status).index(device)].recorder
        if recorder is None or self._stop_requested.is_set():
            cause = "a bout needs a running stream with `record`"
            raise EthotagError(cause, code=ErrorCode.UNSUPPORTED_OPERATION)
        return recorder

    def stop(self) -> None:
        """Stop the devices and close the recordings. Iteration ends after the remaining events."""
        self._stop_requested.set()

    async def __aenter__(self) -> Self:
        if self._task:
            raise EthotagError(
                "a stream can run only once", "Create a new Stream", code=ErrorCode.UNSUPPORTED_OPERATION
            )
        with ExitStack() as recorders:
            for session, path in zip(self._sessions, self.paths, strict=False):
                session.recorder, session.status.recording = Recorder(path), str(path)
                recorders.callback(session.recorder.close)
            self._task = asyncio.create_task(self._run_sessions(recorders.pop_all()))
        self._task.add_done_callback(lambda _: self._event_available.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._task
        self.stop()
        await asyncio.shield(self._task)
        error, self._error = self._error, None
        if error:
            raise error

    async def __aiter__(self) -> AsyncIterator[StreamEvent]:
        if not self._task:  # Iterated without `async with`.
            await self.__aenter__()
            try:
                async for event in self:
                    yield event
            finally:
                await self.__aexit__()
            return
        while self._events or not self._task.done():
            if self._events:
                yield self._events.popleft()
            else:
                self._event_available.clear()
                await self._event_available.wait()

    def _enqueue_event(self, event: StreamEvent) -> None:
        if len(self._events) == _MAX_QUEUED_EVENTS and not self._has_warned_of_overflow:
            self._has_warned_of_overflow = True
            _logger.warning(
                "The stream's consumer is too slow, so old events are dropped. Recordings are complete."
            )
        self._events.append(event)
        self._event_available.set()
        if isinstance(event, Samples | Totals | UnknownPayload) and self._duration_s is not None:
            asyncio.get_running_loop().call_later(self._duration_s, self.stop)
            self._duration_s = None
        elif isinstance(event, StateChange | ModelFailure) and event.error:
            if not self._keep_trying and len(self.failures) == len(self._sessions):
                self._stop_with_error(event.error)
            else:
                _logger.warning("%s", event.error)

    def _stop_with_error(self, error: BaseException) -> None:
        self._error = self._error or error
        self.stop()

    async def _run_sessions(self, recorders: ExitStack) -> None:
        """Run the sessions until `stop`, then close `recorders`."""
        session_tasks = [
            asyncio.create_task(session.run(index * _START_STAGGER_S))
            for index, session in enumerate(self._sessions)
        ]
        # With separate threads, a slow disk blocks no connection, and fsync blocks no write.
        with ThreadPoolExecutor(1) as flush_executor, ThreadPoolExecutor(1) as sync_executor:
            disk_tasks = []
            if self.paths:
                disk_tasks = [
                    asyncio.create_task(self._run_periodically(operation, interval_s, executor))
                    for operation, interval_s, executor in (
                        (Recorder.flush, _FLUSH_INTERVAL_S, flush_executor),
                        (Recorder.sync_to_disk, _SYNC_INTERVAL_S, sync_executor),
                    )
                ]
            try:
                await self._stop_requested.wait()
            finally:
                await _cancel_tasks(session_tasks)
                await _cancel_tasks(disk_tasks)
                try:
                    await asyncio.get_running_loop().run_in_executor(flush_executor, recorders.close)
                except (EthotagError, OSError) as error:
                    self._stop_with_error(error)

    async def _run_periodically(
        self, operation: Callable[[Recorder], None], interval_s: float, executor: ThreadPoolExecutor
    ) -> None:
        """Apply `operation` to every recorder each `interval_s`. A failure stops the stream."""
        loop = asyncio.get_running_loop()

        def apply_to_recorders() -> None:
            try:
                for session in self._sessions:
                    if session.recorder:
                        operation(session.recorder)
            except Exception as error:
                loop.call_soon_threadsafe(self._stop_with_error, error)

        while True:
            await asyncio.sleep(interval_s)
            await loop.run_in_executor(executor, apply_to_recorders)


async def _cancel_tasks(tasks: Sequence[asyncio.Task[None]]) -> None:
    # If the caller was cancelled, the loop is shutting down and has cancelled `tasks`. Cancelling them
    # again would interrupt them while they stop their devices. Their own `cancelling()` count is unreliable,
    # because `asyncio.timeout` also increments it.
    caller = asyncio.current_task()
    if not (caller and caller.cancelling()):
        for task in tasks:
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _check_addresses(addresses: Sequence[Address]) -> None:
    """Require at least one device, and each device only once."""
    if not addresses:
        raise EthotagError(
            "`addresses` is empty", "Give at least one KIND:ADDRESS", code=ErrorCode.INVALID_ARGUMENT
        )
    seen_endpoints = set()
    for address in addresses:
        endpoint = (address.target, address.options.get("bus"))
        if endpoint in seen_endpoints:
            raise address.make_error(ErrorCode.DUPLICATE_NAME, "this device is listed twice", "List it once")
        seen_endpoints.add(endpoint)


def _assign_device_names(addresses: Sequence[Address]) -> list[str]:
    """Return unique names that are valid in a file name: the animal, or the kind and the target's end."""
    names: list[str] = []
    for address in addresses:
        preferred_name = (
            address.options.get("animal") or f"{address.kind}-{address.target.rpartition('/')[2]}"
        )
        name = stem = re.sub(r"[^\w-]+", "-", preferred_name)
        suffix_number = 1
        while name.lower() in map(str.lower, names):
            suffix_number += 1
            name = f"{stem}-{suffix_number}"
        names.append(name)
    return names
