"""The gateway's MQTT client: publishes results and health, and handles signed requests."""

import hashlib
import logging
import random
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from paho.mqtt.client import MQTTMessage

from ethotag.edge.deployment.signing import (
    MAX_MESSAGE_BYTES,
    make_key,
    read_private_key,
    sign_message,
    verify_message,
)
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.protocol.messages import (
    PROTOCOL_VERSION,
    InstallRequest,
    InstallResponse,
    check_serial,
    format_topic,
)
from ethotag.host.gateway.protocol.results_message import encode_results_message
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.gateway.service.control_server import ControlServer, check_signer
from ethotag.host.gateway.service.model_download import ModelDownload
from ethotag.host.gateway.status import ServiceHealth
from ethotag.host.jobs.backoff import ExponentialBackoff
from ethotag.host.network.mqtt_client import MqttClient
from ethotag.host.network.urls import parse_broker

_log = logging.getLogger(__name__)
_KEEPALIVE_S = 60
_MAX_RETRY_DELAY_S = 15.0
_INITIAL_RETRY_DELAY_S = 1.0
_STABLE_CONNECTION_S = 30.0
_BATCH_ROWS = 500
_SEND_RETRY_DELAY_S = 5.0


class _AcceptedRequest(NamedTuple):
    request: InstallRequest
    request_sha256: str
    signer: str


class BrokerSession(threading.Thread):
    """A thread that never blocks the service. It publishes only results that are already stored."""

    def __init__(self, gateway: Gateway, writer: ResultWriter) -> None:
        super().__init__(name="broker-session", daemon=True)
        self.health: ServiceHealth | None = None
        """Published whenever it is replaced."""
        self.problem: str | None = "not connected yet"
        self.last_refusal: str | None = None
        self._gateway, self._name = gateway, gateway.settings.name
        self._url = parse_broker(gateway.settings.broker or "")
        self._create_client()  # Fail at start-up if the broker settings are invalid.
        if not gateway.public_identity_path.exists():  # The public key is written last.
            gateway.identity_path.unlink(missing_ok=True)
            make_key(gateway.identity_path)
        # FAT has no permissions
        self._identity = read_private_key(gateway.identity_path, check_permissions=False)
        self._stopping = threading.Event()
        self._installer = ThreadPoolExecutor(1)
        self._install_future: Future[None] | None = None
        self._requests: deque[tuple[bytes, bool]] = deque(maxlen=100)
        self._responses: deque[InstallResponse] = deque(maxlen=100)
        self._pending_request: _AcceptedRequest | None = None
        self._download = ModelDownload()
        self._writer = writer
        self._control_server = ControlServer(gateway, self._identity, writer.acquire_store, self._installer)

    def stop(self) -> None:
        """Stop the thread. Unsent results are published after the next start."""
        self._stopping.set()
        self.join(3)
        self._installer.shutdown(wait=False)

    def run(self) -> None:
        backoff = ExponentialBackoff(_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
        is_first_attempt = True
        while not self._stopping.is_set():
            start_s = time.monotonic()
            try:
                with self._create_client() as connection:
                    self._serve_connection(connection)
            except Exception as error:  # This is the only remote access, so it must survive any error.
                self._set_problem(str(error) if isinstance(error, EthotagError) else f"unexpected {error!r}")
            was_stable = time.monotonic() - start_s > _STABLE_CONNECTION_S
            delay_s = backoff.advance_delay_s(made_progress=was_stable or is_first_attempt)
            is_first_attempt = False
            self._stopping.wait(delay_s * random.uniform(0.5, 1))  # Jitter spreads out reconnections.

    def _create_client(self) -> MqttClient:
        return MqttClient(self._url, self._gateway.settings, self._gateway.folder, self._handle_message)

    def _set_problem(self, problem: str | None) -> None:
        if problem != self.problem:
            _log.log(logging.WARNING if problem else logging.INFO, "Broker: %s", problem or "connected")
        self.problem = problem

    def _serve_connection(self, connection: MqttClient) -> None:
        """Run one connection until it fails or the thread is stopped."""
        settings, next_send_s = self._gateway.settings, 0.0
        published_health: ServiceHealth | None = None
        self._pending_request = None
        self._download.suspend_download()
        offline = {
            "name": self._name,
            "groups": settings.groups,
            "online": False,
            "protocol_version": PROTOCOL_VERSION,
        }
        health_topic = format_topic(self._name, "health")
        will = health_topic, msgspec.json.encode(offline)
        connection.open(_KEEPALIVE_S, settings.max_model_bytes + MAX_MESSAGE_BYTES, will)
        for name in (self._name, *settings.groups):
            connection.subscribe(format_topic(name, "order"))
        try:
            connection.subscribe(format_topic(self._name, "request"))
        except EthotagError as error:  # An access control list for version 1 must not block flashing.
            if error.code is not ErrorCode.AUTHENTICATION_FAILED:
                raise
            _log.warning("%s", error)

        def publish_health() -> None:
            nonlocal published_health
            health = self.health
            if health is not None and health is not published_health:
                message = offline | msgspec.structs.asdict(health) | {"online": True}
                payload = _encode_health(message, connection.max_payload_bytes)
                connection.publish(health_topic, payload, retain=True)
                published_health = health

        publish_health()  # First, so that a connected gateway can be discovered.
        self._set_problem(None)
        while not self._stopping.is_set():
            publish_health()
            self._process_requests(connection)
            self._control_server.process_requests(connection)
            if time.monotonic() >= next_send_s:
                next_send_s = time.monotonic() + self._send_results(connection)
            connection.poll(min(max(next_send_s - time.monotonic(), 0), 0.25))
        self._send_results(connection)

    def _send_results(self, connection: MqttClient) -> float:
        """Publish one batch, or one result if there was no subscriber. Return the delay before the next."""
        rows = []
        # The writer raises the alarm for a failing database, and this connection must stay up to report it.
        with suppress(EthotagError, OSError), self._writer.acquire_store() as store:
            rows = store.read_rows_after(store.get_cursor("sent"), 1 if self.problem else _BATCH_ROWS)
        if not rows:
            return 0.5
        while True:
            payload = encode_results_message(self._name, rows)
            if len(payload) <= connection.max_payload_bytes or len(rows) == 1:
                break
            rows = rows[: len(rows) // 2]
        if not connection.publish(format_topic(self._name, "results"), payload):
            self._set_problem("nobody is subscribed to the results, so they are kept")
            return _SEND_RETRY_DELAY_S
        try:
            with self._writer.acquire_store() as store:
                store.advance_cursor_to_result("sent", rows[-1].id)
        except (EthotagError, OSError) as error:
            self._set_problem(str(error))
            return _SEND_RETRY_DELAY_S
        self._set_problem(None)
        return 0

    def _handle_message(self, message: MQTTMessage) -> None:
        self._download.handle_message(message)
        if message.topic.endswith("/request") and message.payload:
            self._control_server.enqueue_request(bytes(message.payload))
        # An empty payload only clears the retained request.
        elif message.topic.endswith("/order") and message.payload:
            self._requests.append((bytes(message.payload[: MAX_MESSAGE_BYTES + 1]), bool(message.retain)))

    def _process_requests(self, connection: MqttClient) -> None:
        """Start the next install or download if no install is running, and publish queued responses."""
        if not self._install_future or self._install_future.done():
            self._accept_requests()
            content = self._download.advance_download(connection)
            if self._pending_request and content is not None:
                self._install_future = self._installer.submit(
                    self._install_model, self._pending_request, content
                )
                self._pending_request = None
        for _ in range(len(self._responses)):
            connection.publish(
                format_topic(self._name, "reply"), sign_message(self._responses[0], self._identity)
            )
            self._responses.popleft()

    def _accept_requests(self) -> None:
        """Validate the queued requests, and download the model of the newest accepted one."""
        previous_request = self._pending_request
        while self._requests:
            self._validate_request(*self._requests.popleft())
        if self._pending_request and self._pending_request is not previous_request:
            self._download.select_request(self._pending_request.request)

    def _validate_request(self, signed_request: bytes, retained: bool) -> None:
        """Accept a request as the pending install, or queue a response that refuses it."""
        gateway, request_sha256 = self._gateway, hashlib.sha256(signed_request).hexdigest()
        state, stale = gateway.slots.read_state(), False
        try:
            request, signer = verify_message(signed_request, InstallRequest)
            check_signer(gateway, signer)
            if request.target not in (self._name, *gateway.settings.groups):
                raise EthotagError(
                    "the install request is signed for another gateway or group",
                    code=ErrorCode.REQUEST_REJECTED,
                )
            accepted = _AcceptedRequest(request, request_sha256, signer)
            if accepted == self._pending_request:
                return
            # The broker redelivers retained requests on every connection, so do not log those as replays.
            last_serial = max(
                state.serial, self._pending_request.request.serial if self._pending_request else 0
            )
            stale = retained and request.serial <= last_serial
            if (
                stale
                and state.active
                and (request.serial, request.sha256) == (state.serial, state.active.sha256)
            ):
                self._queue_response(request_sha256, True, "")  # The first response may have been lost.
                return
            check_serial(request.serial, last_serial)
            gateway.check_size(request.size_bytes)
            self._pending_request = accepted
        except EthotagError as error:
            self._queue_response(request_sha256, False, str(error), should_log=not stale)

    def _install_model(self, accepted: _AcceptedRequest, content: bytes) -> None:
        request, source = accepted.request, f"by MQTT, signed by {accepted.signer}"
        try:
            check_signer(self._gateway, accepted.signer)  # It may have been revoked during the download.
            note = self._gateway.install(content, request.sha256, request.serial, source, enforce_serial=True)
        except (EthotagError, OSError, MemoryError) as error:
            self._queue_response(accepted.request_sha256, False, str(error) or "the gateway is out of memory")
        else:
            self._queue_response(accepted.request_sha256, True, note)

    def _queue_response(
        self, request_sha256: str, installed: bool, reason: str, should_log: bool = True
    ) -> None:
        last_serial = 0
        with suppress(EthotagError, OSError):
            last_serial = self._gateway.slots.read_state().serial
        if not installed and should_log and reason != self.last_refusal:
            self.last_refusal = reason
            _log.warning("Refused an install request: %s", reason)
        self._responses.append(
            InstallResponse(self._name, installed, reason[:2000], request_sha256, last_serial)
        )


def _encode_health(message: dict[str, Any], max_bytes: int) -> bytes:
    """Encode a health `message`, without its collars if it would exceed `max_bytes`."""
    payload = msgspec.json.encode(message)
    if len(payload) <= max_bytes:
        return payload
    alarms = ["The health message exceeds the broker's maximum packet size.", *message["alarms"][:1]]
    return msgspec.json.encode(message | {"collars": {}, "alarms": alarms})
