"""Reads bytes and text from files, with gzip decompression and encoding detection."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError

MAX_TEXT_BYTES = 64_000_000
PARQUET_MAGIC = b"PAR1"
_GZIP_MAGIC = b"\x1f\x8b"
ENCODINGS = "UTF-8, Windows-1252, or UTF-16 with a byte order mark"
# Unrestricted detection matches any of twenty code pages for a numeric file with one accented letter.
_CODECS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[BufferedIOBase, BufferedIOBase]]:
    """Yield the decompressed stream and the raw file, whose position measures progress."""
    try:
        with path.open("rb") as raw_file:
            if raw_file.peek(2).startswith(_GZIP_MAGIC):
                with gzip.GzipFile(fileobj=raw_file) as content:
                    yield content, raw_file
            else:
                yield raw_file, raw_file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise EthotagError(
            f"the gzip data is corrupt ({error})", "Copy the file again", path, code=ErrorCode.CORRUPT_DATA
        ) from None
    except OSError as error:
        raise EthotagError.from_os_error(error, path) from None


def is_gzipped(path: Path) -> bool:
    with open_bytes(path) as (content, raw_file):
        return content is not raw_file


def read_head(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of the decompressed content."""
    with open_bytes(path) as (content, _):
        return content.read(size)


def _detect_encoding(data: bytes, codecs: list[str]) -> str | None:
    """Return the codec that decodes `data`, or None. `data` must end on a character boundary."""
    from charset_normalizer import from_bytes

    # With a one-byte sample, every codec that decodes all of `data` is a candidate and UTF-8 ranks first.
    # A larger sample would detect UTF-16 without a BOM, but misdetects some UTF-8 tables as Windows-1252.
    best_match = from_bytes(data, steps=1, chunk_size=1, threshold=100, cp_isolation=codecs).best()
    return best_match.encoding if best_match else None


def decode_text(data: bytes) -> tuple[str, str]:
    """Return the text without its byte order mark, and the name of its encoding."""
    encoding = _detect_encoding(data, _CODECS)
    text = data.decode(encoding) if encoding else ""
    # A leading NUL indicates UTF-16 or UTF-32 without a byte order mark.
    if encoding is None or "\0" in text[:2]:
        raise EthotagError(
            f"the file is not text in {ENCODINGS}", "Save it as UTF-8", code=ErrorCode.UNSUPPORTED_FORMAT
        )
    return text.lstrip("\ufeff"), encoding


def decode_head(head: bytes, is_whole_file: bool) -> tuple[str, str]:
    """Decode the start of a file like `decode_text`. The last line is dropped unless `is_whole_file`."""
    if not is_whole_file:
        # Truncating at a line ending splits no character, except that line ending itself in UTF-16 or -32.
        end = max(head.rfind(b"\n"), head.rfind(b"\r"), 0)
        head = head[: end - end % 4 if head[end - 1] == 0 else end]
    return decode_text(head)


def decode_cells(cells: list[bytes]) -> list[str]:
    """Decode `cells` with their own encoding detection, because the file's head may have been pure ASCII."""
    encoding = _detect_encoding(b"\n".join(cells), ["utf_8", "cp1252", "latin_1"])
    assert encoding  # Latin-1 decodes any byte sequence.
    return [cell.decode(encoding) for cell in cells]


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the file's text without its byte order mark. Line endings are not translated."""
    data = read_head(path, max_bytes + 1)
    if len(data) > max_bytes:
        raise EthotagError(
            f"the file exceeds the limit of {max_bytes / 1e6:g} MB for its type",
            "Check that it is the right file, or split it",
            path,
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    try:
        return decode_text(data)[0]
    except EthotagError as error:
        raise error.with_path(path) from None
