"""Vectorised conversion between UTC and a time zone's wall-clock time, both in seconds since 1970."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.timebase.timestamps import to_datetime

# UTC offsets change only on the quarter hour, so one lookup serves all times in a quarter hour.
_QUARTER_HOUR_S = 900
# Daylight saving sets a clock back by 30 minutes to 2 hours.
_MIN_FOLD_STEP_S, _MAX_FOLD_S = 600, 7200


def get_utc_offsets_s(zone: tzinfo, local_times_s: Floats, fold: int = 0) -> Floats:
    """Return the UTC offset of `zone` at each wall-clock time.

    A time that occurs twice is its first occurrence if `fold` is 0, and its second if `fold` is 1.
    """
    return _compute_offsets_s(local_times_s, lambda naive: naive.replace(tzinfo=zone, fold=fold))


def convert_local_to_utc_s(zone: tzinfo | None, local_times_s: Floats, fold: int = 0) -> Floats:
    """Convert wall-clock times in `zone` to UTC. They are unchanged if `zone` is None."""
    if zone is None:
        return local_times_s
    return local_times_s - get_utc_offsets_s(zone, local_times_s, fold)


def convert_utc_to_local_s(zone: tzinfo | None, utc_times_s: Floats) -> Floats:
    """Convert UTC times to wall-clock times in `zone`. They are unchanged if `zone` is None."""
    if zone is None:
        return utc_times_s
    # On Windows, `datetime.fromtimestamp` rejects times before 1970, which an unset clock gives.
    offsets_s = _compute_offsets_s(utc_times_s, lambda naive: naive.replace(tzinfo=UTC).astimezone(zone))
    return utc_times_s + offsets_s


def _compute_offsets_s(times_s: Floats, make_aware: Callable[[datetime], datetime]) -> Floats:
    quarter_hours, inverse_indices = np.unique(times_s // _QUARTER_HOUR_S, return_inverse=True)
    offsets = (make_aware(to_datetime(q * _QUARTER_HOUR_S)).utcoffset() for q in quarter_hours.tolist())
    offsets_s = np.array([(offset or timedelta()).total_seconds() for offset in offsets])
    return offsets_s[inverse_indices].reshape(times_s.shape)


class UtcOffsetTracker:
    """Looks up the UTC offsets of one recording's wall-clock times, which arrive in recording order.

    A time that occurs twice is its second occurrence if the clock has just stepped back.
    """

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._previous_s = self._fold_start_s = -np.inf

    def get_offsets_s(self, times_s: Floats) -> Floats:
        fixed_offset = self._zone.utcoffset(None)
        if fixed_offset is not None or not len(times_s):
            return np.full(len(times_s), (fixed_offset or timedelta()).total_seconds())
        is_step_back = np.diff(times_s, prepend=self._previous_s) < -_MIN_FOLD_STEP_S
        fold_starts_s = np.append(self._fold_start_s, times_s[is_step_back])[np.cumsum(is_step_back)]
        self._previous_s, self._fold_start_s = times_s[-1], fold_starts_s[-1]
        offsets_s = get_utc_offsets_s(self._zone, times_s)
        is_repeated = times_s - fold_starts_s < _MAX_FOLD_S
        offsets_s[is_repeated] = get_utc_offsets_s(self._zone, times_s[is_repeated], fold=1)
        return offsets_s
