"""ATR-Promotions TSND151: a serial port over Bluetooth Classic or USB."""

import logging
from dataclasses import replace
from datetime import datetime

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.devices import tsnd151_frames as frames
from ethotag.host.devices.address import Address
from ethotag.host.devices.driver import (
    CommandSequence,
    Driver,
    Listen,
    Send,
    Stamp,
    StoredRecording,
    get_host_time_s,
)
from ethotag.host.devices.tsnd151_frames import Tsnd151Command, Tsnd151Frame, encode_frame
from ethotag.host.sensors.constants import TSND151_UNITS_PER_COUNT
from ethotag.host.timebase.timestamps import to_seconds

_logger = logging.getLogger(__name__)
_START_NOW_WITHOUT_END = bytes((0, 0, 1, 1, 0, 0, 0)) * 2
_DEFAULT_RATE_HZ = 100
_MAX_PERIOD_MS = 255
_REPLY_TIMEOUT_S, _PROBE_TIMEOUT_S = 5.0, 1.0
_CLOCK_YEARS = range(2000, 2100)
_MEASURING_STATES = (1, 3)
# The setting bytes to override while streaming, as {byte index: value}. No sensor may record, because a full
# memory may be configured to overwrite. Quaternions would replace the samples, at a different rate.
_STREAMING_OVERRIDES = {
    Tsnd151Command.SET_BATTERY_REPORTS: {0: 1, 1: 0},
    Tsnd151Command.SET_MAGNETOMETER: {2: 0},
    Tsnd151Command.SET_PRESSURE: {2: 0},
    Tsnd151Command.SET_PINS: {2: 0, 4: 0},
    Tsnd151Command.SET_I2C: {2: 0},
    Tsnd151Command.SET_QUATERNIONS: {0: 0, 1: 0, 2: 0},
    Tsnd151Command.SET_ADC: {2: 0},
}
_STOP_REASONS = {
    0: "its measurement was stopped",
    1: "its button was pressed",
    2: "its memory is full",
    3: "its battery is low",
    100: "it could not start with these settings",
}


class Tsnd151Driver(Driver):
    options = ("rate", "range", "gyro_range")
    name_pattern = "TSND1|rfcomm"
    units_per_count = TSND151_UNITS_PER_COUNT
    counts_dtype = "int32"
    stamp = Stamp.TIME_OF_DAY_MS

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._requested_rate_hz = address.get_number("rate", bounds=(1, 1000))
        self._requested_range_g = address.get_number("range", frames.RANGES_G)
        self._requested_range_dps = address.get_number("gyro_range", frames.RANGES_DPS)
        self._original_settings: dict[Tsnd151Command, bytes] = {}
        self._is_downloading = False

    def reset(self) -> None:
        super().reset()
        self._decoder = frames.FrameDecoder()

    def feed(self, data: bytes, characteristic: str = "") -> None:
        for frame in self._decoder.decode_frames(data):
            self._handle_frame(frame)

    def flush(self) -> None:
        for frame in self._decoder.decode_frames(b"", is_final=True):
            self._handle_frame(frame)

    def _handle_frame(self, frame: Tsnd151Frame) -> None:
        code, parameters, counts = frame
        if counts:
            self.samples.append((frames.unpack_tick_ms(parameters), counts))
        elif code in frames.SAMPLE_EVENTS:
            self.damaged_frames += 1
        elif code == frames.BATTERY_EVENT:
            self._update_battery(parameters[frames.TICK_BYTES :])
        elif code == frames.END_EVENT:
            self.stop_reason = _STOP_REASONS.get(parameters[0], "its measurement ended")
        else:
            self.replies[code] = parameters

    def _update_battery(self, parameters: bytes) -> None:
        centivolts, percent = frames.BATTERY_STATUS.unpack(parameters)
        if percent <= 100:
            self.device_info |= {"battery_v": centivolts / 100, "battery_percent": percent}

    def allows(self, send: Send) -> bool:
        return send.data[1] in Tsnd151Command

    def identify(self) -> CommandSequence[None]:
        if (yield from self._is_measuring()):
            return  # A measuring device replies to no other query.
        identity = yield _make_query(Tsnd151Command.GET_DEVICE_INFO)
        self.device_info |= {"serial": _decode_text(identity[:10]), "model": _decode_text(identity[20:])}
        battery = yield _make_query(Tsnd151Command.GET_BATTERY, optional=True)
        if battery:
            self._update_battery(battery)
        clock = yield _make_query(Tsnd151Command.GET_CLOCK, optional=True)
        device_time = frames.unpack_clock(clock) if clock else None
        if device_time:
            self.device_info["clock_offset_s"] = round(to_seconds(device_time) - get_host_time_s(), 3)

    def start(self) -> CommandSequence[None]:
        yield from self.identify()
        if self.device_info["measuring"]:
            if not self.started:
                self.rate_hz = None
                _logger.warning(
                    "%s is already measuring. It keeps its settings, and will be left running.",
                    self.address,
                )
            return
        yield from self._check_no_scheduled_measurement()
        self.started = True  # From here `stop` must restore settings, even if the device rejects one.
        yield from self._configure_ranges()
        yield from self._configure_sampling()
        yield from self._apply_streaming_overrides()
        self.samples.clear()
        request = _make_request(
            Tsnd151Command.START, frames.SCHEDULE_REPLY, _START_NOW_WITHOUT_END, optional=True
        )
        for _ in range(2):  # Retry only after the device has confirmed that it is still idle.
            reply = yield request
            if reply or (yield from self._is_measuring()):
                self.device_info["measuring"] = True
                return
        raise self._make_rejection_error(Tsnd151Command.START)

    def _check_no_scheduled_measurement(self) -> CommandSequence[None]:
        schedule = yield _make_request(Tsnd151Command.GET_SCHEDULE, frames.SCHEDULE_REPLY, optional=True)
        if not schedule or not schedule[0]:  # The first byte is 0 if nothing is scheduled.
            return
        start_time = frames.unpack_clock(schedule[1:7] + b"\0\0")  # A schedule has no milliseconds.
        device_time_s = get_host_time_s() + self.device_info.get("clock_offset_s", 0)
        if start_time and to_seconds(start_time) > device_time_s + 2:
            raise self.address.make_error(
                ErrorCode.RESOURCE_BUSY,
                f"a measurement is scheduled for {start_time}, and streaming would replace it",
                "Wait for it, or cancel it with the manufacturer's software",
            )

    def _configure_ranges(self) -> CommandSequence[None]:
        for command, requested_range, supported_ranges in (
            (Tsnd151Command.SET_ACCELERATION_RANGE, self._requested_range_g, frames.RANGES_G),
            (Tsnd151Command.SET_GYRO_RANGE, self._requested_range_dps, frames.RANGES_DPS),
        ):
            if requested_range:
                current_value = yield _make_setting_query(command)
                new_value = bytes([supported_ranges.index(requested_range)])
                yield from self._override_setting(command, current_value, new_value)

    def _configure_sampling(self) -> CommandSequence[None]:
        """Set the output rate, which is one average of `average_count` readings taken every `period_ms`."""
        current_value = yield _make_setting_query(Tsnd151Command.SET_SAMPLING)
        period_ms, average_count, _stored_average_count = current_value
        if not period_ms or not average_count:
            period_ms, average_count = 1000 // _DEFAULT_RATE_HZ, 1
        current_rate_hz = 1000 / (period_ms * average_count)
        supported_hz = (1000 / ms for ms in range(1, _MAX_PERIOD_MS + 1))
        rate_hz = self.choose_rate_hz(self._requested_rate_hz, current_rate_hz, supported_hz)
        if rate_hz != current_rate_hz:
            average_count = int(1000 / rate_hz // _MAX_PERIOD_MS) + 1
            period_ms = round(1000 / rate_hz / average_count)
        self.rate_hz = 1000 / (period_ms * average_count)
        new_value = bytes((period_ms, average_count, 0))
        yield from self._override_setting(Tsnd151Command.SET_SAMPLING, current_value, new_value)

    def _apply_streaming_overrides(self) -> CommandSequence[None]:
        for command, overrides in _STREAMING_OVERRIDES.items():
            current_value = yield _make_setting_query(command, optional=True)  # Some models lack some.
            if current_value:
                new_value = bytes(overrides.get(index, byte) for index, byte in enumerate(current_value))
                yield from self._override_setting(command, current_value, new_value)

    def _override_setting(
        self, command: Tsnd151Command, current_value: bytes, new_value: bytes
    ) -> CommandSequence[None]:
        """Change a setting, and save its original value for `stop` to restore."""
        if current_value != new_value:
            self._original_settings.setdefault(command, current_value)
            yield from self._write_setting(command, new_value)

    def stop(self) -> CommandSequence[None]:
        if self._is_downloading:
            yield _make_request(Tsnd151Command.ABORT_DOWNLOAD, frames.DOWNLOAD_END_REPLY)
            return
        yield _make_request(Tsnd151Command.STOP, frames.ACK_REPLY, attempts=2)
        for _ in range(5):  # The device rejects settings until it has finished stopping.
            for command, value in list(self._original_settings.items()):
                reply = yield _make_request(command, frames.ACK_REPLY, value, attempts=2)
                if reply == frames.ACK_ACCEPTED:
                    del self._original_settings[command]
            if not self._original_settings:
                return
            yield Listen(0.3)
        _logger.warning(
            "%s: some settings could not be restored. Check them with the manufacturer's software.",
            self.address,
        )

    def set_clock(self) -> CommandSequence[None]:
        yield from self._require_idle()
        now = datetime.now()
        if now.year not in _CLOCK_YEARS:
            raise self.address.make_error(
                ErrorCode.INVALID_TIMESTAMP,
                f"this computer's date is {now:%Y-%m-%d}, expected a year from 2000 to 2099",
                "Set its clock first",
            )
        yield from self._write_setting(Tsnd151Command.SET_CLOCK, frames.pack_clock(now))

    def list_stored(self) -> CommandSequence[list[StoredRecording]]:
        yield from self._require_idle()
        (recording_count,) = yield _make_query(Tsnd151Command.GET_RECORDING_COUNT)
        recordings = []
        for number in range(1, recording_count + 1):
            summary = yield _make_query(Tsnd151Command.GET_RECORDING_SUMMARY, bytes([number]))
            clock, record_count, period_ms, average_count = frames.RECORDING_SUMMARY.unpack(summary)
            start_time, interval_ms = frames.unpack_clock(clock), period_ms * average_count
            recordings.append(
                StoredRecording(
                    number=number,
                    start=start_time.isoformat(timespec="milliseconds") if start_time else None,
                    rate_hz=1000 / interval_ms if interval_ms else None,
                    # A sample uses two records, and some records may belong to other sensors.
                    most_samples=record_count // 2,
                )
            )
        return recordings

    def download_recording(self, recording: StoredRecording) -> CommandSequence[None]:
        number = recording["number"]
        if not recording["start"]:
            raise self.address.make_error(
                ErrorCode.INVALID_TIMESTAMP,
                f"recording {number} has no valid date",
                "Use the manufacturer's software",
            )
        # The summary has the accelerometer's period, but quaternion frames have their own.
        self.rate_hz = None
        self.date_hint_s = to_seconds(datetime.fromisoformat(recording["start"]))
        self.started = self._is_downloading = True
        download_frame = encode_frame(Tsnd151Command.DOWNLOAD, bytes([number]))
        yield Send(download_frame, frames.DOWNLOAD_END_REPLY, attempts=1, is_bulk_transfer=True)
        self.started = self._is_downloading = False

    def _is_measuring(self) -> CommandSequence[bool]:
        # The first command after connecting can be lost. Samples in place of a reply also show the state.
        previous_sample_count = len(self.samples)
        probe = _make_query(Tsnd151Command.GET_STATE, optional=True)
        reply = yield replace(probe, timeout_s=_PROBE_TIMEOUT_S)
        if not reply and len(self.samples) > previous_sample_count:
            is_measuring = True
        else:
            (state,) = reply or (yield _make_query(Tsnd151Command.GET_STATE))
            is_measuring = state in _MEASURING_STATES
        self.device_info["measuring"] = is_measuring
        return is_measuring

    def _require_idle(self) -> CommandSequence[None]:
        if (yield from self._is_measuring()):
            raise self.address.make_error(
                ErrorCode.RESOURCE_BUSY, "the device is measuring", "Try again when the measurement has ended"
            )

    def _write_setting(self, command: Tsnd151Command, parameters: bytes) -> CommandSequence[None]:
        attempts = 1 if command is Tsnd151Command.SET_CLOCK else 2  # A retry would set a stale time.
        reply = yield _make_request(command, frames.ACK_REPLY, parameters, attempts=attempts)
        if reply != frames.ACK_ACCEPTED:
            raise self._make_rejection_error(command)

    def _make_rejection_error(self, command: Tsnd151Command) -> EthotagError:
        action = command.name.lower().replace("_", " ")
        return self.address.make_error(
            ErrorCode.REQUEST_REJECTED,
            f"the device rejected the command to {action}",
            "Switch it off and on again",
        )


def _make_request(
    command: Tsnd151Command,
    reply_code: int,
    parameters: bytes = b"\0",
    attempts: int = 1,
    optional: bool = False,
) -> Send:
    frame = encode_frame(command, parameters)
    return Send(frame, reply_code, attempts=attempts, optional=optional, timeout_s=_REPLY_TIMEOUT_S)


def _make_query(command: Tsnd151Command, parameters: bytes = b"\0", optional: bool = False) -> Send:
    return _make_request(command, frames.REPLY_FLAG | command, parameters, 1 if optional else 2, optional)


def _make_setting_query(set_command: Tsnd151Command, optional: bool = False) -> Send:
    """Return the request that reads the setting that `set_command` writes."""
    get_command = Tsnd151Command(set_command + 1)
    return _make_request(get_command, frames.REPLY_FLAG | get_command, attempts=2, optional=optional)


def _decode_text(field: bytes) -> str:
    """Decode a NUL-terminated ASCII field."""
    return field.partition(b"\0")[0].decode("ascii", "replace")
