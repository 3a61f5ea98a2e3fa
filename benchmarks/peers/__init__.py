"""What a researcher could run instead of tempolab."""

import time
from collections.abc import Callable

from benchmarks.sizes import select_size


def get_batch_size() -> int:
    """The number of sequences in a training step."""
    return select_size(500, 4)


def measure_call_time(
    call: Callable[[], object], min_duration_s: float = 1.5, synchronize: Callable[[], object] = lambda: None
) -> float:
    """Returns the seconds per call, after one warm-up call. `synchronize` waits for a GPU's queue."""
    call()
    synchronize()
    call_count = 0
    start_time = time.perf_counter()
    while call_count < 2 or time.perf_counter() - start_time < select_size(min_duration_s, 0):
        call()
        call_count += 1
    synchronize()
    return (time.perf_counter() - start_time) / call_count
