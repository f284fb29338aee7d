"""Detects the conditions on the device side that make labels wrong or absent."""

from dataclasses import dataclass

from ethotag.edge.errors import EthotagError
from ethotag.edge.signals.samples import Chunk
from ethotag.host.devices.driver import Driver
from ethotag.host.live.alarms import get_clock_alarm

_MIN_INTERVAL_S = 5.0
_MIN_INTERVAL_SAMPLES = 10
_RATE_TOLERANCE = 0.1
_MAX_LOSS_FRACTION = 0.1
_MAX_CONSTANT_DURATION_S = 60.0
_RESULT_TIMEOUT_WINDOWS, _RESULT_TIMEOUT_MARGIN_S = 3, 30.0


@dataclass
class _MonitoringInterval:
    """The samples received and lost since `start_s`, which is the end of a burst."""

    start_s: float
    sample_count: int = 0
    lost_sample_count: int = 0


class DeviceMonitor:
    """Holds one device's alarms. A message does not change while its condition lasts.

    Times are on the monotonic clock.

    Attributes:
        connection_error: Why no samples are arriving, or None while they are.
    """

    def __init__(self, driver: Driver) -> None:
        self.connection_error: EthotagError | None = None
        self._driver = driver
        self._playback_speed = driver.address.get_number("speed") or 1  # Only a simulator's address has it.
        self._interval: _MonitoringInterval | None = None
        self._nominal_rate_hz = 0.0
        # Each counts consecutive intervals. A single one may be the backlog after a stall of the link.
        self._rate_error_count = self._high_loss_count = 0
        self._rate_error_sign = 0
        self._measured_rate_hz = 0.0
        self._last_counts: list[float] = []
        self._constant_duration_s = 0.0
        self._result_timeout_s: float | None = None
        self._last_result_s: float | None = None
        self._is_result_overdue = False

    def expect_results(self, interval_s: float | None) -> None:
        """Expect a result every `interval_s`, or none if it is None."""
        self._result_timeout_s = (
            interval_s and _RESULT_TIMEOUT_WINDOWS * interval_s + _RESULT_TIMEOUT_MARGIN_S
        )
        self.record_result()

    def record_result(self) -> None:
        self._last_result_s, self._is_result_overdue = None, False

    def record_failure(self, error: EthotagError) -> None:
        self.connection_error, self._interval = error, None

    def add_chunk(self, chunk: Chunk) -> None:
        self.connection_error, self._nominal_rate_hz = None, chunk.signal.rate_hz
        if self._interval:
            self._interval.sample_count += len(chunk)
            if len(chunk.gap_samples):
                self._interval.lost_sample_count += int(chunk.gap_samples.sum())
        last_counts = chunk.counts[-1].tolist()
        if last_counts == self._last_counts and (chunk.counts == chunk.counts[-1]).all():
            self._constant_duration_s += len(chunk) / chunk.signal.rate_hz
        else:
            self._last_counts, self._constant_duration_s = last_counts, 0.0

    def end_burst(self, arrival_s: float) -> None:
        """Evaluate the chunks added so far, the last of which arrived at `arrival_s`."""
        if self._last_result_s is None:
            self._last_result_s = arrival_s
        if self._result_timeout_s:
            self._is_result_overdue = arrival_s - self._last_result_s > self._result_timeout_s
        interval = self._interval
        if interval:
            duration_s = arrival_s - interval.start_s
            if duration_s < _MIN_INTERVAL_S or interval.sample_count < _MIN_INTERVAL_SAMPLES:
                return
            total_count = interval.sample_count + interval.lost_sample_count
            self._check_rate(total_count / duration_s / self._playback_speed)
            is_loss_high = interval.lost_sample_count > _MAX_LOSS_FRACTION * total_count
            self._high_loss_count = self._high_loss_count + 1 if is_loss_high else 0
        self._interval = _MonitoringInterval(arrival_s)

    def _check_rate(self, rate_hz: float) -> None:
        relative_error = rate_hz / self._nominal_rate_hz - 1
        sign = (relative_error > _RATE_TOLERANCE) - (relative_error < -_RATE_TOLERANCE)
        self._rate_error_count = self._rate_error_count + 1 if sign == self._rate_error_sign else 1
        self._rate_error_sign = sign
        if self._rate_error_count == 2:
            self._measured_rate_hz = rate_hz

    def _get_signal_alarms(self) -> list[str]:
        """Return the alarms about the samples that have arrived."""
        alarms, nominal_hz = [], self._nominal_rate_hz
        if self._rate_error_sign and self._rate_error_count >= 2:
            alarms.append(
                f"the measured rate is {self._measured_rate_hz:.4g} Hz, expected {nominal_hz:g} Hz, so times "
                "and labels may be wrong. Check the device's rate and the link."
            )
        if self._high_loss_count >= 2:
            alarms.append(
                f"over {_MAX_LOSS_FRACTION:.0%} of the samples expected at {nominal_hz:g} Hz are missing. "
                "Check the distance and the device's rate."
            )
        sensor_hz = self._driver.device_info.get("sensor_rate_hz")
        required_hz = min(self._driver.required_rate_hz, nominal_hz)
        if sensor_hz and sensor_hz < (1 - _RATE_TOLERANCE) * required_hz:
            alarms.append(
                f"the sensor measures at {sensor_hz:g} Hz and repeats its values, so labels may be wrong. "
                f"Configure it for at least {required_hz:g} Hz."
            )
        if self._constant_duration_s > _MAX_CONSTANT_DURATION_S:
            alarms.append(
                f"every channel has been constant for over {_MAX_CONSTANT_DURATION_S:g} s. Check the sensor."
            )
        if self._is_result_overdue:
            alarms.append("samples arrive, but gaps leave no complete window to classify. Check the link.")
        if nominal_hz and (clock_alarm := get_clock_alarm()):
            alarms.append(clock_alarm)
        return alarms

    def get_alarms(self) -> list[str]:
        """Return all current alarms."""
        error = self.connection_error
        if error is None:
            return self._get_signal_alarms()
        prefix = "no samples are arriving: "
        message = f"{prefix}{error.cause.removeprefix(prefix)}."
        return [f"{message} {error.remedy}." if error.remedy else message]
