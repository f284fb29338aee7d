"""A gateway process under libfaketime, with simulated collars that keep the true time."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from ethotag.firmware_sim.devices.simulator import simulate
from ethotag.host.devices.driver import get_host_time_s

from ..gateway.helpers import make_gateway
from .helpers import run_with_timeout, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="libfaketime is preloaded")

# A time of day, a date and time, and a counter.
KINDS = ("tsnd151", "witmotion-timed", "lines")
FIVE_HOURS_S = 5 * 3600
# libfaketime 0.9.10 adds its offset to the absolute deadline of `time.sleep`, which then fails or never
# returns. `subprocess` calls it while it waits for the self-test. `select` has a relative timeout.
SITE_CUSTOMIZE = "import select, time; time.sleep = lambda seconds: select.select([], [], [], seconds)"


class FakeClock:
    """The wall clock of child processes. As with NTP, a step leaves their monotonic clock unchanged."""

    def __init__(self, faketime, directory):
        self._path = directory / "offset"
        (directory / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
        library = subprocess.check_output([faketime, "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)
        self.environment = os.environ | {
            "LD_PRELOAD": library.strip(),
            "PYTHONPATH": str(directory),
            "FAKETIME_TIMESTAMP_FILE": str(self._path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }

    def set_offset(self, offset_s):
        temporary_path = self._path.with_suffix(".tmp")
        temporary_path.write_text(f"{offset_s:+d}")
        temporary_path.replace(self._path)


@pytest.fixture
def clock(program, tmp_path_factory):
    return FakeClock(program("faketime"), tmp_path_factory.mktemp("clock"))


def kill_process(process):
    """Kill `process`, and delete its libfaketime state, which would stop a later `faketime` with that pid."""
    process.kill()
    for path in Path("/dev/shm").glob(f"*faketime_*_{process.pid}"):
        path.unlink()


@contextmanager
def run_gateway(directory, clock):
    """Run the service, and kill it as a power failure would."""
    command = [sys.executable, "-m", "ethotag.cli", "gateway", "run", directory]
    with subprocess.Popen(command, env=clock.environment) as process:
        try:
            yield
        finally:
            kill_process(process)


def read_results(directory):
    """Return the animal and end time of each result."""
    try:
        with closing(sqlite3.connect(f"file:{directory}/results.sqlite?mode=ro", uri=True)) as database:
            return set(database.execute("SELECT animal, end_s FROM results"))
    except sqlite3.OperationalError:  # The service has not created it yet.
        return set()


async def assert_next_results_match_clock(directory, offset_s):
    """Check that each collar's next window ends at the true time plus `offset_s`."""
    previous_results, start_s = read_results(directory), get_host_time_s() + offset_s
    await wait_until(
        lambda: {animal for animal, _ in read_results(directory) - previous_results} == set(KINDS)
    )
    for animal, end_s in read_results(directory) - previous_results:
        assert start_s - 2 < end_s < get_host_time_s() + offset_s + 2, animal


@pytest.mark.usefixtures("ble")
def test_gateway_with_wrong_clock_follows_each_correction(source, model_path, clock, tmp_path):
    directory = tmp_path / "barn"

    async def run_scenario():
        async with AsyncExitStack() as stack:
            simulators = [
                await stack.enter_async_context(simulate(kind, source, loop=True)) for kind in KINDS
            ]
            simulators[0].device.clock_offset = timedelta(hours=-5)
            collars = [f"{item.address},animal={kind}" for item, kind in zip(simulators, KINDS, strict=True)]
            slots = make_gateway(directory, collars=collars).slots
            with slots.acquire_lock():
                slots.activate_model(model_path.read_bytes(), 0, "")

            async def step_clock_with_link_down(offset_s):
                for simulator in simulators:
                    simulator.port.close()
                await asyncio.sleep(1.5)  # The service stores its pending results.
                clock.set_offset(offset_s)
                for simulator in simulators:
                    await simulator.port.open()

            # Boot in 1970, and step to five hours behind with the link down.
            offset_to_1970_s = 60 - int(time.time())
            clock.set_offset(offset_to_1970_s)
            with run_gateway(directory, clock):
                await assert_next_results_match_clock(directory, offset_to_1970_s)
                await step_clock_with_link_down(-FIVE_HOURS_S)
                await assert_next_results_match_clock(directory, -FIVE_HOURS_S)
            # Boot five hours behind, and step to the true time with the link down.
            with run_gateway(directory, clock):
                await assert_next_results_match_clock(directory, -FIVE_HOURS_S)
                await step_clock_with_link_down(0)
                await assert_next_results_match_clock(directory, 0)
            # Restart with the true time, while the TSND151 still measures on its stale clock.
            assert simulators[0].device.is_measuring
            with run_gateway(directory, clock):
                await assert_next_results_match_clock(directory, 0)

    run_with_timeout(run_scenario())


@pytest.mark.usefixtures("ble")
def test_stream_with_clock_step_and_link_up_follows_host_clock(source, clock):
    script = """if True:
        import asyncio, json, sys
        from ethotag.host.live.events import Samples
        from ethotag.host.live.stream import Stream

        async def print_chunks():
            stream = Stream(sys.argv[1:])
            async for event in stream:
                if isinstance(event, Samples):
                    status, time_s = stream.status[event.device], event.chunk.times_s()[-1]
                    row = [event.device, time_s, status.reconnections, status.lost_samples, status.alarms]
                    print(json.dumps(row), flush=True)

        asyncio.run(print_chunks())
    """

    async def run_scenario():
        async with AsyncExitStack() as stack:
            simulators = [
                await stack.enter_async_context(simulate(kind, source, loop=True)) for kind in KINDS
            ]
            clock.set_offset(offsets_s[0])
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-c", script, *(simulator.address for simulator in simulators)),
                env=clock.environment,
                stdout=subprocess.PIPE,
            )
            stack.push_async_callback(process.wait)
            stack.callback(kill_process, process)
            for offset_s in offsets_s:
                clock.set_offset(offset_s)
                chunk_counts = Counter()
                while len(chunk_counts) < len(KINDS) or min(chunk_counts.values()) < 5:
                    device, time_s, reconnections, lost_samples, alarms = json.loads(
                        await process.stdout.readline()
                    )
                    chunk_counts[device] += 1
                    if chunk_counts[device] > 3:  # Earlier chunks may have been timed before the step.
                        assert time_s == pytest.approx(get_host_time_s() + offset_s, abs=3, rel=0), device
                        assert reconnections == 0
                        assert lost_samples < 300
                        assert ("clock is not set" in "".join(alarms)) == (offset_s == offsets_s[0])

    offsets_s = [60 - int(time.time()), -FIVE_HOURS_S, 0, -3600]
    run_with_timeout(run_scenario())
