"""Batch-first layers for custom networks.

Vectors are (batch, step, feature), and images (batch, step, height, width, channel). A module that trains
only a final `Readout` or `torch.nn.Linear` supports `fit=closed_form`.
"""

import torch
from torch import Tensor, nn

from tempolab.errors import UserError, check_integer
from tempolab.saliency.networks import gated, reservoir
from tempolab.saliency.networks.layers import Conv, Dense, Stack, UNet
from tempolab.saliency.networks.limits import check_unit_count, check_weight_count
from tempolab.saliency.networks.reservoir import ReservoirConfig

__all__ = [
    "GRU",
    "LSTM",
    "Conv",
    "ConvLSTM",
    "DelayProducts",
    "Dense",
    "Readout",
    "Reservoir",
    "Stack",
    "UNet",
]


class _BatchFirst(nn.Module):
    """Swaps the first two axes around the `forward` of the next base class, a time-first layer."""

    input_axes: tuple[str, ...] = ("batch", "step", "feature")

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != len(self.input_axes):
            raise UserError(
                f"{type(self).__name__} takes inputs of ({', '.join(self.input_axes)}), "
                f"not {tuple(inputs.shape)}."
            )
        outputs: Tensor = super().forward(inputs.transpose(0, 1))
        return outputs.transpose(0, 1).contiguous()


class Reservoir(_BatchFirst, reservoir.Reservoir):
    """A frozen echo state network: r ← (1 − γ) r + γ tanh(W_r r + W_x x + b).

    Maps (batch, step, input_size) to states of (batch, step, units). Gradients flow to the input.

    Arguments:
        input_size: The number of input features.
        units: The number of units.
        leak: The leak rate γ, in (0, 1].
        matrix: W_r: "orthogonal", "random", "ring", "small_world" or "es2n".
        spectral_radius: The spectral radius to which W_r is scaled. None leaves it as sampled.
        sparsity: The fraction of W_r that is set to zero.
        input_scaling: The factor on the Glorot-normal W_x.
        bias_scaling: The bound of the uniform b.
        seed: The seed of the weights. None samples it from PyTorch's generator, which a run's `seed` sets.
    """

    def __init__(
        self,
        input_size: int,
        units: int,
        *,
        leak: float = ReservoirConfig.leak,
        matrix: str = ReservoirConfig.matrix,
        spectral_radius: float | None = ReservoirConfig.spectral_radius,
        sparsity: float = ReservoirConfig.sparsity,
        input_scaling: float = ReservoirConfig.input_scaling,
        bias_scaling: float = ReservoirConfig.bias_scaling,
        seed: int | None = None,
    ) -> None:
        if seed is None:
            seed = int(torch.randint(2**31, ()))
        check_integer("The reservoir's input_size", input_size)
        check_integer("The reservoir's units", units)
        check_integer("The reservoir's seed", seed, 0)
        config = ReservoirConfig(seed, leak, matrix, spectral_radius, sparsity, input_scaling, bias_scaling)
        check_unit_count(units)
        check_weight_count(0, config.count_weights(input_size, units))
        super().__init__(input_size, config.sample_matrix(units, 0), config)


class Readout(Dense):
    """The output layer, activation(W r + b). Maps (..., input_size) to (..., output_size).

    `fit=closed_form` solves W and b, and replaces the activation by a clip to [0, 1].

    Arguments:
        input_size: The number of state features.
        output_size: The number of pixels, or 1 for a readout that the pixels share.
        activation: "tanh", "sigmoid", "relu", "clip" or "none".
    """

    def __init__(self, input_size: int, output_size: int, activation: str = "tanh") -> None:
        super().__init__(input_size, output_size, activation)


class LSTM(_BatchFirst, gated.LSTM):
    """Maps (batch, step, input_size) to hidden states of (batch, step, units), from a zero state."""


class GRU(_BatchFirst, gated.GRU):
    """Maps (batch, step, input_size) to hidden states of (batch, step, units), from a zero state."""


class ConvLSTM(_BatchFirst, gated.ConvLSTM):
    """Maps (batch, step, height, width, channels) to (batch, step, height, width, filters).

    `kernel` is the convolutions' size, and `activation` applies to the candidate and the cell state.
    """

    input_axes = ("batch", "step", "height", "width", "channel")


class DelayProducts(_BatchFirst, reservoir.DelayProducts):
    """A next-generation reservoir: the last `delays` frames, centered on 0.5, and their pixelwise products.

    Maps (batch, step, pixel) to (batch, step, features_per_pixel × pixel).
    """
