"""Digests of the result files that this user has written.

A record is a file named ``KIND-SIZE-SHA256`` in the user's state directory. It has no path, so it still
matches a result that was moved. Its content, if any, is a `ResultOrigin` in JSON.
A record may always be missing, as under another account, so I/O errors are ignored.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec
from platformdirs import user_state_path

MAX_RECORD_COUNT = 5000


class ResultOrigin(msgspec.Struct, frozen=True):
    """What a prediction table's columns do not say."""

    model_hashes: frozenset[str] = frozenset()
    """The SHA-256 of each model that has produced this content."""
    logger_zones_by_animal: dict[str, frozenset[str | None]] = {}
    """For each animal with a log that states its zone, the zones of all its logs. None is unknown."""


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_record_directory() -> Path:
    return user_state_path("ethotag", appauthor=False) / "outputs"


def _format_prefix(path: Path, kind: str) -> str:
    return f"{kind}-{path.stat().st_size}-"


def find_record(path: Path, kind: str) -> Path | None:
    """Return the record that matches `kind` and the content of `path`, if any."""
    with suppress(OSError):
        directory, prefix = _get_record_directory(), _format_prefix(path, kind)
        # Matching the size first avoids hashing a large unrelated file.
        if any(directory.glob(f"{prefix}*")):
            record = directory / (prefix + compute_sha256(path))
            return record if record.exists() else None
    return None


def find_recorded_origin(path: Path, kind: str) -> ResultOrigin:
    """Return the recorded origin of the content of `path`, or an empty one."""
    record = find_record(path, kind)
    return _read_origin(record) if record else ResultOrigin()


def _read_origin(record: Path) -> ResultOrigin:
    with suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(record.read_bytes(), type=ResultOrigin)
    return ResultOrigin()


def add_record(path: Path, kind: str, origin: ResultOrigin | None = None) -> Path | None:
    """Record the content of `path` as a result of `kind`. Returns the record, or None on failure."""
    with suppress(OSError):
        directory = _get_record_directory()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        record = directory / (_format_prefix(path, kind) + compute_sha256(path))
        record.touch()
        if origin:
            model_hashes = origin.model_hashes | _read_origin(record).model_hashes
            record.write_bytes(msgspec.json.encode(ResultOrigin(model_hashes, origin.logger_zones_by_animal)))
        records = list(directory.iterdir())
        if len(records) > MAX_RECORD_COUNT:
            records.sort(key=lambda other: (other == record, other.stat().st_mtime_ns))
            for oldest in records[:-MAX_RECORD_COUNT]:
                oldest.unlink(missing_ok=True)
        return record
    return None


def expire_record(record: Path) -> None:
    """Make a replaced result's record the first to be pruned. Until then it matches copies of that result."""
    with suppress(OSError):
        os.utime(record, (0, 0))
