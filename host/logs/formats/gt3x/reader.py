"""ActiGraph logs (.gt3x): a zip archive of info.txt and log.bin, or activity.bin in the older layout."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, Signal
from ethotag.host.logs.formats.gt3x import archive, records
from ethotag.host.logs.header_fields import (
    parse_fields,
    parse_number_field,
    parse_utc_offset,
    select_metadata,
)
from ethotag.host.logs.log_format import HEAD_BYTES, LogFile, LogFormat
from ethotag.host.logs.packets import PacketBatch, PacketRecording
from ethotag.host.logs.problem_log import ProblemLog
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.settings import LogSettings
from ethotag.host.parsing.xlsx import ZIP_MAGIC

_DATA_MEMBERS = ("log.bin", "activity.bin")
_FIRST_NAME_OFFSET = 30
_COUNTS_PER_G_BY_SERIAL_PREFIX = {"NEO": "341", "CLE": "341", "MRA": "341", "MOS": "256"}
_TICKS_PER_S, _UNIX_EPOCH_TICKS = 10**7, 621_355_968 * 10**9  # .NET ticks count from the year 1.
_METADATA_KEYS = {
    "device": "Device Type",
    "device_id": "Serial Number",
    "firmware": "Firmware",
    "subject": "Subject Name",
}


@dataclass(eq=False, kw_only=True)
class Gt3xRecording(PacketRecording):
    """A recording in a .gt3x file. Seconds with no record, as in idle sleep, are gaps."""

    member: archive.Member
    start_s: float | None
    """The time of the first sample of activity.bin, which has no timestamps. None for log.bin."""
    has_rotated_axes: bool

    def read_packets(self, problem_log: ProblemLog) -> Iterator[PacketBatch]:
        blocks = archive.read_blocks(self.path, self.member, problem_log)
        if self.start_s is not None:
            yield from self._decode_continuous_samples(blocks, self.start_s)
            return
        for record_block in records.scan_records(blocks, problem_log):
            batch = records.decode_activity(record_block, self.signal.rate_hz, problem_log)
            if batch:
                yield batch._replace(counts=batch.counts[:, [1, 0, 2]]) if self.has_rotated_axes else batch

    def _decode_continuous_samples(self, blocks: Iterator[bytes], start_s: float) -> Iterator[PacketBatch]:
        pending, first_row = b"", 0
        for block in chain(blocks, [b""]):
            data = pending + block
            size = len(data) - len(data) % records.PACKED_PAIR_BYTES if block else len(data)
            pending, sample_count = data[size:], 2 * size // records.PACKED_PAIR_BYTES
            if sample_count:
                counts = records.unpack_samples(np.frombuffer(data, np.uint8, size)[None], sample_count)
                starts_s = np.array([start_s + first_row / self.signal.rate_hz])
                yield PacketBatch(counts[:, 0].T, starts_s, np.array([sample_count]))
                first_row += sample_count


def _has_gt3x_signature(file: LogFile) -> bool:
    if not file.head.startswith(ZIP_MAGIC):
        return False
    if file.head.startswith(tuple(name.encode() for name in _DATA_MEMBERS), _FIRST_NAME_OFFSET):
        return True
    members = archive.find_members(file.path)
    return "info.txt" in members and any(name in members for name in _DATA_MEMBERS)


def _parse_start_s(fields: Mapping[str, str]) -> float:
    ticks = parse_number_field(fields, "Start Date", _UNIX_EPOCH_TICKS, 6.9e17)
    return round((ticks - _UNIX_EPOCH_TICKS) / _TICKS_PER_S, 3)  # A float has only 13 us resolution here.


def _open_recordings(file: LogFile, _: LogSettings) -> list[Recording]:
    members = archive.find_members(file.path)

    def read_head(name: str) -> bytes:
        return archive.read_first_block(file.path, members.get(name))[:HEAD_BYTES]

    member = next((members[name] for name in _DATA_MEMBERS if name in members), None)
    fields = records.parse_parameters(read_head("log.bin")) | parse_fields(read_head("info.txt"))
    if not member or not ("info.txt" in members or fields):
        raise EthotagError(
            "the .gt3x archive is truncated or corrupt: info.txt or log.bin is missing",
            "Copy the file again, or download it from the device again",
            code=ErrorCode.CORRUPT_DATA,
        )
    if re.search(rb'"isCalibrated"\s*:\s*false', read_head("calibration.json"), re.IGNORECASE):
        raise EthotagError(
            "the .gt3x file contains uncalibrated counts",
            "Export it as raw CSV with ActiGraph's software",
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    serial_prefix = fields.get("Serial Number", "")[:3]
    if serial_prefix in _COUNTS_PER_G_BY_SERIAL_PREFIX:
        fields.setdefault("Acceleration Scale", _COUNTS_PER_G_BY_SERIAL_PREFIX[serial_prefix])
    g_per_count = 1 / parse_number_field(fields, "Acceleration Scale", 16, 32_768)
    # This firmware rotated the axes about z. ActiGraph's correction is x, y = y, -x.
    has_rotated_axes = (serial_prefix, fields.get("Firmware")) == ("MOS", "1.6.0")
    scales = (g_per_count, -g_per_count if has_rotated_axes else g_per_count, g_per_count)
    return [
        Gt3xRecording(
            path=file.path,
            format=FORMAT.name,
            signal=Signal(ACCELERATION, parse_number_field(fields, "Sample Rate", 1, 10_000), scales),
            dated=True,
            zone=parse_utc_offset(fields.get("TimeZone", "")),
            metadata=select_metadata(fields, _METADATA_KEYS),
            member=member,
            start_s=_parse_start_s(fields) if member.name == "activity.bin" else None,
            has_rotated_axes=has_rotated_axes,
        )
    ]


FORMAT = LogFormat(
    name="ActiGraph .gt3x", detect=_has_gt3x_signature, open=_open_recordings, supports_gzip=False
)
