import asyncio

import numpy as np

from ethotag.firmware_sim.herd.study import write_synthetic_log
from ethotag.host.logs.registry import open_logs
from ethotag.host.timebase.timestamps import DAY_S


def open_log(path):
    (recording,) = open_logs(path)
    return recording


def make_synthetic_recording(tmp_path_factory, duration_s, rate_hz, gyro):
    path = tmp_path_factory.mktemp("source") / "cow.cwa"
    return open_log(write_synthetic_log(path, days=duration_s / DAY_S, rate_hz=rate_hz, gyro=gyro))


def read_values(recording):
    return np.concatenate([chunk.values() for chunk in recording.chunks()])


def run_with_timeout(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 90))


async def wait_until(condition):
    """Poll `condition`. The timeout is that of `run_with_timeout`."""
    while not condition():
        await asyncio.sleep(0.02)
