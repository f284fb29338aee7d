"""The CPU time and memory of a running process."""

import time
from typing import NamedTuple

import psutil


class ResourceUsage(NamedTuple):
    time_s: float
    cpu_s: float
    memory_mb: float


def read_resource_usage(pid):
    """Return the current time, and the CPU time and resident memory of process `pid`."""
    process = psutil.Process(pid)
    cpu_times = process.cpu_times()
    return ResourceUsage(time.monotonic(), cpu_times.user + cpu_times.system, process.memory_info().rss / 1e6)


def compute_cores(start, end):
    """Return the mean number of cores in use between two `ResourceUsage` readings."""
    return (end.cpu_s - start.cpu_s) / (end.time_s - start.time_s)
