"""A simulated WAX9."""

import struct
from collections.abc import Sequence
from typing import ClassVar

from ethotag.firmware_sim.devices.device import PlaybackSource, SimulatedDevice, to_counts
from ethotag.host.devices import wax9

_MAX_RATE_HZ = 200  # In the default text data mode.


class SimulatedWax9(SimulatedDevice):
    """As in the firmware's Settings.c, STREAM and STOP both clamp the settings and save them."""

    advertised_name = "WAX9-0001"
    service_uuid, data_characteristic = wax9.SERVICE_UUID, wax9.MOTION_UUID
    characteristic_flags: ClassVar = {
        wax9.COMMAND_UUID: ["write"],
        wax9.MOTION_UUID: ["notify"],
        wax9.STATUS_UUID: ["notify"],
        **{uuid: ["read", "write"] for uuid in wax9.SETTING_UUIDS},
    }

    def __init__(self, source: PlaybackSource) -> None:
        super().__init__(source)
        rate_hz = min(max(round(source.recording.signal.rate_hz), 1), _MAX_RATE_HZ)
        self._settings = {wax9.RATE_UUID: rate_hz, wax9.RANGE_UUID: 8, wax9.GYRO_RANGE_UUID: 2000}
        self._apply_settings()

    def _apply_settings(self) -> None:
        self._settings[wax9.RATE_UUID] = min(self._settings[wax9.RATE_UUID], _MAX_RATE_HZ)
        self.saved_settings = dict(self._settings)
        rate_hz, range_g, range_dps = self._settings.values()
        self.rate_hz = rate_hz
        self._units_per_count = (range_g / 32768,) * 3 + (wax9.DPS_PER_COUNT.get(range_dps, 0.07),) * 3

    def encode_sample(self, values: Sequence[float]) -> bytes:
        return wax9.MOTION_PACKET.pack(self.sample_number & 0xFFFF, *to_counts(values, self._units_per_count))

    def send_status(self) -> None:
        self.on_output(wax9.STATUS_PACKET.pack(101_325, 215, 3950), wax9.STATUS_UUID)

    def read_characteristic(self, uuid: str) -> bytes:
        return struct.pack("<H", self._settings.get(uuid, 0))

    def receive_bytes(self, data: bytes, characteristic: str) -> None:
        if characteristic in self._settings:
            self._settings[characteristic] = int.from_bytes(data[:2], "little") or 1
        else:
            self.received_commands.append(data)
            self._apply_settings()
            self.sample_number = 0
            self.is_streaming = data == wax9.STREAM_COMMAND
