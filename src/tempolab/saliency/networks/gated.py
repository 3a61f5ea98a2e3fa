"""Gated recurrent layers, initialized as in Keras: one bias per LSTM gate, and a forget bias of 1."""

import math

import torch
from torch import Tensor, nn

from tempolab.errors import check_choice
from tempolab.saliency.networks.kernels.affine import ACTIVATIONS
from tempolab.saliency.networks.kernels.recurrent import run_gru, run_lstm
from tempolab.saliency.networks.layers import convolve, create_glorot_parameter
from tempolab.saliency.networks.limits import check_weight_count
from tempolab.training.hardware import get_compute_dtype


def _create_orthogonal_parameter(*shape: int) -> nn.Parameter:
    check_weight_count(math.prod(shape))
    return nn.Parameter(nn.init.orthogonal_(torch.empty(shape)))


def _create_gate_bias(units: int) -> nn.Parameter:
    """The forget gate is the second of four."""
    return nn.Parameter(torch.tensor([0.0, 1.0, 0.0, 0.0]).repeat_interleave(units))


class LSTM(nn.Module):
    """Maps (step, batch, input_size) to hidden states of (step, batch, units), from a zero state."""

    def __init__(self, input_size: int, units: int) -> None:
        super().__init__()
        self.input_weight = create_glorot_parameter(4 * units, input_size)
        self.recurrent_weight = _create_orthogonal_parameter(4 * units, units)
        self.bias = _create_gate_bias(units)

    def forward(self, inputs: Tensor) -> Tensor:
        return run_lstm(
            inputs, [self.input_weight, self.recurrent_weight, self.bias, torch.zeros_like(self.bias)]
        )


class GRU(nn.Module):
    """Maps (step, batch, input_size) to hidden states of (step, batch, units), from a zero state."""

    def __init__(self, input_size: int, units: int) -> None:
        super().__init__()
        self.input_weight = create_glorot_parameter(3 * units, input_size)
        self.recurrent_weight = _create_orthogonal_parameter(3 * units, units)
        self.biases = nn.Parameter(torch.zeros(2, 3 * units))

    def forward(self, inputs: Tensor) -> Tensor:
        return run_gru(inputs, [self.input_weight, self.recurrent_weight, *self.biases])


class ConvLSTM(nn.Module):
    """c ← σ(f) c + σ(i) a(g) and h ← σ(o) a(c), where i, f, o, g are convolutions of x and h (Shi 2015).

    Maps (step, batch, height, width, channels) to (step, batch, height, width, filters). `kernel` is the
    convolutions' size, and `activation` names a.
    """

    def __init__(self, channels: int, filters: int, kernel: int, activation: str = "tanh") -> None:
        super().__init__()
        check_choice("model.activation", activation, ACTIVATIONS)
        self.input_weight = create_glorot_parameter(4 * filters, channels, kernel, kernel)
        self.recurrent_weight = _create_orthogonal_parameter(4 * filters, filters, kernel, kernel)
        self.bias = _create_gate_bias(filters)
        self.activation = activation

    def forward(self, images: Tensor) -> Tensor:
        activate = ACTIVATIONS[self.activation]
        joint_weight = torch.cat([self.input_weight, self.recurrent_weight], 1)
        joint_weight = joint_weight.to(dtype=get_compute_dtype(images), memory_format=torch.channels_last)
        outputs: list[Tensor] = []
        cell: Tensor | float = 0.0
        for image in images:
            if outputs:
                gates = convolve(torch.cat([image, outputs[-1]], -1), joint_weight, self.bias)
            else:
                gates = convolve(image, self.input_weight, self.bias)
            input_gate, forget_gate, output_gate, candidate = gates.chunk(4, -1)
            cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), activate(candidate))
            outputs.append(output_gate.sigmoid() * activate(cell))
        return torch.stack(outputs)
