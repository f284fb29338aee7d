"""Power-loss-safe storage of the active and the previous model.

Model files are content-addressed, and a state file assigns them to the two slots. Switching models is one
atomic rename of the state file, made after the model is synced to disk. FAT can lose the target of a rename,
so the state file has a backup copy. No links or file permissions are needed.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.edge.system.atomic_write import write_bytes_atomically

FORMAT_VERSION = 1
_MAX_HISTORY_ENTRIES = 20
_LOCK_TIMEOUT_S = 300
_STATE_FILES = ("state.json", "state-copy.json")
_MANAGED_FILE_PATTERN = re.compile(r"[0-9a-f]{64}\.onnx|\..+\.part")

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Action = Literal["installed", "refused", "rolled back", "noted"]


class Slot(msgspec.Struct, frozen=True):
    sha256: Sha256
    installed: str
    failed: bool = False
    """Whether it failed and was rolled back. Only a manual rollback or install reactivates it."""


class HistoryEntry(msgspec.Struct, frozen=True):
    time: str
    action: Action
    sha256: str | None
    detail: str


class _VersionHeader(msgspec.Struct, frozen=True):
    format_version: int


class SlotState(_VersionHeader, frozen=True):
    active: Slot | None = None
    previous: Slot | None = None
    on_probation: bool = msgspec.field(default=False, name="on_trial")
    """Whether the active model has not yet classified a window from every sensor."""
    serial: int = 0
    """The highest install serial so far. It never decreases, even in a rollback."""
    history: tuple[HistoryEntry, ...] = ()


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def make_file_lock(path: Path, timeout_s: float) -> FileLock:
    """Return a lock that is released when its process exits.

    The mode is 0666 because root may create the file, and the service's user must be able to open it.
    """
    return FileLock(path, timeout=timeout_s, mode=0o666)


class ModelSlots:
    """The two model slots. Reading needs no lock; make changes inside `acquire_lock`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @contextmanager
    def acquire_lock(self) -> Iterator[SlotState]:
        """Hold the inter-process lock, and yield the current state."""
        self.directory.mkdir(exist_ok=True)
        try:
            lock = make_file_lock(self.directory / "lock", _LOCK_TIMEOUT_S).acquire()
        except Timeout:
            raise EthotagError(
                "another install is in progress",
                "Try again later",
                self.directory,
                code=ErrorCode.RESOURCE_BUSY,
            ) from None
        with lock:
            yield self.read_state()

    def read_state(self) -> SlotState:
        """Return the state, from the backup copy if the primary file is missing or corrupt."""
        for path in (self.directory / name for name in _STATE_FILES):
            with suppress(FileNotFoundError, ValueError, msgspec.MsgspecError):
                content = path.read_bytes()
                version = msgspec.json.decode(content, type=_VersionHeader).format_version
                check_format_version(version, FORMAT_VERSION, path)
                return msgspec.json.decode(content, type=SlotState)
        if (self.directory / _STATE_FILES[1]).exists():
            # An automatic reset would lose the serial, and allow replay of old install requests.
            raise EthotagError(
                "both state files are corrupt",
                "Delete this directory and flash the model again",
                self.directory,
                code=ErrorCode.CORRUPT_DATA,
            )
        return SlotState(FORMAT_VERSION)

    def get_model_path(self, sha256: str) -> Path:
        return self.directory / f"{sha256}.onnx"

    def read_model(self, slot: Slot) -> bytes:
        """Return the model file of `slot`, after verifying its hash."""
        path = self.get_model_path(slot.sha256)
        with suppress(OSError):  # A failing SD card raises I/O errors.
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest() == slot.sha256:
                return content
        cause = "the model file is missing, unreadable or corrupt"
        raise EthotagError(cause, "Flash it again", path, code=ErrorCode.CORRUPT_DATA)

    def activate_model(self, content: bytes, serial: int, detail: str) -> None:
        """Store the model `content` and make it active, on probation."""
        state, slot = self.read_state(), Slot(hashlib.sha256(content).hexdigest(), _format_current_time())
        self._delete_unused_files(state)
        write_bytes_atomically(self.get_model_path(slot.sha256), content)
        is_reinstall = state.active is not None and state.active.sha256 == slot.sha256
        previous = state.previous if is_reinstall else state.active
        if previous and previous.failed:  # Reinstalling the running model discards the failed one.
            previous = None
        state = replace(state, active=slot, previous=previous, on_probation=True)
        self._save_with_entry(
            state, HistoryEntry(_format_current_time(), "installed", slot.sha256, detail), serial
        )

    def swap_models(self, failed: bool, detail: str) -> None:
        """Exchange the active and the previous model. `failed` marks the one that is deactivated."""
        state = self.read_state()
        assert state.active
        assert state.previous
        active, previous = replace(state.previous, failed=False), replace(state.active, failed=failed)
        state = replace(state, active=active, previous=previous, on_probation=False)
        self._save_with_entry(
            state, HistoryEntry(_format_current_time(), "rolled back", previous.sha256, detail)
        )

    def end_probation(self) -> None:
        self._save_state(replace(self.read_state(), on_probation=False))

    def add_history_entry(self, action: Action, sha256: str | None, detail: str, serial: int = 0) -> None:
        """Add a history entry, and raise the stored serial to at least `serial`."""
        self._save_with_entry(
            self.read_state(), HistoryEntry(_format_current_time(), action, sha256, detail), serial
        )

    def _save_with_entry(self, state: SlotState, entry: HistoryEntry, serial: int = 0) -> None:
        history = (*state.history, entry)[-_MAX_HISTORY_ENTRIES:]
        self._save_state(replace(state, history=history, serial=max(state.serial, serial)))

    def _save_state(self, state: SlotState) -> None:
        content = msgspec.json.format(msgspec.json.encode(state))
        write_bytes_atomically(self.directory / _STATE_FILES[0], content)
        with suppress(OSError, EthotagError):  # The change is committed, so a full disk must not raise.
            write_bytes_atomically(self.directory / _STATE_FILES[1], content)
            self._delete_unused_files(state)

    def _delete_unused_files(self, state: SlotState) -> None:
        """Delete models that are in neither slot, and temporary files of interrupted installs."""
        used_paths = [self.get_model_path(slot.sha256) for slot in (state.active, state.previous) if slot]
        for path in list(self.directory.iterdir()):
            if _MANAGED_FILE_PATTERN.fullmatch(path.name) and path not in used_paths:
                path.unlink(missing_ok=True)  # On FAT, macOS deletes a file's AppleDouble (._) file with it.
