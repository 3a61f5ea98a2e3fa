"""Inference with torch, on any device."""

from collections.abc import Iterable, Iterator
from itertools import islice
from types import ModuleType

import numpy as np
import torch

from tempolab.recall.extraction.backend import ActivationBatch
from tempolab.recall.extraction.networks import FeatureExtractor
from tempolab.recall.extraction.torch_settings import limit_torch_threads, use_float32_inference

CPU_BATCH_PIXEL_COUNT = 4 * 224**2
GPU_BATCH_PIXEL_COUNT = 64 * 224**2


class TorchBackend:
    """Runs a network on batches of frames.

    Arguments:
        network: It is moved to `device`.
        device: Where the activations are computed and stay.
        batch_size: Frames per forward pass. By default, a fixed number of pixels.
    """

    def __init__(
        self, network: FeatureExtractor, device: torch.device, batch_size: int | None = None
    ) -> None:
        self.namespace: ModuleType = torch
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device = device
        size = network.image_size
        pixel_count = CPU_BATCH_PIXEL_COUNT if device.type == "cpu" else GPU_BATCH_PIXEL_COUNT
        self.batch_size: int | None = batch_size or max(1, pixel_count // size**2)
        if device.type != "cpu":  # Loading GPU kernels counts as setup, as compilation does for OpenVINO.
            list(self.compute_activations(np.zeros((2, size, size, 3), np.uint8)))

    def compute_activations(self, frames: Iterable[np.ndarray]) -> Iterator[ActivationBatch]:
        remaining_frames = iter(frames)
        with limit_torch_threads():
            while batch := list(islice(remaining_frames, self.batch_size)):
                with use_float32_inference():
                    layers = self.network(torch.from_numpy(np.stack(batch)).to(self.device))
                yield ActivationBatch(batch, layers)

    def convert_to_numpy(self, array: torch.Tensor) -> np.ndarray:
        return array.cpu().numpy()
