"""A process that runs the jobs of a sweep one at a time, and keeps its imports and caches between them."""

import ctypes
import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

from joblib import wrap_non_picklable_objects
from threadpoolctl import threadpool_limits

from tempolab.progress import get_latest_task, hide_progress_bars

POLL_INTERVAL_S = 0.25
STATUS_BYTE_COUNT = 200


@dataclass(frozen=True)
class WorkItem:
    """One job.

    Attributes:
        index: Its number in the sweep.
        label: Its overrides, for display.
        cache_key: Jobs with equal keys reuse each other's per-process caches.
        payload: The argument of the worker's function.
    """

    index: int
    label: str
    cache_key: str = ""
    payload: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class WorkResult:
    """The return value of the worker's function, and the text that it printed to each stream."""

    value: Any
    stdout: str
    stderr: str


class JobStatus(ctypes.Structure):
    """The state of a job's latest progress bar, in shared memory. `description` is UTF-8."""

    _fields_ = (
        ("description", ctypes.c_char * STATUS_BYTE_COUNT),
        ("completed", ctypes.c_double),
        ("total", ctypes.c_double),
    )


class Worker:
    """The launching process's handle of a worker.

    Each worker has an executor of its own, because a killed process breaks every future of its executor.

    Arguments:
        function: Called in the worker with each item.
        thread_count: The size of the worker's thread pools.
        start_method: "fork" or "spawn".
    """

    def __init__(self, function: Callable[[WorkItem], Any], thread_count: int, start_method: str) -> None:
        context = multiprocessing.get_context(start_method)
        self.status = context.RawValue(JobStatus)
        arguments = (wrap_non_picklable_objects(function, keep_wrapper=False), thread_count, self.status)
        self._executor = ProcessPoolExecutor(1, context, _initialize_worker, arguments)
        other_processes = set(multiprocessing.active_children())
        self._executor.submit(os.getpid)  # starts the process
        (self.process,) = set(multiprocessing.active_children()) - other_processes
        self.cache_key: str | None = None

    def submit_item(self, item: WorkItem) -> Future[WorkResult]:
        """Starts `item`. The future raises BrokenProcessPool if the process is killed."""
        self.cache_key = item.cache_key
        return self._executor.submit(_run_item, item)

    def send_signal(self, signal_number: int) -> None:
        """Sends the signal to the process, if it is alive."""
        if self.process.pid and self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, signal_number)

    def shut_down(self) -> None:
        """Waits for the process to finish its job and exit."""
        self._executor.shutdown()


_function: Callable[[WorkItem], Any]


def _initialize_worker(function: Callable[[WorkItem], Any], thread_count: int, status: JobStatus) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # The variables apply to the libraries that are loaded later, and the calls to the preloaded ones.
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(thread_count)
    threadpool_limits(thread_count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
    threading.Thread(target=_publish_status, args=(status,), daemon=True).start()


def _publish_status(status: JobStatus) -> None:
    """Updates `status` while the launching process is alive, and then ends this process."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.is_alive():
        task = get_latest_task()
        status.description = task.description.encode(errors="replace")[:STATUS_BYTE_COUNT] if task else b""
        status.completed = task.completed if task else 0
        status.total = task.total if task and task.total else 1
        parent.join(POLL_INTERVAL_S)
    os._exit(1)


def _run_item(item: WorkItem) -> WorkResult:
    signal.signal(signal.SIGINT, _interrupt_once)
    try:
        with (
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            hide_progress_bars(),
        ):
            value = _function(item)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return WorkResult(value, stdout.getvalue(), stderr.getvalue())


def _interrupt_once(*_: object) -> None:
    """Ctrl-C arrives twice: from the terminal, and from the launching process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
