"""Many simulated TSND151s into one `ethotag stream`, which records and classifies them. Needs Linux.

The simulators run in this process, each on a pty, and send every sample on its own. A label's latency runs
from just before the last sample that its window needs is written until its JSON line has been read back here.
When rates differ, that sample lies past the window's end, by the resampler's look-ahead.
"""

import argparse
import asyncio
import json
import signal
import tempfile
import time
from array import array
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path
from subprocess import PIPE

import numpy as np
from resource_usage import compute_cores, read_resource_usage
from timing import ETHOTAG, print_rows

from ethotag.edge.signals.resampling import get_resampler
from ethotag.firmware_sim.devices.simulator import simulate
from ethotag.firmware_sim.herd.motion import AnimalTraits, generate_bout_schedule, generate_motion
from ethotag.firmware_sim.herd.study import write_synthetic_log
from ethotag.host.logs.registry import open_logs
from ethotag.host.timebase.timestamps import to_seconds
from ethotag.models.training.train import train

WARM_UP_S = 3
UNITS = {"acceleration": "g", "gyro": "deg/s", "time": "s"}


def record_send_times(device):
    sent_s, encode = array("d"), device.encode_sample

    def encode_and_record(values):
        sent_s.append(time.monotonic())
        return encode(values)

    device.encode_sample = encode_and_record
    return sent_s


async def run_stream_command(command, duration_s):
    """Run `command`. Return its JSON lines with their arrival times, and its resource use each second."""
    process = await asyncio.create_subprocess_exec(*map(str, command), stdout=PIPE, stderr=PIPE)
    lines, usages = [await process.stdout.readline()], []

    async def read():
        return [(time.monotonic(), line) async for line in process.stdout]

    read_task = asyncio.create_task(read())
    await asyncio.sleep(WARM_UP_S)
    for _ in range(duration_s + 1):
        usages.append(read_resource_usage(process.pid))
        await asyncio.sleep(1)
    process.send_signal(signal.SIGINT)
    lines, errors = await read_task, await process.stderr.read()
    assert await process.wait() == 0, errors.decode()
    return [(time_s, json.loads(line)) for time_s, line in lines], usages


async def measure_streaming(source, device_count, rate_hz, model, duration_s, directory):
    async with AsyncExitStack() as stack:
        simulators = [
            await stack.enter_async_context(simulate("tsnd151", source, loop=True))
            for _ in range(device_count)
        ]
        sent_s = {
            f"cow{number}": record_send_times(simulator.device) for number, simulator in enumerate(simulators)
        }
        addresses = [
            f"{simulator.address},rate={rate_hz},animal={name}"
            for simulator, name in zip(simulators, sent_s, strict=True)
        ]
        command = [*ETHOTAG, "stream", *addresses, "--model", model.path, "--record", f"{directory}/"]
        lines, usages = await run_stream_command(command, duration_s)

    recordings = {name: open_logs(directory / f"{name}.etlog")[0] for name in sent_s}
    first_s = {name: next(recording.chunks()).times_s()[0] for name, recording in recordings.items()}
    resampler = get_resampler(rate_hz, model.spec.rate_hz)
    lookahead_samples = resampler.radius + 1 - resampler.down
    latencies_ms = []
    for read_s, line in lines:
        if line["type"] == "label" and read_s < usages[-1].time_s:
            elapsed_s = to_seconds(datetime.fromisoformat(line["end"])) - first_s[line["device"]]
            last = round(elapsed_s * rate_hz) - 1 + lookahead_samples
            latencies_ms.append(1000 * (read_s - sent_s[line["device"]][last]))
    sent = sum(map(len, sent_s.values()))
    recorded = sum(len(chunk) for recording in recordings.values() for chunk in recording.chunks())
    cores = compute_cores(usages[0], usages[-1])
    memory_mb = " / ".join(f"{usages[index].memory_mb:.1f}" for index in (0, len(usages) // 2, -1))
    latency_ms = " / ".join(f"{ms:.1f}" for ms in np.percentile(latencies_ms, (50, 99, 100)))
    figures = f"{sent:,}", sent - recorded, f"{cores:.2f}", memory_mb, f"{len(latencies_ms):,}"
    return *figures, latency_ms, round(1000 * lookahead_samples / rate_hz)


def write_labelled_log(path):
    """Write half an hour of a synthetic cow at 100 Hz, with a gyro."""
    rng = np.random.default_rng(0)
    bouts = generate_bout_schedule(1800, rng)
    values = np.concatenate(list(generate_motion(bouts, AnimalTraits.draw_random(rng), 100, rng, True)))
    with path.open("w") as file:
        print("time,ax,ay,az,gx,gy,gz,label", file=file)
        for bout in bouts:
            for row in range(round(bout.start_s * 100), min(round(bout.end_s * 100), len(values))):
                print(row / 100, *(f"{value:.4f}" for value in values[row]), bout.label, sep=",", file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=int, default=30, help="seconds for the first case")
    duration_s = parser.parse_args().duration
    short_duration_s = min(duration_s, 12)
    with tempfile.TemporaryDirectory() as temporary_directory:
        log, rows = Path(temporary_directory, "cow.csv"), []
        write_labelled_log(log)
        models = {
            hz: train(
                log,
                Path(temporary_directory, f"{hz}.onnx"),
                window_s=2,
                model_rate_hz=hz,
                validate=False,
                units=UNITS,
            )
            for hz in (100, 25)
        }
        (source,) = open_logs(
            write_synthetic_log(Path(temporary_directory, "cow.cwa"), days=0.002, rate_hz=100, gyro=True)
        )
        cases = (
            (40, 100, 100, duration_s),
            (40, 100, 25, short_duration_s),
            (1, 1000, 100, short_duration_s),
        )
        for case, (device_count, rate_hz, model_hz, case_s) in enumerate(cases):
            measurement = measure_streaming(
                source, device_count, rate_hz, models[model_hz], case_s, Path(temporary_directory, str(case))
            )
            rows.append(
                (f"{device_count} at {rate_hz} Hz", f"{model_hz} Hz", case_s, *asyncio.run(measurement))
            )
    header = ("Devices", "Model", "Seconds", "Samples", "Lost", "Cores", "MB: start / middle / end", "Labels")
    print_rows((*header, "Latency, ms: p50 / p99 / max", "Look-ahead, ms"), rows)


if __name__ == "__main__":
    main()
