"""The health of a running service and the status of a gateway. Field names are JSON keys."""

import msgspec

from ethotag.edge.deployment.slots import HistoryEntry


class ResultCounts(msgspec.Struct, frozen=True):
    """Numbers of results. `dropped` counts those that could not be stored.

    `undelivered` counts those that are neither acknowledged nor exported. Release 0.1.0 does not report it.
    """

    stored: int
    unsent: int
    unexported: int
    dropped: int
    undelivered: int | None = None


class CollarHealth(msgspec.Struct, frozen=True):
    """The state of one collar. `last_seen` is the gateway's local time at its latest sample."""

    state: str
    behaviour: str | None
    samples: int
    lost_samples: int | None
    battery_percent: int | float | None
    battery_v: float | None
    error: str | None
    loss: float | None = None
    rate_hz: float | None = None
    last_seen: str | None = None


class ServiceState(msgspec.Struct, frozen=True):
    """A snapshot of the running service. `broker` is "connected", an error message, or None if unset."""

    time: str
    sha256: str | None
    broker: str | None
    last_refusal: str | None
    results: ResultCounts | None
    collars: dict[str, CollarHealth]


class ServiceHealth(ServiceState, frozen=True):
    """The content of health.json and of the MQTT health message."""

    alarms: list[str]


class GatewayStatus(msgspec.Struct, frozen=True):
    """A gateway's status. `sha256`, `path` and `installed` describe the active model.

    `alarms` includes the service's alarms. `service` is None unless the service is running.
    """

    name: str
    groups: list[str]
    running: bool
    sha256: str | None
    path: str | None
    installed: str | None
    previous_sha256: str | None
    results: ResultCounts | None
    alarms: list[str]
    trusted_keys: list[str]
    identity: str | None
    history: list[HistoryEntry]
    service: ServiceState | None
