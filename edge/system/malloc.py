"""Makes glibc retain freed temporary arrays, whose pages would otherwise fault again in every block."""

import ctypes
import platform

# Above the size of any temporary array of a batch. glibc ignores values over 32 MB.
_MMAP_THRESHOLD_BYTES = 16 << 20
# The parameters of mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def raise_malloc_thresholds() -> None:
    """Raise the mmap and trim thresholds through glibc's own adjustment, which respects a user's settings.

    Freeing a memory-mapped allocation raises the mmap threshold to its size and the trim threshold to twice
    that: see M_MMAP_THRESHOLD in mallopt(3). The pages are never accessed, so the call costs no memory.
    """
    import numpy as np

    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)


def override_malloc_thresholds() -> None:
    """Set the thresholds of `raise_malloc_thresholds` in a process where their adjustment is disabled.

    Dask disables it by setting MALLOC_TRIM_THRESHOLD_ for its workers. Every temporary array is then a new
    memory mapping, and its page faults make classification five times slower.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_THRESHOLD_BYTES)
