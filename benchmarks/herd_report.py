"""`ethotag report` on a synthetic herd at 25 Hz: on this machine, again, and on a local Dask cluster.

    python benchmarks/herd_report.py [--collars 40] [--days 7]

The default arguments write 2.4 GB to the temporary directory. One Dask worker is killed mid-run.
"""

import argparse
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from distributed import LocalCluster
from timing import ETHOTAG, print_rows

from ethotag.firmware_sim import make_herd
from ethotag.firmware_sim.herd.pasture import make_pasture
from ethotag.models import train


def measure_command(command, on_poll=lambda: None):
    """Return the wall seconds, CPU seconds and peak MB of the command and its workers together."""
    start_s, cpu_s, peak_mb = time.perf_counter(), {}, 0
    process = psutil.Popen([*map(str, command)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            process_tree = [process, *process.children(recursive=True)]
            peak_mb = max(peak_mb, sum(member.memory_info().rss for member in process_tree) / 1e6)
            cpu_s |= {member.pid: sum(member.cpu_times()[:2]) for member in process_tree}
        on_poll()
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit("the report failed")
    return f"{time.perf_counter() - start_s:.1f}", f"{sum(cpu_s.values()):.1f}", f"{peak_mb:.0f}"


def read_tables(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.csv")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collars", type=int, default=40)
    parser.add_argument("--days", type=float, default=7)
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model = train(make_herd(directory / "pen"), directory / "model.onnx").path
        pasture = make_pasture(directory / "pasture", animals=arguments.collars, days=arguments.days)
        command = [*ETHOTAG, "report", model, pasture.study, "--weighings", pasture.weighings, "-o"]
        rows = [
            [name, *measure_command([*command, directory / "local"])]
            for name in ("This machine", "Again, unchanged")
        ]

        options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": directory}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
            pids_to_kill = [cluster.workers[0].pid]

            def kill_worker_once():
                if pids_to_kill and len(list(directory.glob("dask/.scans/*.scan"))) >= arguments.collars / 3:
                    psutil.Process(pids_to_kill.pop()).kill()

            dask_command = [*command, directory / "dask", "--scheduler", cluster.scheduler_address]
            rows.append(
                ["Two Dask workers, one killed", measure_command(dask_command, kill_worker_once)[0], "-", "-"]
            )
        title = f"{arguments.collars} collars of {arguments.days:g} days"
        print_rows([title, "Seconds", "CPU seconds", "Peak MB, all processes"], rows)
        if pids_to_kill or read_tables(directory / "local") != read_tables(directory / "dask"):
            raise SystemExit("no worker was killed, or the tables differ")
        print("The tables are the same, byte for byte.\n")


if __name__ == "__main__":
    main()
