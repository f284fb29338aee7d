"""One gateway service with many simulated TSND151s at 25 Hz, each on a pty, and mosquitto. Needs Linux.

The default model of a synthetic herd classifies 2 s windows, which are stored and published. Then
another model is flashed by MQTT. The peak adds the service and its self-test process together.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import pairwise

import psutil
from gateway_setup import run_broker, run_gateway, services, train_models
from resource_usage import compute_cores, read_resource_usage
from timing import print_rows

from ethotag.host import flash


def measure_process_tree_mb(pid):
    total_mb = read_resource_usage(pid).memory_mb
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):  # A child may end at any moment.
            if "self_test" in " ".join(child.cmdline()):  # Before exec, it shares its parent's memory.
                total_mb += read_resource_usage(child.pid).memory_mb
    return total_mb


def measure_service(directory, broker, models, recording, collar_count, duration_s):
    def switch_model():
        flash(models[1], f"{broker.url}/barn", key=key_path)
        services.wait_for_model_result(gateway, models[1].sha256)

    with (
        closing(services.Listener(broker)) as listener,
        run_gateway(directory / "barn", broker, models[0], recording, collar_count) as running,
        ThreadPoolExecutor() as executor,
    ):
        gateway, service, key_path = running
        pid = service.process.pid
        services.wait_until(
            lambda: len({row.animal for row in services.read_results(gateway)}) == collar_count
        )
        start = read_resource_usage(pid)
        time.sleep(duration_s)
        end = read_resource_usage(pid)
        switch_future, peak_mb = executor.submit(switch_model), end.memory_mb
        while not switch_future.done():
            peak_mb = max(peak_mb, measure_process_tree_mb(pid))
            time.sleep(0.01)
        switch_future.result()
        assert service.stop() == 0
        time.sleep(1)  # The broker delivers the last results.
    rows = sorted(services.read_results(gateway), key=lambda row: row.animal)
    gap_count = sum(a.animal == b.animal and abs(b.start_s - a.end_s) > 0.001 for a, b in pairwise(rows))
    unpublished_ids = {row.id for row in rows} - {result["id"] for result in listener.get_results()}
    memory_mb = f"{start.memory_mb:.0f} / {end.memory_mb:.0f}", f"{peak_mb:.0f}"
    return f"{compute_cores(start, end):.3f}", *memory_mb, len(rows), gap_count, len(unpublished_ids)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collars", type=int, default=40)
    parser.add_argument("--duration", type=int, default=60, help="seconds")
    options = parser.parse_args()
    with run_broker() as (directory, broker):
        models, recording = train_models(directory, {"seed": 0}, {"seed": 1})
        assert models[0].sha256 != models[1].sha256
        figures = measure_service(directory, broker, models, recording, options.collars, options.duration)
    header = ("Collars", "Seconds", "Cores", "MB: start / end", "Peak MB in a flash", "Windows", "Gaps")
    print_rows((*header, "Unpublished"), [(options.collars, options.duration, *figures)])


if __name__ == "__main__":
    main()
