"""Reads a text file of any size as blocks of complete lines, and parses them in threads."""

import io
import re
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.threads import map_in_threads
from ethotag.host.jobs.progress import start_task
from ethotag.host.parsing.encoding import open_bytes

BLOCK_BYTES = 4_000_000
MAX_LINE_BYTES = 1_000_000
_FIRST_BLOCK_BYTES = 400_000


def _iter_line_blocks(path: Path, encoding: str, skip_lines: int) -> Generator[bytes]:
    """Yield blocks of lines. UTF-16 and UTF-32 are transcoded to UTF-8; the others are ASCII-compatible."""
    with (
        open_bytes(path) as (content, raw_file),
        start_task(f"Reading {path.name}", path.stat().st_size) as advance,
    ):
        text = io.TextIOWrapper(content, encoding, "replace", newline="")  # type: ignore[type-var]
        is_wide_encoding = encoding.startswith(("utf_16", "utf_32"))
        size, partial_line, reported_bytes = _FIRST_BLOCK_BYTES, b"", 0
        while True:
            if is_wide_encoding:
                data = text.read(size).encode()
            else:
                data = content.read(_extend_size_to_line_end(content, raw_file, size))
            if not data:
                break
            start = 0
            if skipped := re.match(rb"(?:[^\r\n]*+(?:\r\n?|\n|$)){%d}" % skip_lines, data):
                start = skipped.end()
            end = max(data.rfind(b"\n", start) + 1 or data.rfind(b"\r", start) + 1, start)
            if end > start:
                yield partial_line + data[start:end]
                partial_line = b""
            partial_line += data[end:]
            if len(partial_line) > MAX_LINE_BYTES:
                # A memory card that lost power has a long run of 0x00 or 0xFF bytes.
                partial_line = re.sub(rb"[\0\xff]+", b"\0", partial_line)
            if len(partial_line) > MAX_LINE_BYTES:
                raise EthotagError(
                    "a line is longer than 1 MB",
                    "Check that this is a log",
                    path,
                    code=ErrorCode.LIMIT_EXCEEDED,
                )
            advance(raw_file.tell() - reported_bytes)
            size, skip_lines, reported_bytes = BLOCK_BYTES, 0, raw_file.tell()
        if partial_line:
            yield partial_line + b"\n"


def _extend_size_to_line_end(content: io.BufferedIOBase, raw_file: io.BufferedIOBase, size: int) -> int:
    """Extend `size` to the next line ending if the file is uncompressed, which avoids copying the block."""
    if content is not raw_file:
        return size
    start = raw_file.tell()
    raw_file.seek(start + size)
    size += len(raw_file.readline(4096))
    raw_file.seek(start)
    return size


def parse_blocks[T](path: Path, encoding: str, skip_lines: int, parse: Callable[[bytes], T]) -> Generator[T]:
    """Yield `parse` of each block in order. The first is small and parsed inline, so opening is fast."""
    with closing(_iter_line_blocks(path, encoding, skip_lines)) as blocks:
        for block in blocks:
            yield parse(block)
            yield from map_in_threads(parse, blocks)
