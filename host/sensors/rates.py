"""Sample rate limits, and conversion of a measured rate to a nominal rate."""

MIN_RATE_HZ = 0.001
MAX_RATE_HZ = 100_000

_STANDARD_RATES_HZ = (
    *(1, 2, 4, 5, 6.25, 8, 10, 12.5, 16, 20, 25, 30, 32, 40, 50, 60, 64, 80),
    *(100, 120, 125, 128, 200, 250, 256, 400, 500, 512, 800, 1000, 1600, 2000, 3200),
)
_RELATIVE_TOLERANCE = 0.03


def snap_to_nominal_rate_hz(rate_hz: float) -> float:
    """Return the nearest standard rate if it is within 3%, else `rate_hz` to three significant digits."""
    nearest_hz = min(_STANDARD_RATES_HZ, key=lambda standard_hz: abs(rate_hz / standard_hz - 1))
    if abs(rate_hz / nearest_hz - 1) <= _RELATIVE_TOLERANCE:
        return float(nearest_hz)
    return float(f"{rate_hz:.3g}")
