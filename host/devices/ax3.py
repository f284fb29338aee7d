"""Axivity AX3 and AX6: a text protocol over USB. The stream is a preview without timestamps or counter."""

import re
from contextlib import suppress
from datetime import datetime

from ethotag.edge.errors import ErrorCode
from ethotag.edge.signals.samples import ACCELERATION, CHANNELS, INT16_MAX, INT16_MIN
from ethotag.host.devices.driver import CommandSequence, Driver, Listen, Send, get_host_time_s
from ethotag.host.sensors.constants import AXIVITY_RATES_HZ
from ethotag.host.timebase.timestamps import to_seconds

PREVIEW_RATE_HZ = 100.0  # Independent of the configured rate: a slower sensor repeats its values.
AX3_COUNTS_PER_G = 256
# The firmware matches commands by prefix, and a trailing space turns a query into a write, so match exactly.
_ALLOWED_COMMANDS = {
    f"{command}\r\n".encode() for command in ("", "ID", "RATE", "SAMPLE 1", "SAMPLE 4", "STREAM")
}
_SAMPLE_LINE = re.compile(rb"-?\d{1,5}(?:,-?\d{1,5})+")
_REPLY_LINE = re.compile(rb"\$?(?P<key>ID|RATE|BATT|TIME)=(?P<value>[ -~]*)")
_SAMPLE_REPLY_KEY = "sample"  # A sample line is the only reply to STREAM.


class Ax3Driver(Driver):
    name_pattern = "04D8:0057"
    rate_hz = PREVIEW_RATE_HZ

    def feed(self, data: bytes, characteristic: str = "") -> None:
        for line in self.split_lines(data):
            if _SAMPLE_LINE.fullmatch(line):
                self._decode_sample(line)
            elif reply := _REPLY_LINE.fullmatch(line):
                self.replies[reply["key"].decode()] = reply["value"].decode()
            elif line == b"ERROR: Locked.":
                raise self.address.make_error(
                    ErrorCode.PERMISSION_DENIED,
                    "the device is locked",
                    "Unlock it with the manufacturer's software",
                )
            else:
                self.damaged_frames += 1

    def _decode_sample(self, line: bytes) -> None:
        counts = tuple(map(int, line.split(b",")))
        self.replies[_SAMPLE_REPLY_KEY] = True
        if len(counts) == len(self.channels) and min(counts) >= INT16_MIN and max(counts) <= INT16_MAX:
            self.samples.append((0, counts))
        else:
            self.damaged_frames += 1

    def allows(self, send: Send) -> bool:
        return send.data in _ALLOWED_COMMANDS

    def identify(self) -> CommandSequence[None]:
        was_streaming = yield from self._query_device_info()
        if was_streaming:
            yield _make_command("STREAM", _SAMPLE_REPLY_KEY)

    def start(self) -> CommandSequence[None]:
        was_streaming = yield from self._query_device_info()
        if not was_streaming:
            self.started = True
        yield _make_command("STREAM", _SAMPLE_REPLY_KEY)

    def stop(self) -> CommandSequence[None]:
        yield _make_command("")

    def _query_device_info(self) -> CommandSequence[bool]:
        """Run all queries now, because any command ends the preview. Return whether one was running."""
        previous_damaged_frames = self.damaged_frames
        yield Listen(0.1)
        yield _make_command("")
        identity = yield _make_command("ID", "ID")
        was_streaming = _SAMPLE_REPLY_KEY in self.replies  # Delayed samples arrive before that reply.
        settings = yield _make_command("RATE", "RATE")
        battery = yield _make_command("SAMPLE 1", "BATT", optional=True)
        clock = yield _make_command("SAMPLE 4", "TIME", optional=True)
        # The scales are required, but an unreadable battery or a clock that was never set is tolerated.
        with suppress(ValueError, IndexError):
            self._parse_settings(identity, settings)
            if battery:
                _, millivolts, _, percent, *_ = battery.split(",")
                self.device_info |= {"battery_v": int(millivolts) / 1000, "battery_percent": int(percent)}
            if clock:
                device_time = datetime.fromisoformat(clock.replace("/", "-").replace(",", " "))
                self.device_info["clock_offset_s"] = round(to_seconds(device_time) - get_host_time_s(), 3)
        if "model" not in self.device_info:
            raise self.address.make_error(
                ErrorCode.PROTOCOL_ERROR,
                f"the replies ID={identity} and RATE={settings} are not those of an AX3 or AX6",
                "Check the kind and the port",
            )
        self.samples.clear()
        self.damaged_frames = previous_damaged_frames
        return was_streaming

    def _parse_settings(self, identity: str, settings: str) -> None:
        """Set the channels and scales from the replies to ID and RATE."""
        device_type, _hardware_version, firmware_version, serial_number, *_ = identity.split(",")
        rate_code, *other_settings = map(int, settings.split(","))
        range_g = 16 >> (rate_code >> 6)
        is_ax6 = device_type == "AX6"
        if is_ax6:
            _rate_hz, configured_range_dps, *_ = other_settings
            range_dps = configured_range_dps or 2000  # Over USB the gyro is always on.
            self.channels = CHANNELS
            self.units_per_count = (range_g / 32768,) * 3 + (range_dps / 32768,) * 3
            self.device_info["gyro_range_dps"] = range_dps
        else:
            self.channels = ACCELERATION
            self.units_per_count = (1 / AX3_COUNTS_PER_G,) * 3
        self.device_info |= {
            "serial": serial_number,
            "firmware": firmware_version,
            "model": "AX6" if is_ax6 else "AX3",
            "range_g": range_g,
            "sensor_rate_hz": float(AXIVITY_RATES_HZ[rate_code & 15]),
        }


def _make_command(text: str, reply_key: str | None = None, optional: bool = False) -> Send:
    return Send(f"{text}\r\n".encode(), reply_key, attempts=1 if optional else 3, optional=optional)
