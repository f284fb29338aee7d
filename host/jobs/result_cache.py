"""A disk cache of job results, one file per key. It stores no pickles, so loading runs no code."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ethotag.edge.system.atomic_write import write_bytes_atomically


@dataclass(frozen=True)
class ResultCache[T]:
    """Stores each value as ``directory/KEY.suffix``. A key must include a digest of all the job's inputs.

    Attributes:
        directory: The cache directory, created on the first write.
        suffix: The file extension, with its dot.
        encode: Serialises a value.
        decode: Deserialises a value. It raises `ValueError` or `msgspec.DecodeError` for corrupt data.
    """

    directory: Path
    suffix: str
    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]

    def get_path(self, key: str) -> Path:
        return self.directory / f"{key}{self.suffix}"

    def load(self, key: str) -> T | None:
        """Return the value for `key`, or None if its file is missing, unreadable or corrupt."""
        try:
            return self.decode(self.get_path(key).read_bytes())
        except OSError, ValueError, msgspec.DecodeError:
            return None

    def store(self, key: str, value: T) -> None:
        """Write `value` atomically, so an interrupted run keeps every completed result."""
        write_bytes_atomically(self.get_path(key), self.encode(value))

    def list_keys(self) -> list[str]:
        return [path.name.removesuffix(self.suffix) for path in self.directory.glob(f"*{self.suffix}")]

    def remove_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.get_path(key).unlink(missing_ok=True)
