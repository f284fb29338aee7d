import random
import struct
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.signals.samples import Chunk
from ethotag.host.devices.kinds import make_driver
from ethotag.host.devices.timing.chunk_builder import LiveChunkBuilder
from ethotag.host.timebase.timestamps import to_seconds

from .helpers import decode_packets, get_rows, run_commands, split_randomly


def test_witmotion_real_log_decodes_as_stream(data):
    content = next(data.rglob("WIT18.TXT")).read_bytes()
    joined = Chunk.concatenate_chunks(
        decode_packets(make_driver("witmotion:x"), split_randomly(content, random.Random(0)))
    )
    assert (joined.counts == np.frombuffer(content, "<i2").reshape(-1, 14)[:, 1:7]).all()
    assert (joined.signal.rate_hz, len(joined.gap_rows)) == (20, 0)
    assert joined.times_s()[0] == pytest.approx(
        to_seconds(datetime(2026, 6, 22, 14, 41, 1, 793_000)), abs=1e-4
    )


@given(seed=st.integers(0, 10**6))
def test_witmotion_random_splits_with_replies_decode_every_sample(seed):
    rng, driver = random.Random(seed), make_driver("witmotion:x")
    driver.rate_hz = 50
    rows = [tuple(rng.choice((0x6155, 0x55, 2048, -3)) for _ in range(6)) for _ in range(30)]
    packets = [b"\x55\x61" + struct.pack("<9h", *row, 1, 2, 3) for row in rows]
    packets.insert(rng.randrange(30), b"\x55\x71" + struct.pack("<9H", 0x64, 391, *[0] * 7))
    assert get_rows(decode_packets(driver, split_randomly(b"".join(packets), rng))) == rows
    assert driver.device_info["battery_v"] == 3.91


def test_witmotion_truncated_packet_is_dropped():
    driver = make_driver("witmotion:x")
    driver.rate_hz = 50
    packets = [b"\x55\x61" + struct.pack("<9h", *[index] * 9) for index in range(6)]
    packets[3] = packets[3][:7]
    assert [row[0] for row in get_rows(decode_packets(driver, packets))] == [0, 1, 2, 4, 5]


@pytest.mark.parametrize("true_rate_hz", [0.1, 0.2])
def test_witmotion_with_rate_code_1_measures_rate(true_rate_hz):
    driver = make_driver("witmotion:x")
    rate_reply = b"\x55\x71" + struct.pack("<9H", 3, 1, *[0] * 7)
    run_commands(driver, driver.start(), {bytes.fromhex("ffaa270300"): rate_reply})
    builder = LiveChunkBuilder(driver)
    for index in range(5):
        driver.feed(b"\x55\x61" + bytes(18))
        builder.add_samples(driver.pop_samples(), index / true_rate_hz)
    assert {chunk.signal.rate_hz for chunk in builder.pop_chunks()} == {true_rate_hz}
