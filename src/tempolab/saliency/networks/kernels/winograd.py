"""Convolutions of small, deep feature maps in a third of the multiplications (Winograd; Lavin and Gray 2016).

Along one axis, y = A [(G w) ⊙ (B x)]: image and kernel are evaluated as polynomials at a few points,
multiplied there, and interpolated back.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

TILE_SIZE = 5  # outputs per tile; wider tiles need ill-conditioned interpolation points
INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5, -4)  # and infinity
# Beyond these bounds, the transforms cost more than they save.
MAX_IMAGE_SIDE = 16
MIN_CHANNEL_COUNT = 32
MIN_CHANNEL_PAIR_COUNT = 2048


def is_applicable(images: Tensor, weight: Tensor) -> bool:
    """Whether to use `convolve`. In bfloat16 it is too imprecise, and GPU libraries select an algorithm."""
    filters, channels, kernel, _ = weight.shape
    sides = images.shape[-3:-1]
    return (
        images.is_cpu
        and weight.dtype == torch.float32
        and 2 <= kernel <= len(INTERPOLATION_POINTS) + 2 - TILE_SIZE
        and min(filters, channels) >= MIN_CHANNEL_COUNT
        and filters * channels >= MIN_CHANNEL_PAIR_COUNT
        and TILE_SIZE <= min(sides) <= max(sides) <= MAX_IMAGE_SIDE
    )


def convolve(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Maps (image, height, width, channel) to (image, height, width, filter), with pixel-major strides."""
    image_count, height, width, channels = images.shape
    filters, _, kernel, _ = weight.shape
    input_transforms, kernel_transforms, output_transforms = zip(
        _compute_transforms(height, kernel), _compute_transforms(width, kernel), strict=True
    )
    spectra = _transform_axes(images.permute(1, 2, 0, 3), *input_transforms).view(-1, image_count, channels)
    kernels = torch.kron(*kernel_transforms) @ weight.permute(2, 3, 1, 0).reshape(kernel**2, -1)
    products = torch.bmm(spectra, kernels.view(-1, channels, filters))
    products = products.view(*map(len, input_transforms), image_count, filters)
    maps = _transform_axes(products, *output_transforms)
    return (maps.view(height, width, image_count, filters) + bias).permute(2, 0, 1, 3)


def _transform_axes(maps: Tensor, row_transform: Tensor, column_transform: Tensor) -> Tensor:
    transformed = (row_transform @ maps.reshape(len(maps), -1)).view(len(row_transform), maps.shape[1], -1)
    return torch.bmm(column_transform.expand(len(row_transform), -1, -1), transformed)


@cache
@torch.inference_mode(False)  # The cached matrices are used in training too.
def _compute_transforms(side: int, kernel: int) -> tuple[Tensor, ...]:
    """B, G and A for all tiles of one axis, with the zero padding folded into B."""
    padding = np.eye(side + kernel - 1, side, -((kernel - 1) // 2))
    input_blocks = []
    kernel_blocks = []
    output_blocks = []
    for pixels in np.array_split(np.arange(side), math.ceil(side / TILE_SIZE)):
        point_count = len(pixels) + kernel - 1
        interpolation = np.linalg.inv(_create_vandermonde(point_count, point_count))
        input_blocks.append(interpolation.T @ padding[pixels[0] : pixels[0] + point_count])
        kernel_blocks.append(_create_vandermonde(point_count, kernel))
        output_blocks.append(_create_vandermonde(point_count, len(pixels)) @ np.eye(side)[pixels])
    matrices = np.vstack(input_blocks), np.vstack(kernel_blocks), np.vstack(output_blocks).T
    return tuple(torch.tensor(matrix, dtype=torch.float32).contiguous() for matrix in matrices)


def _create_vandermonde(point_count: int, term_count: int) -> np.ndarray:
    """Evaluates a polynomial of `term_count` coefficients. The value at infinity is the leading one."""
    finite_rows = np.vander(INTERPOLATION_POINTS[: point_count - 1], term_count, increasing=True)
    return np.vstack([finite_rows, np.eye(term_count)[-1]])
