"""Applies a function to several videos at once. FFmpeg, NumPy and Pillow release the GIL."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import Generic

from filelock import FileLock, Timeout

from tempolab.progress import create_progress_bar
from tempolab.records.cache import Cache
from tempolab.runtime import get_thread_count
from tempolab.video.errors import InvalidVideoError
from tempolab.video.workers import POLL_INTERVAL_S, WORKER_CONTEXT, Result, WorkerContext

MAX_WORKER_COUNT = 16
MAX_PREFETCH_WORKER_COUNT = 4


@dataclass
class VideoResults(Generic[Result]):
    """The outcome of `map_videos`, by video name.

    Attributes:
        values: The result of each valid video.
        errors: Why each other video is invalid.
    """

    values: dict[str, Result] = field(default_factory=dict)
    errors: dict[str, InvalidVideoError] = field(default_factory=dict)

    def format_errors(self) -> list[str]:
        """Returns one clause for each invalid video, which begins with its name."""
        return [f"{name} {error}" for name, error in self.errors.items()]


class _EntryLockedError(Exception):
    """Another thread or process is computing a cache entry."""


def create_entry_lock(cache: Cache, entry: Path) -> FileLock:
    """Returns the lock for computing the cache entry `entry`. The system releases it if its holder dies."""
    lock_path = cache.get_entry_path("locks", ".lock", entry.parent.name, entry.name)
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(lock_path)


@contextmanager
def claim_entries(cache: Cache, *entries: Path) -> Iterator[None]:
    """Locks all of `entries`. If one is locked already, `map_videos` retries this video after the others."""
    with ExitStack() as stack:
        try:
            for entry in entries:
                stack.enter_context(create_entry_lock(cache, entry).acquire(blocking=False))
        except Timeout as error:
            raise _EntryLockedError from error
        yield


def map_videos(
    compute: Callable[[str], Result],
    paths: Mapping[str, Path],
    description: str | None = None,
    read_cached: Callable[[str], Result | None] = lambda _: None,
    has_serial_consumer: bool = False,
) -> VideoResults[Result]:
    """Returns each video's result or InvalidVideoError, in the order of `paths`.

    Any other exception, KeyboardInterrupt included, cancels and joins the workers before it propagates.

    Arguments:
        compute: Maps a video name to its result, in a worker thread.
        paths: The file of each video name.
        description: The label of the progress bar, or None for no bar.
        read_cached: Maps a video name to its result, or to None if `compute` is needed.
        has_serial_consumer: Whether `compute` uses `consume_in_main_thread`. Once the queues are full only
            one decoder runs, so there are fewer workers and each decoder gets all threads.
    """
    results: VideoResults[Result] = VideoResults()
    with ExitStack() as stack:
        bar = create_progress_bar()
        if description:
            stack.enter_context(bar)
        task = bar.add_task(description or "", total=len(paths))

        def record_outcome(name: str, outcome: Result | InvalidVideoError) -> None:
            if isinstance(outcome, InvalidVideoError):
                results.errors[name] = outcome
            else:
                results.values[name] = outcome
            bar.advance(task)

        file_sizes = {}
        for name, path in paths.items():
            outcome = _catch_invalid_video(read_cached, name)
            if outcome is None:
                file_sizes[name] = path.stat().st_size if path.is_file() else 0
            else:
                record_outcome(name, outcome)
        _run_workers(partial(_catch_invalid_video, compute), record_outcome, file_sizes, has_serial_consumer)
    return VideoResults(
        {name: results.values[name] for name in paths if name in results.values},
        {name: results.errors[name] for name in paths if name in results.errors},
    )


def allocate_decoder_threads(file_sizes: Mapping[str, int], thread_count: int) -> dict[str, int]:
    """Returns each video's decoder threads, in the order in which to start them: the largest file first.

    A video's share of `thread_count` is its share of the bytes not yet started. So a video that dominates
    the work, or that starts last, can use the cores that the others leave idle.
    """
    remaining_bytes = sum(file_sizes.values())
    thread_counts = {}
    for name, size in sorted(file_sizes.items(), key=lambda item: -item[1]):
        thread_counts[name] = math.ceil(thread_count * size / remaining_bytes) if size else 1
        remaining_bytes -= size
    return thread_counts


def _catch_invalid_video(function: Callable[[str], Result], name: str) -> Result | InvalidVideoError:
    try:
        return function(name)
    except InvalidVideoError as error:
        return type(error)(*error.args)  # The original's traceback references the decoder and its frames.


def _run_workers(
    compute: Callable[[str], Result],
    record_outcome: Callable[[str, Result], None],
    file_sizes: Mapping[str, int],
    has_serial_consumer: bool,
) -> None:
    thread_count = get_thread_count()
    worker_count = min(thread_count, MAX_PREFETCH_WORKER_COUNT if has_serial_consumer else MAX_WORKER_COUNT)
    executor = ThreadPoolExecutor(worker_count, thread_name_prefix="tempolab-video")
    main_thread_calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
    cancellation = Event()
    decoder_thread_counts = allocate_decoder_threads(file_sizes, thread_count)
    unfinished_names = set(file_sizes)

    def run_video(name: str, delay_s: float) -> Result:
        time.sleep(delay_s)
        decoder_thread_count = thread_count if has_serial_consumer else decoder_thread_counts[name]
        WORKER_CONTEXT.set(WorkerContext(main_thread_calls, cancellation, decoder_thread_count))
        return compute(name)

    def submit_video(name: str, delay_s: float) -> None:
        future = executor.submit(run_video, name, delay_s)
        future.add_done_callback(lambda done: main_thread_calls.put(partial(finish_video, name, done)))

    def finish_video(name: str, future: Future[Result]) -> None:
        if isinstance(future.exception(), _EntryLockedError):
            submit_video(name, POLL_INTERVAL_S)
        else:
            record_outcome(name, future.result())
            unfinished_names.remove(name)

    try:
        for name in decoder_thread_counts:
            submit_video(name, 0)
        while unfinished_names:
            main_thread_calls.get()()
    finally:
        cancellation.set()
        executor.shutdown(cancel_futures=True)
