"""Builds chunks from raw samples: validates and unwraps timestamps, assigns times, and marks gaps."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ethotag.edge.errors import ErrorCode
from ethotag.edge.signals.samples import Chunk, Clock, Signal
from ethotag.host.devices.driver import Driver, RawSample, SampleCounts, Stamp, get_host_time_s
from ethotag.host.devices.timing.clocks import (
    DAY_MS,
    AlignedTickClock,
    FittedClock,
    TickClock,
    wrap_difference,
)

_MAX_JUMP_S = 10  # A counter or live clock that advances by more than this has been reset.
_MAX_HOST_CLOCK_STEP_S = 1.0
_MAX_GAP_DIFFERENCE_S = 60  # If device and host differ by more about a gap, the device's clock was set.
_MAX_PENDING_SAMPLES = 100_000
_GAP_THRESHOLD_PERIODS = 1.5


@dataclass
class _TimedSamples:
    """Samples of one epoch that have been assigned times."""

    signal: Signal
    epoch: int
    previous_timestamp: float | None
    timestamps: list[float] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)
    counts: list[SampleCounts] = field(default_factory=list)


class _LastSample(NamedTuple):
    timestamp: float
    monotonic_s: float


class LiveChunkBuilder:
    """Builds the chunks of one device. It reads the signal format from `driver`, and never modifies it.

    A read often holds a single sample, so only `pop_chunks` uses NumPy.

    Args:
        driver: The source of the samples.
        is_live: Follow the host's clock, including its steps. Otherwise keep the device's times.

    Attributes:
        ready_samples: The number of samples that `pop_chunks` would return.
        discarded_samples: The number of samples discarded because their timestamp was an outlier.
        lost_between_epochs: The number of samples that are missing between epochs.
    """

    def __init__(self, driver: Driver, *, is_live: bool = False) -> None:
        self.ready_samples = 0
        self.discarded_samples = 0
        self._driver = driver
        self.lost_between_epochs = 0
        self._is_live = is_live
        self._host_offset_s = _get_host_offset_s()
        self._last_sample: _LastSample | None = None
        self._epoch = 0
        self._ready_batches: list[_TimedSamples] = []
        self._outlier_candidate: RawSample | None = None
        self._reset_epoch_state()

    def _reset_epoch_state(self) -> None:
        self._clock: TickClock | FittedClock | None = None
        self._pending_timestamps: list[float] = []
        self._pending_counts: list[SampleCounts] = []
        self._last_timestamp: float | None = None  # Unwrapped.
        self._last_ready_timestamp: float | None = None
        self._min_step = math.inf

    def add_samples(self, samples: Sequence[RawSample], arrival_s: float) -> None:
        """Add `samples`, which arrived at `arrival_s` on a monotonic clock."""
        if not samples:
            return
        if self._driver.stamp is Stamp.NONE:
            first_number = int(self._last_timestamp or 0) + 1
            self._last_timestamp = first_number + len(samples) - 1
            self._pending_timestamps += range(first_number, first_number + len(samples))
            self._pending_counts += [counts for _, counts in samples]
        else:
            for sample in samples:
                self._filter_sample(sample, arrival_s)
        self._assign_times(arrival_s)

    def finish_connection(self, now_s: float) -> None:
        """Make all buffered samples ready, and start a new epoch for the next connection."""
        if self._outlier_candidate:
            self._accept_sample(self._outlier_candidate, now_s)
            self._outlier_candidate = None
        self._assign_times(now_s, force=True)
        if self._last_ready_timestamp is not None:
            self._epoch += 1
        self._reset_epoch_state()

    def pop_chunks(self) -> list[Chunk]:
        """Remove and return the ready samples, as one chunk for each epoch."""
        batches, self._ready_batches = self._ready_batches, []
        self.ready_samples = 0
        return [self._build_chunk(batch) for batch in batches]

    def _get_step(self, timestamp: float) -> float:
        """Return the signed distance from the last accepted timestamp, allowing for wraparound."""
        if self._last_timestamp is None:
            return 0
        modulus = DAY_MS if self._driver.stamp is Stamp.TIME_OF_DAY_MS else self._driver.stamp_modulus
        return wrap_difference(timestamp - self._last_timestamp, modulus)

    def _filter_sample(self, sample: RawSample, now_s: float) -> None:
        """Buffer an out-of-sequence sample until the next one shows whether it was a jump or an outlier."""
        timestamp, _ = sample
        if self._outlier_candidate:
            candidate, self._outlier_candidate = self._outlier_candidate, None
            candidate_timestamp, _ = candidate
            step = self._get_step(timestamp)
            if step >= 0 and not 0 <= self._get_step(candidate_timestamp) <= step:
                self.discarded_samples += 1
            else:
                self._accept_sample(candidate, now_s)
        max_step = _GAP_THRESHOLD_PERIODS * self._min_step
        if self._last_timestamp is None or 0 <= self._get_step(timestamp) <= max_step < math.inf:
            self._accept_sample(sample, now_s)
        else:
            self._outlier_candidate = sample

    def _accept_sample(self, sample: RawSample, now_s: float) -> None:
        timestamp, counts = sample
        step = self._get_step(timestamp)
        if self._last_timestamp is not None and self._is_clock_reset(step):
            self._assign_times(now_s, force=True)
            self._epoch += 1
            self._reset_epoch_state()
        elif 0 < step < self._min_step:
            self._min_step = step
        self._last_timestamp = timestamp if self._last_timestamp is None else self._last_timestamp + step
        self._pending_timestamps.append(self._last_timestamp)
        self._pending_counts.append(counts)

    def _is_clock_reset(self, step: float) -> bool:
        if self._driver.stamp is Stamp.COUNTER:
            return not 0 < step <= _MAX_JUMP_S * max(self._driver.rate_hz or 100, 1)
        if self._driver.stamp is Stamp.TIME_OF_DAY_MS and not self._is_live:
            return step < 0
        # The first step of a slow device can exceed `_MAX_JUMP_S`.
        period_s = 1 / (self._driver.rate_hz or self._driver.min_rate_hz)
        return not 0 <= step <= 1000 * max(_MAX_JUMP_S, 2 * period_s)

    def _assign_times(self, now_s: float, force: bool = False) -> None:
        """Move the pending samples to the ready batches, unless the clock needs more of them first."""
        if not self._pending_counts:
            return
        driver = self._driver
        clock = self._clock = self._clock or self._create_clock()
        if self._is_live and isinstance(clock, AlignedTickClock | FittedClock):
            self._follow_host_clock(clock)
        previous_jump_count = clock.jump_count
        times_s = clock.assign_timestamps(self._pending_timestamps, now_s, force)
        if times_s is None or clock.rate_hz is None:
            if len(self._pending_counts) > _MAX_PENDING_SAMPLES:
                raise driver.address.make_error(
                    ErrorCode.INVALID_TIMESTAMP,
                    "the sample rate cannot be measured from the timestamps",
                    "Check columns=, or add rate=",
                )
            return
        if clock.jump_count != previous_jump_count:
            self._epoch += 1
            self._last_ready_timestamp = None
        if not self._ready_batches or self._ready_batches[-1].epoch != self._epoch:
            signal = Signal(driver.channels, clock.rate_hz, driver.units_per_count)
            self._ready_batches.append(_TimedSamples(signal, self._epoch, self._last_ready_timestamp))
        if self._last_ready_timestamp is None:
            self._count_lost_samples(times_s[0] - self._host_offset_s, clock.rate_hz)
        self._last_sample = _LastSample(self._pending_timestamps[-1], times_s[-1] - self._host_offset_s)
        batch = self._ready_batches[-1]
        batch.timestamps += self._pending_timestamps
        batch.times_s += times_s
        batch.counts += self._pending_counts
        self.ready_samples += len(times_s)
        self._last_ready_timestamp = self._pending_timestamps[-1]
        self._pending_timestamps, self._pending_counts = [], []

    def _follow_host_clock(self, clock: AlignedTickClock | FittedClock) -> None:
        """Start a new epoch if the host's clock has stepped, as with NTP or daylight saving time."""
        host_offset_s = _get_host_offset_s()
        if abs(host_offset_s - self._host_offset_s) > _MAX_HOST_CLOCK_STEP_S:
            clock.host_offset_s = self._host_offset_s = host_offset_s
            if self._last_ready_timestamp is not None:
                self._epoch += 1
                self._last_ready_timestamp = None

    def _count_lost_samples(self, monotonic_s: float, rate_hz: float) -> None:
        """Count the samples missing before the pending ones, which start an epoch at `monotonic_s`."""
        if self._last_sample is None:
            return
        gap_s = monotonic_s - self._last_sample.monotonic_s
        if self._driver.stamp is Stamp.TIME_OF_DAY_MS:
            device_gap_s = (self._pending_timestamps[0] - self._last_sample.timestamp) % DAY_MS / 1000
            if abs(device_gap_s - gap_s) <= _MAX_GAP_DIFFERENCE_S:
                gap_s = device_gap_s
        self.lost_between_epochs += max(round(gap_s * rate_hz) - 1, 0)

    def _create_clock(self) -> TickClock | FittedClock:
        driver = self._driver
        is_time_of_day = driver.stamp is Stamp.TIME_OF_DAY_MS
        if not driver.stamp.is_device_time:
            return FittedClock(driver.rate_hz, self._host_offset_s)
        if self._is_live:
            return AlignedTickClock(driver.rate_hz, is_time_of_day, self._host_offset_s)
        date_hint_s = driver.date_hint_s
        if is_time_of_day and self._last_sample:  # A later epoch may be days after the recording's start.
            date_hint_s = self._last_sample.monotonic_s + self._host_offset_s
        return TickClock(driver.rate_hz, is_time_of_day, date_hint_s)

    def _build_chunk(self, batch: _TimedSamples) -> Chunk:
        previous = batch.timestamps[0] if batch.previous_timestamp is None else batch.previous_timestamp
        timestamps = np.array([previous, *batch.timestamps], np.float64)
        periods_per_unit = batch.signal.rate_hz / 1000 if self._driver.stamp.is_device_time else 1
        step_periods = (timestamps[1:] - timestamps[:-1]) * periods_per_unit
        (gap_rows,) = (step_periods > _GAP_THRESHOLD_PERIODS).nonzero()
        gap_samples = np.rint(step_periods[gap_rows]).astype(np.int64) - 1
        counts = np.array(batch.counts, self._driver.counts_dtype)
        return Chunk(batch.signal, counts, Clock(np.array(batch.times_s)), batch.epoch, gap_rows, gap_samples)


def _get_host_offset_s() -> float:
    return get_host_time_s() - time.monotonic()
