"""Finds the UTC offset of a table that has a local clock beside Unix time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta, timezone

from ethotag.edge.errors import EthotagError
from ethotag.host.logs.tabular.timestamp_parser import UNIX_EPOCH_DAY_NUMBER
from ethotag.host.parsing import dates
from ethotag.host.timebase.timestamps import DAY_S, to_seconds

_QUARTER_HOUR_S = 900
_MAX_OFFSET_S = 14 * 3600
_TOLERANCE_S = 61  # The local clock may be truncated to the minute.


def find_local_zone(cells: Sequence[str], unix_time_s: float) -> timezone | None:
    """Return the non-zero offset from `unix_time_s` of a date and time among the `cells` of its row."""
    for local_time_s in _iter_local_times_s(cells):
        difference_s = local_time_s - unix_time_s
        offset_s = round(difference_s / _QUARTER_HOUR_S) * _QUARTER_HOUR_S
        if 0 < abs(offset_s) <= _MAX_OFFSET_S and abs(difference_s - offset_s) <= _TOLERANCE_S:
            return timezone(timedelta(seconds=offset_s))
    return None


def _iter_local_times_s(cells: Sequence[str]) -> Iterator[float]:
    """Yield every reading of `cells` as a date and time, in one cell or in two."""
    parts = [dates.split_datetime(cell) for cell in cells]
    days = [day for day, clock in parts if not clock and dates.is_date(day)][:1]
    for day, clock in parts:
        if re.fullmatch(r"\d{5}[.,]\d{4,}", day):
            yield (float(day.replace(",", ".")) - UNIX_EPOCH_DAY_NUMBER["excel"]) * DAY_S
        for order in ("dmy", "mdy", "ymd") if clock else ():
            with suppress(EthotagError):
                yield to_seconds(dates.parse_datetime(f"{day or ''.join(days)} {clock}", order))
