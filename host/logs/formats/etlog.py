"""The stream log (.etlog): an append-only record of the exact chunks of a live stream.

After the magic and a u16 version, a block is a marker, a kind, the payload's length and its CRC-32, then the
payload. Blocks are independent, so corruption loses only the affected blocks. Numbers are little-endian.

    N  a JSON object: device metadata, and under "problem" the description of an interruption, and under
       "bout" a marker of live labelling
    S  `_SAMPLES_HEADER`; channel names, rate and scales; (row, missing samples) pairs; f64 times; counts
"""

import json
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import ValidationError

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.edge.signals.samples import CHANNELS, Chunk, Clock, Signal
from ethotag.host.logs.formats.etlog_bouts import BoutBuilder
from ethotag.host.logs.log_format import LogFormat
from ethotag.host.logs.recording import Recording
from ethotag.host.timebase.bouts import Bout

SUFFIX = ".etlog"
VERSION = 1
_MAGIC = b"\x89ethotag stream\r\n\x1a\n"
HEADER = _MAGIC + struct.pack("<H", VERSION)

_MARKER = b"\xe7\x7aB"
_BLOCK_HEADER = struct.Struct("<3scII")
_SAMPLES_HEADER = struct.Struct("<III2sB")  # row count, gap count, epoch, dtype, channel count
_COUNTS_TYPES = (b"i2", b"i4", b"i8", b"f4", b"f8")
_BLOCK_ROWS = 8192
_MAX_BLOCK_BYTES = 1 << 20
_READ_BYTES = 1 << 22
_CHUNK_ROWS = 1 << 17
_MAX_PROBLEMS = 100


def encode_note(note: Mapping[str, Any]) -> bytes:
    """Encode `note` as a metadata block."""
    return _encode_block(b"N", json.dumps(note).encode())


def encode_chunks(chunks: Sequence[Chunk]) -> bytes:
    """Encode `chunks`. Consecutive chunks of one epoch share blocks, which is smaller and faster to read."""
    blocks = []
    for _, group in groupby(chunks, lambda chunk: (chunk.epoch, chunk.signal, chunk.counts.dtype)):
        merged = Chunk.concatenate_chunks(list(group))
        for start in range(0, len(merged), _BLOCK_ROWS):
            chunk = merged if len(merged) <= _BLOCK_ROWS else merged.slice_rows(start, start + _BLOCK_ROWS)
            blocks.append(_encode_samples(chunk))
    return b"".join(blocks)


def _encode_samples(chunk: Chunk) -> bytes:
    signal, counts_type = chunk.signal, chunk.counts.dtype.str[1:]
    parts = (
        _SAMPLES_HEADER.pack(
            len(chunk), len(chunk.gap_rows), chunk.epoch, counts_type.encode(), len(signal.channels)
        ),
        "".join(signal.channels).encode(),
        np.array([signal.rate_hz, *signal.units_per_count], "<f8").tobytes(),
        np.array([chunk.gap_rows, chunk.gap_samples], "<i8").T.tobytes(),
        np.asarray(chunk.times_s(), "<f8").tobytes(),
        np.asarray(chunk.counts, f"<{counts_type}").tobytes(),
    )
    return _encode_block(b"S", b"".join(parts))


def _encode_block(kind: bytes, payload: bytes) -> bytes:
    return _BLOCK_HEADER.pack(_MARKER, kind, len(payload), zlib.crc32(payload)) + payload


@dataclass(eq=False, kw_only=True)
class StreamLog(Recording):
    """A recording in the stream log format."""

    @classmethod
    def open(cls, path: Path) -> StreamLog:
        with path.open("rb") as file:
            head = file.read(len(HEADER))
        if not head.startswith(_MAGIC):
            raise EthotagError(
                "the file is not a stream recording",
                "Check the path",
                path,
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )
        check_format_version(int.from_bytes(head[len(_MAGIC) :], "little"), VERSION, path)
        metadata: dict[str, Any] = {}
        first = next(_iter_sample_blocks(path, metadata, []), None)
        if first is None:
            raise EthotagError(
                "the recording contains no samples",
                "Check that the device was sending",
                path,
                code=ErrorCode.NO_DATA,
            )
        animal = metadata.pop("animal", None)
        return cls(
            path=path,
            format="ethotag stream",
            signal=first.signal,
            dated=True,
            animal=animal,
            metadata=metadata,
        )

    def chunks(self) -> Iterator[Chunk]:
        problems: list[str] = []
        blocks: list[_SampleBlock] = []
        rows = 0
        for block in _iter_sample_blocks(self.path, {}, problems):
            if blocks and (rows >= _CHUNK_ROWS or block.merge_key != blocks[0].merge_key):
                yield _merge_blocks(blocks)
                blocks, rows = [], 0
            blocks.append(block)
            rows += block.row_count
        if blocks:
            yield _merge_blocks(blocks)
        if len(problems) > _MAX_PROBLEMS:
            problems[_MAX_PROBLEMS:] = [f"There are {len(problems) - _MAX_PROBLEMS} more interruptions."]
        self.problems[:] = problems

    def bouts(self) -> list[Bout]:
        builder = BoutBuilder()
        for block in _iter_sample_blocks(self.path, {}, [], builder):
            times_s = np.frombuffer(block.times, "<f8")
            builder.add_samples(block.epoch, float(times_s[0]), float(times_s[-1]) + 1 / block.signal.rate_hz)
        return builder.build_bouts()


class _SampleBlock(NamedTuple):
    """One block of samples. Its arrays stay as bytes so that many blocks can be converted at once."""

    epoch: int
    signal: Signal
    counts_type: bytes
    row_count: int
    gaps: bytes
    times: bytes
    counts: bytes

    @property
    def merge_key(self) -> tuple[int, Signal, bytes]:
        """Consecutive blocks can form one chunk if this is equal."""
        return self.epoch, self.signal, self.counts_type


def _iter_sample_blocks(
    path: Path, metadata: dict[str, Any], problems: list[str], bouts: BoutBuilder | None = None
) -> Iterator[_SampleBlock]:
    """Yield the sample blocks, and add the notes to `metadata`, `problems` and `bouts`."""
    epoch_offset = 0  # The number of samples in corrupt bytes is unknown, so a new epoch follows them.
    for kind, payload in _iter_valid_blocks(path, problems):
        try:
            if kind == b"S":
                yield _decode_samples(payload, epoch_offset)
            elif kind == b"N":
                metadata.update(json.loads(payload))
                if problem := metadata.pop("problem", None):
                    problems.append(str(problem))
                marker = metadata.pop("bout", None)
                if bouts and marker:
                    bouts.add_marker(marker)
            else:
                epoch_offset += 1
        except (ValueError, TypeError, struct.error, RecursionError, ValidationError) as error:
            raise EthotagError(
                "a block is not in the recorder's format",
                "Use another copy",
                path,
                code=ErrorCode.CORRUPT_DATA,
            ) from error


def _iter_valid_blocks(path: Path, problems: list[str]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the kind and payload of each valid block, and an empty kind where corrupt bytes were skipped."""
    with path.open("rb") as file:
        buffer_offset = valid_end = file.seek(len(HEADER))
        data, position, has_more_data = b"", 0, True
        while has_more_data or position + _BLOCK_HEADER.size <= len(data):
            if has_more_data and len(data) - position < _MAX_BLOCK_BYTES + _BLOCK_HEADER.size:
                new_data = file.read(_READ_BYTES)
                buffer_offset += position
                data, position = data[position:] + new_data, 0
                has_more_data = bool(new_data)
                continue
            marker, kind, size, crc = _BLOCK_HEADER.unpack_from(data, position)
            end = position + _BLOCK_HEADER.size + size
            is_valid_header = marker == _MARKER and 0 < size <= _MAX_BLOCK_BYTES and end <= len(data)
            payload = data[position + _BLOCK_HEADER.size : end] if is_valid_header else b""
            if not is_valid_header or zlib.crc32(payload) != crc:
                next_marker = data.find(_MARKER, position + 1)
                position = next_marker if next_marker >= 0 else len(data) - len(_MARKER)
                continue
            if buffer_offset + position > valid_end:
                problems.append(
                    f"Skipped {buffer_offset + position - valid_end} damaged bytes at byte {valid_end}."
                )
                yield b"", b""
            yield kind, payload
            position, valid_end = end, buffer_offset + end
        trailing_bytes = buffer_offset + len(data) - valid_end
        if trailing_bytes:
            problems.append(
                f"The recording was cut short: its last {trailing_bytes} bytes are not a whole block."
            )


def _decode_samples(payload: bytes, epoch_offset: int) -> _SampleBlock:
    row_count, gap_count, epoch, counts_type, channel_count = _SAMPLES_HEADER.unpack_from(payload)
    gaps_offset = _SAMPLES_HEADER.size + 10 * channel_count + 8
    times_offset = gaps_offset + 16 * gap_count
    counts_offset = times_offset + 8 * row_count
    if (
        not row_count
        or counts_type not in _COUNTS_TYPES
        or len(payload) - counts_offset != row_count * channel_count * int(counts_type[1:])
    ):
        raise ValueError("the payload size does not match its header")
    signal = _decode_signal(payload[_SAMPLES_HEADER.size : gaps_offset], channel_count)
    parts = payload[gaps_offset:times_offset], payload[times_offset:counts_offset], payload[counts_offset:]
    return _SampleBlock(epoch + epoch_offset, signal, counts_type, row_count, *parts)


@lru_cache(maxsize=16)
def _decode_signal(packed: bytes, channel_count: int) -> Signal:
    names = tuple(packed[2 * index : 2 * index + 2].decode() for index in range(channel_count))
    rate_hz, *scales = struct.unpack_from(f"<{channel_count + 1}d", packed, 2 * channel_count)
    if not names or not set(names) <= set(CHANNELS) or not rate_hz > 0:
        raise ValueError("invalid channels or rate")
    return Signal(names, rate_hz, tuple(scales))


def _merge_blocks(blocks: list[_SampleBlock]) -> Chunk:
    """Convert blocks with equal `merge_key` to one chunk."""
    epoch, signal, counts_type = blocks[0].merge_key
    rows = np.array([block.row_count for block in blocks])
    gaps = np.frombuffer(b"".join(block.gaps for block in blocks), "<i8").reshape(-1, 2)
    gap_starts = np.repeat(rows.cumsum() - rows, [len(block.gaps) // 16 for block in blocks])
    counts = np.frombuffer(b"".join(block.counts for block in blocks), f"<{counts_type.decode()}")
    times_s = np.frombuffer(b"".join(block.times for block in blocks), "<f8")
    columns = np.asfortranarray(counts.reshape(len(times_s), -1))
    return Chunk(signal, columns, Clock(times_s), epoch, gaps[:, 0] + gap_starts, gaps[:, 1].copy())


FORMAT = LogFormat(
    name="ethotag stream",
    detect=lambda file: file.head.startswith(_MAGIC),
    open=lambda file, _: [StreamLog.open(file.path)],
    supports_gzip=False,
)
