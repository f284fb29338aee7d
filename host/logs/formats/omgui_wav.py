"""The resampled WAV files that OmGUI and omconvert export from Axivity logs.

The comment chunk has the start time and each channel's name and range. A last, unnamed channel has flags.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import CHANNELS, Signal
from ethotag.host.jobs.progress import start_task
from ethotag.host.logs import packets
from ethotag.host.logs.header_fields import (
    make_field_error,
    parse_fields,
    parse_number_field,
    select_metadata,
)
from ethotag.host.logs.log_format import HEAD_BYTES, LogFile, LogFormat
from ethotag.host.logs.packets import PacketBatch, PacketRecording
from ethotag.host.logs.problem_log import ProblemLog
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.settings import LogSettings
from ethotag.host.parsing.encoding import open_bytes
from ethotag.host.sensors.rates import MAX_RATE_HZ
from ethotag.host.timebase.timestamps import to_seconds

_RIFF_HEADER_BYTES = 12
_CHUNK_HEADER = struct.Struct("<4sI")
_FMT = struct.Struct("<HHIIHH")  # Encoding, channels, rate, bytes per second, frame size and bits per value.
_INTEGER_ENCODINGS = (1, 0xFFFE)  # PCM and extensible.
_MAX_CHUNKS, _MAX_CHANNELS = 100, 16
_FULL_SCALE_COUNTS = 32_768
_CHANNEL_LABELS = ("Accel-X", "Accel-Y", "Accel-Z", "Gyro-X", "Gyro-Y", "Gyro-Z")
_METADATA_KEYS = {"device": "Device", "device_id": "Id", "firmware": "Firmware", "session_id": "Session"}


class _RiffChunk(NamedTuple):
    offset: int
    size: int


@dataclass(eq=False, kw_only=True)
class OmguiWavRecording(PacketRecording):
    """A recording in an OmGUI WAV file. Frames that are flagged as unavailable, or all zero, are gaps."""

    data: _RiffChunk
    start_s: float
    channel_count: int
    columns: list[int]
    """The index in a frame of each channel of `signal`."""
    has_flag_channel: bool
    initial_problems: list[str]

    def read_packets(self, problem_log: ProblemLog) -> Iterator[PacketBatch]:
        for problem in self.initial_problems:
            problem_log.add_problem("size mismatches", problem)
        frame_size = 2 * self.channel_count
        frame_count, block_frames = self.data.size // frame_size, packets.BLOCK_BYTES // frame_size
        with (
            open_bytes(self.path) as (_, file),
            start_task(f"Reading {self.path.name}", frame_count) as advance,
        ):
            file.seek(self.data.offset)
            for first_frame in range(0, frame_count, block_frames):
                data = file.read(min(block_frames, frame_count - first_frame) * frame_size)
                values = np.frombuffer(data, "<i2", len(data) // frame_size * self.channel_count)
                frames = values.reshape(-1, self.channel_count)
                counts = np.stack([frames[:, column] for column in self.columns])
                is_valid = (counts[0] | counts[1] | counts[2]) != 0
                if self.has_flag_channel:
                    is_valid &= frames[:, -1] >= 0  # The sign bit is omconvert's WAV_AUX_UNAVAILABLE.
                starts, ends = np.flatnonzero(np.diff(is_valid, prepend=False, append=False)).reshape(-1, 2).T
                advance(len(frames))
                if len(starts):
                    starts_s = self.start_s + (first_frame + starts) / self.signal.rate_hz
                    valid_counts = counts if is_valid.all() else counts[:, is_valid]
                    yield PacketBatch(valid_counts.T, starts_s, ends - starts)


def _find_chunks(file: BinaryIO, offset: int) -> dict[bytes, _RiffChunk]:
    """Return the chunks from `offset` on by ID, including those inside a LIST chunk."""
    chunks: dict[bytes, _RiffChunk] = {}
    for _ in range(_MAX_CHUNKS):
        file.seek(offset)
        header = file.read(_CHUNK_HEADER.size)
        if len(header) < _CHUNK_HEADER.size or not header[:4].strip().isalnum():
            break
        chunk_id, size = _CHUNK_HEADER.unpack(header)
        offset += _CHUNK_HEADER.size
        chunks.setdefault(chunk_id, _RiffChunk(offset, size))
        offset += 4 if chunk_id == b"LIST" else size + size % 2
    return chunks


def _read_header(path: Path) -> tuple[dict[bytes, _RiffChunk], bytes, dict[str, str]]:
    """Return the chunks, the content of the format chunk, and the text fields."""
    with path.open("rb") as file:
        chunks = _find_chunks(file, _RIFF_HEADER_BYTES)
        contents = []
        for chunk_id in (b"fmt ", b"ICMT", b"IART", b"INAM"):
            offset, size = chunks.get(chunk_id, (0, 0))
            file.seek(offset)
            contents.append(file.read(min(size, HEAD_BYTES)))
    return chunks, contents[0], parse_fields(b"\n".join(contents[1:]))


def _resolve_data_size(chunks: Mapping[bytes, _RiffChunk], file_size: int) -> tuple[_RiffChunk, list[str]]:
    """Return the data chunk with its usable size, and a problem if the declared size is wrong."""
    offset, size = chunks[b"data"]
    available_size = file_size - offset
    is_last_chunk = offset == max(chunk.offset for chunk in chunks.values())
    if size > available_size:
        problem = f"The file is truncated: it has {available_size:,} of {size:,} bytes of samples."
        return _RiffChunk(offset, available_size), [problem]
    # An interrupted export leaves the size at zero, and the size field overflows at 4 GiB.
    if not size or (available_size - size) % 2**32 == 0:
        return _RiffChunk(offset, available_size), []
    if is_last_chunk and available_size > size + 1:
        return chunks[b"data"], [
            f"Skipped {available_size - size:,} bytes after the declared end of the data."
        ]
    return chunks[b"data"], []


def _parse_start_s(fields: Mapping[str, str]) -> float:
    try:
        start = datetime.fromisoformat(fields.get("Time", ""))
    except ValueError:
        start = datetime.min
    if not 1900 <= start.year <= 2200:
        raise make_field_error(fields, "Time", "a date and time from 1900 to 2200")
    return to_seconds(start)


def _open_recordings(file: LogFile, _: LogSettings) -> list[Recording]:
    chunks, format_chunk, fields = _read_header(file.path)
    labels = [fields.get(f"Channel-{number}") for number in range(1, _MAX_CHANNELS + 1)]
    if not set(_CHANNEL_LABELS[:3]) <= set(labels):
        raise EthotagError(
            "the WAV file does not name the channels Accel-X, Accel-Y and Accel-Z in its comment",
            "Give the .cwa file, or export it again with OmGUI",
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    has_gyro = set(_CHANNEL_LABELS) <= set(labels)
    columns = [labels.index(label) for label in _CHANNEL_LABELS[: 6 if has_gyro else 3]]
    encoding, channel_count, rate_hz, byte_rate, frame_size, bits = _FMT.unpack_from(
        format_chunk.ljust(_FMT.size, b"\0")
    )
    is_valid_format = (
        encoding in _INTEGER_ENCODINGS
        and (bits, frame_size, byte_rate) == (16, 2 * channel_count, 2 * channel_count * rate_hz)
        and max(columns) < channel_count <= _MAX_CHANNELS
        and 1 <= rate_hz <= MAX_RATE_HZ
    )
    if not is_valid_format or b"data" not in chunks:
        raise EthotagError(
            f"the header is corrupt or not 16-bit PCM ({channel_count} channels, {bits} bits, {rate_hz} Hz)",
            "Give the .cwa file, or export it again with OmGUI",
            code=ErrorCode.CORRUPT_DATA,
        )
    scales = tuple(
        parse_number_field(fields, f"Scale-{column + 1}", 1, 10_000) / _FULL_SCALE_COUNTS
        for column in columns
    )
    data, problems = _resolve_data_size(chunks, file.path.stat().st_size)
    return [
        OmguiWavRecording(
            path=file.path,
            format=FORMAT.name,
            signal=Signal(CHANNELS[: len(columns)], float(rate_hz), scales),
            dated=True,
            metadata=select_metadata(fields, _METADATA_KEYS),
            data=data,
            start_s=_parse_start_s(fields),
            channel_count=channel_count,
            columns=columns,
            has_flag_channel=channel_count - 1 not in columns and labels[channel_count - 1] in (None, "Aux"),
            initial_problems=problems,
        )
    ]


FORMAT = LogFormat(
    name="OmGUI WAV",
    detect=lambda file: file.head.startswith(b"RIFF") and file.head.startswith(b"WAVE", 8),
    open=_open_recordings,
    supports_gzip=False,
    has_samples=lambda file: _CHANNEL_LABELS[0] in _read_header(file.path)[2].values(),
)
