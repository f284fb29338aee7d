import random

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.edge.signals.samples import Chunk
from ethotag.host.devices.kinds import make_driver
from ethotag.host.jobs.diagnostics import collect_diagnostics

from ...errors import expect_error
from .helpers import decode_packets, get_rows, split_randomly


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("rate=50", "0.5,-0.25,1\r\n"),
        ("rate=50", " 0.5\t-0.25  1e0 \n"),
        ("rate=50", "0.5; -0.25; +1.0;\r"),
        ("rate=50", "X: 0.5, Y: -0.25, Z: 1\n"),
        ("accel=mg,columns=ms,AZ,_,ax,ay", "{ms},1000,77,500,-250\n"),
        ("accel=m/s2,columns=us,ax,ay,az", "{ms}000,4.903325,-2.4516625,9.80665\n"),
        ("accel=16384,columns=n,ax,ay,az,wrap=256,rate=50", "{n},8192,-4096,16384\n"),
    ],
)
def test_lines_in_common_formats_decode_to_same_values(options, line):
    lines = [line.format(ms=65_000 + 20 * index, n=(230 + index) % 256) for index in range(40)]
    text = "".join(["5,-0.25,1\n", "booting v2\n", *lines[:9], "nan,0,1\n", "\n", "# hello\n", *lines[9:]])
    joined = Chunk.concatenate_chunks(
        decode_packets(
            make_driver(f"lines:port,{options}"), split_randomly(text.encode(), random.Random(0), 20)
        )
    )
    assert joined.values() == pytest.approx(np.tile([0.5, -0.25, 1], (40, 1)))
    assert (joined.signal.rate_hz, len(joined.gap_rows)) == (50, 0)


@pytest.mark.parametrize(
    ("options", "line", "code", "expected_text"),
    [
        ("", "0.1,0.2,9.8", ErrorCode.AMBIGUOUS_UNITS, "accel=m/s2"),
        ("", "17,0,0,1", ErrorCode.MISSING_SETTING, "4 numbers"),
        ("", "0,5;0,25;1,0", ErrorCode.AMBIGUOUS_INPUT, "decimal comma"),
        ("", "0,01,-0,02,0,98", ErrorCode.AMBIGUOUS_INPUT, "decimal comma"),
        ("", "0,01, 0,02, 0,98", ErrorCode.AMBIGUOUS_INPUT, "decimal comma"),
        ("", "X: 0,01 Y: 0,02 Z: 0,98", ErrorCode.AMBIGUOUS_INPUT, "decimal comma"),
        (",accel=m/s2", "0,01,-0,02,9,81", ErrorCode.AMBIGUOUS_INPUT, "decimal comma"),
        (",columns=ms,ax,ay,az", "20,0,01,-0,02,0,98", ErrorCode.MISSING_SETTING, "decimal comma"),
        ("", "gX:0.1,gY:0,gZ:0,aX:0,aY:0,aZ:1", ErrorCode.MISSING_SETTING, "columns=gx,gy,gz,ax,ay,az"),
        ("", "az,ay,ax\n1,0,0", ErrorCode.MISSING_SETTING, "columns=az,ay,ax"),
        (",columns=s,ax,ay,az", "1700000000,0,0,1", ErrorCode.INVALID_TIMESTAMP, "s column"),
        (",accel=m/s2", "0,0,9.8,0.1,0,0", ErrorCode.AMBIGUOUS_UNITS, "gyro=dps"),
    ],
)
def test_lines_with_ambiguous_format_raise(options, line, code, expected_text):
    driver = make_driver(f"lines:port{options}")
    with expect_error(code, expected_text):
        driver.feed(f"{line}\n".encode() * 9)
    assert not driver.samples


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("", "0.0,0.0,1.0,0.0,2.0,0.0"),
        ("", "0 0 1 0 2 0"),
        (",columns=ax,ay,az,gx,gy,gz", "0,0,1,0,2,0"),
        (",accel=4096,gyro=16", "0,0,4096,0,32,0"),
    ],
)
def test_lines_with_six_unambiguous_numbers_decode(options, line):
    (chunk,) = decode_packets(make_driver(f"lines:port,rate=50{options}"), [f"\n{line}".encode() * 9])
    assert chunk.values().tolist() == [[0, 0, 1, 0, 2, 0]] * 8


def decode_timestamps(column, timestamps):
    driver = make_driver(f"lines:port,rate=50,columns={column},ax,ay,az")
    text = "".join(f"\n{timestamp},0,0,1" for timestamp in timestamps) + "\n"
    return decode_packets(driver, split_randomly(text.encode(), random.Random(0), 300))


@pytest.mark.parametrize(
    ("column", "step", "minimum", "wrap"),
    [
        *[("n", 1, 0, wrap) for wrap in (16, 100, 256, 1000, 4096, 65536, 100_000)],
        ("n", 1, -128, 256),
        ("ms", 20, 0, 1000),
        ("ms", 20, 0, 32768),
        ("us", 20_000, 0, 10**6),
    ],
)
def test_rollover_at_power_of_two_or_ten_keeps_gaps(column, step, minimum, wrap, caplog):
    numbers = [number for number in range(700) if number not in (13, 265, 266)]
    chunks = decode_timestamps(column, [minimum + (number - 10) * step % wrap for number in numbers])
    assert {chunk.epoch for chunk in chunks} == {0}
    joined = Chunk.concatenate_chunks(chunks)
    assert (joined.gap_rows.tolist(), joined.gap_samples.tolist()) == ([13, 264], [1, 2])
    assert joined.times_s() - joined.times_s()[0] == pytest.approx(np.array(numbers) / 50, abs=1e-5)
    assert not caplog.text


@pytest.mark.parametrize("wrap", [240, 255])
def test_rollover_at_other_value_starts_epoch_and_warns(wrap):
    with collect_diagnostics() as diagnostics:
        chunks = decode_timestamps("n", [number % wrap for number in range(900)])
    assert (len(get_rows(chunks)), len({chunk.epoch for chunk in chunks})) == (900, 4)
    (diagnostic,) = diagnostics
    assert diagnostic.code == "unknown_wrap"
    assert str(wrap) in diagnostic.message


def test_counter_restart_starts_epoch_without_warning(caplog):
    chunks = decode_timestamps("n", [*range(300), *range(700)])
    assert (len({chunk.epoch for chunk in chunks}), caplog.text) == (2, "")


def test_corrupt_counter_value_does_not_change_modulus():
    joined = Chunk.concatenate_chunks(
        decode_timestamps("n", [*range(100), 0, *range(101, 150), *range(270, 300)])
    )
    assert joined.gap_samples[-1] == 120


@pytest.mark.parametrize("header", ["gx,gy,gz,ax,ay,az", "az,ay,ax"])
def test_lines_with_reordered_header_as_first_line_raise(header):
    row = ",".join(["0.5"] * len(header.split(",")))
    with expect_error(ErrorCode.MISSING_SETTING, f"columns={header}"):
        make_driver("lines:port").feed(f"{header}\n".encode() + f"{row}\n".encode() * 9)


def test_lines_with_truncated_default_header_decode():
    driver = make_driver("lines:port")
    driver.feed(b"z,gx,gy,gz\n" + b"0.0,0.0,1.0,0.0,2.0,0.0\n" * 9)
    assert len(driver.samples) == 9


def test_restart_of_wide_clock_starts_epoch_without_gap():
    # Modulo 2**16, the restart would be a gap of 5 s.
    chunks = decode_timestamps("ms", [*range(124_000, 126_000, 20), *range(0, 2000, 20)])
    assert len({chunk.epoch for chunk in chunks}) == 2
    assert not any(len(chunk.gap_rows) for chunk in chunks)


@pytest.mark.parametrize("wrap", [2**24, 2**32, 10**6])
def test_rollover_of_wide_clock_keeps_epoch(wrap):
    chunks = decode_timestamps("ms", [(20 * number) % wrap for number in range(-100, 100)])
    assert {(chunk.epoch, len(chunk.gap_rows)) for chunk in chunks} == {(0, 0)}
