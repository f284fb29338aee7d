"""Reads the members of a zip archive that may be truncated or corrupt.

`zipfile` rejects a whole member for one bad byte, and a whole archive for a missing central directory. The
records of a .gt3x file have their own checksums, so most of such a file is still usable.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ethotag.host.jobs.progress import start_task
from ethotag.host.logs import packets
from ethotag.host.logs.problem_log import ProblemLog
from ethotag.host.parsing.encoding import open_bytes
from ethotag.host.parsing.xlsx import ZIP_MAGIC

# Signature, flags, compression method, compressed size, name length and extra field length.
_LOCAL_HEADER = struct.Struct("<4s2xHH8xI4xHH")
_HAS_DATA_DESCRIPTOR = 0x08
_MAX_MEMBERS = 100
_DEFLATE_BLOCK_BYTES = 16_384  # A corrupt block is lost whole, and inflates to at most 17 MB.


class Member(NamedTuple):
    name: str
    offset: int
    """The file offset of the member's data."""
    size: int
    is_deflated: bool


def _read_member(file: BinaryIO, header_offset: int, size: int | None, file_size: int) -> Member | None:
    """Parse the local header at `header_offset`. `size` is from the central directory, if there is one."""
    file.seek(min(max(header_offset, 0), file_size))
    header = file.read(_LOCAL_HEADER.size)
    if len(header) < _LOCAL_HEADER.size or not header.startswith(ZIP_MAGIC):
        return None
    _, flags, method, local_size, name_length, extra_length = _LOCAL_HEADER.unpack(header)
    name = file.read(name_length).decode(errors="replace")
    offset = file.tell() + extra_length
    if size is None:
        size = max(file_size - offset, 0) if flags & _HAS_DATA_DESCRIPTOR else local_size
    return Member(name, offset, size, method == zipfile.ZIP_DEFLATED)


def find_members(path: Path) -> dict[str, Member]:
    """Return the members by name, from the central directory and from consecutive local headers."""
    members: dict[str, Member] = {}
    file_size = path.stat().st_size
    with path.open("rb") as file:
        offset = 0
        for _ in range(_MAX_MEMBERS):
            member = _read_member(file, offset, None, file_size)
            if not member:
                break
            members[member.name], offset = member, member.offset + member.size
        with suppress(zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
            for entry in zipfile.ZipFile(file).infolist()[:_MAX_MEMBERS]:
                member = _read_member(file, entry.header_offset, entry.compress_size, file_size)
                if member and member.name == entry.filename:
                    members[member.name] = member
    return members


def read_blocks(path: Path, member: Member, problem_log: ProblemLog) -> Iterator[bytes]:
    """Yield the content of `member` in blocks, up to any truncation or decompression error."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    read_size = _DEFLATE_BLOCK_BYTES if member.is_deflated else packets.BLOCK_BYTES
    with open_bytes(path) as (_, file), start_task(f"Reading {path.name}", member.size) as advance:
        file.seek(member.offset)
        remaining_size, block = member.size, bytearray()
        while remaining_size and not inflater.eof:
            data = file.read(min(read_size, remaining_size))
            remaining_size -= len(data)
            advance(len(data))
            try:
                block += inflater.decompress(data) if member.is_deflated else data
            except zlib.error:
                data = b""
            if not data:
                message = f"The archive is truncated or corrupt: the end of {member.name} cannot be read."
                problem_log.add_problem("archive errors", message)
                break
            if len(block) >= packets.BLOCK_BYTES:
                yield bytes(block)
                block.clear()
        if block:
            yield bytes(block)


def read_first_block(path: Path, member: Member | None) -> bytes:
    return next(read_blocks(path, member, ProblemLog()), b"") if member else b""
