"""Sequences in which an object fades in from smoothed noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from tempolab.errors import UserError, check_choice, check_integer, check_number, require
from tempolab.saliency.data.shapes import POSITION_PARITIES, SHAPES, Placements
from tempolab.saliency.networks.kernels.affine import compute_affine
from tempolab.training.hardware import copy_to_device

Batch = tuple[Tensor, Tensor]
MAX_PIXEL_COUNT = 128 * 128
MAX_SIDE_LENGTH = 1_024  # Each axis is smoothed by a dense (side, side) matrix.
MAX_STEP_COUNT = 10_000
MAX_KRONECKER_PIXEL_COUNT = 256  # Up to this size, one dense product is faster than one per axis.


@dataclass(frozen=True)
class Split:
    """The distribution of one split's sequences.

    Attributes:
        size: The (height, width) of the object's bounding box.
        shape: "rectangle" or "triangle".
        rotate: Whether the object also occurs transposed.
        kernel_size: The side of the kernel that smooths the background.
        kernel_sigma: σ in the kernel's weights exp(−d²/σ).
        new_background: Whether the background is resampled at each step.
        positions: "all", or the parity of the object's row + column: "even" or "odd".
    """

    size: Sequence[int] = (6, 2)
    shape: str = "rectangle"
    rotate: bool = True
    kernel_size: int = 3
    kernel_sigma: float = 2.0
    new_background: bool = True
    positions: str = "all"

    def fits_frame(self, frame_size: Sequence[int]) -> bool:
        """Returns whether the object fits in a (height, width) frame in an allowed orientation."""
        orientations = (self.size, self.size[::-1]) if self.rotate else (self.size,)
        return any(size[0] <= frame_size[0] and size[1] <= frame_size[1] for size in orientations)


def check_size_pair(key: str, size: object) -> tuple[int, int]:
    """Returns `size` as (height, width), or raises a UserError that names the config key `key`."""
    if not isinstance(size, list | tuple) or len(size) != 2:
        raise UserError(f"{key} must be [height,width], not {size!r}.")
    for side in size:
        check_integer(f"Each side of {key}", side)
    return size[0], size[1]


def _create_smoothing_matrix(side: int, kernel: np.ndarray) -> np.ndarray:
    """Returns the (side, side) matrix that convolves with a symmetric `kernel`, reflecting at borders."""
    padding = ((len(kernel) - 1) // 2, len(kernel) // 2)
    source_indices = np.pad(np.arange(side), padding, mode="symmetric")
    windows = sliding_window_view(source_indices, len(kernel))
    return np.stack([np.bincount(window, kernel, side) for window in windows])


class Stimuli:
    """Generates frame = background × (1 − fade × mask) + sensor noise, where fade rises from 0 to 1.

    Arguments:
        split: The distribution of objects and backgrounds.
        frame_size: (height, width).
        steps: Frames per sequence.
        sensor_noise: The standard deviation of Gaussian noise added to each pixel.
        key: The config key of `split`, for error messages.

    Attributes:
        placements: Every mask that can be drawn.
        fade: The fade at each step, (step,).
        smoothing: The (side, side) smoothing matrix of each axis.
    """

    def __init__(
        self,
        split: Split,
        frame_size: Sequence[int] = (10, 10),
        steps: int = 10,
        sensor_noise: float = 0.0,
        key: str = "data",
    ) -> None:
        self.frame_size = check_size_pair("data.frame_size", frame_size)
        height, width = self.frame_size
        size = check_size_pair(f"{key}.size", split.size)
        require(
            height * width <= MAX_PIXEL_COUNT and max(height, width) <= MAX_SIDE_LENGTH,
            f"data.frame_size may hold at most {MAX_PIXEL_COUNT:,} pixels, and {MAX_SIDE_LENGTH:,} per side.",
        )
        check_integer("data.steps", steps, 2)
        require(steps <= MAX_STEP_COUNT, f"data.steps is {steps}; the limit is {MAX_STEP_COUNT:,}.")
        check_number("data.sensor_noise", sensor_noise)
        check_choice(f"{key}.shape", split.shape, SHAPES)
        check_choice(f"{key}.positions", split.positions, POSITION_PARITIES)
        check_choice(f"{key}.rotate", split.rotate, (True, False))
        check_choice(f"{key}.new_background", split.new_background, (True, False))
        check_integer(f"{key}.kernel_size", split.kernel_size)
        check_number(f"{key}.kernel_sigma", split.kernel_sigma, above=True)
        require(
            split.fits_frame(frame_size),
            f"{key}.size={list(size)} is larger than data.frame_size={list(frame_size)}. "
            f"Choose a height of 1 to {height} and a width of 1 to {width}.",
        )
        self.split = split
        self.steps = steps
        self.sensor_noise = sensor_noise
        self.placements = Placements(self.frame_size, split.shape, size, split.rotate, split.positions)
        self.fade = torch.linspace(0, 1, steps)
        # exp(−d²/σ) is separable, so each axis is smoothed on its own.
        offsets = np.arange(split.kernel_size) - (split.kernel_size - 1) / 2
        kernel = np.exp(-(offsets**2) / split.kernel_sigma)
        require(kernel.sum() > 0, f"{key}.kernel_sigma is too small for an even kernel.")
        self.smoothing = [_create_smoothing_matrix(side, kernel / kernel.sum()) for side in self.frame_size]
        is_small = height * width <= MAX_KRONECKER_PIXEL_COUNT
        factors = [np.kron(*self.smoothing)] if is_small else self.smoothing
        self._factors = [torch.tensor(factor, dtype=torch.float32) for factor in factors]

    def generate_batch(
        self, size: int, seed_sequence: Sequence[int], device: torch.device | str = "cpu"
    ) -> Batch:
        """Returns frames and targets on `device`, each (`size`, step, height, width).

        Random numbers are drawn on the host from `seed_sequence`, so they do not depend on the device.
        """
        rng = np.random.default_rng(seed_sequence)
        placement_indices = rng.integers(len(self.placements), size=size)
        masks = copy_to_device(self.placements.get_masks(placement_indices), device)
        shape = (self.steps if self.split.new_background else 1, size, *self.frame_size)
        background = self._smooth_noise(copy_to_device(rng.random(shape, np.float32), device))
        fade = copy_to_device(self.fade, device).view(-1, 1, 1, 1)
        frames = torch.addcmul(fade.new_ones(()), -fade, masks).mul_(background)
        del background  # as large as the batch
        if self.sensor_noise:
            noise = copy_to_device(rng.standard_normal(frames.shape, np.float32), device)
            frames.add_(noise, alpha=self.sensor_noise)
            del noise
        # The memory layout is time-major, as recurrent layers read it.
        return frames.transpose(0, 1), (fade.sign() * masks).transpose(0, 1)

    def _smooth_noise(self, noise: Tensor) -> Tensor:
        factors = [copy_to_device(factor, noise.device) for factor in self._factors]
        if len(factors) == 1:
            return compute_affine(noise.flatten(2), factors[0]).view_as(noise)
        return factors[0] @ compute_affine(noise, factors[1])
