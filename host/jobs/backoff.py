"""Exponential backoff for reconnection loops."""


class ExponentialBackoff:
    """A retry delay that doubles after each failure, up to `max_delay_s`, and resets after progress."""

    def __init__(self, initial_delay_s: float, max_delay_s: float) -> None:
        self._initial_delay_s = self._delay_s = initial_delay_s
        self._max_delay_s = max_delay_s

    def advance_delay_s(self, *, made_progress: bool) -> float:
        """Record the outcome of an attempt, and return the delay before the next one."""
        if made_progress:
            self._delay_s = self._initial_delay_s
        else:
            self._delay_s = min(2 * self._delay_s, self._max_delay_s)
        return self._delay_s
