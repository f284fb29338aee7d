"""TSND151 framing: 0x9A, a code, parameters whose length depends on the code, and an XOR checksum."""

import re
import struct
from collections.abc import Iterator
from datetime import datetime
from enum import IntEnum
from functools import reduce
from operator import xor
from typing import NamedTuple

from ethotag.host.devices.driver import SampleCounts

START_BYTE = 0x9A
FRAME_OVERHEAD_BYTES = 3  # The start byte, the code and the checksum.
REPLY_FLAG = 0x80  # The reply to a query has the query's code with this bit set.
RANGES_G = (2, 4, 8, 16)
RANGES_DPS = (250, 500, 1000, 2000)


class Tsnd151Command(IntEnum):
    """The allow-list. It excludes erase (0x35), reset (0x3F) and calibrate (0x24, 0x27, 0x28)."""

    GET_DEVICE_INFO = 0x10
    SET_CLOCK = 0x11
    GET_CLOCK = 0x12
    START = 0x13
    GET_SCHEDULE = 0x14
    STOP = 0x15
    SET_SAMPLING = 0x16
    GET_SAMPLING = 0x17
    SET_MAGNETOMETER = 0x18
    GET_MAGNETOMETER = 0x19
    SET_PRESSURE = 0x1A
    GET_PRESSURE = 0x1B
    SET_BATTERY_REPORTS = 0x1C
    GET_BATTERY_REPORTS = 0x1D
    SET_PINS = 0x1E
    GET_PINS = 0x1F
    SET_I2C = 0x20
    GET_I2C = 0x21
    SET_ACCELERATION_RANGE = 0x22
    GET_ACCELERATION_RANGE = 0x23
    SET_GYRO_RANGE = 0x25
    GET_GYRO_RANGE = 0x26
    GET_RECORDING_COUNT = 0x36
    GET_RECORDING_SUMMARY = 0x37
    DOWNLOAD = 0x39
    GET_BATTERY = 0x3B
    GET_STATE = 0x3C
    ABORT_DOWNLOAD = 0x54
    SET_QUATERNIONS = 0x55
    GET_QUATERNIONS = 0x56
    SET_ADC = 0x59
    GET_ADC = 0x5A


MOTION_EVENT, BATTERY_EVENT, START_EVENT, END_EVENT, QUATERNION_EVENT = 0x80, 0x83, 0x88, 0x89, 0x8A
SAMPLE_EVENTS = (MOTION_EVENT, QUATERNION_EVENT)
ACK_REPLY, SCHEDULE_REPLY, DOWNLOAD_END_REPLY = 0x8F, 0x93, 0xB9
ACK_ACCEPTED = b"\0"
# Start time, record count, sampling period in ms, and the number of samples averaged for storage.
RECORDING_SUMMARY = struct.Struct("<8sIB4xB6x")
BATTERY_STATUS = struct.Struct("<HB")  # Centivolts and percent.
TICK_BYTES = 4  # Each event starts with the milliseconds since midnight.

_EVENT_BYTES = dict(zip(range(0x80, 0x8D), (22, 13, 9, 7, 9, 6, 13, 5, 1, 1, 30, 22, 12), strict=True))
_SETTING_BYTES = {0x97: 3, 0x99: 3, 0x9B: 3, 0x9D: 2, 0x9F: 5, 0xA1: 3, 0xA3: 1, 0xA6: 1, 0xD6: 3, 0xDA: 7}
_REPLY_BYTES = {0x8F: 1, 0x90: 30, 0x92: 8, 0x93: 13, 0xB6: 1, 0xB7: 24, 0xB9: 1, 0xBB: 3, 0xBC: 1}
_PARAMETER_BYTES = _EVENT_BYTES | _SETTING_BYTES | _REPLY_BYTES
_START_OF_FRAME = re.compile(b"\x9a[" + re.escape(bytes(_PARAMETER_BYTES)) + b"]")
_SIX_INT24 = struct.Struct("<" + "Hb" * 6)  # Each as its low 16 bits and its signed high byte.
_CLOCK = struct.Struct("<6BH")
# 25% above the widest ranges. The 8-bit checksum alone would accept one false frame in 256.
_MAX_ACCELERATION_COUNTS, _MAX_GYRO_COUNTS = 200_000, 250_000
_MAX_CONSECUTIVE_TICK_STEP_MS = 1000


class Tsnd151Frame(NamedTuple):
    code: int
    parameters: bytes
    counts: SampleCounts | None
    """None unless this is an undamaged sample."""


def encode_frame(code: int, parameters: bytes = b"\0") -> bytes:
    body = bytes((START_BYTE, code)) + parameters
    return body + bytes((reduce(xor, body),))


def pack_clock(time: datetime) -> bytes:
    return _CLOCK.pack(
        time.year - 2000, time.month, time.day, time.hour, time.minute, time.second, time.microsecond // 1000
    )


def unpack_clock(parameters: bytes) -> datetime | None:
    """Return the time at the start of `parameters`, or None if it is not a valid date."""
    year, month, day, hour, minute, second, ms = _CLOCK.unpack_from(parameters)
    try:
        return datetime(2000 + year, month, day, hour, minute, second, ms * 1000)
    except ValueError:
        return None


def unpack_tick_ms(parameters: bytes) -> int:
    return int.from_bytes(parameters[:TICK_BYTES], "little")


def _unpack_counts(parameters: bytes) -> SampleCounts | None:
    """Return the six counts at the end of a sample, or None if one is out of range."""
    ax, ax_high, ay, ay_high, az, az_high, gx, gx_high, gy, gy_high, gz, gz_high = _SIX_INT24.unpack(
        parameters[-_SIX_INT24.size :]
    )
    acceleration = (ax | ax_high << 16, ay | ay_high << 16, az | az_high << 16)
    gyro = (gx | gx_high << 16, gy | gy_high << 16, gz | gz_high << 16)
    if max(map(abs, acceleration)) > _MAX_ACCELERATION_COUNTS or max(map(abs, gyro)) > _MAX_GYRO_COUNTS:
        return None
    return acceleration + gyro


class FrameDecoder:
    """Finds frames in a byte stream without escaping, so that a false frame never hides a valid sample."""

    def __init__(self) -> None:
        self._buffer = b""
        # Before this offset, which is the end of the last frame, only sample frames are recognised.
        self._frame_end = 0
        # The end of the last sample, if its tick was consecutive. If a start byte follows, search from there.
        self._trusted_sample_end = 0
        self._last_tick_ms = 0

    def decode_frames(self, data: bytes, is_final: bool = False) -> Iterator[Tsnd151Frame]:
        """Yield the frames that `data` completes. With `is_final`, do not wait for an incomplete frame."""
        data, offset = self._buffer + data, 0
        while offset < len(data):
            if offset < self._trusted_sample_end:
                if self._trusted_sample_end == len(data):
                    break
                if data[self._trusted_sample_end] == START_BYTE:
                    offset = self._trusted_sample_end
                self._trusted_sample_end = 0
            match = _START_OF_FRAME.search(data, offset)
            if match is None:
                offset = max(offset, len(data) - 1)  # The last byte may be a start byte.
                break
            start = match.start()
            code = data[start + 1]
            end = start + _PARAMETER_BYTES[code] + FRAME_OVERHEAD_BYTES
            is_sample, is_nested = code in SAMPLE_EVENTS, start < self._frame_end
            if end > len(data) and not is_final and (is_sample or not is_nested):
                offset = start
                break
            offset = start + 1
            parameters = data[start + 2 : end - 1]
            is_checksum_valid = end <= len(data) and reduce(xor, data[start:end]) == 0
            counts = _unpack_counts(parameters) if is_sample and is_checksum_valid else None
            if counts:
                tick_ms = unpack_tick_ms(parameters)
                is_consecutive = 0 <= tick_ms - self._last_tick_ms <= _MAX_CONSECUTIVE_TICK_STEP_MS
                self._last_tick_ms, self._frame_end = tick_ms, end
                self._trusted_sample_end = end if is_consecutive else 0
                yield Tsnd151Frame(code, parameters, counts)
            elif not is_nested and (is_sample or is_checksum_valid):
                self._frame_end = end if is_checksum_valid else 0
                yield Tsnd151Frame(code, parameters, None)
        self._buffer = data[offset:]
        self._frame_end -= offset
        self._trusted_sample_end -= offset
