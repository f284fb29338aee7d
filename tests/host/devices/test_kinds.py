import random

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.devices.driver import Send
from ethotag.host.devices.kinds import DRIVERS, make_driver

from ...errors import expect_error
from .helpers import encode_tsnd151_frame, split_randomly


@pytest.mark.parametrize(
    ("kind", "commands"),
    [
        ("tsnd151", [encode_tsnd151_frame(code, b"\0") for code in (0x24, 0x27, 0x28, 0x2E, 0x35, 0x3F)]),
        ("ax3", [b"FORMAT Q\r\n", b"CLEAR DATA\r\n", b"COMMIT\r\n", b"RATE \r\n", b"ID\rFORMAT W\r\n"]),
        ("witmotion", [bytes.fromhex("ffaa010100"), bytes.fromhex("ffaa000100")]),
        ("wax9", [b"\0\0", b"\2\0", b"\4\0"]),
        ("lines", [b"erase\n"]),
    ],
)
def test_allows_erase_or_calibrate_command_returns_false(kind, commands):
    assert not any(make_driver(f"{kind}:x").allows(Send(command)) for command in commands)


@pytest.mark.parametrize(
    ("address", "code", "expected_text"),
    [
        ("/dev/ttyUSB0", ErrorCode.INVALID_ARGUMENT, "/dev/ttyUSB0"),
        ("polar:x", ErrorCode.UNKNOWN_NAME, "tsnd151, ax3"),
        ("ax3:x,rate=50", ErrorCode.UNKNOWN_NAME, "rate"),
        ("tsnd151:x,range=3", ErrorCode.INVALID_ARGUMENT, "2, 4, 8, 16"),
        ("tsnd151:x,rate=nan", ErrorCode.INVALID_ARGUMENT, "1 to 1000"),
        ("witmotion:x,rate=25", ErrorCode.INVALID_ARGUMENT, "20, 50, 100"),
        ("lines:x,columns=ax,ax,ay", ErrorCode.INVALID_ARGUMENT, "columns=ax,ax,ay"),
        ("lines:x,rate=1e9", ErrorCode.INVALID_ARGUMENT, "rate=1e9"),
        ("nus:x,accel=feet", ErrorCode.INVALID_ARGUMENT, "accel=feet"),
    ],
)
def test_make_driver_with_invalid_address_raises(address, code, expected_text):
    with expect_error(code, expected_text):
        make_driver(address)


@pytest.mark.parametrize("kind", DRIVERS)
def test_feed_with_noise_keeps_buffer_bounded(kind):
    options = ",columns=n,ax,ay,az" if kind in ("lines", "nus") else ""
    rng, driver = random.Random(0), make_driver(f"{kind}:x{options}")
    for packet in split_randomly(rng.randbytes(100_000) + b"7" * 50_000, rng, 300):
        driver.feed(packet)
    assert len(driver.samples) < 5
    assert len(driver._buffer) < 2000
