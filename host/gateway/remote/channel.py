"""The interface that carries control requests to a target, and its implementation for one directory."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Protocol

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.control import execute_action
from ethotag.host.gateway.deploy.flash import get_default_key_path
from ethotag.host.gateway.deploy.ssh import execute_over_ssh
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.protocol.control import MAX_BATCH_ROWS, ControlAction, ControlResponse
from ethotag.host.network.access import Access
from ethotag.host.network.urls import PathArgument, Targets, Url, parse_targets


class Channel(Protocol):
    """The gateways of one target. An address is a gateway's name over MQTT, and otherwise the target."""

    target: str
    batch_rows: int

    def find_addresses(self, expected_addresses: Collection[str] = ()) -> list[str]:
        """Return the addresses known so far. Raises `EthotagError` if the target cannot be resolved."""

    def exchange_requests(self, actions: Mapping[str, ControlAction]) -> dict[str, ControlResponse]:
        """Return a response for each address in `actions`. A transport failure is in its `error`."""

    def get_note(self, address: str) -> str:
        """Return a note for the user about this gateway's identity, or an empty string."""

    def close(self) -> None: ...


class DirectChannel:
    """A channel to one gateway directory, on this computer or over ssh."""

    batch_rows = MAX_BATCH_ROWS

    def __init__(
        self, target: str, url: Url | None, ssh_config: PathArgument | None, remote_ethotag: str
    ) -> None:
        self.target = target
        config = Path(ssh_config) if ssh_config else None
        self._execute: Callable[[ControlAction], ControlResponse] = lambda action: (
            execute_over_ssh(url, action, config, remote_ethotag)
            if url
            else execute_action(Gateway(target), action)
        )

    def execute_action(self, action: ControlAction) -> ControlResponse:
        try:
            return self._execute(action)
        except (EthotagError, OSError) as error:
            return ControlResponse("", str(error))

    def find_addresses(self, expected_addresses: Collection[str] = ()) -> list[str]:
        return [self.target]

    def exchange_requests(self, actions: Mapping[str, ControlAction]) -> dict[str, ControlResponse]:
        return {address: self.execute_action(action) for address, action in actions.items()}

    def get_note(self, address: str) -> str:
        return ""

    def close(self) -> None:
        """There is no persistent connection."""


def create_channels(
    targets: Targets,
    key: PathArgument | None,
    access: Access | None,
    wait_s: float,
    ssh_config: PathArgument | None,
    remote_ethotag: str,
) -> list[Channel]:
    """Validate `targets` and `key`, and return a channel for each target. None is connected yet."""
    from ethotag.host.gateway.remote.mqtt_channel import MqttChannel

    return [
        MqttChannel(target, url, Path(key or get_default_key_path()), access or Access(), wait_s)
        if url and url.scheme != "ssh"
        else DirectChannel(target, url, ssh_config, remote_ethotag)
        for target, url in parse_targets(targets).items()
    ]
