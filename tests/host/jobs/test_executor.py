import os
import platform
import time

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

from ethotag.host.jobs.executor import run_in_order, run_jobs


def make_crashing_job(marker, always):
    """A job that ends its own worker. It is a closure, so that workers need not import this file."""

    def run_job(number):
        if number == 2 and (always or not marker.exists()):
            marker.touch()
            os._exit(1)
        return number * number

    return run_job


@pytest.mark.parametrize("on_cluster", [False, True])
def test_run_jobs_retries_after_worker_crash(tmp_path, request, on_cluster):
    where = (
        {"scheduler": request.getfixturevalue("cluster").scheduler_address} if on_cluster else {"workers": 2}
    )
    outcomes = list(run_jobs(make_crashing_job(tmp_path / "died", always=False), range(6), **where))
    assert (tmp_path / "died").exists()
    assert sorted((o.index, o.result()) for o in outcomes) == [(n, n * n) for n in range(6)]


def test_run_jobs_repeated_crash_fails_only_that_job(tmp_path):
    outcomes = list(run_jobs(make_crashing_job(tmp_path / "died", always=True), range(2, 5), workers=2))
    assert {o.index: o.value or "crashed" in str(o.error) for o in outcomes} == {0: True, 1: 9, 2: 16}


def test_run_jobs_with_growing_workers_does_not_warn(recwarn):
    """loky replaces a worker that has grown by 300 MB since its first job. It checks once a second."""

    def run_job(number):
        if hasattr(os, "retained_bytes") and not os.retained_bytes:
            os.retained_bytes = b"x" * 450_000_000
            time.sleep(1.1)
        os.retained_bytes = getattr(os, "retained_bytes", b"")
        return os.getpid()

    get_reusable_executor().shutdown()  # Earlier tests' workers have another reference size.
    assert len({outcome.result() for outcome in run_jobs(run_job, range(6), workers=2)}) > 2
    assert not [warning for warning in recwarn if "worker stopped" in str(warning.message)]


def test_run_in_order_yields_in_job_order(tmp_path):
    def run_job(number):
        while number == 0 and not (tmp_path / "3").exists():
            time.sleep(0.01)
        (tmp_path / str(number)).touch()
        return number

    assert [outcome.result() for outcome in run_in_order(run_job, range(4), workers=2)] == [0, 1, 2, 3]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The thresholds are glibc's")
def test_run_jobs_on_cluster_reuses_memory_of_temporary_arrays(cluster):
    def count_page_faults(array_count):
        import resource

        initial_count = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(array_count):
            np.ones(1 << 20, np.uint8)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - initial_count

    (outcome,) = run_jobs(count_page_faults, [100], scheduler=cluster.scheduler_address)
    # Each array has 256 pages, so a new mapping for each would fault 25,600 times.
    assert outcome.result() < 2560
