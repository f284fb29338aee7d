import asyncio
import math

import pytest

from ethotag.edge import ErrorCode, EthotagError
from ethotag.firmware_sim import Faults, simulate, write_synthetic_log
from ethotag.firmware_sim.devices.device import PlaybackSource
from ethotag.host import open_recording

from ...errors import expect_error


@pytest.mark.parametrize(
    ("name", "value"),
    [("loss", 5), ("corruption", math.nan), ("burst_s", math.inf), ("disconnect_for_s", -1)],
)
def test_faults_value_out_of_range_raises(name, value):
    with expect_error(ErrorCode.INVALID_ARGUMENT, name):
        Faults(**{name: value})


def test_simulate_playback_error_is_raised_and_leaves_no_task(monkeypatch, tmp_path):
    recording = open_recording(write_synthetic_log(tmp_path / "a.cwa", days=1 / 1440, rate_hz=25))

    def raise_error(*_):
        raise EthotagError("a corrupt sector", code=ErrorCode.CORRUPT_DATA)

    async def run_simulator():
        with expect_error(ErrorCode.CORRUPT_DATA, "a corrupt sector"):
            async with simulate("lines", recording, faults=Faults(disconnect_every_s=60), running=True):
                await asyncio.Event().wait()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    monkeypatch.setattr(PlaybackSource, "read_sample", raise_error)
    asyncio.run(run_simulator())
