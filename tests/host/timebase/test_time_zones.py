"""Vectorised time zone conversion, compared with `datetime` for each value."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from ethotag.host.timebase.time_zones import convert_local_to_utc_s, convert_utc_to_local_s
from ethotag.host.timebase.timestamps import to_datetime, to_seconds


@pytest.mark.parametrize(
    ("zone_name", "date"),
    [
        ("Europe/London", "2024-03-31"),
        ("Europe/London", "2024-10-27"),
        ("Australia/Lord_Howe", "2024-04-07"),
        ("Pacific/Chatham", "2024-09-29"),
    ],
)
@pytest.mark.parametrize("fold", [0, 1])
def test_conversion_across_daylight_saving_transition_matches_datetime(zone_name, date, fold):
    zone = ZoneInfo(zone_name)
    times_s = to_seconds(datetime.fromisoformat(date)) + np.arange(-86_400.0, 86_400, 450).reshape(-1, 2)
    expected_utc_s = [to_datetime(t).replace(tzinfo=zone, fold=fold).timestamp() for t in times_s.flat]
    expected_local_s = [to_seconds(datetime.fromtimestamp(t, zone)) for t in times_s.flat]
    assert convert_local_to_utc_s(zone, times_s, fold).ravel().tolist() == expected_utc_s
    assert convert_utc_to_local_s(zone, times_s).ravel().tolist() == expected_local_s
