"""GENEActiv logs (.bin): a text header, then pages of a timestamp and 300 samples in hexadecimal."""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import mode

import numpy as np

from ethotag.edge.signals.samples import ACCELERATION, Signal
from ethotag.host.jobs.progress import start_task
from ethotag.host.logs import packets
from ethotag.host.logs.header_fields import (
    parse_fields,
    parse_number_field,
    parse_utc_offset,
    select_metadata,
)
from ethotag.host.logs.log_format import LogFile, LogFormat
from ethotag.host.logs.packets import PacketBatch, PacketRecording
from ethotag.host.logs.problem_log import ProblemLog
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.settings import LogSettings
from ethotag.host.parsing.encoding import open_bytes
from ethotag.host.timebase.timestamps import to_seconds

_PAGE_SAMPLES = 300
_SAMPLE_BYTES = 6  # x, y and z as big-endian 12-bit values, then 12 bits of light level and button.
_PAGE_DIGITS = 2 * _SAMPLE_BYTES * _PAGE_SAMPLES
_MAX_PAGE_HEADER_BYTES = 1000
_PAGE_MARKER = b"Page Time:"
_RATE_KEY = "Measurement Frequency"
_PAGE_HEADER = re.compile(
    rb"Page Time: *((?:19|2[01])\d\d-\d\d-\d\d \d\d:\d\d:\d\d)[:.](\d{3})\s.{0,400}?\nMeasurement Frequency:"
    rb"[^\n]{0,40}\n",
    re.DOTALL,
)
_JITTER_FRACTION = 0.05  # of a page's duration
_METADATA_KEYS = {
    "device": "Device Type",
    "device_id": "Device Unique Serial Code",
    "firmware": "Device Firmware Version",
    "subject": "Subject Code",
}


def _read_page_blocks(path: Path) -> Iterator[tuple[bytes, int, bool]]:
    """Yield blocks that end between pages, each with its file offset and whether it is the last."""
    with (
        open_bytes(path) as (content, raw_file),
        start_task(f"Reading {path.name}", path.stat().st_size) as advance,
    ):
        pending, offset, reported_bytes = b"", 0, 0
        while block := content.read(2 * packets.BLOCK_BYTES):
            data = pending + block
            tail_start = max(len(data) - 2 * _PAGE_DIGITS, 0)
            end = max(data.rfind(_PAGE_MARKER, tail_start), tail_start)
            yield data[:end], offset, False
            pending, offset = data[end:], offset + end
            advance(raw_file.tell() - reported_bytes)
            reported_bytes = raw_file.tell()
        yield pending, offset, True


def _parse_page(data: bytes, offset: int, is_last_block: bool) -> tuple[float, bytes, int] | None:
    """Return the start time, payload and end offset of the page at `offset`, or None if it is corrupt."""
    header = _PAGE_HEADER.match(data, offset)
    if not header:
        return None
    end = header.end() + _PAGE_DIGITS
    digits = data[header.end() : end]
    if end > len(data) and is_last_block:
        digits = digits.rstrip()
        digits = digits[: len(digits) - len(digits) % (2 * _SAMPLE_BYTES)]
    elif end > len(data) or data[end : end + 1].isalnum():
        return None
    try:
        start_s = to_seconds(datetime.fromisoformat(header[1].decode())) + int(header[2]) / 1000
        return (start_s, binascii.unhexlify(digits), end) if digits else None
    except ValueError:
        return None


@dataclass(eq=False, kw_only=True)
class GeneactivRecording(PacketRecording):
    """A recording in a GENEActiv .bin file. Its counts are ``100 * raw - offset``, so g is count / gain."""

    offsets: tuple[int, ...]
    data_offset: int
    """The file offset of the first page."""
    declared_page_count: int

    def read_packets(self, problem_log: ProblemLog) -> Iterator[PacketBatch]:
        def report_skipped_bytes(start: int, end: int) -> None:
            if end - start > _MAX_PAGE_HEADER_BYTES:
                message = f"Skipped {end - start:,} bytes of corrupt pages at offset {start:,}."
                problem_log.add_problem("corrupt ranges", message)

        previous_end, file_size, sample_count = self.data_offset, 0, 0
        for data, block_offset, is_last_block in _read_page_blocks(self.path):
            starts_s, payloads = [], []
            offset = data.find(_PAGE_MARKER)
            while offset >= 0:
                page = _parse_page(data, offset, is_last_block)
                if page:
                    report_skipped_bytes(previous_end, block_offset + offset)
                    start_s, payload, offset = page
                    starts_s.append(start_s)
                    payloads.append(payload)
                    previous_end = block_offset + offset
                offset = data.find(_PAGE_MARKER, offset + 1)
            file_size = block_offset + len(data)
            if payloads:
                batch = self._decode_pages(starts_s, payloads)
                sample_count += len(batch.counts)
                yield batch
        report_skipped_bytes(previous_end, file_size)
        if sample_count < self.declared_page_count * _PAGE_SAMPLES:
            problem_log.add_problem(
                "truncations",
                f"The file is truncated or corrupt: it has {sample_count:,} valid samples, "
                f"and its header declares {self.declared_page_count * _PAGE_SAMPLES:,}.",
            )

    def _decode_pages(self, starts_s: list[float], payloads: list[bytes]) -> PacketBatch:
        data = b"".join(payloads)
        counts = np.empty((3, len(data) // _SAMPLE_BYTES), np.int32)
        for axis, offset in enumerate(self.offsets):
            byte_offset, nibble_offset = divmod(3 * axis, 2)
            words = np.ndarray(counts.shape[1], ">i2", data, byte_offset, (_SAMPLE_BYTES,)).astype(np.int16)
            counts[axis] = (words << 4 if nibble_offset else words) >> 4
            counts[axis] *= 100
            counts[axis] -= offset
        sample_counts = np.array(list(map(len, payloads))) // _SAMPLE_BYTES
        return PacketBatch(counts.T, np.array(starts_s), sample_counts)


def _has_geneactiv_signature(file: LogFile) -> bool:
    return b"Device Identity" in file.head[:20] or bool(_PAGE_HEADER.search(file.head))


def _open_recordings(file: LogFile, _: LogSettings) -> list[Recording]:
    header = file.head.partition(_PAGE_MARKER)[0]
    fields = parse_fields(header)
    # The header and every page state the rate, so a majority vote tolerates a corrupt one.
    rates = re.findall(rb"Measurement Frequency: *(\d+(?:[.,]\d+)?)", file.head)
    if rates:
        fields[_RATE_KEY] = mode(rates).decode()
    rate_hz = parse_number_field(fields, _RATE_KEY, 1, 10_000)
    scales = tuple(1 / parse_number_field(fields, f"{axis} gain", 5000, 100_000) for axis in "xyz")
    page_count = re.fullmatch(r"[0-9]{1,9}", fields.get("Number of Pages", ""))
    return [
        GeneactivRecording(
            path=file.path,
            format=FORMAT.name,
            signal=Signal(ACCELERATION, rate_hz, scales),
            dated=True,
            zone=parse_utc_offset(fields.get("Time Zone", "")),
            metadata=select_metadata(fields, _METADATA_KEYS),
            jitter_s=_JITTER_FRACTION * _PAGE_SAMPLES / rate_hz,
            offsets=tuple(round(parse_number_field(fields, f"{axis} offset", -1e5, 1e5)) for axis in "xyz"),
            data_offset=len(file.head.partition(b"Recorded Data")[0][: len(header)]),
            declared_page_count=int(page_count[0]) if page_count else 0,
        )
    ]


FORMAT = LogFormat(name="GENEActiv .bin", detect=_has_geneactiv_signature, open=_open_recordings)
