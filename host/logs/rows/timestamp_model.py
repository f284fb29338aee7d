"""Models of how a file's timestamps relate to the true sample times.

`row_indices` is always each row's index in the file, so it skips the invalid rows that were removed.
"""

import math
from dataclasses import dataclass

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.logs.settings import format_setting_hint
from ethotag.host.sensors.rates import MAX_RATE_HZ, MIN_RATE_HZ, snap_to_nominal_rate_hz

_MAX_BURST_INTERVAL_S = 5.0
RATE_REMEDY = f"If the rows are evenly spaced, give {format_setting_hint('rate_hz', 'HZ')}"


@dataclass(frozen=True)
class PerSampleTimestamps:
    """Each sample has its own timestamp."""

    period_s: float
    gap_threshold_s: float
    """A longer step between two samples is a gap."""

    description = "one for each sample"
    is_per_sample = True

    @property
    def nominal_rate_hz(self) -> float:
        return snap_to_nominal_rate_hz(1 / self.period_s)

    @property
    def context_s(self) -> float:
        """The context that `compute_times_s` needs on each side of a row."""
        return 30.0

    def compute_times_s(self, timestamps_s: Floats, row_indices: Ints) -> Floats:
        """Return strictly increasing sample times for non-decreasing timestamps."""
        if np.all(timestamps_s[1:] > timestamps_s[:-1]):
            return timestamps_s
        run_starts, run_lengths, steps_s = _find_timestamp_runs(timestamps_s, row_indices)
        return _space_runs_evenly(
            row_indices,
            run_starts,
            timestamps_s[run_starts],
            np.minimum(self.period_s, steps_s / run_lengths),
        )


@dataclass(frozen=True)
class TruncatedTimestamps(PerSampleTimestamps):
    """Timestamps are truncated to a tick, such as a whole second, that contains several samples."""

    tick_s: float

    description = "coarser than the samples, which are spread evenly between them"
    is_per_sample = False

    @property
    def context_s(self) -> float:
        return max(30.0, 4 * self.tick_s)

    def compute_times_s(self, timestamps_s: Floats, row_indices: Ints) -> Floats:
        run_starts, run_lengths, steps_s = _find_timestamp_runs(timestamps_s, row_indices)
        is_incomplete = run_lengths < _get_min_samples_per_tick(self.tick_s, self.period_s)
        precedes_gap = steps_s > 1.5 * self.tick_s
        follows_gap = (
            np.append(True, precedes_gap[:-1] | (is_incomplete[:-1] & is_incomplete[1:])) & ~precedes_gap
        )
        spacing_s = np.minimum(steps_s, self.tick_s) / run_lengths
        spacing_s = np.where(
            is_incomplete | follows_gap | precedes_gap, np.minimum(spacing_s, self.period_s), spacing_s
        )
        # The samples after a gap are aligned to the end of their tick.
        offsets_s = np.where(follows_gap, np.minimum(steps_s, self.tick_s) - run_lengths * spacing_s, 0)
        return _space_runs_evenly(row_indices, run_starts, timestamps_s[run_starts] + offsets_s, spacing_s)


@dataclass(frozen=True)
class ArrivalTimestamps(PerSampleTimestamps):
    """Timestamps are the arrival times of bursts of samples, with variable latency."""

    description = "times of arrival in bursts, from which the samples' times are estimated"
    is_per_sample = False

    def compute_times_s(self, timestamps_s: Floats, row_indices: Ints) -> Floats:
        # A sample precedes its arrival, and precedes the next sample by about one period or more. Rows on
        # this lower envelope had minimum latency. The other times are interpolated linearly between them.
        min_elapsed_s = 0.95 * self.period_s * (row_indices - row_indices[0])
        delays_s = timestamps_s - timestamps_s[0] - min_elapsed_s
        min_delays_s = np.minimum.accumulate(delays_s[::-1])[::-1]
        follows_gap = np.diff(min_delays_s + min_elapsed_s, prepend=-np.inf) > self.gap_threshold_s
        anchors = np.flatnonzero((delays_s == min_delays_s) | follows_gap)
        return np.asarray(
            timestamps_s[0]
            + np.interp(row_indices, row_indices[anchors], (min_delays_s + min_elapsed_s)[anchors])
        )


def _find_timestamp_runs(timestamps_s: Floats, row_indices: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the first row, sample count and step to the next run, for each run of equal timestamps."""
    run_starts = np.flatnonzero(np.diff(timestamps_s, prepend=np.inf))
    return (
        run_starts,
        np.diff(row_indices[run_starts], append=row_indices[-1] + 1),
        np.diff(timestamps_s[run_starts], append=np.inf),
    )


def _space_runs_evenly(row_indices: Ints, run_starts: Ints, starts_s: Floats, spacing_s: Floats) -> Floats:
    """Return times that start at `starts_s` and advance by `spacing_s` within each run."""
    run_indices = np.repeat(np.arange(len(run_starts)), np.diff(run_starts, append=len(row_indices)))
    return np.asarray(
        starts_s[run_indices] + (row_indices - row_indices[run_starts][run_indices]) * spacing_s[run_indices]
    )


def _get_min_samples_per_tick(tick_s: float, period_s: float) -> int:
    """Return the minimum sample count of a tick with no sample loss."""
    return max(math.floor(0.95 * tick_s / period_s), 1)


def _compute_quantile(values: Floats | Ints, fraction: float) -> float:
    rank = min(int(fraction * len(values)), len(values) - 1)
    return float(np.partition(values, rank)[rank])


def infer_timestamp_model(timestamps_s: Floats, row_indices: Ints) -> PerSampleTimestamps:
    """Select and fit the timestamp model for the first rows of a file."""
    steps_s = np.diff(timestamps_s)
    positive_steps_s = steps_s[steps_s > 0]
    if np.count_nonzero(steps_s < 0) > max(len(positive_steps_s) / 3, 1 if len(positive_steps_s) else 0):
        raise EthotagError(
            "the timestamps are out of order",
            "Sort the rows oldest first or, if the file mixes sensors, name the column that identifies them "
            f"with {format_setting_hint('columns', 'animal=NAME')}. {RATE_REMEDY}",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    if not len(positive_steps_s):
        raise EthotagError(
            "there is only one distinct timestamp, so the rate is unknown",
            RATE_REMEDY,
            code=ErrorCode.MISSING_SETTING,
        )
    p90_step_s = _compute_quantile(positive_steps_s, 0.9)
    typical_steps_s = steps_s[(steps_s >= 0) & (steps_s <= 2.5 * p90_step_s)]
    is_clustered = np.mean(typical_steps_s == 0) > 0.1 or (
        len(typical_steps_s) > 20 and _compute_quantile(typical_steps_s, 0.5) < typical_steps_s.mean() / 3
    )
    # Short bursts whose samples have their own timestamps also cluster, but have longer pauses.
    if is_clustered and (p90_step_s <= _MAX_BURST_INTERVAL_S or np.any(steps_s == 0)):
        timestamp_model = _fit_truncated_model(
            timestamps_s, row_indices, positive_steps_s
        ) or _fit_arrival_model(timestamps_s, row_indices, p90_step_s)
    else:
        timestamp_model = _fit_per_sample_model(steps_s, np.diff(row_indices))
    if not MIN_RATE_HZ <= 1 / timestamp_model.period_s <= MAX_RATE_HZ:
        raise EthotagError(
            f"the timestamps give a rate of {1 / timestamp_model.period_s:.3g} Hz",
            f"Check their unit, {format_setting_hint('units', 'time=UNIT')}. {RATE_REMEDY}",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    return timestamp_model


def _fit_per_sample_model(steps_s: Floats, index_steps: Ints) -> PerSampleTimestamps:
    """Estimate the period, and a gap threshold that allows for jitter."""
    steps_s = (steps_s / index_steps)[steps_s > 0]
    median_s = _compute_quantile(steps_s, 0.49)
    # Sample loss only lengthens steps, so jitter is estimated from the short ones.
    jitter_s = median_s - _compute_quantile(steps_s, 0.01)
    if abs(median_s - 0.001) < 1e-5 and np.mean(steps_s > 0.0015) > 0.05:
        jitter_s = 0.0005  # Between 500 and 1000 Hz, whole milliseconds step by 1 or 2.
    elif _is_rounded(steps_s, median_s):
        jitter_s = median_s / 2
    gap_threshold_s = 1.5 * (median_s + jitter_s)
    return PerSampleTimestamps(float(steps_s[steps_s <= gap_threshold_s].mean()), gap_threshold_s)


def _is_rounded(steps_s: Floats, tick_s: float) -> bool:
    """Return whether double steps are periodic, which indicates rounding rather than sample loss.

    For example, 80 Hz in hundredths of a second steps by 1, 1, 1, 2, as does 8 Hz in tenths.
    """
    spacings = np.diff(np.flatnonzero(np.abs(steps_s / tick_s - 2) < 0.01))
    if round(tick_s, 4) not in (0.01, 0.1) or len(spacings) < max(len(steps_s) / 5, 10):
        return False
    return bool(np.mean(np.abs(spacings - 4) <= 1) > 0.9)


def _fit_truncated_model(
    timestamps_s: Floats, row_indices: Ints, positive_steps_s: Floats
) -> PerSampleTimestamps | None:
    """Return None unless timestamps mostly step by one round tick and full ticks have similar row counts."""
    tick_s = round(_compute_quantile(positive_steps_s, 0.25), 4)
    if tick_s not in (0.001, 0.01, 0.1, 1, 60):
        return None
    _, run_lengths, steps_s = _find_timestamp_runs(timestamps_s, row_indices)
    is_one_tick, is_two_ticks = (np.abs(steps_s[:-1] / tick_s - ticks) < 0.05 for ticks in (1, 2))
    full_tick_lengths = run_lengths[1:-1][is_one_tick[:-1] & is_one_tick[1:]]
    if (
        not len(full_tick_lengths)
        or is_one_tick.mean() < 0.5
        or is_two_ticks.sum() > 1 + 0.1 * len(is_two_ticks)
    ):
        return None
    median_length = _compute_quantile(full_tick_lengths, 0.5)
    tolerance = 1 + 0.05 * median_length
    if (
        np.mean(full_tick_lengths > median_length + tolerance) > 0.1
        or np.mean(full_tick_lengths < median_length - tolerance) > 0.3
    ):
        return None
    period_s = tick_s / float(
        full_tick_lengths[np.abs(full_tick_lengths - median_length) <= tolerance].mean()
    )
    return TruncatedTimestamps(
        period_s, max(1.5 * period_s, 1.01 * tick_s / _get_min_samples_per_tick(tick_s, period_s)), tick_s
    )


def _fit_arrival_model(timestamps_s: Floats, row_indices: Ints, p90_step_s: float) -> PerSampleTimestamps:
    """Estimate the period from the intervals between the ends of distant bursts."""
    burst_ends = np.flatnonzero(np.diff(timestamps_s))
    if len(burst_ends) < 3:
        raise EthotagError(
            "there are too few distinct timestamps to measure the rate",
            RATE_REMEDY,
            code=ErrorCode.MISSING_SETTING,
        )
    lag = max(min(len(burst_ends) // 4, 100), 1)
    later, earlier = burst_ends[lag:], burst_ends[:-lag]
    periods_s = (timestamps_s[later] - timestamps_s[earlier]) / (row_indices[later] - row_indices[earlier])
    median_s = _compute_quantile(periods_s, 0.5)
    if p90_step_s > _MAX_BURST_INTERVAL_S or median_s <= 0:
        raise EthotagError(
            f"rows share timestamps up to {p90_step_s:.3g} s apart, so the rate is unknown",
            RATE_REMEDY,
            code=ErrorCode.MISSING_SETTING,
        )
    # Exclude intervals that contain a gap. Latency shifts the others by up to one step.
    delay_s = 1.01 * p90_step_s / (row_indices[later] - row_indices[earlier])
    period_s = float(periods_s[(periods_s > 0) & (np.abs(periods_s - median_s) <= delay_s)].mean())
    return ArrivalTimestamps(period_s, 1.5 * p90_step_s + period_s)
