"""Schedules the jobs of a sweep on workers, within the available memory and with one progress display."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich.progress import TaskID

from tempolab.apps.resources import read_available_memory
from tempolab.apps.worker import POLL_INTERVAL_S, Worker, WorkItem, WorkResult
from tempolab.progress import create_progress_bar, print_message

MEMORY_RESERVE_FRACTION = 0.05  # of the memory that is available at the start
STOP_TIMEOUT_S = 15


@dataclass(frozen=True)
class Assignment:
    """A running job, with its worker and its row of the progress display."""

    item: WorkItem
    worker: Worker
    row: TaskID


class WorkerPool:
    """Runs jobs on at most `worker_count` workers, which `create_worker` starts.

    Attributes:
        results: The return value of each finished job, by its index.
        killed_items: The jobs whose worker was killed by another process, or crashed.
    """

    def __init__(self, create_worker: Callable[[], Worker], worker_count: int) -> None:
        self.create_worker = create_worker
        self.worker_count = worker_count
        self.results: dict[int, Any] = {}
        self.killed_items: list[WorkItem] = []
        self._pending: list[WorkItem] = []
        self._running: dict[Future[WorkResult], Assignment] = {}
        self._idle_workers: list[Worker] = []
        self._reserved_bytes = MEMORY_RESERVE_FRACTION * (read_available_memory() or 0)
        # A refresh thread could hold the lock of stderr during a fork.
        self._progress = create_progress_bar(is_background=False)

    def run_items(self, items: Sequence[WorkItem]) -> None:
        """Returns once each of `items` is in `results` or `killed_items`."""
        self._pending = list(items)
        with self._stop_workers_on_exit(), self._progress:
            total_row = self._progress.add_task("Jobs", total=len(items))
            while self._pending or self._running:
                while self._pending and len(self._running) < self.worker_count:
                    self._start_job()
                for future in wait(self._running, POLL_INTERVAL_S, FIRST_COMPLETED).done:
                    self._finish_job(future)
                self._shrink_if_memory_is_low()
                for job in self._running.values():
                    self._update_row(job)
                self._progress.update(total_row, completed=len(self.results), refresh=True)

    def _update_row(self, job: Assignment) -> None:
        status = job.worker.status
        description = f"#{job.item.index} {status.description.decode(errors='ignore')}"
        self._progress.update(
            job.row, description=description, completed=status.completed, total=status.total
        )

    def _start_job(self) -> None:
        worker = self._idle_workers.pop() if self._idle_workers else self.create_worker()
        busy_keys = {job.item.cache_key for job in self._running.values()}
        item = select_item(self._pending, worker.cache_key, busy_keys)
        try:
            future = worker.submit_item(item)
        except BrokenExecutor as error:  # The worker was killed while idle.
            future = Future()
            future.set_exception(error)
        self._pending.remove(item)
        self._running[future] = Assignment(item, worker, self._progress.add_task("", total=None))

    def _finish_job(self, future: Future[WorkResult]) -> None:
        job = self._remove_job(future)
        self._idle_workers.append(job.worker)
        try:
            result = future.result()
        except (BrokenExecutor, SystemExit):  # SystemExit is how training reports SIGTERM.
            self._idle_workers.pop().shut_down()
            self.killed_items.append(job.item)
            return
        self.results[job.item.index] = result.value
        with self._suspend_display():
            print_message(f"#{job.item.index} : {job.item.label}")
            print(result.stdout, end="", flush=True)
            print(result.stderr, end="", flush=True, file=sys.stderr)

    def _remove_job(self, future: Future[WorkResult]) -> Assignment:
        job = self._running.pop(future)
        self._progress.remove_task(job.row)
        return job

    def _shrink_if_memory_is_low(self) -> None:
        """Ends one worker before the machine swaps: an idle one, or else that of the latest job."""
        available_bytes = read_available_memory()
        if available_bytes is None or available_bytes >= self._reserved_bytes:
            return
        if self._idle_workers:
            self._idle_workers.pop().shut_down()
        elif len(self._running) > 1:
            job = self._remove_job(next(reversed(self._running)))
            job.worker.process.kill()
            job.worker.shut_down()
            self._pending.insert(0, job.item)
            self.worker_count = len(self._running)
            with self._suspend_display():
                print_message(f"Memory is low: job #{job.item.index} is queued again.", error=True)

    @contextmanager
    def _suspend_display(self) -> Iterator[None]:
        """Erases the display until its next refresh, so that the block's output appears above it."""
        rows = self._progress.task_ids
        for row in rows:
            self._progress.update(row, visible=False)
        self._progress.refresh()
        yield
        for row in rows:
            self._progress.update(row, visible=True)

    @contextmanager
    def _stop_workers_on_exit(self) -> Iterator[None]:
        """Forwards Ctrl-C and SIGTERM to the running jobs, and leaves no worker behind."""
        previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            yield
        except BaseException as error:
            signal_number = signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM
            for job in self._running.values():
                job.worker.send_signal(signal_number)
            wait(self._running, STOP_TIMEOUT_S)
            raise
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
            busy_workers = [job.worker for job in self._running.values()]
            for worker in busy_workers:
                worker.process.kill()
            for worker in (*busy_workers, *self._idle_workers):
                worker.shut_down()


def select_item(pending: Sequence[WorkItem], cache_key: str | None, busy_keys: set[str]) -> WorkItem:
    """Returns the first job with the worker's `cache_key`, or else one whose key no other worker has."""
    return min(pending, key=lambda item: (item.cache_key != cache_key, item.cache_key in busy_keys))
