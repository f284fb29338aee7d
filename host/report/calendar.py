"""The report's calendar. With a time zone, times are UTC and days and hours are local."""

from dataclasses import dataclass
from datetime import tzinfo

import numpy as np

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.timebase.time_zones import convert_local_to_utc_s, convert_utc_to_local_s
from ethotag.host.timebase.timestamps import DAY_S, to_datetime

MINUTE_S = 60
HOUR_S = 3600
HOURS_PER_DAY = 24
MINUTES_PER_DAY = 1440
# Empty days are listed as missing, except in long gaps such as the decades after a clock that was never set.
_MAX_CONSECUTIVE_EMPTY_DAYS = 31


@dataclass(frozen=True)
class Calendar:
    """Converts between report time and local time. Without a `zone`, both are the logger's time."""

    zone: tzinfo | None = None

    def from_local_s(self, local_times_s: Floats) -> Floats:
        return convert_local_to_utc_s(self.zone, local_times_s)

    def to_local_s(self, times_s: Floats) -> Floats:
        return convert_utc_to_local_s(self.zone, times_s)

    def list_days(self, intervals_s: Floats) -> Ints:
        """Return the days since 1970 that the merged `intervals_s` touch, and those in short gaps between."""
        closed_intervals_s = intervals_s - [0, 1e-3]
        first_days, last_days = (self.to_local_s(closed_intervals_s) // DAY_S).astype(np.int64).T
        is_long_gap = first_days[1:] - last_days[:-1] > _MAX_CONSECUTIVE_EMPTY_DAYS + 1
        range_starts = first_days[np.r_[True, is_long_gap]]
        range_stops = np.maximum(first_days, last_days)[np.r_[is_long_gap, True]] + 1
        return np.concatenate(list(map(np.arange, range_starts, range_stops, strict=True)))

    def compute_hour_edges_s(self, days: Ints) -> Floats:
        """Return ``[days, 25]`` hour boundaries. A daylight saving change makes one hour empty or double."""
        return self.from_local_s(days[:, None] * float(DAY_S) + np.arange(HOURS_PER_DAY + 1) * HOUR_S)

    def format_times(self, times_s: Floats, unit: str = "ms") -> list[str]:
        """Format `times_s` as local date-times, truncated to the NumPy datetime `unit`."""
        local_times = np.rint(self.to_local_s(times_s) * 1e3).astype(np.int64).view("M8[ms]")
        texts = np.datetime_as_string(local_times.astype(f"M8[{unit}]"))
        return [text.replace("T", " ") for text in texts.tolist()]


def format_day(day: int) -> str:
    """Format a number of days since 1970 as an ISO date."""
    return to_datetime(day * DAY_S).date().isoformat()
