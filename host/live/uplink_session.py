"""The stream sessions of collars that classify for themselves, and the receivers that they share."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.backoff import ExponentialBackoff
from ethotag.host.live.alarms import EARLIEST_YEAR, get_clock_alarm, update_alarms
from ethotag.host.live.events import ConnectionState, StateChange, Status, StreamEvent
from ethotag.host.timebase.timestamps import format_duration
from ethotag.host.uplink.address import BeaconSource, LorawanSource, UplinkAddress
from ethotag.host.uplink.events import Totals, UnknownPayload
from ethotag.host.uplink.payload import MAX_DELAY_S, Payload, UplinkSchema, describe_unknown_payload
from ethotag.host.uplink.tracker import Baseline, CounterTracker

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model
    from ethotag.host.live.recorder import Recorder
    from ethotag.host.uplink.beacon import BeaconReceiver
    from ethotag.host.uplink.lorawan import LorawanReceiver

_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.25, 30.0
_CHECK_INTERVAL_S = 5.0
_OVERLAP_ALARM = "the clock has moved back, so its totals overlap earlier ones. Check the clock."
_DEFERRAL_ALARM = "the clock is behind its counters, so its totals are deferred. Check the clock."
_INCONSISTENCY_ALARM = (
    "its counters fall, or rise faster than time, so its totals are missing. "
    "Check its sample rate and boot count."
)
_CLOCK_CORRECTION_TIMEOUT_S = 600.0
_EARLIEST_TIME_S = datetime(EARLIEST_YEAR, 1, 1, tzinfo=UTC).timestamp()


class UplinkContext:
    """The decoding state, which may outlive a stream.

    Attributes:
        directory: The base of relative paths in addresses.
        schemas: Every model used so far, by SHA-256. A collar keeps its model when the host's changes.
        baselines: The latest accepted payload of each collar, by ``KIND:TARGET``.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.schemas: dict[str, UplinkSchema] = {}
        self.baselines: dict[str, Baseline] = {}

    def decode_payload(self, content: bytes) -> Payload | None:
        """Return None unless exactly one known model has the payload's model ID."""
        payloads = list(filter(None, (schema.decode_payload(content) for schema in self.schemas.values())))
        return payloads[0] if len(payloads) == 1 else None


class UplinkSession:
    """One collar. The first session of each source runs the receiver for all its `peers`, by target."""

    def __init__(
        self,
        address: UplinkAddress,
        name: str,
        emit_event: Callable[[StreamEvent], None],
        context: UplinkContext,
        peers: dict[str, UplinkSession],
    ) -> None:
        self.status = Status(name, str(address.address))
        self.recorder: Recorder | None = None
        self.failure: EthotagError | None = None
        """Why the receiver failed, if no payload has arrived yet."""
        self._address, self._emit_event, self._context, self._peers = address, emit_event, context, peers
        self._animal = address.address.options.get("animal") or name
        self._tracker: CounterTracker | None = None
        self._speed = address.source.speed if isinstance(address.source, BeaconSource) else 1
        self._is_clock_verified = False  # Whether the clock has agreed with the baseline's time.
        self._deferral_start_s: float | None = None  # On the monotonic clock.
        self._last_arrival_s = time.monotonic()
        self._last_unknown_content = b""
        self._overlap_end_s = 0.0  # The latest payload time before the clock moved back.
        self._alarms: dict[str, str] = {}
        self._runs_receiver = not peers
        peers[address.address.target] = self

    def use_model(self, model: Model | None) -> None:
        if model and model.sha256 not in self._context.schemas:
            self._context.schemas[model.sha256] = UplinkSchema.from_model(model)

    async def run(self, start_delay_s: float) -> None:
        """Receive until cancelled. `start_delay_s` is unused, because nothing is started on the collar."""
        try:
            async with asyncio.TaskGroup() as tasks:
                if self._runs_receiver:
                    tasks.create_task(self._run_receiver())
                while True:
                    await asyncio.sleep(min(_CHECK_INTERVAL_S, self._address.timeout_s))
                    self._check_timeout()
        finally:
            self._set_state("stopped")

    def _create_receiver(self) -> BeaconReceiver | LorawanReceiver:
        def dispatch_payload(target: str, time_s: float, content: bytes) -> None:
            self._peers[target].handle_payload(time_s, content)

        source = self._address.source
        if isinstance(source, LorawanSource):
            from ethotag.host.uplink.lorawan import LorawanReceiver

            return LorawanReceiver(source, self._peers, dispatch_payload, self._context.directory)
        from ethotag.host.uplink.beacon import BeaconReceiver

        return BeaconReceiver(source, self._peers, dispatch_payload)

    async def _run_receiver(self) -> None:
        receiver = self._create_receiver()
        backoff = ExponentialBackoff(_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
        while True:
            start_s = time.monotonic()
            try:
                await receiver.receive_payloads(lambda: self._set_receiver_error(None))
            except EthotagError as error:
                self._set_receiver_error(error)
            except Exception as error:  # No failure of this receiver may stop other devices.
                self._set_receiver_error(EthotagError(repr(error), code=ErrorCode.CONNECTION_FAILED))
            was_stable = time.monotonic() - start_s > _MAX_RETRY_DELAY_S
            await asyncio.sleep(backoff.advance_delay_s(made_progress=was_stable))

    def _set_receiver_error(self, error: EthotagError | None) -> None:
        """Record `error` for every peer, but report it only once."""
        message = str(error) if error else None
        if message == self.status.error:
            return
        for session in self._peers.values():
            session.status.error = message
            session.failure = None if session.status.last_seen else error
            if error:
                session.status.state = "reconnecting"
        self._set_alarm("receiver", message and f"its receiver has failed: {message}")
        if error:
            self._emit_event(StateChange(self.status.device, "reconnecting", error))

    def _check_timeout(self) -> None:
        timeout_s = self._address.timeout_s
        if time.monotonic() - self._last_arrival_s > timeout_s and not self.status.error:
            self._set_alarm("timeout", f"no payload has arrived for over {format_duration(timeout_s)}.")
            if self.status.state == "streaming":
                self._set_state("reconnecting")

    def handle_payload(self, time_s: float, content: bytes) -> None:
        """Decode `content`, which was received at `time_s`, and emit what is new."""
        status = self.status
        if status.state == "stopped":
            return
        self._last_arrival_s = time.monotonic()
        status.last_seen = datetime.now().isoformat(timespec="seconds")
        self._set_alarm("timeout", None)
        if isinstance(self._address.source, BeaconSource):  # A network server supplies its own time.
            self._set_alarm("clock", get_clock_alarm())
        self._set_state("streaming")
        payload = self._context.decode_payload(content)
        if payload is None:
            self._handle_unknown_payload(time_s, content)
            return
        self._set_alarm("model", None)
        if self._tracker is None:
            self._tracker = CounterTracker(self._context.baselines.get(status.address), self._speed)
        self._check_clock(self._tracker, time_s, payload)
        if self._deferral_start_s is not None:
            status.behaviour, status.battery_v = payload.label, payload.battery_v
            self._set_alarm("clock step", _DEFERRAL_ALARM)
            return
        self._set_alarm("clock step", _OVERLAP_ALARM if time_s < self._overlap_end_s else None)
        previous = self._tracker.baseline
        intervals = self._tracker.add_payload(time_s, payload)
        baseline = self._tracker.baseline
        if baseline and baseline is not previous:
            is_inconsistent = any(item.missing_reason == "inconsistent counters" for item in intervals)
            self._set_alarm("counters", _INCONSISTENCY_ALARM if is_inconsistent else None)
            self._context.baselines[status.address] = baseline
            status.behaviour, status.battery_v = payload.label, payload.battery_v
            self._emit_event(Totals(status.device, self._animal, status.address, tuple(intervals), baseline))

    def _check_clock(self, tracker: CounterTracker, time_s: float, payload: Payload) -> None:
        """Defer payloads while the clock is behind the baseline, and rebase `tracker` after a timeout.

        A host without a battery-backed clock is behind from its boot until NTP corrects it. The counters are
        cumulative, so the first payload after the correction gives exact totals at the right times.
        """
        previous, deferral_start_s = tracker.baseline, self._deferral_start_s
        is_beacon = isinstance(self._address.source, BeaconSource)
        was_verified, self._is_clock_verified, self._deferral_start_s = self._is_clock_verified, True, None
        if previous is None:
            return
        if previous.time_s < _EARLIEST_TIME_S <= time_s:
            tracker.rebase_baseline(time_s, payload)
            return
        has_moved_back = time_s < previous.time_s - MAX_DELAY_S
        if is_beacon:
            is_behind = has_moved_back or (not was_verified and tracker.is_ahead_of_clock(time_s, payload))
        else:  # A network server may also deliver late.
            is_behind = has_moved_back and previous.time_s > time.time() + MAX_DELAY_S
        if not is_behind:
            return
        now_s = self._last_arrival_s
        deferral_start_s = now_s if deferral_start_s is None else deferral_start_s
        has_timed_out = (now_s - deferral_start_s) * self._speed >= _CLOCK_CORRECTION_TIMEOUT_S
        if is_beacon and not payload.has_wrapped and not has_timed_out:
            self._is_clock_verified, self._deferral_start_s = False, deferral_start_s
        else:
            self._overlap_end_s = max(self._overlap_end_s, previous.time_s)
            tracker.rebase_baseline(time_s, payload)

    def _handle_unknown_payload(self, time_s: float, content: bytes) -> None:
        alarm = f"it sent {describe_unknown_payload(content)}, which is not decoded. Supply its model."
        self._set_alarm("model", alarm)
        self.status.behaviour = None
        if content != self._last_unknown_content:
            self._last_unknown_content = content
            self._emit_event(UnknownPayload(self.status.device, self._animal, time_s, content))

    def _set_alarm(self, key: str, alarm: str | None) -> None:
        if self._alarms.get(key) != alarm:
            self._alarms.pop(key, None)
            self._alarms |= {key: alarm} if alarm else {}
            # The stream logs a receiver's error.
            update_alarms(self.status, list(self._alarms.values()), should_log=key != "receiver")

    def _set_state(self, state: ConnectionState) -> None:
        if state != self.status.state:
            self.status.state = state
            self._emit_event(StateChange(self.status.device, state))
