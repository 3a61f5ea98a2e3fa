"""The container of the built-in architectures, and the size of a network's microbatches."""

import math
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor, nn

from tempolab.errors import check_number, require
from tempolab.saliency.networks.limits import MAX_ACTIVATION_COUNT
from tempolab.training.hardware import get_compute_dtype


@runtime_checkable
class Microbatched(Protocol):
    """A network whose memory is bounded by splitting batches on a CPU.

    Attributes:
        microbatch_pixel_count: The input pixels per microbatch in float32; twice as many in bfloat16.
        activations_per_pixel: The activations that one input pixel requires.
    """

    microbatch_pixel_count: int
    activations_per_pixel: float


class Network(nn.Module):
    """Applies feature layers, dropout and a readout to (batch, step, height, width) frames.

    Arguments:
        features: Time-first layers. The first receives (step, batch, height, width, 1).
        readout: Maps the last layer's output to one value per pixel.
        dropout: The dropout probability of the readout's input.
        cutoff: The threshold that binarizes the output in evaluation mode.
        pixels_at_once: The input pixels per float32 microbatch on a CPU, so that activations fit the cache.
        activations_per_pixel: The network's width, which bounds the microbatch size too.
    """

    def __init__(
        self,
        features: list[nn.Module],
        readout: nn.Module,
        dropout: float = 0.0,
        cutoff: float | None = None,
        pixels_at_once: int = 1_000_000,
        activations_per_pixel: float = 1,
    ) -> None:
        super().__init__()
        check_number("model.dropout", dropout, 0, 0.99)
        check_number("model.cutoff", cutoff or 0, 0, 1)
        self.features = nn.Sequential(*features)
        self.dropout = nn.Dropout(dropout)
        self.readout = readout
        self.cutoff = cutoff
        self.activations_per_pixel = activations_per_pixel
        self.microbatch_pixel_count = min(pixels_at_once, int(MAX_ACTIVATION_COUNT / activations_per_pixel))

    def compute_states(self, frames: Tensor) -> Tensor:
        """The readout's input as (batch, step, ..., feature), for frames of (batch, step, height, width)."""
        images = frames.transpose(0, 1).to(get_compute_dtype(frames)).unsqueeze(-1)
        states: Tensor = self.features(images)
        return states.transpose(0, 1)

    def forward(self, frames: Tensor) -> Tensor:
        batch_size, step_count, height, width = frames.shape
        outputs: Tensor = self.readout(self.dropout(self.compute_states(frames).transpose(0, 1)))
        masks = outputs.reshape(step_count, batch_size, height, width).transpose(0, 1).to(frames.dtype)
        if self.training or self.cutoff is None:
            return masks
        return (masks > self.cutoff).to(masks.dtype)


def get_microbatch_size(network: nn.Module, frames: Tensor) -> int:
    """The number of sequences of `frames` per forward pass: all of them, except on a CPU."""
    if frames.is_cpu and isinstance(network, Microbatched):
        pixel_count = network.microbatch_pixel_count * frames.itemsize // get_compute_dtype(frames).itemsize
        return max(1, pixel_count // frames[0].numel())
    return len(frames)


def check_sequence_size(network: nn.Module, step_count: int, frame_size: Sequence[int]) -> None:
    """Raise a UserError if one sequence, the smallest microbatch, has too many activations."""
    if isinstance(network, Microbatched):
        count = round(network.activations_per_pixel * step_count * math.prod(frame_size))
        require(
            count <= 2 * MAX_ACTIVATION_COUNT,
            f"One sequence has {count:,} activations; the limit is {2 * MAX_ACTIVATION_COUNT:,}. "
            "Lower data.steps, data.frame_size or the model's size.",
        )
