"""Axivity WAX9 over BLE: each notification holds one sample and its sequence number."""

import struct

from ethotag.edge.errors import ErrorCode
from ethotag.host.devices.address import Address
from ethotag.host.devices.driver import CommandSequence, Driver, Gatt, Listen, Read, Send, Stamp
from ethotag.host.jobs.diagnostics import emit_warning

SERVICE_UUID, COMMAND_UUID, MOTION_UUID, STATUS_UUID, RATE_UUID, RANGE_UUID, GYRO_RANGE_UUID = (
    f"{prefix:08x}-0008-a8ba-e311-f48c90364d99" for prefix in (0x0, 0x1, 0x2, 0x4, 0xA, 0xD, 0x10)
)
SETTING_UUIDS = (RATE_UUID, RANGE_UUID, GYRO_RANGE_UUID)
STREAM_COMMAND, STOP_COMMAND = b"\1\0", b"\5\0"
MOTION_PACKET = struct.Struct("<H6h6x")  # Sequence number, six counts, and the magnetometer (skipped).
STATUS_PACKET = struct.Struct("<IhH")  # Pressure, temperature, and battery millivolts.
DPS_PER_COUNT = {250: 0.00875, 500: 0.0175, 2000: 0.07}  # By gyro range. These are not range / 32768.
_RANGES_G = (2, 4, 8)
_RATES_HZ = range(1, 401)


class Wax9Driver(Driver):
    options = ("rate", "range", "gyro_range")
    gatt = Gatt(SERVICE_UUID, (MOTION_UUID, STATUS_UUID), COMMAND_UUID)
    name_pattern = "^WAX9"
    stamp = Stamp.COUNTER

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._requested_rate_hz = address.get_number("rate", bounds=(_RATES_HZ[0], _RATES_HZ[-1]))
        self._requested_ranges = {
            RANGE_UUID: address.get_number("range", _RANGES_G),
            GYRO_RANGE_UUID: address.get_number("gyro_range", DPS_PER_COUNT),
        }
        self._original_settings: dict[str, int] = {}

    def feed(self, data: bytes, characteristic: str = "") -> None:
        if characteristic == STATUS_UUID:
            if len(data) == STATUS_PACKET.size:
                _pressure, _temperature, battery_mv = STATUS_PACKET.unpack(data)
                self.device_info["battery_v"] = battery_mv / 1000
        elif len(data) == MOTION_PACKET.size:
            sequence_number, *counts = MOTION_PACKET.unpack(data)
            self.samples.append((sequence_number, tuple(counts)))
        else:
            self.damaged_frames += 1

    def allows(self, send: Send) -> bool:
        if send.characteristic:
            return send.characteristic in SETTING_UUIDS
        return send.data in (STREAM_COMMAND, STOP_COMMAND)

    def identify(self) -> CommandSequence[None]:
        yield from self._read_settings()

    def _read_settings(self) -> CommandSequence[dict[str, int]]:
        """Read the rate and ranges, derive the scales, and return the settings by UUID."""
        settings = {}
        for uuid in SETTING_UUIDS:
            value = yield Read(uuid)
            settings[uuid] = int.from_bytes(value, "little")
        rate_hz, range_g, range_dps = settings.values()
        if not rate_hz or range_g not in _RANGES_G or range_dps not in DPS_PER_COUNT:
            raise self.address.make_error(
                ErrorCode.PROTOCOL_ERROR,
                f"the device reports {rate_hz} Hz, {range_g} g and {range_dps} deg/s, "
                "which a WAX9 does not support",
                "Check the kind, or restore the device's default settings",
            )
        self.rate_hz = float(rate_hz)
        self.units_per_count = (range_g / 32768,) * 3 + (DPS_PER_COUNT[range_dps],) * 3
        self.device_info |= {
            "model": "WAX9",
            "sensor_rate_hz": rate_hz,
            "range_g": range_g,
            "gyro_range_dps": range_dps,
        }
        return settings

    def start(self) -> CommandSequence[None]:
        settings = yield from self._read_settings()
        yield Listen(0.2 + 1 / settings[RATE_UUID])
        yield Read(RATE_UUID)  # Notifications that a slow link delays arrive before this reply.
        if self.samples:
            return  # Join the running measurement.
        rate_hz = round(self.choose_rate_hz(self._requested_rate_hz, settings[RATE_UUID], _RATES_HZ))
        self.started = True
        for uuid, value in {RATE_UUID: rate_hz, **self._requested_ranges}.items():
            if value is not None and value != settings[uuid]:
                self._original_settings.setdefault(uuid, settings[uuid])
                yield _make_setting_request(uuid, round(value))
        yield Send(STREAM_COMMAND)
        # STREAM clamps the rate to 200 Hz, unless the device is in its binary data mode.
        yield from self._read_settings()
        if self.rate_hz != rate_hz:
            message = f"the device limits the rate to {self.rate_hz:g} Hz, instead of {rate_hz} Hz."
            emit_warning("rate_limited", message, str(self.address))

    def stop(self) -> CommandSequence[None]:
        """STREAM saved the changed settings to EEPROM. STOP saves too, so it must come last."""
        for uuid, value in self._original_settings.items():
            yield _make_setting_request(uuid, value)
        yield Send(STOP_COMMAND)
        self._original_settings.clear()


def _make_setting_request(uuid: str, value: int) -> Send:
    return Send(value.to_bytes(2, "little"), characteristic=uuid)
