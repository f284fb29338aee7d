import struct

import numpy as np
import pytest

from ethotag.edge.signals.samples import Chunk
from ethotag.host.devices.kinds import make_driver

from .helpers import decode_packets, run_commands


def test_wax9_counter_wrap_across_gap_keeps_scales_and_times():
    driver = make_driver("wax9:x")
    settings = {"0000000a": b"\x32\0", "0000000d": b"\4\0", "00000010": b"\xf4\1"}
    assert run_commands(driver, driver.start(), settings) == [b"\1\0"]
    packets = [struct.pack("<H9h", n, 8192, 0, 0, 1000, 0, 0, 7, 8, 9) for n in (65533, 65534, 2, 3)]
    joined = Chunk.concatenate_chunks(decode_packets(driver, [*packets[:2], b"short", *packets[2:]]))
    assert joined.values()[0] == pytest.approx([1, 0, 0, 17.5, 0, 0])
    assert (joined.gap_rows.tolist(), joined.gap_samples.tolist(), driver.damaged_frames) == ([2], [3], 1)
    assert np.diff(joined.times_s()) == pytest.approx([0.02, 0.08, 0.02], abs=1e-6)


def test_wax9_start_with_samples_delayed_until_next_reply_joins_measurement():
    driver = make_driver("wax9:x,rate=100")
    settings = {"0000000a": b"\x32\0", "0000000d": b"\4\0", "00000010": b"\xf4\1"}
    packet = struct.pack("<H9h", 7, *[0] * 9)
    assert run_commands(driver, driver.start(), settings, delayed_data=packet) == []
    assert (driver.started, driver.rate_hz, len(driver.samples)) == (False, 50, 1)
