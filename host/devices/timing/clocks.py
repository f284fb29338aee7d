"""Clock recovery. Radio links deliver in bursts, so a sample's arrival time is not its sampling time."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from ethotag.host.devices.driver import get_host_time_s
from ethotag.host.sensors.rates import snap_to_nominal_rate_hz

DAY_MS = 86_400_000

_BACKLOG_TIMEOUT_S = 0.4  # Maximum time to buffer late samples before the clock is re-anchored.
_MIN_TICK_SPAN_MS = 400  # Minimum span of device time from which to measure the rate.
_RATE_MEASUREMENT_S = 2.0
_MAX_LATENCY_S = 0.25
_SLEW_THRESHOLD_S = 0.03
_SLEW_TIME_CONSTANT_S = 5.0
_MAX_SLEW_FRACTION = 0.02
_MAX_RATE_RATIO = 1.1  # No sensor exceeds its nominal rate by more, but an accelerated replay does.
_MAX_CLOCK_OFFSET_S = 1.0  # Up to this, a difference between the device's and host's time may be latency.
_ALIGNMENT_INTERVAL_S = 5.0
_ALIGNMENT_SLEW_THRESHOLD_S, _ALIGNMENT_STEP_THRESHOLD_S = 0.25, 2.0
_ALIGNMENT_TIME_CONSTANT_S = 30.0


def wrap_difference(difference: float, modulus: float) -> float:
    """Reduce `difference` to the interval [-modulus / 2, modulus / 2)."""
    return (difference + modulus / 2) % modulus - modulus / 2


class TickClock:
    """Converts stored millisecond ticks to times on the device's own clock."""

    jump_count = 0

    def __init__(self, rate_hz: float | None, is_time_of_day: bool, date_hint_s: float | None) -> None:
        self.rate_hz = rate_hz
        self._is_time_of_day = is_time_of_day
        self._date_hint_s = date_hint_s
        self._origin_ms: float | None = None

    def assign_timestamps(self, ticks_ms: Sequence[float], now_s: float, force: bool) -> list[float] | None:
        """Return the time of each pending sample, or None if more samples are needed first."""
        if self._origin_ms is None:
            reference_ms = 1000 * (self._date_hint_s or get_host_time_s())
            if self._is_time_of_day:
                self._origin_ms = round((reference_ms - ticks_ms[0]) / DAY_MS) * DAY_MS
            else:
                self._origin_ms = round(reference_ms - ticks_ms[-1])
        if not self._ensure_rate(ticks_ms, force):
            return None
        return [(self._origin_ms + tick_ms) / 1000 for tick_ms in ticks_ms]

    def _ensure_rate(self, ticks_ms: Sequence[float], force: bool) -> bool:
        """Measure `rate_hz` if it is unknown, and return whether it is known now."""
        if self.rate_hz is not None:
            return True
        if not force and (len(ticks_ms) < 5 or ticks_ms[-1] - ticks_ms[0] < _MIN_TICK_SPAN_MS):
            return False
        steps_ms = [later - earlier for earlier, later in pairwise(ticks_ms)]
        if not any(steps_ms):
            return False
        gap_threshold_ms = 1.5 * median(step_ms for step_ms in steps_ms if step_ms)
        periods_ms = [step_ms for step_ms in steps_ms if step_ms <= gap_threshold_ms]
        rate_hz = 1000 / fmean(periods_ms)
        is_exact = self._is_time_of_day and len(set(periods_ms)) == 1
        self.rate_hz = rate_hz if is_exact else snap_to_nominal_rate_hz(rate_hz)
        return True


class AlignedTickClock(TickClock):
    """Maps a live device's ticks to the host's time, whatever the device's own clock shows.

    The map is linear from an anchor. It slews to follow drift, and steps if the error is large, which
    increases `jump_count`.

    Attributes:
        host_offset_s: Host time minus monotonic time.
    """

    def __init__(self, rate_hz: float | None, is_time_of_day: bool, host_offset_s: float) -> None:
        super().__init__(rate_hz, is_time_of_day, None)
        self.host_offset_s = host_offset_s
        self._anchor_tick_ms = 0.0
        self._anchor_s: float | None = None  # On the monotonic clock.
        self._seconds_per_tick = 0.001
        self._interval_start_s = 0.0
        self._min_latency_s = math.inf
        self._previous_latency_s = math.nan

    def assign_timestamps(self, ticks_ms: Sequence[float], now_s: float, force: bool) -> list[float] | None:
        """Return the time of each pending sample, or None if more samples are needed first."""
        if not self._ensure_rate(ticks_ms, force):
            return None
        if self._anchor_s is None:
            self._anchor_tick_ms, self._interval_start_s = ticks_ms[-1], now_s
            self._anchor_s = now_s - self._estimate_latency_s(ticks_ms[-1], now_s)
        elif now_s - self._interval_start_s >= _ALIGNMENT_INTERVAL_S:
            self._correct_error(ticks_ms[0], now_s)
        anchor_s = self._anchor_s + self.host_offset_s
        times_s = [anchor_s + (tick - self._anchor_tick_ms) * self._seconds_per_tick for tick in ticks_ms]
        self._min_latency_s = min(self._min_latency_s, now_s + self.host_offset_s - times_s[-1])
        return times_s

    def _estimate_latency_s(self, tick_ms: float, now_s: float) -> float:
        """Return the latency by the device's clock if that agrees with the host's, and otherwise 0."""
        latency_s = wrap_difference(1000 * (now_s + self.host_offset_s) - tick_ms, DAY_MS) / 1000
        return latency_s if self._is_time_of_day and abs(latency_s) <= _MAX_CLOCK_OFFSET_S else 0.0

    def _correct_error(self, tick_ms: float, now_s: float) -> None:
        """Move the anchor to `tick_ms`, and correct for the minimum latency of the last interval."""
        assert self._anchor_s is not None
        self._anchor_s += (tick_ms - self._anchor_tick_ms) * self._seconds_per_tick
        self._anchor_tick_ms, self._seconds_per_tick = tick_ms, 0.001
        error_s = self._min_latency_s
        # A latency that changes quickly is a backlog or an accelerated replay, and not a clock error.
        is_steady = abs(error_s - self._previous_latency_s) < (_MAX_RATE_RATIO - 1) * _ALIGNMENT_INTERVAL_S
        if is_steady and abs(error_s) > _ALIGNMENT_STEP_THRESHOLD_S:
            self._anchor_s += error_s
            self.jump_count += 1
        elif is_steady and abs(error_s) > _ALIGNMENT_SLEW_THRESHOLD_S:
            slew = error_s / _ALIGNMENT_TIME_CONSTANT_S
            self._seconds_per_tick *= 1 + max(-_MAX_SLEW_FRACTION, min(_MAX_SLEW_FRACTION, slew))
        self._interval_start_s, self._previous_latency_s, self._min_latency_s = now_s, error_s, math.inf


class _Arrival(NamedTuple):
    sample_number: float
    time_s: float


class FittedClock:
    """Fits a piecewise linear map from sample number to time, for a device without a clock.

    Link latency is never negative, so the line slews towards the minimum-latency arrival of each second. If
    even those are late, samples were lost undetected: the line is re-anchored and `jump_count` increases.

    Attributes:
        host_offset_s: Host time minus monotonic time.
    """

    def __init__(self, rate_hz: float | None, host_offset_s: float = 0.0) -> None:
        self.rate_hz = rate_hz
        self.jump_count = 0
        self._period_s = 1 / rate_hz if rate_hz else 0.0
        self._anchor: _Arrival | None = None  # A point on the line.
        self._pending_arrivals: list[_Arrival] = []
        self._minimum_latency_arrivals: deque[_Arrival] = deque(maxlen=60)  # One for each second.
        self._next_update_s = 0.0
        self._is_slewing = False
        self.host_offset_s = host_offset_s

    def assign_timestamps(
        self, sample_numbers: Sequence[float], now_s: float, force: bool
    ) -> list[float] | None:
        """Return the time of each pending sample, or None if more samples are needed first."""
        arrival = _Arrival(sample_numbers[-1], now_s)
        if not self._anchor or self._get_latency_s(arrival) > max(_MAX_LATENCY_S, 3 * self._period_s):
            pending = self._pending_arrivals
            if not pending or pending[-1].sample_number != arrival.sample_number:
                pending.append(arrival)
            timeout_s = _BACKLOG_TIMEOUT_S if self.rate_hz else _RATE_MEASUREMENT_S
            if not force and now_s - pending[0].time_s < timeout_s:
                return None
            if not self.rate_hz and not self._measure_rate():
                return None
            if not force or not self._anchor:  # A backlog that a disconnection interrupted is not a gap.
                self._reset_anchor(now_s)
        self._pending_arrivals.clear()
        assert self._anchor
        anchor_number, anchor_s = self._anchor.sample_number, self._anchor.time_s + self.host_offset_s
        times_s = [anchor_s + (number - anchor_number) * self._period_s for number in sample_numbers]
        self._track_minimum_latency(arrival)
        return times_s

    def _reset_anchor(self, now_s: float) -> None:
        """Move the line onto the pending arrival with the lowest latency."""
        if self._anchor:
            self.jump_count += 1
        self._anchor = min(self._pending_arrivals, key=self._get_latency_s)
        self._minimum_latency_arrivals.append(self._anchor)
        self._next_update_s = now_s + 1
        self._is_slewing = self.jump_count > 0
        self._adjust_period(self._anchor.sample_number)

    def _get_latency_s(self, arrival: _Arrival) -> float:
        """Return how much later than the line `arrival` is."""
        anchor_number, anchor_s = self._anchor or (0, 0)
        return arrival.time_s - anchor_s - (arrival.sample_number - anchor_number) * self._period_s

    def _measure_rate(self) -> bool:
        """Fit the rate to the lowest-latency arrivals of the first and last third. Return success."""
        arrivals = self._pending_arrivals
        third_count = max(len(arrivals) // 3, 1)
        first, last = arrivals[0], arrivals[-1]
        for _ in range(3):
            if last.time_s <= first.time_s:
                return False
            self._period_s = _compute_period_s(first, last)
            first = min(arrivals[:third_count], key=self._get_latency_s)
            last = min(arrivals[-third_count:], key=self._get_latency_s)
        self.rate_hz = snap_to_nominal_rate_hz(1 / self._period_s)
        self._period_s = 1 / self.rate_hz
        return True

    def _track_minimum_latency(self, arrival: _Arrival) -> None:
        if arrival.time_s >= self._next_update_s:
            self._adjust_period(arrival.sample_number)
            self._minimum_latency_arrivals.append(arrival)
            self._next_update_s = arrival.time_s + 1
        elif self._get_latency_s(arrival) < self._get_latency_s(self._minimum_latency_arrivals[-1]):
            self._minimum_latency_arrivals[-1] = arrival

    def _adjust_period(self, sample_number: float) -> None:
        """Change the slope of the line at `sample_number`, so that times stay continuous."""
        assert self._anchor
        assert self.rate_hz
        arrivals = list(self._minimum_latency_arrivals)
        error_s = self._get_latency_s(arrivals[-1])
        self._is_slewing |= abs(error_s) > _SLEW_THRESHOLD_S
        if not self._is_slewing or len(arrivals) < 3:
            return
        lag = min(len(arrivals) // 6 + 1, 5)  # Short enough for the median to exclude pairs that span a jump.
        measured_period_s = median(map(_compute_period_s, arrivals, arrivals[lag:], strict=False))
        elapsed_s = (sample_number - self._anchor.sample_number) * self._period_s
        self._anchor = _Arrival(sample_number, self._anchor.time_s + elapsed_s)
        nominal_period_s = 1 / self.rate_hz
        if measured_period_s < nominal_period_s / _MAX_RATE_RATIO:
            self._period_s = nominal_period_s
        else:
            slew = max(-_MAX_SLEW_FRACTION, min(_MAX_SLEW_FRACTION, error_s / _SLEW_TIME_CONSTANT_S))
            self._period_s = measured_period_s * (1 + slew)


def _compute_period_s(earlier: _Arrival, later: _Arrival) -> float:
    return (later.time_s - earlier.time_s) / (later.sample_number - earlier.sample_number)
