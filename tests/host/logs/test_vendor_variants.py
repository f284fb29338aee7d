"""Variants of the synthetic vendor cases: other locales, date formats, column subsets and corruption."""

import random
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.registry import is_log, open_logs
from ethotag.host.logs.settings import LogSettings

from ...errors import expect_error
from .helpers import START_S, format_times, make_csv, make_samples, read_all
from .test_vendor_cases import CASES, REFUSALS, load_case

READABLE_CASES = sorted({path.name for path in CASES.iterdir()} - REFUSALS.keys())
COMMA_CASES = [
    *("actigraph-csv", "axy-ydm", "burst-rows", "gcdc-headers", "gcdc-start", "hobo"),
    *("movebank-eobs", "movebank-tilt", "ornitela", "shimmer", "xsens-dot"),
]
GENEACTIV_BANNER = (
    "Device Type,GENEActiv           \nDevice Model,1.1\0\0\n\nMeasurement Frequency,100.0 Hz\n"
    "Start Time,2024-05-15 13:30:48:000\nTime Zone,GMT -04\n"
    + "\n" * 44
    + "Sensor type,MEMS accelerometer x-axis\nRange,-8 to 8\nResolution,0.0039\nUnits,g\n\n" * 10
)


def read_case_text(name):
    path, keywords, _ = load_case(name)
    return path.read_text("utf-8-sig"), keywords


def assert_same_samples(log, expected):
    np.testing.assert_allclose(log.values, expected.values, atol=1e-9)
    np.testing.assert_allclose(log.times_s, expected.times_s, rtol=0, atol=1e-5)
    assert (log.recording.zone, log.recording.problems) == (expected.recording.zone, [])


def to_european_locale(text):
    text = re.sub(r'"[^"\n]*"|,', lambda match: ";" if match[0] == "," else match[0], text)
    return re.sub(r"(?<![v:\d])(\d+)\.(\d)", r"\1,\2", text)


@pytest.mark.parametrize("name", COMMA_CASES)
def test_case_in_european_locale_matches_original(read, name):
    text, keywords = read_case_text(name)
    assert_same_samples(read(to_european_locale(text), **keywords), read(text, **keywords))


@pytest.mark.parametrize("name", READABLE_CASES)
def test_case_as_utf16_in_small_blocks_matches_original(read, request, name):
    text, keywords = read_case_text(name)
    expected = read(text, **keywords)
    request.getfixturevalue("small_blocks")
    log = read(text.replace("\n", "\r\n").encode("utf-16"), **keywords)
    np.testing.assert_array_equal(log.values, expected.values)
    np.testing.assert_array_equal(log.times_s, expected.times_s)


@pytest.mark.parametrize(
    ("name", "replacements"),
    [
        ("actigraph-csv", {"M/d/yyyy": "dd.MM.yyyy", "5/3/2022": "03.05.2022"}),
        ("actigraph-csv", {"M/d/yyyy": "yyyy-MM-dd", "5/3/2022": "2022-05-03"}),
        ("actigraph-csv", {"Accelerometer X,Accelerometer Y,Accelerometer Z\n": ""}),
        ("daily-diary", {"26/02/2019": "2019-02-26", "Time hh:mm:ss.ddd": "Time.hh.mm.ss.ddd"}),
        ("gcdc-start", {"6.461": "6,461", "2021-04-19": "19/04/2021"}),
        ("hobo", {'"Date Time,': '"Date","Time,', "/23 ": "/23,"}),
        ("hobo", {" (LGR S/N: 10000001, SEN S/N: 10000001)": ""}),
        ("movebank-tilt", {"tilt-": "tilt_", "-raw-": "_raw_", "-local-": "_local_"}),
        ("movebank-eobs", {"eobs:": "eobs_", "ions-raw": "ions_raw", "tion-axes": "tion_axes"}),
        ("actigraph-csv", {"Accelerometer Z\n": "Accelerometer Z\n(unit),(unit),(unit)\n"}),
        ("local-and-unix", {"2024-10-17 14:55:15": "45582.621701"}),
        ("actigraph-csv", {"30 Hz": "30Hz"}),
        ("gcdc-start", {";Title, http://www.gcdataconcepts.com": ";Model"}),
        ("msr145", {"*": ""}),
        ("msr145", {"2021-06-29 ": ""}),
        ("msr145", {"2021-06-29 06:00:": "", "2021-06-29 06:01:00": "60"}),
        ("xsens-dot", {"StartTime: ,": "Start Time:,"}),
        ("xsens-dot", {"DeviceTag:,leg1\n": ""}),
        ("shimmer", {",": "\t", "_LN_": "_WR_"}),
        ("space-separated", {" ": "   ", "\n": " \n  "}),
        ("space-separated", {".": ","}),
    ],
)
def test_case_with_other_spelling_matches_original(read, name, replacements):
    text, keywords = read_case_text(name)
    expected = read(text, **keywords)
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    assert_same_samples(read(text, **keywords), expected)


@pytest.mark.parametrize(
    ("name", "offset_h"),
    [
        ("hobo", -7),
        ("local-and-unix", 3),
        ("movebank-eobs", 0),
        ("ornitela", 0),
        ("shimmer", 0),
        ("xsens-dot", 2),
    ],
)
def test_case_zone_is_the_stated_offset(read, name, offset_h):
    text, keywords = read_case_text(name)
    assert read(text, **keywords).recording.zone.utcoffset(None) == timedelta(hours=offset_h)


@pytest.mark.parametrize(
    ("zone", "offset_h"),
    [
        ("GMT\u201307:00", -7),
        ("GMT(-07:00)", -7),
        ("-07:00", -7),
        ("GMT+05.30", 5.5),
        ("GMT 00:00", 0),
        ("(+0100)", 1),
    ],
)
def test_hobo_zone_with_other_spelling_is_the_stated_offset(read, zone, offset_h):
    recording = read(read_case_text("hobo")[0].replace("GMT-07:00", zone)).recording
    assert (recording.zone.utcoffset(None), recording.problems) == (timedelta(hours=offset_h), [])


@pytest.mark.parametrize("name", ["Date.Time..GMT.07.00", "date_time_gmt_07_00", "Date-Time (PDT)"])
def test_hobo_zone_without_signed_offset_is_reported(read, name):
    recording = read(read_case_text("hobo")[0].replace("Date Time, GMT-07:00", name)).recording
    assert recording.zone is None
    assert [name in problem for problem in recording.problems] == [True]


def test_actigraph_idle_sleep_is_a_gap(read, small_blocks):
    lines = read_case_text("actigraph-csv")[0].splitlines()
    lines[11 + 300 : 11 + 900] = [lines[11 + 299]] * 600
    lines[11 + 1000 : 11 + 1010] = [lines[11 + 999]] * 10
    log = read("\n".join(lines))
    assert (len(log.values), log.gaps) == (1800, [(300, 600)])
    assert "filler" in log.recording.problems[-1]


@pytest.mark.parametrize("time_format", ["%H:%M:%S.%f", "%M:%S.%f"])
@pytest.mark.parametrize("delay_s", [0, 30])
def test_actigraph_timestamps_without_date_take_banner_date(read, time_format, delay_s):
    lines = read_case_text("actigraph-csv")[0].replace("18:40:00", "23:59:50").splitlines()
    start = datetime(2022, 5, 3, 23, 59, 50)
    offsets_s = delay_s + np.arange(900) / 30
    table = make_csv(format_times(offsets_s, time_format, start), header=f"Timestamp,{lines[10]}")
    log = read("\n".join([*lines[:10], table]))
    assert log.recording.dated
    np.testing.assert_allclose(
        log.times_s, start.replace(tzinfo=UTC).timestamp() + offsets_s, rtol=0, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "replacements", "code", "expected_text"),
    [
        ("actigraph-epochs", {"Epoch Period": "Cycle Period"}, ErrorCode.UNSUPPORTED_FORMAT, "counts"),
        ("actigraph-epochs", {"(hh:mm:ss) ": ""}, ErrorCode.UNSUPPORTED_FORMAT, "counts"),
        ("actigraph-epochs", {"Epoch Period": "Intervall"}, ErrorCode.AMBIGUOUS_UNITS, "gravity"),
        ("actigraph-csv", {"5/3/2022": "5/3/9022"}, ErrorCode.INVALID_TIMESTAMP, "9022"),
        (
            "actigraph-csv",
            {"Accelerometer X,Accelerometer Y,Accelerometer Z": "Axis1,Axis2,Axis3"},
            ErrorCode.MISSING_COLUMN,
            "Axis1",
        ),
        ("movebank-eobs", {"eobs:acc": "acc"}, ErrorCode.AMBIGUOUS_UNITS, "raw counts"),
        ("movebank-eobs", {" 2": " 5"}, ErrorCode.AMBIGUOUS_UNITS, "gravity"),
    ],
)
def test_case_that_would_be_misread_raises(read, name, replacements, code, expected_text):
    text, keywords = read_case_text(name)
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    with expect_error(code, expected_text):
        read(text, **keywords)


def test_activity_counts_without_banner_are_not_acceleration(read):
    counts = np.random.default_rng(0).integers(0, 300, (900, 3))
    with expect_error(ErrorCode.AMBIGUOUS_UNITS, "not steady"):
        read("\n".join(f"{x},{y},{z}" for x, y, z in counts), rate_hz=1)


@pytest.mark.parametrize("name", ["actigraph-csv", "gcdc-start", "xsens-dot"])
def test_concatenated_exports_with_start_times_raise(read, name):
    text, keywords = read_case_text(name)
    with expect_error(ErrorCode.CORRUPT_DATA, "second banner"):
        read(text + text, **keywords)


@pytest.mark.parametrize("name", ["actigraph-csv", "daily-diary"])
def test_file_truncated_after_opening_raises(write_log, name):
    text, _ = read_case_text(name)
    (recording,) = open_logs(write_log(text))
    write_log(text[:20])
    with expect_error(ErrorCode.NO_DATA, "no longer contains"):
        read_all(recording)


def test_geneactiv_csv_gives_samples_and_zone(read):
    times = [f"{time[:19]}:{time[20:23]}" for time in format_times(np.arange(300) / 100)]
    log = read(GENEACTIV_BANNER + make_csv(times, header=None, extra=["12,0,25.5"] * 300))
    assert np.array_equal(log.values, make_samples(300))
    assert (log.recording.signal.rate_hz, log.recording.zone.utcoffset(None)) == (100, timedelta(hours=-4))
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, "epoch"):
        read(GENEACTIV_BANNER + make_csv(times, header=None, extra=["12,0,25.5,3.1,0.1,0.1,0.1,20"] * 300))


def test_banner_with_unreadable_start_raises(read):
    text, keywords = read_case_text("gcdc-start")
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "start time"):
        read(text.replace("09:00:06.461", "unset"), **keywords)


@pytest.mark.parametrize("name", ["movebank-eobs", "movebank-tilt", "ornitela"])
def test_truncated_row_among_event_rows_is_reported(read, name):
    lines = read_case_text(name)[0].splitlines()
    lines[1] = lines[1][:12]
    assert "unreadable" in read("\n".join(lines)).recording.problems[0]


def test_ornitela_gps_rows_are_skipped(read):
    text, _ = read_case_text("ornitela")
    header, first_row, rest = text.split("\n", 2)
    gps_row = first_row.replace("SEN_ALL_20Hz_START", "GPSS").replace("09:10:12", "09:10:09")
    assert_same_samples(read("\n".join([header, *[gps_row] * 30, first_row, rest])), read(text))


def test_xsens_counter_wraps_and_zero_row_is_skipped(read):
    header = read_case_text("xsens-dot")[0].split("\n0,")[0]
    rows = [f"{i},{(2**32 - 10**6 + i * 10**4) % 2**32},0,0,0,0,0,{9.8 * bool(i)},0,0,0" for i in range(300)]
    log = read("\n".join([header, *rows]))
    assert log.times_s % 60 == pytest.approx(5 + np.arange(1, 300) / 100, abs=1e-5)


def test_xsens_free_acceleration_is_refused(read):
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, "gravity removed"):
        read(read_case_text("xsens-dot")[0].replace("Acc_", "FreeAcc_"))


def test_technosmart_date_order_comes_from_change_of_day(read):
    text, _ = read_case_text("axy-ydm")
    with expect_error(ErrorCode.AMBIGUOUS_DATE_ORDER, "ymd or ydm"):
        read(text)
    text = text.replace("2023/07/03 10:00:3", "2023/08/03 10:00:3")
    assert np.array_equal(read(text).times_s, read(text, date_order="ydm").times_s)


def test_date_order_ydm_applies_to_hyphenated_dates(read):
    text, keywords = read_case_text("axy-ydm")
    assert_same_samples(read(text.replace("/", "-"), **keywords), read(text, **keywords))


def test_ornitela_timestamps_cut_by_spreadsheet_keep_date(read):
    text, _ = read_case_text("ornitela")
    assert_same_samples(read(re.sub(r"[-\d]+ \d\d:(\d\d:\d\d\.\d)\d\d", r"\1", text)), read(text))


def test_eobs_calibration_depends_on_tag_number(read):
    text, _ = read_case_text("movebank-eobs")
    first_counts = np.array([1917, 2535, 1991]) - 2048
    assert read(text.replace('"6001"', '"3000"')).values[0] == pytest.approx(first_counts * 0.0022)
    text = text.replace('"6001"', '"900"')
    with expect_error(ErrorCode.AMBIGUOUS_UNITS, "2242"):
        read(text)
    units = {"acceleration": "(count - 2048) * 0.0027 g", "ay": "(count - 2048) * -0.0027 g"}
    assert read(text, units=units).values[0] == pytest.approx(first_counts * [0.0027, -0.0027, 0.0027])
    with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, "XY"):
        read(text.replace('"XYZ"', '"XY"'))


def test_movebank_acceleration_in_another_unit_raises(read):
    text = read_case_text("movebank-tilt")[0].replace("tilt-", "acceleration-")
    with expect_error(ErrorCode.AMBIGUOUS_UNITS, "m/s2", "indicates g"):
        read(text)


def test_burst_rows_in_axis_order_with_header_match_interleaved(read):
    text, keywords = read_case_text("burst-rows")
    rows = [line.split(",") for line in text.splitlines()]
    names = [f"{axis}{index}" for axis in "xyz" for index in range(40)]
    lines = [[*names, "behaviour"], *([*row[0:-1:3], *row[1:-1:3], *row[2:-1:3], row[-1]] for row in rows)]
    log = read("\n".join(map(",".join, lines)), **keywords)
    assert [bout.label for bout in log.recording.bouts()] == [row[-1] for row in rows]
    assert_same_samples(log, read(text, **keywords))


@pytest.mark.parametrize("order_names", [sorted, reversed])
def test_burst_rows_with_axis_names_in_any_order_match_interleaved(read, order_names):
    text, keywords = read_case_text("burst-rows")
    names = [f"{axis}{index}" for index in range(40) for axis in "xyz"]
    header = list(order_names(names))
    rows = [dict(zip(names, line.split(","), strict=False)) for line in text.splitlines()]
    lines = [header, *([row[name] for name in header] for row in rows)]
    assert_same_samples(read("\n".join(map(",".join, lines)), **keywords), read(text, **keywords))


@pytest.mark.parametrize(
    ("header", "format_start"),
    [
        ("", "2024-05-15,13:3{}:48".format),
        ("date,time", "2024-05-15,13:3{}:48".format),
        ("date", "2024-05-15 13:3{}:48".format),
        ("time", lambda minute: START_S + 60 * minute),
        ("time", lambda minute: 1000 * (START_S + 60 * minute)),
    ],
)
def test_burst_rows_start_at_their_stated_times(read, header, format_start):
    text, keywords = read_case_text("burst-rows")
    lines = [f"{format_start(minute)},{line}" for minute, line in enumerate(text.splitlines())]
    names = header and ",".join([header, *(f"V{index}" for index in range(120)), "label"])
    log = read("\n".join([names, *lines]), **keywords)
    assert log.times_s[::40].tolist() == [START_S + 60 * minute for minute in range(10)]


def test_burst_rows_with_three_numeric_id_columns_raise(read):
    text, keywords = read_case_text("burst-rows")
    lines = [f"{index},7,{line.rpartition(',')[0]},2" for index, line in enumerate(text.splitlines())]
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "Name any other numeric column"):
        read("\n".join(lines), **keywords)


def test_eobs_single_truncated_burst_raises(read):
    header, row = read_case_text("movebank-eobs")[0].splitlines()[:2]
    with expect_error(ErrorCode.NO_DATA):
        read(f"{header}\n{row.replace('1917 ', '', 1)}\n")


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_corrupted_case_gives_finite_samples_or_error(write_log, name):
    path, keywords, _ = load_case(name)
    generator = random.Random(name)
    for _ in range(12):
        log_path = write_log(corrupt_bytes(path.read_bytes()[:9000], generator))
        is_log(log_path)
        try:
            logs = list(map(read_all, open_logs(log_path, LogSettings(**keywords))))
        except EthotagError as error:
            assert error.path == log_path  # noqa: PT017
        else:
            assert all(np.isfinite(log.values).all() and np.isfinite(log.times_s).all() for log in logs)


def corrupt_bytes(content, generator):
    """Replace a few short ranges, mostly in the banner and first rows, and sometimes truncate."""
    tokens = [
        b"",
        b"\n",
        b",",
        b";",
        b'"',
        b" ",
        b"0",
        b"99999",
        b"-",
        b"1e308",
        b"\0",
        b"\xff",
        b"nan",
        b":",
    ]
    content = bytearray(content)
    for _ in range(generator.randint(1, 5)):
        start = generator.randrange(min(len(content), generator.choice([300, 900, 9000])))
        content[start : start + generator.choice([0, 1, 1, 4, 30])] = generator.choice(tokens)
    return bytes(content[: generator.randrange(1, 1500)] if generator.random() < 0.2 else content)
