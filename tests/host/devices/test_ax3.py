import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.devices.kinds import make_driver

from ...errors import expect_error
from .helpers import decode_packets, run_commands


@pytest.mark.parametrize(
    ("identity", "rate", "line", "expected_values"),
    [
        (
            b"AX6,64,56,6021376,0",
            b"74,100,1000",
            b"12,-35,4096,0,-8192,1024",
            [12 / 4096, -35 / 4096, 1, 0, -250, 31.25],
        ),
        (b"AX6,64,56,6021376,0", b"10,100,0", b"0,0,2048,0,-8192,0", [0, 0, 1, 0, -500, 0]),
        (b"CWA,17,50,1234", b"202,100", b"128,-256,0", [0.5, -1, 0]),
    ],
)
def test_ax3_scales_follow_reported_settings(identity, rate, line, expected_values):
    driver = make_driver("ax3:port")
    replies = {
        b"ID\r\n": b"ID=" + identity + b"\r\n",
        b"RATE\r\n": b"RATE=" + rate + b"\r\n",
        b"SAMPLE 1\r\n": b"$BATT=700,4101,mV,93,0\r\n",
        b"SAMPLE 4\r\n": b"$TIME=2000/00/00,00:00:00.000\r\n",
    }
    assert run_commands(driver, driver.start(), replies)[-1] == b"STREAM\r\n"
    (chunk,) = decode_packets(driver, [b"5,6\r\n99999,0,0\r\n" + line[:4], line[4:] + b"\r\n1,2"])
    assert chunk.values().tolist() == [expected_values]
    assert (driver.device_info["battery_percent"], driver.damaged_frames) == (93, 2)


def test_ax3_locked_reply_raises():
    with expect_error(ErrorCode.PERMISSION_DENIED, "ax3:port"):
        make_driver("ax3:port").feed(b"ERROR: Locked.\r\n")


@pytest.mark.parametrize(("delayed_data", "is_streaming"), [(b"0,0,256\r\n", True), (b"", False)])
def test_ax3_with_samples_delayed_until_next_reply_leaves_preview_running(delayed_data, is_streaming):
    replies = {b"ID\r\n": b"ID=CWA,17,50,1234\r\n", b"RATE\r\n": b"RATE=74,100\r\n"}
    driver = make_driver("ax3:port")
    sent_commands = run_commands(driver, driver.identify(), replies, delayed_data)
    assert (b"STREAM\r\n" in sent_commands) == is_streaming
    driver = make_driver("ax3:port")
    run_commands(driver, driver.start(), replies, delayed_data)
    assert driver.started != is_streaming
