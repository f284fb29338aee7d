"""Resolves a gateway or group name from the retained health messages.

They are unsigned, so they decide only whom to address and wait for, and what `gateway status` shows.
"""

import time
from contextlib import suppress
from difflib import get_close_matches

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.gateway.protocol.messages import format_topic
from ethotag.host.network.mqtt_client import MqttClient
from ethotag.host.network.urls import NAME_PATTERN

MAX_GATEWAYS = 10_000
MAX_HEALTH_BYTES = 1 << 20
UNKNOWN_NAME_TIMEOUT_S = 2.0
_IDLE_TIMEOUT_S = 0.5  # MQTT does not signal the end of the retained messages.
_MAX_LISTED_NAMES = 30


class Presence(msgspec.Struct):
    """The fields that a health message shares with the last will."""

    groups: list[str]
    online: bool
    protocol_version: int = 1


class GatewayDiscovery:
    """The gateways that have the name `name`, or belong to the group `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.known_names: set[str] = set()
        """All gateway and group names seen on the broker."""
        self.members: dict[str, Presence] = {}
        self.health_payloads: dict[str, bytes] = {}
        self._last_discovery_s = 0.0

    def handle_health(self, name: str, payload: bytes) -> None:
        if not NAME_PATTERN.fullmatch(name) or len(self.members) > MAX_GATEWAYS:
            return
        with suppress(ValueError, msgspec.MsgspecError, RecursionError):
            presence = msgspec.json.decode(payload, type=Presence)
            if name not in self.known_names and len(self.known_names) < MAX_GATEWAYS:
                self._last_discovery_s = time.monotonic()
            if len(self.known_names) < MAX_GATEWAYS:
                self.known_names.update(filter(NAME_PATTERN.fullmatch, (name, *presence.groups)))
            if self.name in (name, *presence.groups):
                self.known_names.add(self.name)
                self.members[name], self.health_payloads[name] = presence, payload

    def discover_members(self, connection: MqttClient, unknown_name_timeout_s: float) -> None:
        """Subscribe, and poll until no new gateway appears. Wait longer while `name` is unknown."""
        topic = format_topic("+", "health")
        connection.subscribe(topic)
        # On a slow link, this acknowledgement arrives after the retained messages that are already queued.
        connection.subscribe(format_topic(self.name, "health"))
        self._last_discovery_s = time.monotonic()
        while self.name not in self.members:
            timeout_s = _IDLE_TIMEOUT_S if self.name in self.known_names else unknown_name_timeout_s
            if time.monotonic() - self._last_discovery_s >= timeout_s:
                break
            connection.poll(0.05)

    def check_name_is_known(self, remedy: str = "Check the name, and that the gateway has connected") -> None:
        if self.name in self.known_names:
            return
        similar_names = get_close_matches(self.name, self.known_names, _MAX_LISTED_NAMES, cutoff=0)
        cause = f"the broker has seen no gateway or group named {self.name}"
        cause += f", only {', '.join(similar_names)}" if similar_names else ", nor any other"
        if len(self.known_names) > len(similar_names):
            cause += ", and more"
        raise EthotagError(cause, remedy, code=ErrorCode.UNKNOWN_NAME)
