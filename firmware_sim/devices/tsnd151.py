"""A simulated TSND151. The log supplies both its live samples and recording 1 in its memory."""

import struct
from collections.abc import Sequence
from datetime import datetime, timedelta

from ethotag.firmware_sim.devices.device import PlaybackSource, SimulatedDevice, to_counts
from ethotag.host.devices import tsnd151_frames as frames
from ethotag.host.devices.timing.clocks import DAY_MS
from ethotag.host.devices.tsnd151_frames import Tsnd151Command, encode_frame
from ethotag.host.sensors.constants import TSND151_UNITS_PER_COUNT
from ethotag.host.timebase.timestamps import to_datetime

# Parameter lengths by command code. Any other command has one parameter byte.
_OTHER_SENSOR_BYTES = {0x18: 3, 0x1A: 3, 0x1E: 5, 0x20: 3, 0x55: 3, 0x59: 7}
_PARAMETER_BYTES = {0x11: 8, 0x13: 14, 0x16: 3, 0x1C: 2, 0x24: 15, 0x27: 15} | _OTHER_SENSOR_BYTES
_IDENTITY = b"AP00000151" + bytes(6) + bytes(4) + b"TSND151\0\0\0"
_BATTERY_STATUS = frames.BATTERY_STATUS.pack(402, 87)
_ACCEPTED = encode_frame(frames.ACK_REPLY, frames.ACK_ACCEPTED)
_REJECTED = encode_frame(frames.ACK_REPLY, b"\1")
_NO_END_TIME = bytes((100, 1, 1, 0, 0, 0))
_IDENTITY_QUATERNION = struct.pack("<4h", 10_000, 0, 0, 0)
_EARLIEST_TIME = datetime(2000, 1, 1)
_MAX_ACCELERATION_COUNT, _MAX_GYRO_COUNT = 160_000, 200_000


class SimulatedTsnd151(SimulatedDevice):
    """If quaternions are enabled, their frames replace the samples, at their own period."""

    def __init__(self, source: PlaybackSource) -> None:
        super().__init__(source)
        interval_ms = 1000 / source.recording.signal.rate_hz
        average_count = min(int(interval_ms // 255) + 1, 255)
        period_ms = min(max(round(interval_ms / average_count), 1), 255)
        self._stored_sampling = bytes((period_ms, average_count, average_count))
        self.settings: dict[int, bytes] = {
            Tsnd151Command.SET_SAMPLING: self._stored_sampling,
            Tsnd151Command.SET_BATTERY_REPORTS: b"\0\0",
            Tsnd151Command.SET_ACCELERATION_RANGE: b"\2",
            Tsnd151Command.SET_GYRO_RANGE: b"\3",
            **{code: bytes(size) for code, size in _OTHER_SENSOR_BYTES.items()},
        }
        self.stored_quaternion_sampling = bytes(3)
        self.clock_offset = max(timedelta(seconds=-42), _EARLIEST_TIME - datetime.now())
        self.is_measuring = False
        self._live_source = source
        self._reset_sample_clock(datetime.now(), self._stored_sampling, bytes(3))

    def _reset_sample_clock(self, start_time: datetime, sampling: bytes, quaternion_sampling: bytes) -> None:
        self._has_quaternions = quaternion_sampling[0] > 0
        period_ms, average_count, _ = quaternion_sampling if self._has_quaternions else sampling
        self.sample_number = 0
        self._interval_ms = period_ms * average_count or 1
        self.rate_hz = 1000 / self._interval_ms
        midnight = datetime(start_time.year, start_time.month, start_time.day)
        self._first_tick_ms = (start_time - midnight) // timedelta(milliseconds=1)

    def _get_device_time(self) -> datetime:
        return datetime.now() + self.clock_offset

    def start(self) -> None:
        sampling = self.settings[Tsnd151Command.SET_SAMPLING]
        self._reset_sample_clock(
            self._get_device_time(), sampling, self.settings[Tsnd151Command.SET_QUATERNIONS]
        )
        period_ms, average_count, _ = sampling
        self.is_measuring = True
        self.is_streaming = period_ms > 0 and average_count > 0

    def _encode_tick(self) -> bytes:
        return struct.pack("<I", (self._first_tick_ms + self.sample_number * self._interval_ms) % DAY_MS)

    def encode_sample(self, values: Sequence[float]) -> bytes:
        counts = to_counts(values[:3], TSND151_UNITS_PER_COUNT[:3], _MAX_ACCELERATION_COUNT)
        counts += to_counts(values[3:], TSND151_UNITS_PER_COUNT[3:], _MAX_GYRO_COUNT)
        payload = b"".join([count.to_bytes(3, "little", signed=True) for count in counts])
        if self._has_quaternions:
            return encode_frame(frames.QUATERNION_EVENT, self._encode_tick() + _IDENTITY_QUATERNION + payload)
        return encode_frame(frames.MOTION_EVENT, self._encode_tick() + payload)

    def send_status(self) -> None:
        should_send, _should_record = self.settings[Tsnd151Command.SET_BATTERY_REPORTS]
        if self.is_measuring and should_send:
            self.send_bytes(encode_frame(frames.BATTERY_EVENT, self._encode_tick() + _BATTERY_STATUS))

    def handle_end_of_source(self) -> None:
        if self.is_bulk_transfer:
            self.send_bytes(encode_frame(frames.DOWNLOAD_END_REPLY))
        self._end_playback()

    def _end_playback(self) -> None:
        self.source = self._live_source
        self.is_streaming = self.is_bulk_transfer = False

    def receive_bytes(self, data: bytes, characteristic: str) -> None:
        self._buffer += data
        while len(self._buffer) >= 2:
            code = self._buffer[1]
            frame_bytes = _PARAMETER_BYTES.get(code, 1) + frames.FRAME_OVERHEAD_BYTES
            if len(self._buffer) < frame_bytes:
                return
            frame = self._buffer[:frame_bytes]
            parameters = frame[2:-1]
            is_valid = frame == encode_frame(code, parameters)
            if is_valid:
                self.received_commands.append(frame)
                self.send_bytes(
                    self._handle_control(code, parameters) or self._handle_query(code, parameters)
                )
            self._buffer = self._buffer[frame_bytes if is_valid else 1 :]

    def _handle_control(self, code: int, parameters: bytes) -> bytes | None:
        """Execute a state or setting command and return its reply, or return None for other commands."""
        if code == Tsnd151Command.GET_STATE:
            return encode_frame(frames.REPLY_FLAG | code, bytes([self.is_measuring]))
        if code == Tsnd151Command.STOP:
            self.is_measuring = self.is_streaming = False
            return _ACCEPTED + encode_frame(frames.END_EVENT)
        if self.is_measuring:
            return _REJECTED
        if code in self.settings:
            self.settings[code] = parameters
            return _ACCEPTED
        if code == Tsnd151Command.SET_CLOCK and (new_time := frames.unpack_clock(parameters)):
            self.clock_offset = new_time - datetime.now()
            return _ACCEPTED
        if code == Tsnd151Command.START:
            self.start()
            schedule = b"\1" + frames.pack_clock(self._get_device_time())[:6] + _NO_END_TIME
            return encode_frame(frames.SCHEDULE_REPLY, schedule) + encode_frame(frames.START_EVENT)
        if code == Tsnd151Command.ABORT_DOWNLOAD:
            self._end_playback()
            return encode_frame(frames.DOWNLOAD_END_REPLY)
        return None

    def _handle_query(self, code: int, parameters: bytes) -> bytes:
        """Return the reply to a query or a download request."""
        if code == Tsnd151Command.DOWNLOAD and parameters == b"\1":
            self._reset_sample_clock(
                self._get_stored_start_time(), self._stored_sampling, self.stored_quaternion_sampling
            )
            self.source = PlaybackSource(self.source.recording)
            self.is_streaming = self.is_bulk_transfer = True
            return b""
        if code == Tsnd151Command.GET_RECORDING_SUMMARY and parameters == b"\1":
            record_count = 2 * sum(map(len, self.source.recording.chunks()))
            period_ms, _, average_count = self._stored_sampling
            clock = frames.pack_clock(self._get_stored_start_time())
            summary = frames.RECORDING_SUMMARY.pack(clock, record_count, period_ms, average_count)
            return encode_frame(frames.REPLY_FLAG | code, summary)
        if code == Tsnd151Command.GET_SCHEDULE:
            return encode_frame(frames.SCHEDULE_REPLY, bytes(13))
        replies = {set_code + 1: value for set_code, value in self.settings.items()} | {
            Tsnd151Command.GET_DEVICE_INFO: _IDENTITY,
            Tsnd151Command.GET_CLOCK: frames.pack_clock(self._get_device_time()),
            Tsnd151Command.GET_RECORDING_COUNT: b"\1",
            Tsnd151Command.GET_BATTERY: _BATTERY_STATUS,
        }
        return encode_frame(frames.REPLY_FLAG | code, replies[code]) if code in replies else _REJECTED

    def _get_stored_start_time(self) -> datetime:
        """Return the log's start, moved to 2000-01-01 if the device's clock cannot represent its year."""
        start = to_datetime(float(next(self.source.recording.chunks()).clock.get_times_s(0)))
        return start if 2000 <= start.year < 2100 else datetime.combine(_EARLIEST_TIME, start.time())
