"""The ways in which logs write their times."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode
from ethotag.host.logs.tabular.timestamp_parser import TimestampParser

from ....errors import expect_error
from ..helpers import HEADER, START, START_S, format_times, make_csv, make_samples, open_single_log, read_all

OMGUI_TIMES = {
    "serial": (lambda t: f"{START_S + t:.4f}", START_S),
    "secs": (lambda t: f"{t:.4f}", 0),
    "days": (lambda t: f"{t / 86400:.12f}", 0),
    "excel": (lambda t: f"{(START_S + t) / 86400 + 25569:.12f}", START_S),
    "matlab": (lambda t: f"{(START_S + t) / 86400 + 719529:.12f}", START_S),
    "unix ms": (lambda t: f"{(START_S + t) * 1000:.0f}", START_S),
}


@pytest.mark.parametrize("form", OMGUI_TIMES)
def test_numeric_timestamps_infer_unit_and_origin(read, form):
    spell, origin_s = OMGUI_TIMES[form]
    offsets_s = np.arange(500) / 98.5
    log = read(make_csv([spell(t) for t in offsets_s], header=None))
    assert np.allclose(log.times_s - origin_s, offsets_s, atol=6e-4)
    assert (log.recording.dated, log.recording.signal.rate_hz, log.gaps) == (bool(origin_s), 100, [])


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (make_csv(range(50), header=None), ErrorCode.AMBIGUOUS_UNITS),
        ("\n".join(",".join(map(str, row)) for row in make_samples(50)), ErrorCode.MISSING_SETTING),
    ],
    ids=["sequence numbers", "no time column"],
)
def test_missing_timestamps_require_rate(read, text, code):
    with expect_error(code, "`rate_hz`"):
        read(text)
    log = read(text, rate_hz=25)
    assert np.array_equal(log.values, make_samples(50))
    assert np.array_equal(log.times_s, np.arange(50) / 25)


@pytest.mark.parametrize("start", [0, 800_000_000])
def test_millisecond_counter_requires_unit(read, start):
    times = range(start, start + 4000, 40)
    with expect_error(ErrorCode.AMBIGUOUS_UNITS, "`units` time="):
        read(make_csv(times))
    assert read(make_csv(times), units={"time": "ms"}).recording.signal.rate_hz == 25
    assert read(make_csv(times, header="time_ms,ax,ay,az")).recording.signal.rate_hz == 25


def test_date_order_comes_from_file_or_setting(read, small_blocks):
    times = format_times(np.arange(3000), "%d/%m/%Y %H:%M:%S", datetime(2024, 5, 12, 23, 20))
    assert read(make_csv(times)).times_s[0] == 1_715_556_000
    with expect_error(ErrorCode.AMBIGUOUS_DATE_ORDER, "`date_order`"):
        read(make_csv(times[:2000]))
    assert read(make_csv(times[:2000]), date_order="dmy").times_s[0] == 1_715_556_000
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "mdy"):
        read(make_csv(times), date_order="mdy")


@pytest.mark.parametrize("time_format", ["%H:%M:%S.%f", "%M:%S.%f"])
def test_time_of_day_unwraps_at_midnight(read, small_blocks, time_format):
    log = read(make_csv(format_times(np.arange(3000) / 10, time_format, datetime(2024, 5, 15, 23, 58))))
    assert np.allclose(np.diff(log.times_s), 0.1)
    assert (log.recording.dated, log.recording.problems) == (False, [])


def test_dates_in_numeric_column_are_nan():
    timestamps = TimestampParser("number").parse_timestamps(pa.array([START]), None, None)
    assert np.isnan(timestamps).all()


@pytest.mark.parametrize("cell", ["", "13:30:48.00", "30:48.0"])
def test_date_column_without_dates_is_ignored(read, cell):
    log = read(
        make_csv(format_times(np.arange(50) / 25, "%H:%M:%S.%f"), header=f"{HEADER},date", extra=[cell] * 50)
    )
    assert not log.recording.dated
    np.testing.assert_allclose(log.times_s, 48_648 + np.arange(50) / 25)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("rate_hz", [0.1, 0.5, 25])
def test_convert_undated_output_round_trips(write_log, tmp_path, cli, name, rate_hz):
    cli("convert", write_log(make_csv(range(50))), "--log-rate", rate_hz, "-o", tmp_path / name)
    log = read_all(open_single_log(tmp_path / name))
    np.testing.assert_allclose(log.times_s, np.arange(50) / rate_hz)
    np.testing.assert_array_equal(log.values, make_samples(50))


def test_pandas_timedeltas_are_parsed(read):
    times = ["0 days 23:59:59.920000", "0 days 23:59:59.960000", "1 days 00:00:00", "1 days 00:00:00.040000"]
    np.testing.assert_allclose(read(make_csv(times)).times_s - 86_400, [-0.08, -0.04, 0, 0.04], atol=1e-6)


@pytest.mark.parametrize(
    "time_format", ["%d.%m.%Y %H:%M:%S,%f", "%d/%m/%Y %I:%M:%S.%f %p", "%Y-%m-%dT%H:%M:%S.%f+02:00"]
)
@given(offsets_us=st.lists(st.integers(0, 10**11), min_size=1, max_size=30), ragged=st.booleans())
def test_fixed_and_variable_width_timestamps_round_trip(time_format, offsets_us, ragged):
    cells = [(START + timedelta(microseconds=offset)).strftime(time_format) for offset in offsets_us]
    column = pa.array(["skipped", *cells, *["?"] * ragged]).slice(1)
    timestamps_s = TimestampParser("dated", "dmy").parse_timestamps(column, None, None)
    expected_s = [START_S + offset / 1e6 for offset in offsets_us] + [np.nan] * ragged
    np.testing.assert_allclose(timestamps_s, expected_s, rtol=0, atol=1e-6)


@pytest.mark.parametrize("damaged", ["10:00:0x.5", "10:00:71.5", "10:00:01x5", "10:0x:01.5", "10:00-01.5"])
def test_corrupt_fixed_width_timestamp_is_nan(damaged):
    timestamps_s = TimestampParser("clock").parse_timestamps(
        pa.array(["10:00:00.5", damaged, "10:00:02.5"]), None, None
    )
    np.testing.assert_array_equal(timestamps_s, [36_000.5, np.nan, 36_002.5])


@pytest.mark.parametrize(
    "time_format", ["%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f000", "%d %b %Y %H:%M:%S.%f", "iso"]
)
def test_timestamps_across_year_end_match_datetime_to_the_microsecond(read, time_format):
    start = datetime(2023, 12, 31, 23, 58, 30)
    times = [start + timedelta(microseconds=125_000 * row + row % 3) for row in range(1500)]
    # `isoformat` omits a zero fraction, so its cells differ in width.
    cells = [time.isoformat() if time_format == "iso" else time.strftime(time_format) for time in times]
    expected_s = [(time - datetime(1970, 1, 1)).total_seconds() for time in times]
    np.testing.assert_allclose(read(make_csv(cells)).times_s, expected_s, rtol=0, atol=3e-7)
