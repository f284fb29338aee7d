"""Writes synthetic ActiGraph, GENEActiv and OmGUI WAV logs from their published layouts.

Each writer takes an iterable of int16 ``[rows, channels]`` blocks, so a long log needs little memory.
"""

import struct
import zipfile
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ethotag.host.timebase.timestamps import to_seconds

Counts = NDArray[np.int16]
GENEACTIV_PAGE_SAMPLES = 300


def pack_12_bit(values: Counts) -> bytes:
    """Pack `values` as big-endian 12-bit two's complement, padded to a whole byte."""
    first, second = (np.append(values, [0] * (values.size % 2)).astype(np.int32) & 0xFFF).reshape(-1, 2).T
    packed = np.column_stack([first >> 4, first << 4 | second >> 8, second]).astype(np.uint8)
    return packed.tobytes()[: (3 * values.size + 1) // 2]


def encode_gt3x_record(record_type: int, time_s: int, payload: bytes) -> bytes:
    record = struct.pack("<BBIH", 0x1E, record_type, time_s, len(payload)) + payload
    return record + bytes([~int(np.bitwise_xor.reduce(np.frombuffer(record, np.uint8))) & 0xFF])


def encode_gt3x_activity(counts: Counts, time_s: int, packed: bool = False) -> bytes:
    """Encode one second of x, y, z `counts`."""
    if packed:
        return encode_gt3x_record(0, time_s, pack_12_bit(counts[:, [1, 0, 2]]))
    return encode_gt3x_record(26, time_s, counts.astype("<i2").tobytes())


def write_gt3x_archive(
    path: Path,
    records: Iterable[bytes],
    fields: Mapping[str, object],
    member_name: str = "log.bin",
    compression: int = zipfile.ZIP_STORED,
) -> None:
    with zipfile.ZipFile(path, "w", compression) as archive:
        with archive.open(member_name, "w") as member:
            member.writelines(records)
        archive.writestr("info.txt", "".join(f"{key}: {value}\r\n" for key, value in fields.items()))


def write_gt3x(
    path: Path, blocks: Iterable[Counts], start: datetime, rate_hz: int, packed: bool = False
) -> None:
    """Write `blocks` of whole seconds, at 256 counts per g and UTC-4."""
    seconds = (second for block in blocks for second in block.reshape(-1, rate_hz, 3))
    records = (
        encode_gt3x_activity(counts, time_s, packed)
        for time_s, counts in enumerate(seconds, int(to_seconds(start)))
    )
    write_gt3x_archive(
        path, records, {"Sample Rate": rate_hz, "Acceleration Scale": 256, "TimeZone": "-04:00:00"}
    )


def write_geneactiv(path: Path, blocks: Iterable[Counts], start: datetime, rate_hz: float) -> None:
    """Write `blocks` of whole pages, at 256 counts per g and UTC+1."""
    calibration = "".join(f"{axis} gain:25600\r\n{axis} offset:0\r\n" for axis in "xyz")
    header = f"Device Identity\r\nMeasurement Frequency:{rate_hz:.3g} Hz\r\nTime Zone:GMT +01:00\r\n"
    pages = (page for block in blocks for page in block.reshape(-1, GENEACTIV_PAGE_SAMPLES, 3))
    with path.open("w", newline="") as file:
        file.write(f"{header}{calibration}\r\n")
        for number, counts in enumerate(pages):
            time = start + timedelta(seconds=number * GENEACTIV_PAGE_SAMPLES / rate_hz)
            digits = pack_12_bit(np.column_stack([counts, np.zeros(len(counts), np.int16)])).hex().upper()
            file.write(
                f"Recorded Data\r\nDevice Unique Serial Code:000001\r\nSequence Number:{number}\r\n"
                f"Page Time:{time:%Y-%m-%d %H:%M:%S}:{time.microsecond // 1000:03}\r\nUnassigned:\r\n"
                "Temperature:21.5\r\nBattery voltage:4.1000\r\nDevice Status:Recording\r\n"
                f"Measurement Frequency:{rate_hz:.1f}\r\n{digits}\r\n"
            )


def _encode_riff_chunk(chunk_id: bytes, content: bytes) -> bytes:
    return struct.pack("<4sI", chunk_id, len(content)) + content + bytes(len(content) % 2)


def write_omgui_wav(
    path: Path, blocks: Iterable[Counts], start: datetime, rate_hz: int, gyro: bool = False
) -> None:
    """Write `blocks` of acceleration (8 g range), angular rate (2000 deg/s) if `gyro`, and a flag column."""
    ranges = {f"Accel-{axis}": 8 for axis in "XYZ"} | {f"Gyro-{axis}": 2000 for axis in "XYZ" if gyro}
    comment = f"Time: {start.isoformat(' ', 'milliseconds')}\n" + "".join(
        f"Channel-{number}: {label}\nScale-{number}: {full_scale}\n"
        for number, (label, full_scale) in enumerate(ranges.items(), 1)
    )
    frame_size = 2 * (len(ranges) + 1)
    layout = struct.pack("<HHIIHH", 1, len(ranges) + 1, rate_hz, rate_hz * frame_size, frame_size, 16)
    header = _encode_riff_chunk(b"fmt ", layout) + _encode_riff_chunk(
        b"LIST", b"INFO" + _encode_riff_chunk(b"ICMT", comment.encode())
    )
    with path.open("wb") as file:
        file.seek(len(header) + 20)
        size = sum(file.write(block.astype("<i2").tobytes()) for block in blocks)
        file.seek(0)
        file.write(struct.pack("<4sI4s", b"RIFF", len(header) + 12 + size, b"WAVE") + header)
        file.write(struct.pack("<4sI", b"data", size))
