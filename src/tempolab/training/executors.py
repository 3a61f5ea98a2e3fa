"""Executors, which run a fit's functions eagerly on a CPU, or as CUDA graphs on a stream of their own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

Function = Callable[[], None]


class Executor:
    """Runs functions synchronously on the CPU."""

    def activate_stream(self) -> AbstractContextManager[object]:
        """Returns the context in which all of the fit's device work must be enqueued."""
        return nullcontext()

    def seed_generator(self, seed: int) -> None:
        """Seeds the random numbers of the next function call."""
        torch.default_generator.manual_seed(seed)

    def capture_function(self, function: Function) -> Function:
        """Returns an equivalent of `function`. It may call `function`, whose effects the caller must undo."""
        return function

    def record_event(self) -> Function:
        """Returns a function that blocks until the work enqueued so far is complete."""
        return lambda: None


class CudaExecutor(Executor):
    """Has its own stream and generator, so that concurrent fits on `device` do not affect each other.

    Arguments:
        device: A CUDA device with an index.
        use_graphs: Whether to capture functions. Otherwise they run eagerly, with the same random numbers.
    """

    def __init__(self, device: torch.device, use_graphs: bool = True) -> None:
        self.device = device
        self.use_graphs = use_graphs
        self.stream = torch.cuda.Stream(device)
        self.stream.wait_stream(torch.cuda.current_stream(device))
        self.generator = torch.Generator(device)

    def activate_stream(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream)

    def seed_generator(self, seed: int) -> None:
        self.generator.manual_seed(seed)

    def capture_function(self, function: Function) -> Function:
        """Raises a CaptureError if `function` runs eagerly but cannot be captured."""
        run_eagerly = self._replace_default_generator()(function)
        if not self.use_graphs:
            return run_eagerly
        run_eagerly()  # Libraries allocate their handles and workspaces on the first call.
        graph = torch.cuda.CUDAGraph()
        try:
            with self._replace_default_generator():
                # Unlike torch.cuda.graph, this neither synchronizes the device nor empties its cache.
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    function()
                finally:
                    graph.capture_end()
        except RuntimeError as error:
            raise CaptureError(str(error).splitlines()[0]) from error
        return graph.replay

    def record_event(self) -> Function:
        synchronize: Function = self.stream.record_event().synchronize
        return synchronize

    @contextmanager
    def _replace_default_generator(self) -> Iterator[None]:
        """Dropout takes no generator. A graph keeps the generator state that it was captured with."""
        default_generator = torch.cuda.default_generators[self.device.index]
        previous_state = default_generator.graphsafe_get_state()
        default_generator.graphsafe_set_state(self.generator)
        try:
            yield
        finally:
            default_generator.graphsafe_set_state(previous_state)


class CaptureError(RuntimeError):
    """A CUDA graph capture failed. The executor's generator may be left unusable."""
