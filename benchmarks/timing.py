"""What the benchmarks share: timing, peak memory and the table they print."""

import compileall
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ETHOTAG = [sys.executable, "-m", "ethotag.cli"]

# A child's peak memory starts from its parent's, so a small intermediate process starts the command.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)
"""


def measure_minimum_times_s(*works, repeats=5):
    """Return each function's minimum time. Runs are interleaved to share background load."""
    times_s = [[] for _ in works]
    for _ in range(repeats):
        for work, seen_s in zip(works, times_s, strict=True):
            start_s = time.perf_counter()
            work()
            seen_s.append(time.perf_counter() - start_s)
    return [min(seen_s) for seen_s in times_s]


@cache
def compile_bytecode():
    """Compile ethotag as pip does, which an editable install under PYTHONDONTWRITEBYTECODE never is."""
    for package in ("edge", "host", "models", "firmware_sim", "cli"):
        compileall.compile_dir(Path(__file__).resolve().parents[1] / package, quiet=1)


def run_process(*command):
    """Wall seconds and peak resident MB of one command."""
    compile_bytecode()
    output = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)], text=True)
    time_s, peak_mb = map(float, output.split())
    return time_s, peak_mb


def format_cost(time_s, peak_mb):
    return f"{time_s:.2f} s, {peak_mb:.0f} MB"


def print_rows(header, rows):
    """A Markdown table, as docs/performance.md shows it."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()
