"""Converts SQLite's exceptions to `EthotagError`."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError


class CorruptStoreError(EthotagError):
    pass


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Convert SQLite's errors on the database `path` to `EthotagError`."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise CorruptStoreError(
                str(error), "Try `sqlite3 FILE .recover`", path, code=ErrorCode.CORRUPT_DATA
            ) from error
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            remedy = "Wait for the other process that uses it"
            raise EthotagError(str(error), remedy, path, code=ErrorCode.RESOURCE_BUSY) from error
        raise EthotagError(
            str(error), "Check the disk's space and permissions", path, code=ErrorCode.IO_ERROR
        ) from error
