import random
import struct
from datetime import datetime
from functools import reduce
from operator import xor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode
from ethotag.edge.signals.samples import Chunk
from ethotag.host.devices.kinds import make_driver
from ethotag.host.devices.timing.chunk_builder import LiveChunkBuilder
from ethotag.host.timebase.timestamps import DAY_S, to_seconds

from ...errors import expect_error
from .helpers import decode_packets, encode_tsnd151_frame, get_rows, run_commands, split_randomly

DAY_MS = 1000 * DAY_S


def make_tsnd151_driver(rate_hz=100):
    driver = make_driver("tsnd151:port")
    driver.rate_hz = rate_hz
    return driver


def encode_sample(tick, row, quaternion=b""):
    counts = b"".join(value.to_bytes(3, "little", signed=True) for value in row)
    return encode_tsnd151_frame(0x8A if quaternion else 0x80, struct.pack("<I", tick) + quaternion + counts)


def generate_delimiter_rows(rng, count):
    """Return random rows. Many contain the start byte, a line terminator, or a sample's two-byte header."""
    delimiter_values = (0x9A, 0x9A9A, 0x0A, 0x0D0A, 0x809A, 0x8A9A, 0x0A9A, -0x7F66)
    return [
        tuple(
            rng.choice(delimiter_values) if rng.random() < 0.3 else rng.randint(-160_000, 160_000)
            for _ in range(6)
        )
        for _ in range(count)
    ]


def test_tsnd151_real_frames_decode(data):
    frames = [bytes.fromhex(line) for line in next(data.rglob("tsnd151_frames.hex")).read_text().splitlines()]
    driver = make_tsnd151_driver(1000 / 33)
    driver.date_hint_s = to_seconds(datetime(2021, 5, 1, 16, 21, 4))
    joined = Chunk.concatenate_chunks(decode_packets(driver, frames))
    assert joined.counts.tolist() == [
        [2237, 2201, 9822, 342, -442, -121],
        [2081, 2179, 9939, 80, 81, -35],
        [-1849, 106, 9998, 577, -937, 503],
    ]
    assert joined.values()[0] == pytest.approx([0.2237, 0.2201, 0.9822, 3.42, -4.42, -1.21])
    ticks_ms = (joined.times_s() - to_seconds(datetime(2021, 5, 1))) * 1000
    assert ticks_ms.round().tolist() == [58871706, 58880154, 58888602]
    assert joined.gap_samples.tolist() == [255, 255]


@given(seed=st.integers(0, 10**6), wraps=st.booleans(), rate_hz=st.sampled_from([100, None]))
def test_tsnd151_with_noise_and_midnight_keeps_every_intact_frame(seed, wraps, rate_hz):
    rng = random.Random(seed)
    rows, data = generate_delimiter_rows(rng, 120), b""
    for index, row in enumerate(rows):
        tick = DAY_MS - 600 + 10 * index
        data += encode_sample(tick % DAY_MS if wraps else tick, row, rng.randbytes(rng.choice((0, 0, 8))))
        noise = [b"\x9a", b"\x9a\x80", b"\x9a\x90", b"\x9a\x8a", b"\x0a", rng.randbytes(rng.randint(1, 30))]
        data += b"".join(rng.choices(noise, k=rng.choice((0, 0, 1, 4))))
    chunks = decode_packets(make_tsnd151_driver(rate_hz), split_randomly(data, rng))
    assert get_rows(chunks) == rows
    joined = Chunk.concatenate_chunks(chunks)
    assert {chunk.epoch for chunk in chunks} == {0}
    assert (joined.signal.rate_hz, len(joined.gap_rows)) == (100, 0)
    assert np.diff(joined.times_s()) == pytest.approx(0.01, abs=1e-6)
    assert joined.times_s()[60] % DAY_S == 0


def test_tsnd151_false_frame_with_valid_checksum_hides_no_sample():
    rows = generate_delimiter_rows(random.Random(0), 3)
    first, second, third = (encode_sample(1000 + 10 * index, row) for index, row in enumerate(rows))
    start = b"\x9a\x90" + bytes(5)  # with the sample after it, as long as a device information reply
    data = first + start + bytes([reduce(xor, start)]) + second + third
    assert get_rows(decode_packets(make_tsnd151_driver(), [data])) == rows


def test_tsnd151_reply_nested_in_sample_is_ignored():
    driver = make_tsnd151_driver()
    for byte in encode_sample(int.from_bytes(encode_tsnd151_frame(0xB9, b"\0"), "little"), (0,) * 6) * 2:
        driver.feed(bytes([byte]))
    assert (len(driver.samples), driver.replies) == (2, {})


@pytest.mark.parametrize("kind", ["truncated", "spliced", "spliced to full length"])
def test_tsnd151_truncated_or_spliced_frames_rarely_give_false_sample(kind):
    rng, splice_count = random.Random(1), 3000
    rows = [
        tuple(rng.randint(-3000, 3000) + (axis == 2) * 10**4 for axis in range(6))
        for _ in range(4 * splice_count)
    ]
    frames = [encode_sample(40_000_000 + 10 * index, row) for index, row in enumerate(rows)]
    for index in range(1, len(frames), 4):
        head = rng.randint(1, 24)
        tail = {"truncated": 25, "spliced": rng.randint(1, 24)}.get(kind, head)
        frames[index : index + 2] = frames[index][:head], frames[index + 1][tail:]
    decoded_rows = set(
        get_rows(decode_packets(make_tsnd151_driver(), split_randomly(b"".join(frames), rng, 500)))
    )
    assert decoded_rows >= {*rows[0::4], *rows[3::4]}
    assert len(decoded_rows - set(rows)) < splice_count / 200


def test_tsnd151_outlier_tick_is_discarded_and_backward_step_starts_epoch():
    ticks = [1000, 1010, 1020, 999_999, 1040, 1050, 500, 510]
    driver = make_tsnd151_driver()
    builder = LiveChunkBuilder(driver)
    chunks = decode_packets(
        driver, [b"".join(encode_sample(tick, (tick // 10,) * 6) for tick in ticks)], builder
    )
    before, after = (
        Chunk.concatenate_chunks([chunk for chunk in chunks if chunk.epoch == epoch]) for epoch in (0, 1)
    )
    assert (before.counts[:, 0].tolist(), before.gap_rows.tolist()) == ([100, 101, 102, 104, 105], [3])
    assert (after.counts[:, 0].tolist(), after.gap_rows.tolist()) == ([50, 51], [])
    assert (builder.discarded_samples, driver.damaged_frames) == (1, 0)


ACCEPTED, REJECTED = bytes.fromhex("9a8f0015"), bytes.fromhex("9a8f0114")
START = bytes.fromhex("9a13000001010000000000010100000089")


def make_idle_replies(settings):
    """Return an idle device's replies. `settings` maps each set command to its current parameters."""
    settings = {0x16: b"\x14\1\1", 0x22: b"\0", 0x25: b"\0"} | settings
    return {
        **{
            encode_tsnd151_frame(code + 1, b"\0"): encode_tsnd151_frame(code + 0x81, value)
            for code, value in settings.items()
        },
        bytes.fromhex("9a3c00a6"): encode_tsnd151_frame(0xBC, b"\2"),
        bytes.fromhex("9a10008a"): encode_tsnd151_frame(0x90, b"AP09181536" + bytes(10) + b"TSND151\0xx"),
        bytes.fromhex("9a3b00a1"): encode_tsnd151_frame(0xBB, b"\x90\x01\x50"),
        START: encode_tsnd151_frame(0x93, bytes([1, 25, 6, 15, 12, 0, 0, 100, 1, 1, 0, 0, 0])),
        "default": ACCEPTED,
    }


def test_tsnd151_start_disables_recording_and_stop_restores_settings():
    before = {0x18: "640101", 0x1A: "640102", 0x1C: "0001", 0x1E: "0a01010101", 0x55: "050101", 0x22: "00"}
    during = {0x18: "640100", 0x1A: "640100", 0x1C: "0100", 0x1E: "0a01000100", 0x55: "000000", 0x22: "03"}
    driver = make_driver("tsnd151:port,range=16")
    replies = make_idle_replies({code: bytes.fromhex(value) for code, value in before.items()})
    for commands, expected in ((driver.start(), during), (driver.stop(), before)):
        sent = {data[1]: data[2:-1].hex() for data in run_commands(driver, commands, replies)}
        assert expected.items() <= sent.items()


def test_tsnd151_rejected_setting_restores_earlier_settings():
    driver = make_driver("tsnd151:port")
    replies = make_idle_replies({0x1C: b"\0\1"}) | {encode_tsnd151_frame(0x1C, b"\1\0"): REJECTED}
    with expect_error(ErrorCode.REQUEST_REJECTED, "battery reports"):
        run_commands(driver, driver.start(), replies)
    assert driver.started
    assert encode_tsnd151_frame(0x16, b"\x14\1\1") in run_commands(driver, driver.stop(), replies)


def test_tsnd151_start_with_only_samples_joins_measurement():
    driver = make_driver("tsnd151:port")
    sent = run_commands(driver, driver.start(), {"default": encode_sample(1000, (0,) * 6)})
    assert (sent, driver.device_info["measuring"], driver.started) == (
        [bytes.fromhex("9a3c00a6")],
        True,
        False,
    )


def test_tsnd151_start_rejected_twice_raises():
    driver = make_driver("tsnd151:port")
    with expect_error(ErrorCode.REQUEST_REJECTED, "start"):
        run_commands(driver, driver.start(), make_idle_replies({}) | {START: REJECTED})


def test_tsnd151_commands_match_published_bytes():
    driver, replies = make_driver("TSDN151:port,rate=100,range=8,gyro_range=2000"), make_idle_replies({})
    sent = [data.hex() for data in run_commands(driver, driver.start(), replies)]
    assert sent[-1] == START.hex()
    assert {"9a2202ba", "9a2503bc", "9a160a010087"} <= set(sent)
    assert run_commands(driver, driver.stop(), replies)[0] == bytes.fromhex("9a15008f")
    assert {
        "serial": "AP09181536",
        "model": "TSND151",
        "battery_v": 4,
        "battery_percent": 80,
    }.items() <= driver.device_info.items()


def test_tsnd151_start_with_scheduled_measurement_raises():
    driver = make_driver("tsnd151:port")
    replies = {
        bytes.fromhex("9a3c00a6"): encode_tsnd151_frame(0xBC, b"\0"),
        bytes.fromhex("9a10008a"): encode_tsnd151_frame(0x90, bytes(30)),
        encode_tsnd151_frame(0x14, b"\0"): encode_tsnd151_frame(
            0x93, bytes([1, 99, 1, 1, 6, 0, 0, 100, 1, 1, 0, 0, 0])
        ),
    }
    with expect_error(ErrorCode.RESOURCE_BUSY, "2099-01-01 06:00"):
        run_commands(driver, driver.start(), replies)


@pytest.mark.parametrize("wraps", [False, True])
def test_tsnd151_download_with_backward_step_after_days_keeps_date(wraps):
    ticks_ms = [hour * 3_600_000 + 10 * index for hour in range(6, 70, 8) for index in range(3)]
    ticks_ms += [ticks_ms[-1] - 500, ticks_ms[-1] - 490]
    driver, midnight_s = make_tsnd151_driver(), to_seconds(datetime(2025, 5, 12))
    driver.date_hint_s = midnight_s + 6 * 3600
    frames = [encode_sample(tick_ms % DAY_MS if wraps else tick_ms, (0,) * 6) for tick_ms in ticks_ms]
    times_s = np.concatenate([chunk.times_s() for chunk in decode_packets(driver, frames)])
    assert ((times_s - midnight_s) * 1000).round().tolist() == ticks_ms
