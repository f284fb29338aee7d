from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.dates import find_date_order, parse_datetime, parse_duration, parse_time_of_day
from ethotag.host.parsing.numbers import parse_number

from ...errors import expect_error


@pytest.mark.parametrize(
    ("text", "expected_s"),
    [
        ("90.5", 90.5),
        ("1:30.5", 90.5),
        ("-0:01:30,5", -90.5),
        ("26:00:00", 93_600),
        ("1h 30min", 5400),
        ("500 ms", 0.5),
    ],
)
def test_parse_duration_returns_seconds(text, expected_s):
    assert parse_duration(text) == expected_s


@pytest.mark.parametrize(
    ("text", "expected_s"),
    [("15:04", 54_240), ("3:04:05.25 PM", 54_245.25), ("12:00 a.m.", 0), ("24:00", 86_400)],
)
def test_parse_time_of_day_returns_seconds(text, expected_s):
    assert parse_time_of_day(text) == expected_s


@pytest.mark.parametrize(
    ("spelling", "order"),
    [
        ("%Y-%m-%dT%H:%M:%S", None),
        ("%Y/%m/%d %H:%M:%S", None),
        ("%Y%m%d_%H%M%S", None),
        ("%d.%m.%Y %H:%M:%S", "dmy"),
        ("%m/%d/%y %I:%M:%S %p", "mdy"),
        ("%d-%b-%Y %H:%M:%S", None),
        ("%d-%b-%y %H:%M:%S", None),
        ("%A, %B %d, %Y %I:%M:%S %p", None),
    ],
)
@given(timestamp=st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1)))
def test_parse_datetime_round_trips(spelling, order, timestamp):
    assert parse_datetime(timestamp.strftime(spelling), order) == timestamp.replace(microsecond=0)


def test_parse_datetime_keeps_utc_offset():
    assert parse_datetime("2024-05-15T10:00:00Z").tzinfo == UTC
    assert parse_datetime("2024-05-15 10:00:00-03:30").tzinfo == timezone(-timedelta(hours=3.5))


def test_parse_datetime_ambiguous_date_requires_order():
    with expect_error(ErrorCode.AMBIGUOUS_DATE_ORDER, "2024-01-02", "2024-02-01", "`date_order`"):
        parse_datetime("01/02/2024 10:00")
    assert find_date_order(["01/02/2024 10:00", "02/02/2024"]) is None
    assert find_date_order(["01/02/2024 10:00", "13/02/2024"]) == "dmy"
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "mdy"):
        parse_datetime("13/02/2024", "mdy")


@pytest.mark.parametrize("parse", [parse_number, parse_duration, parse_time_of_day, parse_datetime])
@given(text=st.text("0123456789:.,-+/ TZehmsapy\u00b2\u0663", max_size=24))
def test_parsers_return_value_or_raise_ethotag_error(parse, text):
    try:
        assert parse(text) is not None
    except EthotagError as error:
        assert error.cause  # noqa: PT017
