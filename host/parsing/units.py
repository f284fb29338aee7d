"""Units of acceleration, angular velocity and time."""

import math
import re
import unicodedata

from ethotag.host.timebase.timestamps import DAY_S

GRAVITY_M_S2 = 9.80665

_SECONDS_BY_SPELLINGS = {
    "s sec secs second seconds unix": 1.0,
    "ms msec millis milliseconds": 1e-3,
    "us μs usec micros microseconds": 1e-6,
    "ns nanos nanoseconds": 1e-9,
    "m min mins minute minutes": 60.0,
    "h hr hour hours": 3600.0,
    "d day days excel matlab": float(DAY_S),
}
SECONDS_PER_TIME_UNIT = {
    spelling: unit_s for spellings, unit_s in _SECONDS_BY_SPELLINGS.items() for spelling in spellings.split()
}
"""Every spelling of a time unit. Each parser accepts the subset that is unambiguous in its context."""


def select_time_units(spellings: str) -> dict[str, float]:
    """Return the seconds per unit for each of the space-separated `spellings`."""
    return {spelling: SECONDS_PER_TIME_UNIT[spelling] for spelling in spellings.split()}


# The size of each unit in g, deg/s or seconds, keyed by its space-separated spellings.
_UNITS = {
    "acceleration": {
        "g gs": 1.0,
        "mg millig": 0.001,
        "m/s2 m/s/s ms-2 m.s-2 ms2 mps2 m/sec2": 1 / GRAVITY_M_S2,
    },
    "gyro": {
        "deg/s d/s dps °/s o/s deg/sec °/sec degree/s degrees/s degs degs-1": 1.0,
        "mdps mdeg/s": 0.001,
        "rad/s rad/sec rads radians/s rads-1": 180 / math.pi,
    },
    "time": select_time_units(
        "s sec secs second seconds unix ms msec millis milliseconds us μs usec micros microseconds "
        "ns nanos nanoseconds min minutes h hours days day d excel matlab"
    ),
}
UNIT_EXAMPLES = {
    "acceleration": "g, mg, m/s2 or the size of a count, such as '1/256 g' or '(count - 2048) / 512 g'",
    "gyro": "deg/s, rad/s or the size of a count, such as '0.01 deg/s'",
    "time": "s, ms, us, ns, min, h, days, excel or matlab",
}
_SCALED_UNIT = re.compile(r"(?:(\d*\.?\d+(?:e-?\d\d?)?)(?:/(\d*\.?\d+))?\*?)?(.*)", re.DOTALL)


_OFFSET_UNIT = re.compile(r"\(counts?([-+]\d*\.?\d+)\)([*/])(-?)(.*)", re.DOTALL)


def _normalize_unit(spelling: str) -> str:
    normalized = unicodedata.normalize("NFKC", spelling).lower().replace("\u2212", "-")
    return re.sub(r"[\s^_]", "", normalized[:100])


def get_unit_offset(spelling: str) -> float:
    """Return the count that means zero: 2048 for ``(count - 2048) / 512 g``, and 0 for a plain unit."""
    match = _OFFSET_UNIT.fullmatch(_normalize_unit(spelling))
    return -float(match[1]) if match else 0.0


def get_unit_scale(quantity: str, spelling: str) -> float | None:
    """Return the size of a unit in g, deg/s or seconds, or None if it is not a unit of `quantity`.

    `spelling` may have a leading factor, as in ``1/256 g``, or an offset, as in ``(count - 2048) / 512 g``.
    """
    normalized = _normalize_unit(spelling)
    if quantity != "time" and (match := _OFFSET_UNIT.fullmatch(normalized)):
        scale = get_unit_scale(quantity, f"1/{match[4]}" if match[2] == "/" else match[4])
        return scale and (-scale if match[3] else scale)
    match = _SCALED_UNIT.fullmatch(re.sub("[()]", "", normalized))
    assert match
    numerator, denominator, unit = float(match[1] or 1), float(match[2] or 1), match[3]
    if not denominator or not 1e-12 <= numerator / denominator <= 1e6:
        return None
    for spellings, scale in _UNITS[quantity].items():
        if unit in spellings.split():
            return scale * numerator / denominator
    return None
