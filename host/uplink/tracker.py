"""Converts one collar's cumulative counters to totals over intervals. It does no I/O."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ethotag.host.uplink.payload import MAX_DELAY_S, Payload, UplinkSchema

type MissingReason = Literal["reboot", "outage", "inconsistent counters"]

# A sensor's true rate may exceed its nominal rate by this factor.
MAX_RATE_FACTOR = 1.1
# A single inconsistent payload is a late duplicate. Several mean that the baseline is invalid.
_MAX_REJECTED_PAYLOADS = 2


@dataclass(frozen=True)
class IntervalTotals:
    """The windows of each label in an interval, in unknown order. Times are UTC seconds from 1970."""

    start_s: float
    end_s: float
    schema: UplinkSchema
    window_counts: tuple[int, ...] = ()
    """Empty if the interval is missing."""
    missing_reason: MissingReason | None = None

    @property
    def seconds_by_label(self) -> dict[str, float]:
        counts = zip(self.schema.labels, self.window_counts, strict=False)
        return {label: round(count * self.schema.hop_s, 6) for label, count in counts}


class Baseline(NamedTuple):
    """The latest accepted payload, and the time of its first reception."""

    time_s: float
    payload: Payload


class CounterTracker:
    """Accepts a counter increase only if it is the one increase that fits the elapsed time.

    `speed` is a simulator's playback speed, which also multiplies the delays of its payloads.
    """

    def __init__(self, baseline: Baseline | None = None, speed: float = 1) -> None:
        self.baseline = baseline
        # Counted time beyond elapsed time. It accumulates, so that the delay is not allowed for each payload.
        self._excess_s = 0.0
        self._max_excess_s = MAX_DELAY_S * MAX_RATE_FACTOR * max(speed, 1)
        self._rejected_contents: set[bytes] = set()

    def add_payload(self, time_s: float, payload: Payload) -> list[IntervalTotals]:
        """Return the intervals since the baseline. A duplicate or reordered payload gives none."""
        if self.baseline is None:
            intervals = [] if payload.has_wrapped else _count_since_boot(-float("inf"), time_s, payload)
        elif time_s < self.baseline.time_s:
            return []
        else:
            start_s, previous = self.baseline
            is_same_boot = _count_reboots(previous, payload) == 0
            if is_same_boot and payload.window_counts == previous.window_counts:
                return []
            compare_payloads = _compare_within_boot if is_same_boot else _compare_across_boots
            intervals = compare_payloads(self.baseline, time_s, payload)
            counted_s = sum(sum(interval.window_counts) for interval in intervals) * payload.schema.hop_s
            excess_s = max(self._excess_s + counted_s - MAX_RATE_FACTOR * (time_s - start_s), 0)
            if intervals and excess_s <= self._max_excess_s + payload.schema.hop_s:
                self._excess_s = excess_s
            else:
                if time_s - start_s > MAX_DELAY_S:
                    self._rejected_contents.add(payload.content)
                if len(self._rejected_contents) < _MAX_REJECTED_PAYLOADS:
                    return []
                intervals = [IntervalTotals(start_s, time_s, payload.schema, (), "inconsistent counters")]
        self.baseline = Baseline(time_s, payload)
        self._rejected_contents.clear()
        return intervals

    def is_ahead_of_clock(self, time_s: float, payload: Payload) -> bool:
        """Return whether `payload` has counted more time since the baseline than `time_s` allows."""
        assert self.baseline
        start_s, previous = self.baseline
        return _count_new_windows(previous, payload) > _compute_max_windows(time_s - start_s, payload)

    def rebase_baseline(self, time_s: float, payload: Payload) -> None:
        """Derive the baseline's time from the counters, after a clock step has invalidated it."""
        assert self.baseline
        previous = self.baseline.payload
        start_s = time_s - _count_new_windows(previous, payload) * payload.schema.hop_s
        # Wrapped counters cannot be compared without the elapsed time.
        self.baseline = None if payload.has_wrapped else Baseline(start_s, previous)
        self._excess_s = 0.0


def _count_new_windows(previous: Payload, payload: Payload) -> int:
    """Return a lower bound on the windows between two payloads, without using their times."""
    reboot_count = _count_reboots(previous, payload)
    if payload.has_wrapped or reboot_count < 0:
        return 0
    previous_count = 0 if reboot_count else sum(previous.window_counts)
    return max(sum(payload.window_counts) - previous_count, 0)


def _count_reboots(previous: Payload, payload: Payload) -> int:
    """Return the signed difference of the boot counters. A change of model is one reboot."""
    if payload.schema != previous.schema:
        return 1
    modulus: int = 1 << min(previous.layout.form.boot_count_bits, payload.layout.form.boot_count_bits)
    return (payload.boot_count - previous.boot_count + modulus // 2) % modulus - modulus // 2


def _compute_max_windows(duration_s: float, payload: Payload) -> float:
    return (duration_s + MAX_DELAY_S) * MAX_RATE_FACTOR / payload.schema.hop_s + 1


def _count_since_boot(min_start_s: float, time_s: float, payload: Payload) -> list[IntervalTotals]:
    """The boot time is not transmitted, so the interval starts at the latest possible one."""
    start_s = max(min_start_s, time_s - sum(payload.window_counts) * payload.schema.hop_s)
    totals = IntervalTotals(start_s, time_s, payload.schema, payload.window_counts)
    return [totals] if any(payload.window_counts) else []


def _compare_within_boot(baseline: Baseline, time_s: float, payload: Payload) -> list[IntervalTotals]:
    """Return the interval since `baseline`, or nothing if `payload` cannot follow it."""
    start_s, previous = baseline
    max_windows = _compute_max_windows(time_s - start_s, payload)
    counts = [new - old for old, new in zip(previous.window_counts, payload.window_counts, strict=True)]
    modulus = min(previous.layout.counter_modulus, payload.layout.counter_modulus)
    if previous.has_wrapped and not payload.has_wrapped and payload.layout.counter_modulus == modulus:
        return []
    if previous.has_wrapped or payload.has_wrapped:
        counts = [count % modulus for count in counts]
        if sum(counts) + modulus <= max_windows:  # Any one counter may have wrapped once more.
            return [IntervalTotals(start_s, time_s, payload.schema, (), "outage")]
    if min(counts) < 0 or sum(counts) > max_windows:
        return []
    return [IntervalTotals(start_s, time_s, payload.schema, tuple(counts))]


def _compare_across_boots(baseline: Baseline, time_s: float, payload: Payload) -> list[IntervalTotals]:
    """Return the missing time before the boot and the totals after it, or nothing if they cannot follow."""
    start_s, previous = baseline
    max_windows = _compute_max_windows(time_s - start_s, payload)
    min_windows = sum(payload.window_counts) + payload.has_wrapped * payload.layout.counter_modulus
    if _count_reboots(previous, payload) < 0 or min_windows > max_windows:
        return []
    totals = [] if payload.has_wrapped else _count_since_boot(start_s, time_s, payload)
    boot_s = totals[0].start_s if totals else time_s
    return [IntervalTotals(start_s, boot_s, payload.schema, (), "reboot"), *totals]
