"""Rolls back the model of one or more gateways."""

from contextlib import closing
from typing import Literal

import msgspec

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.protocol.control import ControlResponse, Rollback
from ethotag.host.gateway.remote.channel import create_channels
from ethotag.host.network.access import Access
from ethotag.host.network.urls import PathArgument, Targets


class RollbackOutcome(msgspec.Struct, frozen=True):
    """The result of a rollback for one gateway. `sha256` is the model that it activated."""

    target: str
    gateway: str | None
    state: Literal["rolled back", "failed"]
    reason: str
    sha256: str | None


def roll_back_gateways(
    targets: Targets,
    *,
    key: PathArgument | None = None,
    access: Access | None = None,
    wait_s: float = 120,
    ssh_config: PathArgument | None = None,
    remote_ethotag: str = "ethotag",
) -> list[RollbackOutcome]:
    """Activate the previous model on each gateway. No request is retained for an offline gateway.

    Args:
        targets: Gateway directories, ``ssh://host/path`` URLs or ``mqtt[s]://broker/name`` URLs.
        key: The private key that signs MQTT requests, by default that of ``ethotag gateway keygen``.
        access: The broker credentials.
        wait_s: The timeout for an MQTT response.
        ssh_config: An alternative ssh configuration file.
        remote_ethotag: The name or path of ethotag on an ssh target.

    Returns:
        An outcome for each gateway, or one for a target that cannot be resolved.

    Raises:
        EthotagError: A target is malformed, or the key cannot be read. Nothing has been sent.
    """
    outcomes: list[RollbackOutcome] = []
    addressed: set[tuple[str, str]] = set()
    for channel in create_channels(targets, key, access, wait_s, ssh_config, remote_ethotag):
        with closing(channel):
            try:
                # A second rollback would undo the first, so skip a member that an earlier target named.
                broker_url = channel.target.rstrip("/").rpartition("/")[0]
                addresses = [
                    address for address in channel.find_addresses() if (broker_url, address) not in addressed
                ]
                addressed.update((broker_url, address) for address in addresses)
                responses = channel.exchange_requests(dict.fromkeys(addresses, Rollback()))
            except EthotagError as error:
                responses = {channel.target: ControlResponse("", str(error))}
        outcomes += [
            RollbackOutcome(
                channel.target,
                response.gateway or None,
                "failed" if response.error else "rolled back",
                response.error or channel.get_note(address),
                response.active_sha256,
            )
            for address, response in sorted(responses.items())
        ]
    return outcomes
