"""The gateway service: classifies sensor streams, stores the results and optionally publishes them."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from os import PathLike
from typing import TYPE_CHECKING

import msgspec

from ethotag.edge.deployment.self_test import SignalRequirements, limit_memory
from ethotag.edge.deployment.slots import make_file_lock
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.system.atomic_write import write_bytes_atomically
from ethotag.host.devices.driver import get_host_time_s
from ethotag.host.gateway.capabilities import (
    SensorCapabilities,
    check_collars,
    read_capabilities,
    write_capabilities,
)
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.results.store import get_corruption_alarms
from ethotag.host.gateway.results.totals_writer import TotalsWriter
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.gateway.service.collar_alarms import CollarAlarms
from ethotag.host.gateway.service.model_supervisor import ModelSupervisor
from ethotag.host.gateway.service.watchdog import Watchdog
from ethotag.host.gateway.settings import FILE_NAME
from ethotag.host.gateway.status import CollarHealth, ServiceHealth
from ethotag.host.live.events import Behaviour, ModelFailure
from ethotag.host.live.stream import Stream
from ethotag.host.timebase.timestamps import to_datetime
from ethotag.host.uplink.address import is_uplink_address
from ethotag.host.uplink.events import Totals, UnknownPayload

if TYPE_CHECKING:
    from ethotag.host.gateway.service.broker_session import BrokerSession

_log = logging.getLogger(__name__)
_STORE_INTERVAL_S = 1.0  # Every write is synced, so a shorter interval would wear out an SD card.
_POLL_INTERVAL_S = 0.25
_HEALTH_INTERVAL_S = 60.0
_RETRY_INTERVAL_S = 30.0
_MAX_CLOCK_STEP_S = 10.0
_MAX_CLOCK_LAG_S = 60.0


class Service:
    """The long-running gateway service.

    It needs a process of its own: it limits the process's memory, and exits if the event loop stalls.

    Args:
        folder: The gateway directory.

    Raises:
        EthotagError: The settings are invalid or list no collars.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self._gateway = Gateway(folder)
        self._settings, self._directory = self._gateway.settings, self._gateway.folder
        if not self._settings.collars:
            remedy = 'Add some, as in collars = ["tsnd151:/dev/rfcomm0,animal=cow7"]'
            raise EthotagError(
                "no collars are listed", remedy, self._directory / FILE_NAME, code=ErrorCode.MISSING_SETTING
            )
        self._writer = ResultWriter(self._directory, self._settings.max_results_mb * 2**20)
        self._totals = TotalsWriter(self._directory, self._writer)
        self._stream = Stream(self._settings.collars, keep_trying=True, uplink_context=self._totals.context)
        self._sampling_collars = {
            name for name, status in self._stream.status.items() if not is_uplink_address(status.address)
        }
        self._capabilities = read_capabilities(self._directory)
        self._stopping = asyncio.Event()
        self._broker_session: BrokerSession | None = None
        self._model: Model | None = None
        self._pending_events: list[Behaviour] = []
        self._unclassified_collars: set[str] = set()  # Collars that the current model has not classified yet.
        self._failures: dict[str, ModelFailure] = {}
        self._pending_failures: list[ModelFailure] = []
        self._next_retry_s = math.inf
        self._slots_alarm: str | None = None
        self._clock_offset_s = get_host_time_s() - time.monotonic()
        self._reported_summary: tuple[object, ...] = ()
        self._next_report_s = 0.0
        self._alarms: list[str] = []
        self._collar_alarms = CollarAlarms()

    def stop(self) -> None:
        """Make `run` store the pending results and return."""
        self._stopping.set()
        self._stream.stop()

    async def run(self) -> None:
        """Classify, store and publish until `stop` is called.

        Raises:
            EthotagError: A service is already running in the directory, the slot state cannot be read, or the
                broker settings are invalid.
        """
        with ExitStack() as stack:
            try:
                stack.enter_context(make_file_lock(self._gateway.service_lock_path, 3))
            except TimeoutError:
                raise EthotagError(
                    "this gateway is already running",
                    "Stop it first",
                    self._directory,
                    code=ErrorCode.RESOURCE_BUSY,
                ) from None
            self._gateway.health_path.unlink(missing_ok=True)
            self._gateway.slots.read_state()  # Fail early on a newer format version.
            if self._settings.broker:
                from ethotag.host.gateway.service.broker_session import BrokerSession

                self._broker_session = BrokerSession(self._gateway, self._writer)
            self._watchdog = stack.enter_context(closing(Watchdog(self._directory)))
            self._supervisor = ModelSupervisor(self._gateway, self._watchdog.crashed_model_sha256)
            limit_memory(2 * self._settings.model_memory_mb + 512)  # two models are loaded during a switch
            stack.enter_context(closing(self._writer)).write([])
            self._totals.restore_state()
            # Before connecting, because drivers choose their rates from the model's.
            await self._sync_model()
            if self._broker_session:
                self._broker_session.start()
                stack.callback(self._broker_session.stop)
            await self._run_tasks()

    async def _run_tasks(self) -> None:
        periodic_tasks = (
            (self._check_watchdog_and_clock, _POLL_INTERVAL_S),
            (self._sync_model, _POLL_INTERVAL_S),
            (self._store_results, _STORE_INTERVAL_S),
        )
        async with asyncio.TaskGroup() as tasks:
            for task, interval_s in periodic_tasks:
                tasks.create_task(self._run_periodically(task, interval_s))
            await self._consume_stream()
            self._stopping.set()
        await self._totals.write_totals(force=True)
        await self._store_results()

    async def _run_periodically(self, task: Callable[[], Awaitable[None]], interval_s: float) -> None:
        while not self._stopping.is_set():
            await task()
            await asyncio.sleep(interval_s)

    async def _consume_stream(self) -> None:
        async with self._stream as stream:
            async for event in stream:
                if isinstance(event, Behaviour):
                    self._pending_events.append(event)
                    self._collar_alarms.record_result(event)
                    if event.model is self._model:
                        self._unclassified_collars.discard(event.device)
                        self._failures.pop(event.device, None)
                elif isinstance(event, Totals | UnknownPayload):
                    self._totals.add_event(event)
                elif isinstance(event, ModelFailure) and event.model is self._model:
                    self._failures[event.device] = event
                    self._pending_failures.append(event)
                    self._next_retry_s = min(self._next_retry_s, time.monotonic() + _RETRY_INTERVAL_S)

    async def _check_watchdog_and_clock(self) -> None:
        """Reset the watchdog, and record any jump of the system clock."""
        self._watchdog.reset_timer()
        step_s = get_host_time_s() - time.monotonic() - self._clock_offset_s
        if abs(step_s) > _MAX_CLOCK_STEP_S:
            self._clock_offset_s += step_s
            old_time = to_datetime(get_host_time_s() - step_s)
            detail = f"The clock was set by {step_s:+.0f} s, when it showed {old_time:%Y-%m-%d %H:%M:%S}."
            _log.warning("%s", detail)
            asyncio.get_running_loop().run_in_executor(None, self._record_clock_step, detail)

    def _record_clock_step(self, detail: str) -> None:
        with suppress(OSError, EthotagError), self._gateway.slots.acquire_lock():
            self._gateway.slots.add_history_entry("noted", None, detail)

    async def _sync_model(self) -> None:
        """Apply slot changes and model failures to the stream."""
        failures, self._pending_failures = self._pending_failures, []
        verified_model = self._model if not self._unclassified_collars else None
        await asyncio.to_thread(self._update_slots, self._get_capabilities(), failures, verified_model)
        model = self._supervisor.model
        if model and model is not self._model:
            _log.info("Running model %s.", model.sha256[:12])
            self._model, self._unclassified_collars, self._failures = model, set(self._sampling_collars), {}
            self._watchdog.record_model(model.sha256)
            self._stream.use_model(model)
        elif time.monotonic() > self._next_retry_s:  # The collar may have been repaired or replaced.
            self._next_retry_s = math.inf
            self._stream.use_model(self._model, only=self._failures)

    def _get_capabilities(self) -> dict[str, SensorCapabilities]:
        capabilities = {}
        for collar, status in zip(self._settings.collars, self._stream.status.values(), strict=True):
            if status.channels:
                capabilities[collar] = SensorCapabilities(status.channels, status.nominal_rate_hz)
            elif collar in self._capabilities:
                capabilities[collar] = self._capabilities[collar]
        return capabilities

    def _update_slots(
        self,
        capabilities: dict[str, SensorCapabilities],
        failures: list[ModelFailure],
        verified_model: Model | None,
    ) -> None:
        """Save `capabilities` and update the model slots. It blocks, so call it on a worker thread."""
        with suppress(OSError, EthotagError):
            if capabilities != self._capabilities:
                write_capabilities(self._directory, capabilities)
                self._capabilities = capabilities
        try:
            collars = dict(zip(self._stream.status, self._settings.collars, strict=True))
            # One failure of each kind is enough to decide on a rollback.
            failure_by_incompatibility = {
                _is_incompatible(failure.model, collars[failure.device], capabilities): failure
                for failure in failures
            }
            for is_incompatible, failure in failure_by_incompatibility.items():
                self._supervisor.handle_model_failure(failure.model, str(failure.error), is_incompatible)
            if verified_model:
                self._supervisor.end_probation(verified_model)
            self._supervisor.reload_active_model()
            self._slots_alarm = None
        except (OSError, EthotagError) as error:
            self._slots_alarm = str(error)

    async def _store_results(self) -> None:
        """Store pending results, and report health if it changed or is due."""
        events, self._pending_events = self._pending_events, []
        await asyncio.to_thread(self._writer.write, events)
        await self._totals.write_totals()
        previous_alarms, self._alarms = self._alarms, self._get_service_alarms()
        for alarm in self._alarms:
            if alarm not in previous_alarms:
                _log.warning("Alarm: %s", alarm)
        health = self._get_health(self._alarms + self._get_stream_alarms())
        states = [(collar.state, collar.behaviour is None) for collar in health.collars.values()]
        summary = (states, health.sha256, health.alarms, health.broker, health.last_refusal)
        if summary != self._reported_summary or time.monotonic() > self._next_report_s:
            self._reported_summary, self._next_report_s = summary, time.monotonic() + _HEALTH_INTERVAL_S
            if self._broker_session:
                self._broker_session.health = health
            await asyncio.to_thread(self._write_health, health)

    def _get_stream_alarms(self) -> list[str]:
        """Return the alarms that the stream has already logged."""
        return [str(failure.error) for failure in self._failures.values()] + [
            f"{name}: {alarm}" for name, status in self._stream.status.items() for alarm in status.alarms
        ]

    def _get_service_alarms(self) -> list[str]:
        supervisor, last_end_s = self._supervisor, self._writer.last_end_s
        alarms = [
            self._writer.alarm or self._writer.backlog_alarm,
            self._totals.alarm,
            self._slots_alarm,
            supervisor.alarm,
            supervisor.rollback_alarm,
        ]
        alarms += get_corruption_alarms(self._directory)
        alarms += self._collar_alarms.get_alarms(self._stream.status)
        if not self._model:
            alarms.append("No model is running. Flash one.")
        if last_end_s and last_end_s - get_host_time_s() > _MAX_CLOCK_LAG_S:
            alarms.append("The clock is behind results that were stored before this start. Check it.")
        return [alarm for alarm in alarms if alarm]

    def _get_health(self, alarms: list[str]) -> ServiceHealth:
        session = self._broker_session
        return ServiceHealth(
            time=datetime.now().astimezone().isoformat(timespec="seconds"),
            sha256=self._model.sha256 if self._model else None,
            alarms=alarms,
            broker=(session.problem or "connected") if session else None,
            last_refusal=session.last_refusal if session else None,
            results=self._writer.counts,
            collars={
                name: CollarHealth(*(getattr(status, field) for field in CollarHealth.__struct_fields__))
                for name, status in self._stream.status.items()
            },
        )

    def _write_health(self, health: ServiceHealth) -> None:
        with suppress(OSError, EthotagError):
            write_bytes_atomically(self._gateway.health_path, msgspec.json.encode(health))


def _is_incompatible(model: Model, collar: str, capabilities: dict[str, SensorCapabilities]) -> bool:
    try:
        check_collars(SignalRequirements(model.spec.channels, model.spec.rate_hz), [collar], capabilities)
    except EthotagError:
        return True
    return False
