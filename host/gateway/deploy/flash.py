"""Deploys a model to targets in order, stopping at the first refusal."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_config_path

from ethotag.edge.errors import EthotagError
from ethotag.edge.model_format.serialization import read_model_bytes, read_verified_metadata
from ethotag.host.gateway.deploy.ssh import send_over_ssh
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.protocol.messages import MAX_CLOCK_SERIAL, FlashOutcome, InstallRequest
from ethotag.host.jobs.progress import track_progress
from ethotag.host.network.access import Access
from ethotag.host.network.urls import PathArgument, Targets, Url, parse_targets

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model

_Sender = Callable[[bytes, InstallRequest], list[FlashOutcome]]


def get_default_key_path() -> Path:
    return user_config_path("ethotag", appauthor=False) / "flash.key"


def flash(
    model: Model | PathArgument,
    targets: Targets,
    *,
    key: PathArgument | None = None,
    access: Access | None = None,
    wait_s: float = 120,
    allow_unknown: bool = False,
    ssh_config: PathArgument | None = None,
    remote_ethotag: str = "ethotag",
) -> list[FlashOutcome]:
    """Install a model on gateways. Targets after the first refusal are skipped.

    Args:
        model: A model, or the path of its file.
        targets: Gateway directories, ``ssh://host/path`` URLs or ``mqtt[s]://broker/name`` URLs.
        key: The private key that signs MQTT requests, by default that of ``ethotag gateway keygen``.
        access: The broker credentials.
        wait_s: The timeout for MQTT responses from online gateways, and for reconnecting.
        allow_unknown: Publish the request even if the broker has never seen the name.
        ssh_config: An alternative ssh configuration file.
        remote_ethotag: The name or path of ethotag on an ssh target.

    Returns:
        An outcome for each gateway. An unreachable target counts as refused, and so does an unknown name
            unless `allow_unknown` is set.

    Raises:
        EthotagError: A target is malformed, or the model or key cannot be read. Nothing has been sent.
    """

    def create_sender(target: str, url: Url | None) -> _Sender:
        if not url:
            return lambda content, request: [_install_locally(target, content, request)]
        if url.scheme != "ssh":
            from ethotag.host.gateway.deploy.mqtt import MqttDeployment

            mqtt = MqttDeployment(target, url, Path(key or get_default_key_path()), access or Access())
            return lambda content, request: mqtt.send_model(content, request, wait_s, allow_unknown)
        config = Path(ssh_config) if ssh_config else None
        return lambda content, request: [
            send_over_ssh(url, content, request, config, remote_ethotag).to_outcome(target)
        ]

    senders = {target: create_sender(target, url) for target, url in parse_targets(targets).items()}
    content = read_model_bytes(Path(model)) if isinstance(model, str | PathLike) else model.content
    return list(_send_in_order(senders, content))


def _send_in_order(senders: dict[str, _Sender], content: bytes) -> Iterator[FlashOutcome]:
    sha256, refused = hashlib.sha256(content).hexdigest(), False
    for target, send in track_progress(senders.items(), "Flashing", len(senders)):
        if refused:
            yield FlashOutcome(target, None, "skipped", "An earlier target refused.")
            continue
        try:
            if "://" in target:
                # Do not upload a corrupt file, or leave it retained on the broker.
                read_verified_metadata(content)
            # Each target gets a new serial, because an earlier target may be a member of this group.
            serial = min(time.time_ns() // 10**6, MAX_CLOCK_SERIAL)
            outcomes = send(content, InstallRequest("", serial, sha256, len(content)))
        except (EthotagError, OSError) as error:
            outcomes = [FlashOutcome(target, None, "refused", str(error))]
        refused = any(outcome.state == "refused" for outcome in outcomes)
        yield from outcomes


def _install_locally(target: str, content: bytes, request: InstallRequest) -> FlashOutcome:
    gateway = Gateway(target)
    try:
        note = gateway.install(content, request.sha256, request.serial, "into the directory")
    except EthotagError as error:
        return FlashOutcome(target, gateway.settings.name, "refused", str(error))
    return FlashOutcome(target, gateway.settings.name, "installed", note)
