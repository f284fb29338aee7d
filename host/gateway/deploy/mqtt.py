"""Deployment over MQTT. The request and the model are retained, so offline gateways get them later."""

import hashlib
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from paho.mqtt.client import MQTTMessage

from ethotag.edge.deployment.signing import sign_message, verify_message
from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.deploy.model_upload import ModelUpload
from ethotag.host.gateway.protocol.discovery import (
    MAX_GATEWAYS,
    MAX_HEALTH_BYTES,
    UNKNOWN_NAME_TIMEOUT_S,
    GatewayDiscovery,
)
from ethotag.host.gateway.protocol.messages import FlashOutcome, InstallRequest, InstallResponse, format_topic
from ethotag.host.gateway.protocol.operator_key import OperatorKey
from ethotag.host.network.access import Access
from ethotag.host.network.mqtt_client import MqttClient, is_link_failure
from ethotag.host.network.urls import NAME_PATTERN, Url

_KEEPALIVE_S = 3600  # On a slow link, a ping would queue behind the model upload.
_RECONNECT_DELAY_S = 1.0
_PARTS_UNSUPPORTED_REASON = (
    "The model exceeds the broker's packet size, and this gateway cannot receive it in parts. "
    "Upgrade ethotag on the gateway, or flash over ssh."
)


class MqttDeployment:
    """The deployment of one model to one gateway or group."""

    def __init__(self, target: str, url: Url, key_path: Path, access: Access) -> None:
        self._target, self._name = target, url.path.strip("/")
        self._create_client = partial(MqttClient, url, access, Path(), self._handle_message)
        self._key = OperatorKey(key_path, self._create_client().name)
        self._discovery = GatewayDiscovery(self._name)
        self._request_sha256: str | None = None
        self._outcomes: dict[str, FlashOutcome] = {}
        self._identity_mismatches: set[str] = set()
        self._highest_serial = 0

    def send_model(
        self, content: bytes, request: InstallRequest, wait_s: float, allow_unknown: bool
    ) -> list[FlashOutcome]:
        """Publish the model and a signed request, and return an outcome for each gateway.

        After a link failure, reconnect and resume until there has been no progress for `wait_s`.
        """
        # Pinned gateways count as known, because a broker restart may lose them.
        self._discovery.known_names.update(self._key.read_pinned_names())
        self._upload = ModelUpload(self._name, content, request.sha256)
        has_connected = self._is_request_published = False
        while True:
            try:
                with self._create_client() as connection:
                    self._open_connection(connection, allow_unknown)
                    has_connected = True
                    self._deploy_model(connection, request, wait_s)
                break
            except EthotagError as error:
                if not has_connected or not is_link_failure(error):
                    raise
                if time.monotonic() - self._upload.last_progress_s > wait_s:
                    if self._is_request_published:  # The broker retains it.
                        break
                    raise
                time.sleep(_RECONNECT_DELAY_S)
        names = sorted({*self._discovery.members, *self._outcomes}) or [self._name]
        return [self._outcomes.get(name) or self._make_pending_outcome(name) for name in names]

    def _open_connection(self, connection: MqttClient, allow_unknown: bool) -> None:
        connection.open(_KEEPALIVE_S, MAX_HEALTH_BYTES)
        self._upload.request_progress(connection)
        connection.subscribe(format_topic("+", "reply"))
        self._discovery.discover_members(connection, 0 if allow_unknown else UNKNOWN_NAME_TIMEOUT_S)
        if not allow_unknown:
            self._discovery.check_name_is_known(
                "Check the name, or set `allow_unknown=True` for a gateway that has not connected yet"
            )

    def _deploy_model(self, connection: MqttClient, request: InstallRequest, wait_s: float) -> None:
        members = self._discovery.members
        version1_names = [name for name, presence in members.items() if presence.protocol_version < 2]
        if request.size_bytes > connection.max_payload_bytes:
            for name in version1_names:
                self._outcomes[name] = FlashOutcome(self._target, name, "refused", _PARTS_UNSUPPORTED_REASON)
            if version1_names:  # Publish nothing: they would wait for a message that never arrives.
                reason = "Another member of the group cannot receive the model."
                for name in members.keys() - self._outcomes.keys():
                    self._outcomes[name] = FlashOutcome(self._target, name, "skipped", reason)
                return
        self._upload.upload_model(connection, recipients_support_parts=bool(members) and not version1_names)
        request = replace(request, target=self._name, part_bytes=self._upload.part_bytes)
        if self._publish_request(connection, request, wait_s) < self._highest_serial:
            # This clock is behind the previous sender's, so retry with a higher serial.
            self._publish_request(connection, request, wait_s)
        if list(self._outcomes) == list(members) == [self._name]:
            # The only recipient has responded, so clear the retained messages.
            with suppress(EthotagError):
                connection.publish(format_topic(self._name, "order"), b"", retain=True)
                self._upload.clear_model(connection)

    def _publish_request(self, connection: MqttClient, request: InstallRequest, wait_s: float) -> int:
        """Sign and publish `request`, wait for the online gateways' responses, and return the serial used."""
        serial = self._key.allocate_serial(request.serial, self._highest_serial)
        signed_request = sign_message(replace(request, serial=serial), self._key.private_key)
        self._request_sha256 = hashlib.sha256(signed_request).hexdigest()
        self._outcomes = {
            name: outcome for name, outcome in self._outcomes.items() if outcome.state == "installed"
        }
        connection.publish(format_topic(self._name, "order"), signed_request, retain=True)
        start_s, members = time.monotonic(), self._discovery.members
        if not self._is_request_published:
            self._is_request_published, self._upload.last_progress_s = True, start_s
        online_names: set[str] = set()  # A gateway whose link drops during the download is still awaited.
        while time.monotonic() - start_s < wait_s:
            online_names.update(name for name, presence in members.items() if presence.online)
            discovery_complete = time.monotonic() - start_s > 1 or self._name in self._outcomes
            if discovery_complete and online_names <= self._outcomes.keys():
                break
            connection.poll(0.1)
        return serial

    def _handle_message(self, message: MQTTMessage) -> None:
        _, name, subtopic = message.topic.split("/")
        payload = bytes(message.payload)
        if subtopic == "health":
            self._discovery.handle_health(name, payload)
        elif subtopic == "upload":
            self._upload.handle_progress(payload)
        elif (
            NAME_PATTERN.fullmatch(name) and name not in self._outcomes and len(self._outcomes) < MAX_GATEWAYS
        ):
            try:
                response, identity = verify_message(payload, InstallResponse)
            except EthotagError:
                return
            if (response.gateway, response.request_sha256) == (name, self._request_sha256):
                self._handle_response(response, identity)

    def _handle_response(self, response: InstallResponse, identity: str) -> None:
        """Record a response, unless its signer differs from the gateway's pinned identity."""
        name = response.gateway
        if not self._key.verify_identity(name, identity):
            self._identity_mismatches.add(name)
            return
        reason = f"{response.reason} {self._key.format_pinning_note(name)}".strip()
        self._outcomes[name] = replace(response, reason=reason).to_outcome(self._target)
        if not response.installed:
            self._highest_serial = max(self._highest_serial, response.last_serial)

    def _make_pending_outcome(self, name: str) -> FlashOutcome:
        if name in self._identity_mismatches:
            reason = self._key.format_mismatch_reason()
        elif name not in self._discovery.members:
            reason = "The broker has no health message from it. It gets the model if it connects."
        elif self._discovery.members[name].online:
            reason = "It has not responded yet. The broker retains the request."
        else:
            reason = "It is offline, and gets the model when it connects."
        return FlashOutcome(self._target, name, "pending", reason)
