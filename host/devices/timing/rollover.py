"""Detects the modulus at which a custom collar's counter or clock wraps to zero."""

import math
from collections import deque
from statistics import median

_TOLERANCE_STEPS = 4
_WIDE_MODULUS = 2**32


class RolloverDetector:
    """Treats a decrease as a rollover if the timestamps are consecutive modulo a power of two or ten.

    Any other decrease is indistinguishable from a device restart, and leaves `modulus` unchanged.

    Attributes:
        modulus: The detected modulus, or the default, or 2**32 once the timestamps exceed the default.
        suspected_modulus: The approximate value at which the timestamps have twice returned to zero, if it
            is not such a power.
    """

    def __init__(self, default_modulus: float) -> None:
        self.modulus = self._default_modulus = default_modulus
        self.suspected_modulus: float | None = None
        self._last_timestamp = self._last_implied_modulus = math.nan
        self._recent_steps: deque[float] = deque(maxlen=5)

    def add_timestamp(self, timestamp: float) -> None:
        previous, self._last_timestamp = self._last_timestamp, timestamp
        if timestamp > previous:
            self._recent_steps.append(timestamp - previous)
            if previous >= self.modulus:  # With too small a modulus, a restart could appear as a gap.
                self.modulus = self._default_modulus if previous < self._default_modulus else _WIDE_MODULUS
        elif timestamp < previous and self._recent_steps:
            self._classify_decrease(previous, timestamp, median(self._recent_steps))

    def _classify_decrease(self, previous: float, timestamp: float, step: float) -> None:
        tolerance = _TOLERANCE_STEPS * step
        if (timestamp - previous) % self.modulus <= tolerance:
            return
        implied_modulus = previous + step - timestamp
        for base in (2, 10):
            nearest_power = base ** round(math.log(implied_modulus, base))
            if previous < nearest_power and abs(nearest_power - implied_modulus) <= step / 2:
                self.modulus = nearest_power
                return
        if timestamp < tolerance:
            if abs(implied_modulus - self._last_implied_modulus) < tolerance:
                self.suspected_modulus = max(implied_modulus, self._last_implied_modulus)
            self._last_implied_modulus = implied_modulus
