"""Reads the health of many gateways, for monitoring."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from paho.mqtt.client import MQTTMessage

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.protocol.control import GetStatus
from ethotag.host.gateway.protocol.discovery import MAX_HEALTH_BYTES, UNKNOWN_NAME_TIMEOUT_S, GatewayDiscovery
from ethotag.host.gateway.remote.channel import DirectChannel
from ethotag.host.gateway.status import CollarHealth, ResultCounts, ServiceHealth
from ethotag.host.network.access import Access
from ethotag.host.network.mqtt_client import MqttClient
from ethotag.host.network.urls import PathArgument, Targets, Url, parse_targets
from ethotag.host.timebase.timestamps import format_duration

_KEEPALIVE_S = 60
_MAX_CONCURRENT_TARGETS = 8
_MAX_HEALTH_AGE_S = 180.0  # Health is reported every minute.


class GatewayHealth(msgspec.Struct, frozen=True):
    """One gateway's state at `time`, on its own clock. It is healthy if `alarms` is empty."""

    target: str
    gateway: str | None
    online: bool
    alarms: list[str]
    time: str | None = None
    sha256: str | None = None
    results: ResultCounts | None = None
    collars: dict[str, CollarHealth] = {}


def read_gateway_health(
    targets: Targets,
    *,
    access: Access | None = None,
    ssh_config: PathArgument | None = None,
    remote_ethotag: str = "ethotag",
) -> list[GatewayHealth]:
    """Read the state and alarms of each gateway and its collars. No signing key is needed.

    Args:
        targets: Gateway directories, ``ssh://host/path`` URLs or ``mqtt[s]://broker/name`` URLs.
        access: The broker credentials.
        ssh_config: An alternative ssh configuration file.
        remote_ethotag: The name or path of ethotag on an ssh target.

    Returns:
        An entry for each gateway, or one for a target that cannot be reached. A gateway that is offline,
            stopped or unreachable has an alarm.

    Raises:
        EthotagError: A target is malformed.
    """

    def read_target(target: str, url: Url | None) -> list[GatewayHealth]:
        if not url or url.scheme == "ssh":
            return [_read_directory(DirectChannel(target, url, ssh_config, remote_ethotag))]
        try:
            return _read_broker(target, url, access or Access())
        except EthotagError as error:
            return [GatewayHealth(target, None, False, [str(error)])]

    urls = parse_targets(targets)
    with ThreadPoolExecutor(_MAX_CONCURRENT_TARGETS) as executor:
        return [entry for entries in executor.map(read_target, urls, urls.values()) for entry in entries]


def _read_directory(channel: DirectChannel) -> GatewayHealth:
    response = channel.execute_action(GetStatus())
    status = response.status
    if not status:
        return GatewayHealth(channel.target, response.gateway or None, False, [str(response.error)])
    service = status.service
    if service:
        service_alarms = _check_health_age(service.time)
    else:
        service_alarms = ["The service is starting." if status.running else "The service is not running."]
    return GatewayHealth(
        channel.target,
        status.name,
        status.running,
        service_alarms + status.alarms,
        service.time if service else None,
        status.sha256,
        status.results,
        service.collars if service else {},
    )


def _read_broker(target: str, url: Url, access: Access) -> list[GatewayHealth]:
    discovery = GatewayDiscovery(url.path.strip("/"))

    def handle_message(message: MQTTMessage) -> None:
        discovery.handle_health(message.topic.split("/")[1], bytes(message.payload))

    with MqttClient(url, access, Path(), handle_message) as connection:
        connection.open(_KEEPALIVE_S, MAX_HEALTH_BYTES)
        discovery.discover_members(connection, UNKNOWN_NAME_TIMEOUT_S)
    discovery.check_name_is_known()
    return [
        _decode_health(target, name, discovery.health_payloads[name])
        if presence.online
        else GatewayHealth(target, name, False, ["The gateway is offline."])
        for name, presence in sorted(discovery.members.items())
    ]


def _decode_health(target: str, name: str, payload: bytes) -> GatewayHealth:
    try:
        health = msgspec.json.decode(payload, type=ServiceHealth)
    except msgspec.MsgspecError as error:
        return GatewayHealth(target, name, True, [f"The health message is invalid: {error}"])
    alarms = health.alarms + _check_health_age(health.time)
    return GatewayHealth(
        target, name, True, alarms, health.time, health.sha256, health.results, health.collars
    )


def _check_health_age(time_text: str) -> list[str]:
    """Return an alarm if `time_text` is far from this computer's time."""
    try:
        age_s = (datetime.now(UTC) - datetime.fromisoformat(time_text)).total_seconds()
    except ValueError, TypeError:
        return [f"The health message has the invalid time {time_text[:40]!r}."]
    if age_s > _MAX_HEALTH_AGE_S:
        return [
            f"The last report is {format_duration(age_s)} old: the gateway stopped, or its clock is behind."
        ]
    if age_s < -_MAX_HEALTH_AGE_S:
        return [f"The gateway's clock is {format_duration(-age_s)} ahead of this computer's."]
    return []
