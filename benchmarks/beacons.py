"""The load of a gateway that follows synthetic beacons, through bleak and the simulated BlueZ."""

import argparse
import asyncio
import csv
import subprocess
import tempfile
import time
from pathlib import Path

from resource_usage import compute_cores, read_resource_usage
from timing import ETHOTAG, print_rows

from ethotag.edge import load_model
from ethotag.firmware_sim.devices.bluez import run_fake_bluez
from ethotag.host import Gateway, collect_results, flash
from ethotag.host.uplink.payload import DEFAULT_COMPANY_ID, FORMAT_VERSION, UplinkSchema

MODEL_PATH = Path(__file__).parents[1] / "tests/stored/version2/models/default.onnx"
INTERVAL_S = 10


def encode_payload(layout, window_count):
    """Return the payload of a collar whose windows all have the first label."""
    values = {layout.header["version"]: FORMAT_VERSION, layout.header["model_id"]: layout.model_id}
    values[layout.counters[0]] = window_count
    size = layout.form.size_bytes
    return sum(value << 8 * size - field.first_bit - field.bits for field, value in values.items()).to_bytes(
        size
    )


async def advertise_rounds(bluez, addresses, schema, rounds):
    """Advertise each beacon once in each of `rounds`, evenly spaced. Return the last count's seconds."""
    for round_number in rounds:
        start_s, window_count = time.monotonic(), round(round_number * INTERVAL_S / schema.hop_s)
        for index, address in enumerate(addresses, 1):
            bluez.advertise_data(
                address, DEFAULT_COMPANY_ID, encode_payload(schema.layouts["ble"], window_count)
            )
            await asyncio.sleep(start_s + INTERVAL_S * index / len(addresses) - time.monotonic())
    return window_count * schema.hop_s


async def measure_gateway(directory, beacon_count, round_count):
    schema = UplinkSchema.from_model(load_model(MODEL_PATH))
    addresses = [f"E7:00:00:00:{index // 256:02X}:{index % 256:02X}" for index in range(beacon_count)]
    async with run_fake_bluez(directory) as bluez:
        collars = [f"beacon:{address},bus={bluez.socket_path}" for address in addresses]
        gateway = Gateway.create(directory / "barn", collars=collars)
        flash(MODEL_PATH, str(gateway.folder))
        with subprocess.Popen(
            [*ETHOTAG, "gateway", "run", gateway.folder], stderr=subprocess.DEVNULL
        ) as service:
            try:
                while not gateway.health_path.exists() and service.poll() is None:
                    await asyncio.sleep(0.2)
                await advertise_rounds(bluez, addresses, schema, [1])
                start = read_resource_usage(service.pid)
                sent_s = await advertise_rounds(bluez, addresses, schema, range(2, round_count + 2))
                end = read_resource_usage(service.pid)
                await asyncio.sleep(5)  # The last advertisements may still be queued.
            finally:
                service.terminate()
                await asyncio.to_thread(service.wait)
    collect_results(gateway.folder, directory / "totals.csv")
    with (directory / "totals.csv").open() as file:
        stored_s = sum(float(row["seconds"]) for row in csv.DictReader(file) if row["label"])
    figures = [f"{end.time_s - start.time_s:.0f}", f"{compute_cores(start, end):.3f}", f"{end.memory_mb:.0f}"]
    return [beacon_count, *figures, f"{sent_s * beacon_count:.0f}", f"{stored_s:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beacons", type=int, default=1000)
    # The scan is renewed at 60 s and misses a few advertisements, so a later round must make up for them.
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        row = asyncio.run(measure_gateway(Path(directory), options.beacons, options.rounds))
    print_rows(["Beacons", "Seconds", "Cores", "MB", "Seconds sent", "Seconds stored"], [row])


if __name__ == "__main__":
    main()
