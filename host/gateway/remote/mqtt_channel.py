"""Carries signed control requests to the gateways of one MQTT target, concurrently."""

import hashlib
import secrets
import time
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from paho.mqtt.client import MQTTMessage

from ethotag.edge.deployment.signing import sign_message, verify_message
from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.protocol.control import (
    MAX_RESPONSE_BYTES,
    STATE_CHANGING_ACTIONS,
    ControlAction,
    ControlRequest,
    ControlResponse,
    GetChallenge,
)
from ethotag.host.gateway.protocol.discovery import GatewayDiscovery
from ethotag.host.gateway.protocol.messages import format_topic
from ethotag.host.gateway.protocol.operator_key import OperatorKey
from ethotag.host.network.access import Access
from ethotag.host.network.mqtt_client import MqttClient, is_link_failure
from ethotag.host.network.urls import Url

_KEEPALIVE_S = 3600  # The connection is idle while the output file is written.
_INITIAL_RETRANSMIT_DELAY_S = 2.0
_RECONNECT_DELAY_S = 1.0
_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 500, 8000  # The maximum fits the default packet size of mosquitto 2.1.
_MAX_DISCOVERY_S = 20.0  # After a broker restart, gateways reconnect within 15 s.


def choose_batch_rows(row_count: int, duration_s: float) -> int:
    """Return the next batch size after `row_count` rows took `duration_s`.

    Larger batches save round trips, but a response must arrive before its request is retransmitted.
    """
    growth = min(2.0, 0.5 * _INITIAL_RETRANSMIT_DELAY_S / max(duration_s, 1e-3))
    return min(max(round(row_count * growth), _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)


class MqttChannel:
    """A `Channel` that reconnects and retransmits until `wait_s` passes without a response."""

    def __init__(self, target: str, url: Url, key_path: Path, access: Access, wait_s: float) -> None:
        self.target, self._wait_s = target, wait_s
        self.batch_rows = _MIN_BATCH_ROWS
        self._create_client = partial(MqttClient, url, access, Path(), self._handle_message)
        self._key = OperatorKey(key_path, self._create_client().name)
        self._discovery = GatewayDiscovery(url.path.strip("/"))
        self._connection: MqttClient | None = None
        self._is_resolved = False
        self._subscribed_names: set[str] = set()
        self._pending_requests: dict[str, bytes] = {}
        self._responses: dict[str, ControlResponse] = {}
        self._identity_mismatches: set[str] = set()
        self._last_response_s = 0.0

    def find_addresses(self, expected_addresses: Collection[str] = ()) -> list[str]:
        """Return the members on the broker, and those of `expected_addresses` that it has lost."""
        discovery = self._discovery
        if not self._is_resolved:
            self._connect(0 if expected_addresses else min(self._wait_s, _MAX_DISCOVERY_S))
            if not expected_addresses:
                discovery.check_name_is_known()
            self._is_resolved = True
        return sorted({*discovery.members, *(set(expected_addresses) - discovery.known_names)})

    def get_note(self, address: str) -> str:
        return self._key.format_pinning_note(address)

    def close(self) -> None:
        connection, self._connection, self._subscribed_names = self._connection, None, set()
        if connection:
            connection.close()

    def _connect(self, unknown_name_timeout_s: float) -> MqttClient:
        connection = self._connection = self._create_client()
        connection.open(_KEEPALIVE_S, MAX_RESPONSE_BYTES)
        self._discovery.discover_members(connection, unknown_name_timeout_s)
        return connection

    def exchange_requests(self, actions: Mapping[str, ControlAction]) -> dict[str, ControlResponse]:
        """Return each gateway's response. A state-changing action is preceded by a challenge request."""
        changes = {
            name: action for name, action in actions.items() if isinstance(action, STATE_CHANGING_ACTIONS)
        }
        first_requests = [
            ControlRequest(name, GetChallenge() if name in changes else action, secrets.token_hex(16))
            for name, action in actions.items()
        ]
        start_s = time.monotonic()
        responses = self._send_requests(first_requests, is_idempotent=True)
        row_count = max((len(each.batch.rows) for each in responses.values() if each.batch), default=0)
        self.batch_rows = choose_batch_rows(row_count, time.monotonic() - start_s)
        second_requests = [
            ControlRequest(name, action, challenge=responses[name].challenge)
            for name, action in changes.items()
            if not responses[name].error
        ]
        return responses | self._send_requests(second_requests, is_idempotent=False)

    def _send_requests(
        self, requests: list[ControlRequest], is_idempotent: bool
    ) -> dict[str, ControlResponse]:
        self._responses, self._pending_requests = {}, {}
        for request in requests:
            presence = self._discovery.members.get(request.target)
            if presence and presence.protocol_version < 2:
                reason = "The gateway does not support this request over MQTT. Upgrade ethotag on it."
                self._responses[request.target] = ControlResponse(request.target, reason)
            else:
                self._pending_requests[request.target] = sign_message(request, self._key.private_key)
        link_error = self._wait_for_responses(is_idempotent)
        for name in self._pending_requests:
            reason = link_error or self._describe_timeout(name)
            if not is_idempotent:
                reason += " The request may have been executed: check `ethotag gateway status`."
            self._responses[name] = ControlResponse(name, reason)
        self._pending_requests = {}
        return self._responses

    def _wait_for_responses(self, is_idempotent: bool) -> str | None:
        """Publish the pending requests and poll. Return the error message if the link is down at the end."""
        self._last_response_s, link_error = time.monotonic(), None
        next_send_s, delay_s = 0.0, _INITIAL_RETRANSMIT_DELAY_S
        while self._pending_requests and time.monotonic() - self._last_response_s < self._wait_s:
            try:
                connection, link_error = self._connection or self._connect(0), None
                if time.monotonic() >= next_send_s:
                    next_send_s = time.monotonic() + delay_s if is_idempotent else float("inf")
                    delay_s = min(2 * delay_s, max(self._wait_s / 4, _INITIAL_RETRANSMIT_DELAY_S))
                    self._publish_requests(connection)
                connection.poll(0.1 if self._pending_requests else 0)
            except EthotagError as error:
                link_error = str(error)
                self.close()
                if not is_idempotent or not is_link_failure(error):
                    break
                time.sleep(_RECONNECT_DELAY_S)
        return link_error

    def _publish_requests(self, connection: MqttClient) -> None:
        for name, signed_request in list(self._pending_requests.items()):
            if name not in self._subscribed_names:
                connection.subscribe(format_topic(name, "response"))
                self._subscribed_names.add(name)
            if name in self._pending_requests:
                connection.publish(format_topic(name, "request"), signed_request)

    def _describe_timeout(self, name: str) -> str:
        if name in self._identity_mismatches:
            return self._key.format_mismatch_reason()
        presence = self._discovery.members.get(name)
        if presence and presence.online:
            return f"It did not respond within {self._wait_s:g} s. On a slow link, raise `wait_s`."
        return "It is offline."

    def _handle_message(self, message: MQTTMessage) -> None:
        _, name, subtopic = message.topic.split("/")
        if subtopic == "health":
            self._discovery.handle_health(name, bytes(message.payload))
        if subtopic != "response" or name not in self._pending_requests:
            return
        try:
            response, identity = verify_message(bytes(message.payload), ControlResponse, MAX_RESPONSE_BYTES)
        except EthotagError:
            return
        request_sha256 = hashlib.sha256(self._pending_requests[name]).hexdigest()
        if (response.gateway, response.request_sha256) != (name, request_sha256):
            return
        if self._key.verify_identity(name, identity):
            del self._pending_requests[name]
            self._responses[name], self._last_response_s = response, time.monotonic()
        else:
            self._identity_mismatches.add(name)
