"""Operations on a gateway directory. They work whether or not the service is running."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec

from ethotag.edge.deployment.self_test import run_self_test
from ethotag.edge.deployment.signing import compute_fingerprint, read_public_key, serialize_public_key
from ethotag.edge.deployment.slots import ModelSlots, Slot, make_file_lock
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.atomic_write import write_bytes_atomically
from ethotag.host.devices.kinds import make_driver
from ethotag.host.gateway import settings
from ethotag.host.gateway.capabilities import check_collars, read_capabilities
from ethotag.host.gateway.protocol.messages import check_serial
from ethotag.host.gateway.results import store
from ethotag.host.gateway.status import GatewayStatus, ResultCounts, ServiceHealth, ServiceState
from ethotag.host.network.urls import parse_broker
from ethotag.host.uplink.address import is_uplink_address, parse_uplink_address


class Gateway:
    """A gateway directory, with its settings, model slots, trusted keys and results.

    Args:
        folder: The gateway directory.

    Attributes:
        folder: The gateway directory.
        settings: The content of ``gateway.toml``.
        slots: The active and the previous model.

    Raises:
        EthotagError: ``gateway.toml`` is missing or invalid.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        self.settings = settings.read_settings(self.folder)
        self.slots = ModelSlots(self.folder / "slots")
        self.service_lock_path = self.folder / "service.lock"
        self.health_path = self.folder / "health.json"
        self.identity_path = self.folder / "identity.key"
        self.public_identity_path = self.folder / "identity.key.pub"
        self._trusted_directory = self.folder / "trusted"

    @classmethod
    def create(
        cls,
        folder: str | PathLike[str],
        *,
        name: str | None = None,
        groups: Sequence[str] = (),
        collars: Sequence[str] = (),
        broker: str | None = None,
    ) -> Self:
        """Initialise a gateway directory.

        Args:
            folder: The directory, which is created if necessary.
            name: The gateway's name, by default derived from the directory name.
            groups: The groups whose models it installs over MQTT.
            collars: Sensor addresses, as for `Stream`.
            broker: The MQTT broker URL, as ``mqtt[s]://[user@]host[:port]``.

        Returns:
            The new gateway.

        Raises:
            EthotagError: The directory is already a gateway, or a name, address or URL is invalid.
        """
        path = Path(folder, settings.FILE_NAME)
        if path.exists():
            raise EthotagError(
                "the gateway already exists",
                "Edit this file to change its settings",
                path,
                code=ErrorCode.OUTPUT_EXISTS,
            )
        for collar in collars:
            (parse_uplink_address if is_uplink_address(collar) else make_driver)(collar)
        if broker:
            parse_broker(broker)
        if name is None:
            name = "-".join(re.findall(r"[A-Za-z0-9]+", Path(folder).resolve().name))[:63] or "gateway"
        if name in groups:  # Discovery would stop at this gateway, and miss the group's other members.
            cause = f"the gateway and one of its `groups` are both named {name}"
            raise EthotagError(cause, "Choose another `name`", code=ErrorCode.DUPLICATE_NAME)
        text = settings.draft_settings(name, groups, collars, broker)
        write_bytes_atomically(path, text.encode(errors="replace"))
        gateway = cls(folder)
        # Otherwise `sudo ethotag flash` would create it, owned by root.
        gateway.slots.directory.mkdir(exist_ok=True)
        return gateway

    def install(
        self, content: bytes, sha256: str, serial: int, source: str, enforce_serial: bool = False
    ) -> str:
        """Validate a model and make it active. Local, ssh and MQTT deployment all call this.

        Args:
            content: The model file.
            sha256: The expected hash of `content`.
            serial: The install request's serial number.
            source: How the model arrived, for the history.
            enforce_serial: Require the highest `serial` so far, as for MQTT. The serial is consumed even if
                validation fails, so a retained request that was refused cannot succeed after a reconnection.

        Returns:
            A note for the user, or an empty string.

        Raises:
            EthotagError: The request or the model is rejected, or the model cannot be stored.
        """
        with self.slots.acquire_lock() as state:
            if enforce_serial:
                check_serial(serial, state.serial)
            consumed_serial = 0
            try:
                self.check_size(len(content))
                if hashlib.sha256(content).hexdigest() != sha256:
                    raise EthotagError(
                        "the model's SHA-256 does not match, so it was truncated or altered in transit",
                        "Flash it again",
                        code=ErrorCode.CORRUPT_DATA,
                    )
                consumed_serial = serial if enforce_serial else 0
                self.check(content)
                try:
                    self.slots.activate_model(content, serial, source)
                except OSError as error:
                    code = EthotagError.from_os_error(error).code
                    raise EthotagError(f"the model cannot be stored: {error.strerror}", code=code) from error
            except EthotagError as error:
                with suppress(OSError, EthotagError):
                    self.slots.add_history_entry("refused", sha256, f"{source}: {error}", consumed_serial)
                raise
        sampling_collars = {collar for collar in self.settings.collars if not is_uplink_address(collar)}
        if self.settings.collars and read_capabilities(self.folder).keys() >= sampling_collars:
            return ""
        return "Collars that have not been heard yet are checked when they connect."

    def check_size(self, size_bytes: int) -> None:
        """Check a model's size against the ``max_model_mb`` setting.

        Args:
            size_bytes: The size of the model file.

        Raises:
            EthotagError: The size exceeds the limit.
        """
        if size_bytes > self.settings.max_model_bytes:
            raise EthotagError(
                f"the model exceeds this gateway's limit of {self.settings.max_model_mb:g} MB",
                "Choose a smaller classifier, or raise max_model_mb",
                code=ErrorCode.LIMIT_EXCEEDED,
            )

    def check(self, content: bytes, collars: bool = True) -> None:
        """Run a model's self-test on this machine.

        Args:
            content: The model file.
            collars: Also check that every collar provides the model's channels and rate.

        Raises:
            EthotagError: The self-test fails, or a collar is incompatible.
        """
        requirements = run_self_test(
            content, self.settings.self_test_timeout_s, self.settings.model_memory_mb
        )
        if collars:
            check_collars(requirements, self.settings.collars, read_capabilities(self.folder))

    def rollback(self) -> Slot:
        """Validate the previous model, and exchange it with the active one.

        Returns:
            The slot that is now active.

        Raises:
            EthotagError: There is no previous model, or it fails validation.
        """
        with self.slots.acquire_lock() as state:
            if not state.previous:
                raise EthotagError(
                    "there is no previous model",
                    "Flash a model instead",
                    self.folder,
                    code=ErrorCode.NOT_FOUND,
                )
            self.check(self.slots.read_model(state.previous))
            self.slots.swap_models(failed=False, detail="on request")
            return state.previous

    def trust(self, public_key: str | PathLike[str], remove: bool = False) -> str:
        """Add or revoke a key that may sign models for this gateway.

        Args:
            public_key: The ``.pub`` file.
            remove: Revoke the key.

        Returns:
            The key's fingerprint.

        Raises:
            EthotagError: The file is not a public Ed25519 key, or the key to revoke is not trusted.
        """
        key = read_public_key(Path(public_key))
        key_fingerprint = compute_fingerprint(key)
        if not remove:
            write_bytes_atomically(
                self._trusted_directory / f"{key.public_bytes_raw().hex()[:16]}.pub",
                serialize_public_key(key),
            )
        elif key_fingerprint not in self.read_trusted_keys().values():
            raise EthotagError(
                "this gateway does not trust that key", "", public_key, code=ErrorCode.NOT_FOUND
            )
        else:
            for path, trusted_fingerprint in self.read_trusted_keys().items():
                if trusted_fingerprint == key_fingerprint:
                    path.unlink()
        return key_fingerprint

    def read_trusted_keys(self) -> dict[Path, str]:
        """Read the keys that may sign models for this gateway.

        Returns:
            The fingerprint of each key, by its file.
        """
        keys = {}
        for path in sorted(self._trusted_directory.glob("*.pub")):
            with suppress(EthotagError):  # Skip other files, such as macOS AppleDouble (._) files.
                keys[path] = compute_fingerprint(read_public_key(path))
        return keys

    def is_running(self) -> bool:
        """Test the service's lock file.

        Returns:
            Whether a service is running in this directory.
        """
        try:
            with make_file_lock(self.service_lock_path, 0.2):
                return False
        except OSError as error:  # The file system may be read-only.
            return isinstance(error, TimeoutError)

    def status(self) -> dict[str, Any]:
        """Read the status as plain values.

        Returns:
            The fields of `read_status`, as ``ethotag gateway status --json`` prints them.
        """
        fields: dict[str, Any] = msgspec.to_builtins(self.read_status())
        return fields

    def read_status(self) -> GatewayStatus:
        """Read the state of the models, results, keys and service.

        Returns:
            The status. A corrupt model file or result database is reported in its `alarms`.

        Raises:
            EthotagError: The slot state is corrupt or has a newer format.
        """
        state, running = self.slots.read_state(), self.is_running()
        active, previous = state.active, state.previous
        health = self._read_health() if running else None
        alarms = list(health.alarms) if health else []
        if store.is_disk_full(self.folder):  # The service may be unable to write this alarm itself.
            alarms.append("The disk is full. Free some space.")
        alarms += store.get_corruption_alarms(self.folder)
        try:
            if active:
                self.slots.read_model(active)
        except EthotagError as error:
            alarms.append(str(error))
        try:
            result_counts = self._count_results()
        except EthotagError as error:
            result_counts = None
            alarms.append(str(error))
        identity_path = self.public_identity_path
        return GatewayStatus(
            name=self.settings.name,
            groups=list(self.settings.groups),
            running=running,
            sha256=active.sha256 if active else None,
            path=str(self.slots.get_model_path(active.sha256)) if active else None,
            installed=active.installed if active else None,
            previous_sha256=previous.sha256 if previous else None,
            results=result_counts,
            alarms=list(dict.fromkeys(alarms)),
            trusted_keys=list(self.read_trusted_keys().values()),
            identity=compute_fingerprint(read_public_key(identity_path)) if identity_path.exists() else None,
            history=list(state.history),
            service=msgspec.convert(msgspec.to_builtins(health), ServiceState) if health else None,
        )

    def _read_health(self) -> ServiceHealth | None:
        with suppress(OSError, ValueError, msgspec.MsgspecError):
            return msgspec.json.decode(self.health_path.read_bytes(), type=ServiceHealth)
        return None

    def _count_results(self) -> ResultCounts | None:
        if not (self.folder / store.FILE_NAME).exists():
            return None
        with closing(store.ResultStore(self.folder)) as result_store:
            return result_store.count_results()
