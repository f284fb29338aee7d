"""Atomic file replacement: readers see either the old content or the complete new content."""

import errno
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ethotag.edge.errors import ErrorCode, EthotagError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def sync_directory(path: Path) -> None:
    """Flush the directory's entries to disk, so that a rename survives a power failure."""
    with suppress(OSError):  # Windows cannot open a directory.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def exchange_paths(first: Path, second: Path) -> None:
    """Swap two directory entries atomically. Raises OSError without Linux's ``RENAME_EXCHANGE``."""
    import ctypes

    renameat2 = None
    if sys.platform == "linux":
        renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None or renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE):
        error_number = ctypes.get_errno() if renameat2 else errno.ENOSYS
        raise OSError(error_number, os.strerror(error_number), str(second))


@contextmanager
def open_atomically(path: Path, before_rename: Callable[[Path], object] | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an error.

    `before_rename` is called with the path of the complete temporary file, and may raise to keep `path`.
    """
    if path.exists() and not path.is_file():
        raise EthotagError(
            "this is not a regular file",
            "Give a file name to write to",
            path,
            code=ErrorCode.INVALID_OUTPUT_PATH,
        )
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = temporary_path.open("xb")
    except (FileExistsError, NotADirectoryError) as error:
        raise EthotagError(
            "a parent of this path is a file, not a directory",
            "Choose another directory",
            path,
            code=ErrorCode.INVALID_OUTPUT_PATH,
        ) from error
    except OSError as error:
        raise EthotagError(
            f"cannot write here: {error.strerror}",
            "Choose another directory",
            path,
            code=EthotagError.from_os_error(error).code,
        ) from error
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if before_rename:
            before_rename(temporary_path)
        temporary_path.replace(path)
        sync_directory(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)
