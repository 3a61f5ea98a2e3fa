"""Feedforward layers, initialized as in Keras. They treat the two leading axes, step and batch, alike."""

import math
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from tempolab.errors import check_choice, check_integer
from tempolab.saliency.networks.kernels import winograd
from tempolab.saliency.networks.kernels.affine import ACTIVATIONS, Affine
from tempolab.saliency.networks.kernels.dispatch import apply_kernel
from tempolab.saliency.networks.limits import check_weight_count
from tempolab.training.hardware import get_compute_dtype


def create_glorot_parameter(*shape: int) -> nn.Parameter:
    """A Glorot-uniform parameter. Raises a UserError for a shape that is invalid or exceeds the limit."""
    for size in shape:
        check_integer("Each size in model.*", size)
    check_weight_count(math.prod(shape))
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


def convolve(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Maps (..., height, width, channel) to (..., height, width, filter).

    `weight` is (filter, channel, kernel, kernel). An even kernel has its extra padding at the end.
    """
    batch = images.flatten(0, -4)
    weight = weight.to(dtype=get_compute_dtype(images), memory_format=torch.channels_last)
    if winograd.is_applicable(batch, weight):
        maps = winograd.convolve(batch, weight, bias)
    elif images.is_cpu and weight[:, 0].numel() * 2 <= weight.shape[1]:
        maps = _shift_and_add(batch, weight, bias)
    else:
        if weight.shape[-1] % 2 == 0:
            batch = functional.pad(batch, (0, 0, 0, 1, 0, 1))
        padding = (weight.shape[-1] - 1) // 2
        maps = functional.conv2d(batch.permute(0, 3, 1, 2), weight, bias, padding=padding).permute(0, 2, 3, 1)
    return torch.unflatten(maps, 0, images.shape[:-3])


def _shift_and_add(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """For few filters on many channels: one product computes every tap, and only its output is shifted."""
    height, width = images.shape[1:3]
    kernel = weight.shape[-1]
    batch_axis = 2 if images.stride(0) < images.stride(1) else 0  # in memory order
    taps = functional.linear(images.movedim(0, batch_axis), weight.permute(2, 3, 0, 1).flatten(0, 2))
    taps = taps.movedim(batch_axis, 0)
    padding = ((kernel - 1) // 2, kernel // 2)
    padded = functional.pad(taps, (0, 0, *padding, *padding)).chunk(kernel**2, -1)
    shifts = product(range(kernel), repeat=2)
    terms = (tap[:, y : y + height, x : x + width] for tap, (y, x) in zip(padded, shifts, strict=True))
    return sum(terms, bias.to(taps.dtype))


class Dense(nn.Module):
    """activation(W x + b). Maps (..., input_size) to (..., units).

    `activation` is "none", "relu", "tanh", "sigmoid" or "clip", which clamps to [0, 1].
    """

    def __init__(self, input_size: int, units: int, activation: str) -> None:
        super().__init__()
        check_choice("model.activation", activation, ACTIVATIONS)
        self.weight = create_glorot_parameter(units, input_size)
        self.bias = nn.Parameter(torch.zeros(units))
        self.activation = activation

    def forward(self, inputs: Tensor) -> Tensor:
        return apply_kernel(Affine.apply, (inputs, self.weight, self.bias), self.activation)

    # The closed form changes a readout's activation, so the checkpoint stores it.
    def get_extra_state(self) -> str:
        return self.activation

    def set_extra_state(self, state: str) -> None:
        self.activation = state


class Conv(nn.Module):
    """A size-preserving convolution, an activation as in `Dense`, and with `pool` a 2×2 max pool.

    Maps (..., height, width, channels) to (..., height, width, filters). `kernel` is the kernel's size.
    """

    def __init__(self, channels: int, filters: int, kernel: int, activation: str, pool: bool = False) -> None:
        super().__init__()
        check_choice("model.activation", activation, ACTIVATIONS)
        self.weight = create_glorot_parameter(filters, channels, kernel, kernel)
        self.bias = nn.Parameter(torch.zeros(filters))
        self.activation = activation
        self.pool = pool

    def forward(self, images: Tensor) -> Tensor:
        maps = convolve(images, self.weight, self.bias)
        # The activations are monotonic, so pooling first gives the same result for a quarter of the work.
        return ACTIVATIONS[self.activation](_apply_max_pool(maps) if self.pool else maps)


def _apply_max_pool(images: Tensor) -> Tensor:
    pooled = functional.max_pool2d(images.flatten(0, -4).permute(0, 3, 1, 2), 2)
    return torch.unflatten(pooled.permute(0, 2, 3, 1), 0, images.shape[:-3])


class Stack(nn.ModuleList):
    """Applies layers in sequence, and concatenates all their outputs along the last axis."""

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = []
        for layer in self:
            inputs = layer(inputs)
            outputs.append(inputs)
        return torch.cat(outputs, -1)


class LastUnits(nn.Module):
    """Selects the last `units` entries of the last axis."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.units = units

    def forward(self, states: Tensor) -> Tensor:
        return states[..., -self.units :].contiguous()


class UNet(nn.Module):
    """A U-Net with one level per entry of `filters`, and convolutions of size `kernel`.

    Maps two leading axes and (height, width, channels) to the same axes and (height, width, filters[0]).
    """

    def __init__(self, channels: int, filters: list[int], kernel: int) -> None:
        super().__init__()
        self.down = Conv(channels, filters[0], kernel, "relu")
        self.below = UNet(filters[0], filters[1:], kernel) if filters[1:] else None
        self.up = Conv(sum(filters[:2]), filters[0], kernel, "relu")

    def forward(self, images: Tensor) -> Tensor:
        maps = self.down(images)
        if self.below:
            coarse = self.below(_apply_max_pool(maps)).flatten(0, 1).permute(0, 3, 1, 2)
            upsampled = functional.interpolate(coarse, size=maps.shape[2:4]).permute(0, 2, 3, 1)
            maps = torch.cat([maps, torch.unflatten(upsampled, 0, maps.shape[:2])], -1)
        outputs: Tensor = self.up(maps)
        return outputs
