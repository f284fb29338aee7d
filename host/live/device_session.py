"""Supervises one device of a stream: connects, detects inactivity, reconnects, records and classifies."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk
from ethotag.host.devices.connection import DeviceConnection
from ethotag.host.devices.driver import Driver, Stamp, get_host_time_s
from ethotag.host.devices.timing.chunk_builder import LiveChunkBuilder
from ethotag.host.devices.transports.base import TransportFactory
from ethotag.host.jobs.backoff import ExponentialBackoff
from ethotag.host.live.alarms import update_alarms
from ethotag.host.live.device_monitor import DeviceMonitor
from ethotag.host.live.events import (
    Behaviour,
    ConnectionState,
    ModelFailure,
    Samples,
    StateChange,
    Status,
    StreamEvent,
)
from ethotag.host.live.recorder import Recorder
from ethotag.host.timebase.timestamps import to_datetime

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model
    from ethotag.host.live.classifier import LiveClassifier

_logger = logging.getLogger(__name__)
_TICK_INTERVAL_S = 0.2
_INACTIVITY_TIMEOUT_S = 3.0
_POLL_INTERVAL_S = 60.0
_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.25, 15.0
_STOP_TIMEOUT_S = 4.0
_RATE_WINDOW_TICKS = 50
_MAX_BUFFERED_CHUNKS = 300  # About one minute.


class _RateCheckpoint(NamedTuple):
    time_s: float
    sample_count: int


class DeviceSession:
    def __init__(
        self,
        driver: Driver,
        name: str,
        emit_event: Callable[[StreamEvent], None],
        transport_factory: TransportFactory,
    ) -> None:
        self.status = Status(name, str(driver.address))
        self.recorder: Recorder | None = None
        self.failure: EthotagError | None = None
        """Why no sample has arrived yet, or why the samples are not being classified."""
        self._driver = driver
        self._emit_event = emit_event
        self._transport_factory = transport_factory
        self._classifier: LiveClassifier | None = None
        self._failed_model: Model | None = None
        self._chunks_since_model_failure: deque[Chunk] = deque(maxlen=_MAX_BUFFERED_CHUNKS)
        self._chunk_builder = LiveChunkBuilder(driver, is_live=True)
        self._lost_within_epochs = 0
        self._last_chunk: Chunk | None = None
        self._dispatch_threshold_samples = math.inf
        self._last_arrival_s = 0.0
        self._inactive_s = 0.0  # Accumulated per tick, so that a stall of this process does not count.
        self._monitor = DeviceMonitor(driver)
        self._rate_checkpoints: deque[_RateCheckpoint] = deque(maxlen=_RATE_WINDOW_TICKS)

    def use_model(self, model: Model | None) -> None:
        """Switch to `model`, and give it the samples that the previous model did not classify."""
        from ethotag.host.live.classifier import LiveClassifier

        self._dispatch_chunks()
        if self._classifier:
            unclassified_chunks = self._classifier.get_unclassified_chunks()
        elif model is self._failed_model:
            unclassified_chunks = []  # They would make it fail again.
        else:
            unclassified_chunks = list(self._chunks_since_model_failure)
        self._failed_model = None
        self._chunks_since_model_failure.clear()
        self._classifier = LiveClassifier(model, self._driver.address.parse_axes()) if model else None
        self._driver.required_rate_hz = model.spec.rate_hz if model else 0.0
        self._dispatch_threshold_samples = 1 if model else math.inf
        self._monitor.expect_results(
            max(model.spec.window_s, model.spec.hop_samples / model.spec.rate_hz) if model else None
        )
        if self.status.samples:
            self.failure = self.status.error = None
        for chunk in unclassified_chunks:
            self._classify_chunk(chunk)

    async def run(self, start_delay_s: float) -> None:
        """Stream and reconnect until cancelled, then stop the device."""
        backoff = ExponentialBackoff(_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
        try:
            await asyncio.sleep(start_delay_s)
            while True:
                previous_sample_count = self.status.samples
                try:
                    await self._run_connection()
                except Exception as error:  # No failure of this device may stop the others.
                    self._handle_connection_failure(error)
                task = asyncio.current_task()
                if task and task.cancelling():
                    return  # An error during the stop replaced the CancelledError.
                made_progress = self.status.samples > previous_sample_count
                await asyncio.sleep(backoff.advance_delay_s(made_progress=made_progress))
        finally:
            await self._reconnect_to_stop_device()
            self._set_state("stopped")

    async def _run_connection(self) -> None:
        """Connect, start the device, and process its samples until the connection fails."""
        async with DeviceConnection(self._driver, self._transport_factory) as connection:
            try:
                await connection.run_commands(self._driver.start())
                connection.on_samples = self._collect_samples
                self._collect_samples()
                await self._monitor_connection(connection)
            except asyncio.CancelledError:
                with suppress(EthotagError):
                    await connection.stop_device()
                raise
            finally:
                if connection.on_samples is not None:
                    connection.on_samples = None
                    self._drain_samples()

    async def _monitor_connection(self, connection: DeviceConnection) -> None:
        next_poll_s = time.monotonic() + _POLL_INTERVAL_S
        self._rate_checkpoints.clear()
        while True:
            await connection.wait_for_event(_TICK_INTERVAL_S)
            self._dispatch_chunks()
            self._measure_rate()
            self._update_alarms()
            self._check_inactivity(connection)
            self._inactive_s += _TICK_INTERVAL_S
            if time.monotonic() > next_poll_s:
                next_poll_s = time.monotonic() + _POLL_INTERVAL_S
                await connection.run_commands(self._driver.poll())

    def _check_inactivity(self, connection: DeviceConnection) -> None:
        """Raise if no sample has been decoded within the timeout."""
        driver, status = self._driver, self.status
        rate_hz = driver.rate_hz or status.nominal_rate_hz or driver.min_rate_hz
        # A driver may buffer its first samples to validate them.
        timeout_periods = 4 if status.state == "streaming" else 8
        if self._inactive_s <= max(_INACTIVITY_TIMEOUT_S, timeout_periods / rate_hz):
            return
        is_receiving = connection.last_received_s and connection.last_received_s > time.monotonic() - 1
        if is_receiving and status.damaged_frames:
            raise driver.address.make_error(
                ErrorCode.PROTOCOL_ERROR,
                "the received data cannot be decoded as samples",
                "Check the kind and the options",
            )
        raise driver.address.make_error(
            ErrorCode.TIMEOUT,
            f"no samples are arriving: {driver.stop_reason or 'the device is silent'}",
            "Check the distance and the battery",
        )

    def _collect_samples(self) -> None:
        self._last_arrival_s, self._inactive_s = time.monotonic(), 0.0
        self._chunk_builder.add_samples(self._driver.pop_samples(), self._last_arrival_s)
        if self._chunk_builder.ready_samples >= self._dispatch_threshold_samples:
            self._dispatch_chunks()

    def _drain_samples(self) -> None:
        """Process everything that is still buffered when a connection ends."""
        now_s = time.monotonic()
        self._driver.flush()
        self._chunk_builder.add_samples(self._driver.pop_samples(), now_s)
        self._chunk_builder.finish_connection(now_s)
        self._dispatch_chunks()
        self._classify_chunk(None)
        self._update_alarms()

    def _dispatch_chunks(self) -> None:
        """Update the status, and pass the ready chunks to the recorder, the consumer and the classifier."""
        status, device_info = self.status, self._driver.device_info
        status.damaged_frames = self._driver.damaged_frames + self._chunk_builder.discarded_samples
        status.rssi_dbm = device_info.get("rssi_dbm")
        status.battery_percent = device_info.get("battery_percent")
        status.battery_v = device_info.get("battery_v")
        for chunk in self._chunk_builder.pop_chunks():
            if not self._last_chunk or self._last_chunk.epoch != chunk.epoch:
                self._begin_epoch(chunk)
            self._last_chunk = chunk
            status.samples += len(chunk)
            status.last_seen = to_datetime(get_host_time_s()).isoformat(timespec="seconds")
            self._monitor.add_chunk(chunk)
            if len(chunk.gap_samples):
                self._lost_within_epochs += int(chunk.gap_samples.sum())
            if self._driver.stamp is not Stamp.NONE:
                status.lost_samples = self._lost_within_epochs + self._chunk_builder.lost_between_epochs
            if self.recorder:
                self.recorder.add_chunk(chunk)
            self._emit_event(Samples(status.device, chunk))
            self._classify_chunk(chunk)

    def _begin_epoch(self, chunk: Chunk) -> None:
        status, last_chunk = self.status, self._last_chunk
        status.channels, status.nominal_rate_hz = chunk.signal.channels, chunk.signal.rate_hz
        if last_chunk is None:
            self.failure = None
            if self.recorder:
                self.recorder.add_metadata(self._driver.get_recording_metadata())
        if status.state != "streaming":
            if last_chunk is not None:
                status.reconnections += 1
            status.error = str(self.failure) if self.failure else None
            self._set_state("streaming")

    def _classify_chunk(self, chunk: Chunk | None) -> None:
        """Emit the results that `chunk` completes. None ends the epoch."""
        classifier, status = self._classifier, self.status
        if classifier is None:
            if self._failed_model and chunk is not None:
                self._chunks_since_model_failure.append(chunk)
            return
        try:
            results = classifier.finish_epoch() if chunk is None else classifier.push(chunk)
        except Exception as error:  # Recording continues without a model.
            self._handle_model_failure(error, classifier, chunk)
            return
        self._dispatch_threshold_samples = classifier.estimate_samples_until_result()
        status.coverage = classifier.runtime.coverage
        for result in results:
            status.behaviour, status.confidence = result.label, result.confidence
            status.novelty = result.novelty
            self._monitor.record_result()
            self._emit_event(Behaviour(status.device, self._get_animal_name(), result, classifier.model))

    def _handle_model_failure(
        self, cause: Exception, classifier: LiveClassifier, chunk: Chunk | None
    ) -> None:
        """Stop classifying, and buffer the unclassified samples for the next model."""
        status = self.status
        self.failure = self._convert_error(cause, ErrorCode.INFERENCE_FAILED)
        self._classifier, self._failed_model = None, classifier.model
        self._monitor.expect_results(None)
        self._dispatch_threshold_samples = math.inf
        self._chunks_since_model_failure.extend(classifier.get_unclassified_chunks())
        if chunk is not None:
            self._chunks_since_model_failure.append(chunk)
        status.error = str(self.failure)
        status.behaviour = status.confidence = status.novelty = None
        self._emit_event(ModelFailure(status.device, classifier.model, self.failure))

    def _get_animal_name(self) -> str:
        """Return the name that `predict` gives the recording: the `animal` option, or else the file stem."""
        default_name = self.recorder.path.stem if self.recorder else self.status.device
        return self._driver.address.options.get("animal") or default_name

    def _measure_rate(self) -> None:
        """Update `status.rate_hz`. Checkpoints lie at the ends of bursts, so that bursts do not bias it."""
        status, checkpoints = self.status, self._rate_checkpoints
        if status.state != "streaming" or (checkpoints and checkpoints[-1].sample_count == status.samples):
            return
        checkpoints.append(_RateCheckpoint(self._last_arrival_s, status.samples))
        self._monitor.end_burst(self._last_arrival_s)
        first, last = checkpoints[0], checkpoints[-1]
        elapsed_s = last.time_s - first.time_s
        if elapsed_s >= 1:
            status.rate_hz = (last.sample_count - first.sample_count) / elapsed_s

    def _update_alarms(self) -> None:
        alarms = self._monitor.get_alarms()
        if self._classifier and self._classifier.mounting_monitor.alarm:
            alarms.append(self._classifier.mounting_monitor.alarm)
        # The stream logs a connection error.
        update_alarms(self.status, alarms, should_log=not self._monitor.connection_error)

    def _handle_connection_failure(self, cause: Exception) -> None:
        status, error = self.status, self._convert_error(cause, ErrorCode.CONNECTION_FAILED)
        if status.state == "streaming" and self.recorder:
            now = to_datetime(get_host_time_s())
            self.recorder.add_metadata({"problem": f"Interrupted at {now:%F %T}: {error.cause}."})
        if not status.samples:
            self.failure = error
        self._monitor.record_failure(error)
        self._update_alarms()
        status.error = str(error)
        status.rate_hz = status.behaviour = status.confidence = status.novelty = None
        self._set_state("reconnecting" if status.samples else "connecting", error)

    def _convert_error(self, error: Exception, default_code: ErrorCode) -> EthotagError:
        """Return `error` as an `EthotagError` that names the device."""
        if isinstance(error, EthotagError):
            return error.with_path(self.status.address)
        return self._driver.address.make_error(default_code, f"unexpected {error!r}")

    def _set_state(self, state: ConnectionState, error: EthotagError | None = None) -> None:
        self.status.state = state
        self._emit_event(StateChange(self.status.device, state, error))

    async def _reconnect_to_stop_device(self) -> None:
        """Make one last attempt to stop a measurement that this session started."""
        if not self._driver.started:
            return
        try:
            async with (
                asyncio.timeout(_STOP_TIMEOUT_S) as connect_timeout,
                DeviceConnection(self._driver, self._transport_factory) as connection,
            ):
                connect_timeout.reschedule(None)  # Each command has its own timeout.
                await connection.stop_device()
        except EthotagError, TimeoutError:
            _logger.warning(
                "%s could not be reached to stop it, and may keep measuring or keep changed settings.",
                self.status.address,
            )
