"""Simulated WitMotion sensors."""

import struct
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import ClassVar

from ethotag.edge.signals.resampling import RATE_TOLERANCE
from ethotag.firmware_sim.devices.device import PlaybackSource, SimulatedDevice, to_counts
from ethotag.host.devices import witmotion
from ethotag.host.devices.witmotion import Register
from ethotag.host.sensors.constants import WITMOTION_UNITS_PER_COUNT

_COMMAND = struct.Struct("<2sBH")  # Header, register and value.
_REGISTERS_PER_REPLY = 8
_RATE_HZ_BY_CODE = witmotion.RATE_HZ_BY_CODE | {1: 0.2}  # RRATE_02HZ in the manufacturer's SDK.


class SimulatedWitMotion(SimulatedDevice):
    advertised_name = "WT901BLE68"
    service_uuid, data_characteristic = witmotion.SERVICE_UUID, witmotion.NOTIFY_UUID
    characteristic_flags: ClassVar = {
        witmotion.NOTIFY_UUID: ["notify"],
        witmotion.WRITE_UUID: ["write-without-response"],
    }

    def __init__(self, source: PlaybackSource) -> None:
        super().__init__(source)
        min_rate_hz = (1 - RATE_TOLERANCE) * source.recording.signal.rate_hz
        sufficient_codes = (code for code, rate_hz in _RATE_HZ_BY_CODE.items() if rate_hz >= min_rate_hz)
        rate_code = min(sufficient_codes, default=max(_RATE_HZ_BY_CODE))
        self._registers: dict[int, int] = {Register.RATE: rate_code, Register.BATTERY: 396}
        self.rate_hz = _RATE_HZ_BY_CODE[rate_code]
        self._is_unlocked = False

    def handle_subscription(self, uuid: str) -> None:
        self.start()

    def encode_sample(self, values: Sequence[float]) -> bytes:
        return witmotion.SAMPLE_HEADER + struct.pack("<6h6x", *to_counts(values, WITMOTION_UNITS_PER_COUNT))

    def receive_bytes(self, data: bytes, characteristic: str) -> None:
        self.received_commands.append(data)
        if len(data) != _COMMAND.size or not data.startswith(witmotion.COMMAND_HEADER):
            return
        _, register, value = _COMMAND.unpack(data)
        if register == Register.READ:
            contents = (self._registers.get(value + offset, 0) for offset in range(_REGISTERS_PER_REPLY))
            self.send_bytes(witmotion.REPLY_HEADER + struct.pack("<9H", value, *contents))
        elif register == Register.UNLOCK:
            self._is_unlocked = value == witmotion.UNLOCK_KEY
        elif register == Register.RATE and self._is_unlocked and value in _RATE_HZ_BY_CODE:
            self._registers[register] = value
            self.rate_hz = _RATE_HZ_BY_CODE[value]


class SimulatedTimedWitMotion(SimulatedWitMotion):
    """The WT901SDCL, whose packets end with the date and time."""

    advertised_name = "WT901SDCL"
    _last_number_and_time: tuple[int, datetime] | None = None

    def encode_sample(self, values: Sequence[float]) -> bytes:
        if self._last_number_and_time:
            last_number, last_time = self._last_number_and_time
            time = last_time + timedelta(seconds=(self.sample_number - last_number) / self.rate_hz)
        else:
            time = max(datetime.now().replace(microsecond=0), datetime(2000, 1, 1))
        self._last_number_and_time = self.sample_number, time
        timestamp = witmotion.TIMESTAMP.pack(
            time.year - 2000,
            time.month,
            time.day,
            time.hour,
            time.minute,
            time.second,
            time.microsecond // 1000,
        )
        return super().encode_sample(values) + timestamp
