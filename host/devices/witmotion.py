"""WitMotion WT901BLE, WT9011DCL and WT901SDCL. Packets have no checksum; only 28-byte ones have a time."""

import math
import re
import struct
from contextlib import suppress
from datetime import datetime
from enum import IntEnum

from ethotag.edge.errors import ErrorCode
from ethotag.host.devices.address import Address
from ethotag.host.devices.driver import CommandSequence, Driver, Gatt, Listen, Send, Stamp
from ethotag.host.sensors.constants import WITMOTION_UNITS_PER_COUNT
from ethotag.host.timebase.timestamps import to_seconds

SERVICE_UUID, NOTIFY_UUID, WRITE_UUID = (
    f"0000{short_uuid}-0000-1000-8000-00805f9a34fb" for short_uuid in ("ffe5", "ffe4", "ffe9")
)
SAMPLE_HEADER, REPLY_HEADER, COMMAND_HEADER = b"\x55\x61", b"\x55\x71", b"\xff\xaa"
UNLOCK_KEY = 0xB588
RATE_HZ_BY_CODE = {1: 0.1, 2: 0.5, 3: 1.0, 4: 2.0, 5: 5.0, 6: 10.0, 7: 20.0, 8: 50.0, 9: 100.0, 11: 200.0}
# Code 1 is 0.1 Hz in the manufacturer's BLE manual and 0.2 Hz in its wired SDK, so that rate is measured.
_AMBIGUOUS_RATE_CODE = 1
TIMESTAMP = struct.Struct("<6BH")
_CODE_BY_RATE_HZ = {rate_hz: code for code, rate_hz in RATE_HZ_BY_CODE.items()} | {0.2: _AMBIGUOUS_RATE_CODE}
_UNTIMED_PACKET_BYTES, _TIMED_PACKET_BYTES = 20, 28
_HEADER_BYTES = 2
_DISPLACEMENT_OUTPUT_MODES = (1, 3)
_COUNTS = struct.Struct("<6h")
_ANY_HEADER = re.compile(b"\x55[\x61\x71]")


class Register(IntEnum):
    RATE = 0x03
    READ = 0x27
    BATTERY = 0x64
    UNLOCK = 0x69
    OUTPUT_MODE = 0x96


class WitMotionDriver(Driver):
    options = ("rate",)
    gatt = Gatt(SERVICE_UUID, (NOTIFY_UUID,), WRITE_UUID)
    name_pattern = "^WT9"
    units_per_count = WITMOTION_UNITS_PER_COUNT
    min_rate_hz = min(_CODE_BY_RATE_HZ)

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._requested_rate_hz = address.get_number("rate", sorted(_CODE_BY_RATE_HZ))
        self._rate_code: int | None = None
        self._original_rate_code: int | None = None
        self._sample_packet_bytes = 0  # Unknown until the first sample.

    def reset(self) -> None:
        super().reset()
        self._is_synchronized = False

    def feed(self, data: bytes, characteristic: str = "") -> None:
        """Without a checksum, a packet is valid only if a header or the end of the data directly follows."""
        data, offset = self._buffer + data, 0
        while header := _ANY_HEADER.search(data, offset):
            self._is_synchronized &= header.start() == offset
            offset = header.start()
            is_sample = header.group() == SAMPLE_HEADER
            if is_sample:
                packet_bytes = self._sample_packet_bytes or _detect_packet_bytes(data[offset:])
            else:
                packet_bytes = _UNTIMED_PACKET_BYTES
            end = offset + packet_bytes
            if end > len(data) or (end == len(data) and is_sample and not self._is_synchronized):
                break
            next_header = data[end : end + _HEADER_BYTES]
            is_delimited = SAMPLE_HEADER.startswith(next_header) or next_header == REPLY_HEADER
            self._is_synchronized = packet_bytes > 0 and is_delimited
            if self._is_synchronized:
                self._decode_packet(data[offset:end])
                offset = end
            else:
                self.damaged_frames += 1
                offset += _HEADER_BYTES
        else:
            # Keep the last byte, which may be the first half of a header.
            self._is_synchronized &= offset >= len(data) - 1
            offset = max(offset, len(data) - 1)
        self._buffer = data[offset:]

    def _decode_packet(self, packet: bytes) -> None:
        if packet.startswith(REPLY_HEADER):
            register, value = struct.unpack_from("<HH", packet, _HEADER_BYTES)
            self.replies[register] = value
            if register == Register.BATTERY:
                self.device_info["battery_v"] = value / 100
            return
        self._sample_packet_bytes = len(packet)
        time_ms = 0
        if len(packet) == _TIMED_PACKET_BYTES:
            self.stamp = Stamp.TIME_OF_DAY_MS
            year, month, day, hour, minute, second, ms = TIMESTAMP.unpack_from(packet, _UNTIMED_PACKET_BYTES)
            time_ms = ((hour * 60 + minute) * 60 + second) * 1000 + ms
            with suppress(ValueError):  # A clock that was never set has no valid date, so the host's is used.
                self.date_hint_s = to_seconds(datetime(2000 + year, month, day, hour, minute, second))
        self.samples.append((time_ms, _COUNTS.unpack_from(packet, _HEADER_BYTES)))

    def allows(self, send: Send) -> bool:
        # Never register 0, which saves or resets the settings, or register 1, which recalibrates.
        return send.data[_HEADER_BYTES] in (Register.READ, Register.UNLOCK, Register.RATE)

    def identify(self) -> CommandSequence[None]:
        rate_code = self._rate_code = yield _make_read_request(Register.RATE)
        self.rate_hz = None if rate_code == _AMBIGUOUS_RATE_CODE else RATE_HZ_BY_CODE.get(rate_code)
        self.device_info["sensor_rate_hz"] = self.rate_hz
        yield _make_read_request(Register.BATTERY)

    def start(self) -> CommandSequence[None]:
        """Only set the rate: the sensor sends samples whenever it is connected."""
        yield from self.identify()
        output_mode = yield _make_read_request(Register.OUTPUT_MODE)
        if output_mode in _DISPLACEMENT_OUTPUT_MODES:
            raise self.address.make_error(
                ErrorCode.INCOMPATIBLE_SIGNAL,
                "the sensor is configured to send displacement",
                "Select acceleration output in the manufacturer's app",
            )
        current_rate_hz = RATE_HZ_BY_CODE.get(self._rate_code or 0, math.inf)
        rate_hz = self.choose_rate_hz(self._requested_rate_hz, current_rate_hz, RATE_HZ_BY_CODE.values())
        if rate_hz != current_rate_hz:
            if not self.started:
                self.started, self._original_rate_code = True, self._rate_code
            yield from _write_rate_code(_CODE_BY_RATE_HZ[rate_hz])
            yield from self.identify()
            self.samples.clear()

    def stop(self) -> CommandSequence[None]:
        if self._original_rate_code is not None:
            yield from _write_rate_code(self._original_rate_code)

    def poll(self) -> CommandSequence[None]:
        yield Send(_encode_command(Register.READ, Register.BATTERY))


def _write_rate_code(rate_code: int) -> CommandSequence[None]:
    """The setting is not saved, so a power cycle also restores the sensor's previous rate."""
    yield Send(_encode_command(Register.UNLOCK, UNLOCK_KEY))
    yield Listen(0.1)
    yield Send(_encode_command(Register.RATE, rate_code))
    yield Listen(0.1)


def _detect_packet_bytes(data: bytes) -> int:
    """Return the sample packet size from the offset of the next header, or 0 if neither size fits."""
    for packet_bytes in (_UNTIMED_PACKET_BYTES, _TIMED_PACKET_BYTES):
        if len(data) < packet_bytes + _HEADER_BYTES:
            return packet_bytes + _HEADER_BYTES  # Exceeds len(data), so the caller waits for more.
        if _ANY_HEADER.match(data, packet_bytes):
            return packet_bytes
    return 0


def _encode_command(register: Register, value: int) -> bytes:
    return COMMAND_HEADER + struct.pack("<BH", register, value)


def _make_read_request(register: Register) -> Send:
    return Send(_encode_command(Register.READ, register), register, attempts=1, optional=True)
