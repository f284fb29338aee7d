"""A thread pool map for NumPy and onnxruntime calls, which release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context

# Additional threads only contend for the GIL and for memory bandwidth.
MAX_THREADS = 8
# For more multiplications, BLAS would start its own threads, which compete with the thread pool.
MAX_SINGLE_THREAD_MATMUL_SIZE = 1 << 17


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, at most `MAX_THREADS`."""
    return min(os.process_cpu_count() or 1, MAX_THREADS)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Yield `function(item)` in input order, computed on `threads` threads.

    Read-ahead is bounded by the thread count, so memory use is constant. Each call runs in a copy of the
    caller's `contextvars` context.
    """
    thread_count = threads or get_cpu_count()

    def run_task(task: tuple[Context, T]) -> R:
        context, item = task
        return context.run(function, item)

    tasks = ((copy_context(), item) for item in items)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(run_task, tasks, buffersize=thread_count)
