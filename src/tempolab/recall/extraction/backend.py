"""The interface of an inference backend: frames in, activations out."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from tempolab.recall.extraction.distances import Array


class ActivationBatch(NamedTuple):
    """The activations of consecutive frames.

    Attributes:
        frames: Each (size, size, 3) uint8.
        layers: One (frame, ...) float32 array per layer, on the backend's device.
    """

    frames: list[np.ndarray]
    layers: list[Array]


class Backend(Protocol):
    """Runs a network.

    Attributes:
        namespace: The module of its arrays, `numpy` or `torch`.
        batch_size: Frames per forward pass of a backend that runs in the main thread, or None for a
            thread-safe backend that takes single frames.
    """

    namespace: ModuleType
    batch_size: int | None

    def compute_activations(self, frames: Iterable[np.ndarray]) -> Iterator[ActivationBatch]:
        """Yields the activations of (size, size, 3) uint8 `frames` in order.

        Only the latest two batches are valid: a backend may reuse the buffers of earlier ones.
        """

    def convert_to_numpy(self, array: Array) -> np.ndarray:
        """Returns an array of this backend in host memory."""
