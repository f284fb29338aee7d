"""The operator's signing key, and the state that is stored beside it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ethotag.edge.deployment.signing import read_private_key
from ethotag.edge.deployment.slots import make_file_lock
from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.edge.system.atomic_write import write_bytes_atomically
from ethotag.host.gateway.protocol.messages import MAX_CLOCK_SERIAL

_SENDER_STATE_VERSION = 1


class _SenderState(msgspec.Struct):
    """A signing key's last serial, and the identity of each gateway, pinned on first use."""

    format_version: int
    serial: int = 0
    identities: dict[str, str] = {}


@contextmanager
def _update_sender_state(path: Path) -> Iterator[_SenderState]:
    """Lock and read the file at `path`, yield its content, and write it back."""
    with make_file_lock(path.with_suffix(".lock"), 30):
        sender_state = _SenderState(_SENDER_STATE_VERSION)
        try:
            with suppress(FileNotFoundError):
                sender_state = msgspec.json.decode(path.read_bytes(), type=_SenderState)
        except (ValueError, msgspec.MsgspecError) as error:
            raise EthotagError(
                str(error), "Correct the file, or delete it", path, code=ErrorCode.CORRUPT_DATA
            ) from None
        check_format_version(sender_state.format_version, _SENDER_STATE_VERSION, path)
        yield sender_state
        write_bytes_atomically(path, msgspec.json.format(msgspec.json.encode(sender_state)))


class OperatorKey:
    """A signing key as used with the broker `broker_name`, which is ``host:port``."""

    def __init__(self, key_path: Path, broker_name: str) -> None:
        self.private_key = read_private_key(key_path)
        self._state_path = key_path.with_name(f"{key_path.name}.gateways.json")
        self._prefix = f"{broker_name}/"
        self._identities: dict[str, str] = {}
        self._newly_pinned_names: set[str] = set()

    def read_pinned_names(self) -> set[str]:
        with _update_sender_state(self._state_path) as state:
            self._identities = state.identities
        return {key.removeprefix(self._prefix) for key in self._identities if key.startswith(self._prefix)}

    def allocate_serial(self, clock_serial: int, gateway_serial: int) -> int:
        """Return a serial of at least `clock_serial`, above `gateway_serial` and this key's last one."""
        with _update_sender_state(self._state_path) as state:
            state.serial = max(clock_serial, state.serial + 1)
            serial = max(state.serial, gateway_serial + 1)
            if serial <= MAX_CLOCK_SERIAL:  # Otherwise one gateway's excessive serial would propagate to all.
                state.serial = serial
        return serial

    def verify_identity(self, name: str, identity: str) -> bool:
        """Return whether `identity` is the one pinned for the gateway `name`. The first one is pinned."""
        key = self._prefix + name
        if key not in self._identities:
            with _update_sender_state(self._state_path) as state:
                if key not in state.identities:
                    state.identities[key] = identity
                    self._newly_pinned_names.add(name)
            self._identities = state.identities
        return self._identities[key] == identity

    def format_pinning_note(self, name: str) -> str:
        """Return a note if this object pinned the identity of `name`, and otherwise an empty string."""
        if name not in self._newly_pinned_names:
            return ""
        return f"First response from this gateway, whose identity is {self._identities[self._prefix + name]}."

    def format_mismatch_reason(self) -> str:
        return (
            "The only response was not signed by this gateway. "
            f"If it was reinstalled, delete its line from {self._state_path}."
        )
