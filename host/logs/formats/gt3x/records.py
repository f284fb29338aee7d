"""The records of log.bin. The specification is https://github.com/actigraph/GT3X-File-Format."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Ints
from ethotag.host.logs.packets import PacketBatch
from ethotag.host.logs.problem_log import ProblemLog
from ethotag.host.parsing.names import format_count

# Separator, type, time and payload size. The payload and a one-byte checksum follow.
_HEADER = struct.Struct("<BBIH")
_SEPARATOR = 0x1E
_MAX_RECORD_BYTES = _HEADER.size + 0xFFFF + 1
_MAX_UNDELIMITED_BYTES = _HEADER.size + 6 * 256 + 1  # One second at the highest rate.
_DELIMITERS = (b"\x1e", b"\0", b"")  # The next record, padding, or the end of the file.
_MAX_RESYNC_STEP_S = 86_400
_PACKED_ACTIVITY, _PARAMETERS, _INT16_ACTIVITY = 0, 21, 26
_SAMPLE_BITS = {_PACKED_ACTIVITY: 36, _INT16_ACTIVITY: 48}
_SCALE_KEY, _RATE_KEY = (0, 55), (1, 10)
PACKED_PAIR_BYTES = 9


class RecordBlock(NamedTuple):
    """The valid records in `data`."""

    data: bytes
    types: Ints
    times_s: Ints
    payload_offsets: Ints
    payload_sizes: Ints


class _RecordScanner:
    """Finds valid records in consecutive blocks, and resynchronises after corrupt bytes."""

    def __init__(self, problem_log: ProblemLog) -> None:
        self._problem_log = problem_log
        self._data = self._prefix_xor = b""
        self._data_offset = 0  # The offset of `_data` in log.bin.
        self._corrupt_offset: int | None = None
        self._last_time_s = 0

    def _find_record_end(self, offset: int) -> int:
        """Return the end of the record at `offset`, or 0 if it is incomplete or its checksum is wrong."""
        if offset + _HEADER.size >= len(self._data) or self._data[offset] != _SEPARATOR:
            return 0
        end = offset + _HEADER.size + self._data[offset + 6] + 256 * self._data[offset + 7] + 1
        if end > len(self._data) or self._prefix_xor[offset] ^ self._prefix_xor[end] != 0xFF:
            return 0
        # A corrupt size passes the checksum once in 256 times, and would hide the records that it spans.
        is_delimited = end - offset <= _MAX_UNDELIMITED_BYTES or self._data[end : end + 1] in _DELIMITERS
        return end if is_delimited else 0

    def _is_resync_point(self, offset: int) -> bool:
        """One in 256 false records has a valid checksum, so its time or the next record must confirm it."""
        end = self._find_record_end(offset)
        return bool(end) and (
            abs(_HEADER.unpack_from(self._data, offset)[2] - self._last_time_s) <= _MAX_RESYNC_STEP_S
            or bool(self._find_record_end(end))
        )

    def _skip_invalid_bytes(self, start: int, stop: int) -> int:
        """Return the offset of the first record after `start`, or `stop` if there is none before it."""
        offset = self._data.find(_SEPARATOR, start, stop)
        while offset >= 0 and not self._is_resync_point(offset):
            offset = self._data.find(_SEPARATOR, offset + 1, stop)
        end = stop if offset < 0 else offset
        is_padding = self._data.count(0, start, end) == end - start
        if self._corrupt_offset is None and not is_padding:
            self._corrupt_offset = self._data_offset + start
        if offset >= 0:
            self.report_corrupt_bytes(end)
        return end

    def report_corrupt_bytes(self, end: int) -> None:
        if self._corrupt_offset is not None:
            size = format_count(self._data_offset + end - self._corrupt_offset, "byte")
            message = f"Skipped {size} of corrupt records at offset {self._corrupt_offset:,} of log.bin."
            self._problem_log.add_problem("corrupt ranges", message)
            self._corrupt_offset = None

    def scan_block(self, block: bytes, is_last: bool) -> RecordBlock:
        data = self._data = self._data + block
        # A record's bytes XOR to 0xFF. With a running XOR, each candidate is checked in constant time.
        running_xor = np.zeros(len(data) + 1, np.uint8)
        np.bitwise_xor.accumulate(np.frombuffer(data, np.uint8), out=running_xor[1:])
        self._prefix_xor = running_xor.tobytes()
        stop = len(data) if is_last else len(data) - 2 * _MAX_RECORD_BYTES
        offsets: list[int] = []
        offset = 0 if self._corrupt_offset is None or stop <= 0 else self._skip_invalid_bytes(0, stop)
        while offset < stop:
            end = self._find_record_end(offset)
            if end:
                offsets.append(offset)
                self._last_time_s = _HEADER.unpack_from(data, offset)[2]
                offset = end
            else:
                offset = self._skip_invalid_bytes(offset, stop)
        self._data, self._data_offset = data[offset:], self._data_offset + offset
        starts = np.array(offsets, np.int64)
        headers = np.frombuffer(data, np.uint8)[starts[:, None] + np.arange(_HEADER.size)]
        fields = headers.view("u1,u1,<u4,<u2")[:, 0]
        types, times_s, sizes = (fields[name].astype(np.int64) for name in ("f1", "f2", "f3"))
        return RecordBlock(data, types, times_s, starts + _HEADER.size, sizes)


def scan_records(blocks: Iterable[bytes], problem_log: ProblemLog) -> Iterator[RecordBlock]:
    scanner = _RecordScanner(problem_log)
    for block, next_block in pairwise(chain(blocks, [b""])):
        yield scanner.scan_block(block, is_last=not next_block)
    scanner.report_corrupt_bytes(0)


def parse_parameters(head: bytes) -> dict[str, str]:
    """Return the scale and rate from the parameters record in `head`, under their info.txt keys."""
    records = _RecordScanner(ProblemLog()).scan_block(head, is_last=True)
    fields = {}
    for index in np.flatnonzero(records.types == _PARAMETERS)[:1]:
        payload = head[records.payload_offsets[index] :][: records.payload_sizes[index] // 8 * 8]
        for address_space, identifier, value in struct.iter_unpack("<HHi", payload):
            if (address_space, identifier) == _RATE_KEY:
                fields["Sample Rate"] = str(value)
            elif (address_space, identifier) == _SCALE_KEY:
                # The top byte is a signed exponent, and the others are a fraction of 2**23.
                fields["Acceleration Scale"] = str((value & 0xFFFFFF) * 2.0 ** ((value >> 24) - 23))
    return fields


def unpack_samples(payloads: NDArray[np.uint8], sample_count: int) -> NDArray[np.int16]:
    """Decode rows of big-endian 12-bit y, x, z values to ``[3, rows, sample_count]`` in x, y, z order."""
    pair_count = (sample_count + 1) // 2
    padded = np.zeros((len(payloads), pair_count * PACKED_PAIR_BYTES), np.uint8)
    size = min(payloads.shape[1], padded.shape[1])
    padded[:, :size] = payloads[:, :size]
    counts = np.empty((3, len(payloads), pair_count, 2), np.int16)
    for index, axis in enumerate((1, 0, 2) * 2):
        byte_offset, nibble_offset = divmod(3 * index, 2)
        words = np.ndarray(
            (len(payloads), pair_count), ">i2", padded, byte_offset, (padded.shape[1], PACKED_PAIR_BYTES)
        ).astype(np.int16)
        counts[axis, :, :, index // 3] = (words << 4 if nibble_offset else words) >> 4
    return counts.reshape(3, len(payloads), -1)[:, :, :sample_count]


def decode_activity(records: RecordBlock, rate_hz: float, problem_log: ProblemLog) -> PacketBatch | None:
    """Decode the activity records. One with a 1-byte payload marks a USB connection and has no sample."""
    sample_counts = np.zeros(len(records.types), np.int64)
    for record_type, sample_bits in _SAMPLE_BITS.items():
        is_type = records.types == record_type
        sample_counts[is_type] = records.payload_sizes[is_type] * 8 // sample_bits
    for index in np.flatnonzero(sample_counts > rate_hz).tolist():
        message = f"Skipped a record with {sample_counts[index]:,} samples, expected {rate_hz:g}."
        problem_log.add_problem("oversized records", message)
    indices = np.flatnonzero((sample_counts > 0) & (sample_counts <= rate_hz))
    if not len(indices):
        return None
    layouts = records.types[indices] << 16 | records.payload_sizes[indices]
    data, parts = np.frombuffer(records.data, np.uint8), []
    for run in np.split(indices, np.flatnonzero(np.diff(layouts)) + 1):
        size, sample_count = int(records.payload_sizes[run[0]]), int(sample_counts[run[0]])
        payloads = np.lib.stride_tricks.sliding_window_view(data, size)[records.payload_offsets[run]]
        if records.types[run[0]] == _PACKED_ACTIVITY:
            parts.append(unpack_samples(payloads, sample_count).reshape(3, -1))
        else:
            parts.append(payloads[:, : 6 * sample_count].view("<i2").reshape(-1, 3).T.copy())
    counts = np.concatenate(parts, axis=1).T
    return PacketBatch(counts, records.times_s[indices].astype(np.float64), sample_counts[indices])
