"""What code that runs in a worker thread of `map_videos` can ask of its pool.

Outside a worker, every function here behaves as sequential code would.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from queue import Full, Queue, SimpleQueue
from threading import Event
from typing import TypeVar

from tempolab.runtime import get_thread_count
from tempolab.video.errors import InvalidVideoError

POLL_INTERVAL_S = 0.02

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkerContext:
    """The link from one video's worker to the main thread, which is the one that called `map_videos`.

    Attributes:
        main_thread_calls: The main thread runs these in order. An exception in one stops the pool.
        cancellation: Set when the pool stops.
        decoder_thread_count: This video's share of the threads.
    """

    main_thread_calls: SimpleQueue[Callable[[], None]]
    cancellation: Event
    decoder_thread_count: int


WORKER_CONTEXT: ContextVar[WorkerContext | None] = ContextVar("worker_context", default=None)


def get_decoder_thread_count() -> int:
    """Returns the number of threads for the decoder of the current video."""
    context = WORKER_CONTEXT.get()
    return context.decoder_thread_count if context else get_thread_count()


def check_cancellation() -> None:
    """Raises CancelledError if this worker's pool has stopped."""
    context = WORKER_CONTEXT.get()
    if context and context.cancellation.is_set():
        raise CancelledError


def call_in_main_thread(function: Callable[[], Result]) -> Result:
    """Returns the result of `function`, which need not be thread-safe."""
    context = WORKER_CONTEXT.get()
    return _wait_for_result(_submit_call(context, function)) if context else function()


def consume_in_main_thread(
    consume: Callable[[Iterator[Item]], Result], items: Iterable[Item], max_queue_size: int
) -> Result:
    """Returns `consume(items)`, while this worker produces up to `max_queue_size` items ahead of it.

    `consume` need not be thread-safe: the main thread finishes one call before it starts another.
    """
    context = WORKER_CONTEXT.get()
    if context is None:
        return consume(iter(items))
    # An item is wrapped in a tuple. None is the end, and an exception is the producer's.
    queue: Queue[tuple[Item] | Exception | None] = Queue(max_queue_size)

    def iterate_queue() -> Iterator[Item]:
        while (message := queue.get()) is not None:
            if isinstance(message, Exception):
                raise message
            yield message[0]

    def put_message(message: tuple[Item] | Exception | None) -> None:
        while not future.done():  # `consume` may return before the last item.
            check_cancellation()
            with suppress(Full):
                return queue.put(message, timeout=POLL_INTERVAL_S)

    future = _submit_call(context, lambda: consume(iterate_queue()))
    try:
        for item in items:
            put_message((item,))
    except Exception as error:
        put_message(error)
        raise
    put_message(None)
    return _wait_for_result(future)


def _submit_call(context: WorkerContext, function: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except InvalidVideoError as error:
            future.set_exception(error)

    context.main_thread_calls.put(run_function)
    return future


def _wait_for_result(future: Future[Result]) -> Result:
    while not wait([future], POLL_INTERVAL_S).done:
        check_cancellation()
    return future.result()
