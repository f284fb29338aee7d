"""Runs independent jobs in this process, in joblib worker processes, or on a Dask cluster.

The function, the jobs and the results are pickled. A worker has its own working directory, so paths must be
absolute.
"""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any, cast
from warnings import catch_warnings, filterwarnings

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.malloc import override_malloc_thresholds
from ethotag.edge.system.threads import get_cpu_count, map_in_threads
from ethotag.host.jobs.diagnostics import Diagnostic, collect_diagnostics, emit_diagnostic, emit_warning
from ethotag.host.jobs.progress import track_progress

# Each worker process repeats the imports, which costs more than it saves below this total CPU time.
_MIN_MULTIPROCESS_CPU_S = 6
_CONNECT_TIMEOUT_S = 10
_PARENT_POLL_INTERVAL_S = 0.2

_is_worker = ContextVar("is_worker", default=False)


@dataclass(frozen=True)
class JobOutcome[R]:
    """The value or error of ``jobs[index]``, and the diagnostics that the job emitted."""

    index: int
    value: R | None = None
    error: EthotagError | None = None
    diagnostics: Sequence[Diagnostic] = ()

    def result(self) -> R:
        """Return `value` or raise `error`, like `concurrent.futures.Future.result`."""
        if self.error:
            raise self.error
        return cast(R, self.value)


def run_jobs[T, R](
    function: Callable[[T], R],
    jobs: Sequence[T],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    estimated_cpu_s: float = 0,
    title: str = "Working",
) -> Iterator[JobOutcome[R]]:
    """Call `function` on each of `jobs`, and yield the outcomes in completion order.

    An `EthotagError` or `OSError` fails only its own job. The job of a crashed worker is retried.
    Each outcome's diagnostics are also emitted in the calling process.

    Args:
        function: The picklable function to call.
        jobs: Its arguments, one per call.
        scheduler: The address of a Dask scheduler to run on.
        workers: The number of local processes. By default it follows from `estimated_cpu_s`.
        estimated_cpu_s: A rough total CPU time for all jobs, computed from their input size.
        title: The title of the progress bar.
    """
    if workers is None:
        workers = get_cpu_count() if estimated_cpu_s > _MIN_MULTIPROCESS_CPU_S else 1
    if scheduler:
        outcomes = _run_on_cluster(function, jobs, scheduler)
    elif min(workers, len(jobs)) > 1:
        outcomes = _run_in_processes(function, jobs, workers)
    else:
        outcomes = (_run_job(function, index, job, is_worker=False) for index, job in enumerate(jobs))
    outcomes = _forward_diagnostics(outcomes)
    return track_progress(outcomes, title, len(jobs)) if len(jobs) > 1 else outcomes


def run_in_order[T, R](
    function: Callable[[T], R],
    jobs: Sequence[T],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    estimated_cpu_s: float = 0,
    title: str = "Working",
) -> Iterator[JobOutcome[R]]:
    """Like `run_jobs`, but yield the outcomes in the order of `jobs`."""
    buffered_outcomes, next_index = {}, 0
    for outcome in run_jobs(
        function, jobs, scheduler=scheduler, workers=workers, estimated_cpu_s=estimated_cpu_s, title=title
    ):
        buffered_outcomes[outcome.index] = outcome
        while next_index in buffered_outcomes:
            yield buffered_outcomes.pop(next_index)
            next_index += 1


def get_available_cpu_count() -> int:
    """Return the number of cores that the current job may use: 1 in a worker, otherwise all."""
    return 1 if _is_worker.get() else get_cpu_count()


def map_on_spare_cores[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, but on a thread pool unless this is a worker, whose siblings use the other cores."""
    return map(function, items) if _is_worker.get() else map_in_threads(function, items)


def _run_job[T, R](function: Callable[[T], R], index: int, job: T, is_worker: bool = True) -> JobOutcome[R]:
    """Call `function(job)`, and capture its diagnostics and any input or I/O error."""
    token = _is_worker.set(is_worker)
    with collect_diagnostics() as diagnostics:
        try:
            return JobOutcome(index, function(job), diagnostics=diagnostics)
        except EthotagError as error:
            return JobOutcome(index, error=error, diagnostics=diagnostics)
        except OSError as os_error:
            converted = EthotagError.from_os_error(os_error)
            remedy = "Check that the machine that runs the job can access this path"
            job_error = EthotagError(converted.cause, remedy, converted.path, code=converted.code)
            return JobOutcome(index, error=job_error, diagnostics=diagnostics)
        finally:
            _is_worker.reset(token)


def _forward_diagnostics[R](outcomes: Iterable[JobOutcome[R]]) -> Iterator[JobOutcome[R]]:
    for outcome in outcomes:
        for diagnostic in outcome.diagnostics:
            emit_diagnostic(diagnostic)
        yield outcome


def _make_worker_crash_error() -> EthotagError:
    return EthotagError(
        "the worker process crashed on every attempt at this job",
        "Give the workers more memory, or reduce `workers`",
        code=ErrorCode.WORKER_FAILED,
    )


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Delay Python's termination signal handlers while workers are spawned, so none is left half started.

    The workers inherit a mask that blocks the terminal's signals, which only their parent should handle.
    """
    received_signals: list[int] = []

    def deliver_signals() -> None:
        for number in received_signals:
            signal.raise_signal(number)

    with ExitStack() as cleanup:
        cleanup.callback(deliver_signals)
        if sys.platform != "win32":
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if callable(handler := signal.getsignal(number)):
                        cleanup.callback(signal.signal, number, handler)
                        signal.signal(number, lambda received, _: received_signals.append(received))
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGHUP))
            cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


@contextmanager
def _suppress_pool_shutdown_error() -> Iterator[None]:
    """Hide the KeyError of loky's manager thread, if it kills its workers while jobs await dispatch."""
    previous_hook = threading.excepthook

    def report_exception(arguments: threading.ExceptHookArgs) -> None:
        thread = arguments.thread
        if not (arguments.exc_type is KeyError and thread and thread.name == "ExecutorManagerThread"):
            previous_hook(arguments)

    threading.excepthook = report_exception
    try:
        yield
    finally:
        if threading.excepthook is report_exception:
            threading.excepthook = previous_hook


def _cancel_remaining_jobs(outcomes: Generator[Any]) -> None:
    """Kill the workers if `outcomes` is not exhausted, without joblib's warning about unused results."""
    with catch_warnings(action="ignore", category=UserWarning):
        outcomes.close()


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no signal mask to inherit
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """End this worker once process `parent_pid` has ended, since after SIGKILL it cannot stop its workers."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_INTERVAL_S)
    os._exit(1)


def _run_in_processes[T, R](
    function: Callable[[T], R], jobs: Sequence[T], worker_count: int
) -> Iterator[JobOutcome[R]]:
    """Run `jobs` in a joblib process pool, and restart the pool after a worker crash."""
    from joblib import Parallel, delayed, parallel_config

    # loky replaces a worker that has grown by 300 MB, as by fitting a large forest. No job is lost.
    filterwarnings("ignore", "A worker stopped while some jobs", UserWarning, "joblib")
    pending_jobs = dict(enumerate(jobs))

    def run_pool(indices: list[int]) -> Iterator[JobOutcome[R]]:
        # With one process, joblib would run the job in this process instead.
        process_count = max(min(worker_count, len(pending_jobs)), 2)
        with parallel_config(
            "loky", inner_max_num_threads=1, initializer=_initialize_worker, initargs=(os.getpid(),)
        ):
            pool = Parallel(process_count, return_as="generator_unordered", max_nbytes=None)
        with _suppress_pool_shutdown_error(), ExitStack() as cleanup:
            with _defer_signals():
                outcomes = pool(delayed(_run_job)(function, index, jobs[index]) for index in indices)
                cleanup.callback(_cancel_remaining_jobs, outcomes)
            for outcome in outcomes:
                del pending_jobs[outcome.index]
                yield outcome

    while pending_jobs:
        try:
            yield from run_pool(list(pending_jobs))
        except BrokenExecutor:
            if not pending_jobs:
                return
            # One crash breaks the whole pool. Running the oldest job alone shows whether it was the cause.
            oldest_index = min(pending_jobs)
            try:
                yield from run_pool([oldest_index])
            except BrokenExecutor:
                del pending_jobs[oldest_index]
                yield JobOutcome(oldest_index, error=_make_worker_crash_error())


def _connect_to_scheduler(address: str) -> Any:
    """Return a Dask client for the scheduler at `address`."""
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise EthotagError(
            "`scheduler` requires Dask",
            "Install it: pip install distributed",
            code=ErrorCode.MISSING_DEPENDENCY,
        ) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EthotagError(
            f"cannot connect to a Dask scheduler at {address}",
            "Give the address that `dask scheduler` prints",
            code=ErrorCode.CONNECTION_FAILED,
        ) from error
    if not client.nthreads():
        emit_warning("no_workers", f"The scheduler at {address} has no workers yet. Waiting.")
    return client


def _run_on_cluster[T, R](
    function: Callable[[T], R], jobs: Sequence[T], address: str
) -> Iterator[JobOutcome[R]]:
    """Run `jobs` on the Dask cluster whose scheduler is at `address`."""
    with _connect_to_scheduler(address) as client:
        cloudpickle, distributed = import_module("cloudpickle"), import_module("distributed")
        # A task's result is sent once, like scattered data, but is recomputed if its worker crashes.
        function_future = client.submit(pickle.loads, cloudpickle.dumps(function), pure=False)
        # Jobs are pickled first, because Dask would otherwise traverse them for nested tasks.
        index_by_future = {
            client.submit(_run_pickled_job, function_future, index, cloudpickle.dumps(job), pure=False): index
            for index, job in enumerate(jobs)
        }
        for future in distributed.as_completed(list(index_by_future), loop=client.loop):
            index = index_by_future.pop(future)
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield JobOutcome(index, error=_make_worker_crash_error())
            except ImportError as error:
                raise EthotagError(
                    f"import failed on a worker: {error}",
                    "Install this release of ethotag there",
                    code=ErrorCode.MISSING_DEPENDENCY,
                ) from error
            except (CancelledError, OSError) as error:
                raise EthotagError(
                    f"lost the connection to the scheduler at {address}",
                    "Run the command again",
                    code=ErrorCode.CONNECTION_FAILED,
                ) from error
            future.release()


def _run_pickled_job[T, R](function: Callable[[T], R], index: int, pickled_job: bytes) -> JobOutcome[R]:
    override_malloc_thresholds()
    return _run_job(function, index, pickle.loads(pickled_job))
