"""The thread count and the memory allocator of this process."""

import ctypes
import os
import platform

from joblib import cpu_count

# Parameters of mallopt(3).
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def get_thread_count() -> int:
    """Returns OMP_NUM_THREADS, which launchers set for each job, or else the number of usable cores."""
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or cpu_count())


def disable_malloc_trim() -> None:
    """Makes glibc reuse freed memory, so that each training step does not repeat the same page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, (2 << 30) - 1)
