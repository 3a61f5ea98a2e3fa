"""Inference with OpenVINO on the CPU."""

import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any

import numpy as np

from tempolab.recall.extraction.backend import ActivationBatch
from tempolab.runtime import get_thread_count

MAX_STREAM_COUNT = 16
CONVERTER_MODULE = "openvino.tools.ovc"


class OpenVinoBackend:
    """Runs the ONNX model at `path` in float32, on one frame per core, concurrently with decoding."""

    def __init__(self, path: Path) -> None:
        self.namespace: ModuleType = np
        self.batch_size: int | None = None
        stream_count = min(get_thread_count(), MAX_STREAM_COUNT)
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",  # bfloat16 changes distances by several percent.
            "INFERENCE_NUM_THREADS": get_thread_count(),
            "NUM_STREAMS": stream_count,
            "ENABLE_CPU_PINNING": False,
        }
        self._model = _import_openvino().Core().compile_model(str(path), "CPU", settings)
        self._max_pending_count = 2 * stream_count
        self._idle_requests: list[Any] = []
        self._video_count = 0
        # Two threads that enter the Python binding together can deadlock, so only `wait` is concurrent.
        self._lock = Lock()

    def compute_activations(self, frames: Iterable[np.ndarray]) -> Iterator[ActivationBatch]:
        """Yields batches of one frame, as views of the requests' output buffers.

        Concurrent calls divide the pending requests equally.
        """
        pending: deque[tuple[Any, np.ndarray]] = deque()
        finished: deque[Any] = deque()

        def finish_requests(max_pending_count: int) -> Iterator[ActivationBatch]:
            while len(pending) > max_pending_count:
                request, frame = pending.popleft()
                finished.append(request)
                yield self._wait_for_batch(request, frame)
                if len(finished) > 1:  # The latest batch is still to be compared with the next.
                    self._idle_requests.append(finished.popleft())

        with self._lock:
            self._video_count += 1
        try:
            for frame in frames:
                yield from finish_requests(math.ceil(self._max_pending_count / self._video_count) - 1)
                pending.append((self._start_request(frame), frame))
            yield from finish_requests(0)
        finally:
            for request, _ in pending:
                request.wait()
                finished.append(request)
            self._idle_requests.extend(finished)
            with self._lock:
                self._video_count -= 1

    def convert_to_numpy(self, array: np.ndarray) -> np.ndarray:
        return array

    def _start_request(self, frame: np.ndarray) -> Any:
        with self._lock:
            request = self._idle_requests.pop() if self._idle_requests else self._model.create_infer_request()
            request.start_async(frame[None])
        return request

    def _wait_for_batch(self, request: Any, frame: np.ndarray) -> ActivationBatch:
        request.wait()
        with self._lock:
            return ActivationBatch([frame], [tensor.data.reshape(1, -1) for tensor in request.output_tensors])


def _import_openvino() -> Any:
    """Imports the runtime without the model converter, whose import sends telemetry."""
    blocks_converter = CONVERTER_MODULE not in sys.modules
    if blocks_converter:
        sys.modules[CONVERTER_MODULE] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if blocks_converter:
            del sys.modules[CONVERTER_MODULE]
    return openvino
