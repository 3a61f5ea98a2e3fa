"""Reservoirs: recurrent layers whose weights are sampled once and never trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tempolab.errors import check_choice, check_integer, check_number, require
from tempolab.saliency.networks import matrices
from tempolab.saliency.networks.kernels.affine import (
    apply_tanh_of_half_,
    backpropagate_activation,
    compute_affine,
    sum_outer_products,
)
from tempolab.saliency.networks.kernels.dispatch import apply_kernel, prefers_blas

STREAMS = ("recurrent", "input", "bias", "start", "sparsity", "bypass")  # Append only: the index is seeded.
SEED_SUFFIX = 6  # Changing it changes every seed's weights.


def _create_frozen_parameter(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32).contiguous(), requires_grad=False)


@dataclass(frozen=True)
class ReservoirConfig:
    """The hyperparameters that all reservoirs share.

    Attributes:
        seed: The seed of the weights and the initial state.
        leak: The leak rate γ, in (0, 1].
        matrix: The recurrent matrix: "orthogonal", "random", "ring", "small_world" or "es2n".
        spectral_radius: The spectral radius to which that matrix is scaled. None leaves it as sampled.
        sparsity: The fraction of its entries that is set to zero.
        input_scaling: The factor on the Glorot-normal input weights.
        bias_scaling: The bound of the uniform bias.
    """

    seed: int = 0
    leak: float = 0.95
    matrix: str = "orthogonal"
    spectral_radius: float | None = None
    sparsity: float = 0.0
    input_scaling: float = 1.0
    bias_scaling: float = 0.1

    def __post_init__(self) -> None:
        check_choice("model.matrix", self.matrix, matrices.MATRIX_SAMPLERS)
        check_number("model.leak", self.leak, 0, 1, above=True)
        check_number("model.sparsity", self.sparsity, 0, 1)
        check_number("model.spectral_radius", self.spectral_radius or 0)
        check_number("model.input_scaling", self.input_scaling)
        check_number("model.bias_scaling", self.bias_scaling)

    @property
    def has_bypass(self) -> bool:
        """Whether an orthogonal matrix rotates the retained state."""
        return self.matrix == "es2n"

    def count_weights(self, input_size: int, units: int) -> int:
        """The number of entries in the matrices of one reservoir."""
        matrix_count = 2 if self.has_bypass else 1
        return units * (input_size + matrix_count * units)

    def create_rng(self, stream: str, layer_index: int) -> np.random.Generator:
        """The generator of one of `STREAMS`, so that a change to one matrix leaves the others unchanged."""
        return np.random.default_rng([self.seed, layer_index, STREAMS.index(stream), SEED_SUFFIX])

    def sample_matrix(self, units: int, layer_index: int) -> np.ndarray:
        """A recurrent matrix of (units, units), before sparsity and scaling."""
        return matrices.MATRIX_SAMPLERS[self.matrix](units, self.create_rng("recurrent", layer_index))

    def sparsify_and_scale(self, matrix: np.ndarray, layer_index: int) -> np.ndarray:
        """`matrix` with `sparsity` and `spectral_radius` applied."""
        if self.sparsity:
            is_retained = self.create_rng("sparsity", layer_index).random(matrix.shape) >= self.sparsity
            matrix = np.where(is_retained, matrix, 0)
        if self.spectral_radius is None:
            return matrix
        radius = matrices.compute_spectral_radius(matrix)
        require(
            radius > 1e-8,
            f"model.sparsity={self.sparsity} gives a recurrent matrix of spectral radius 0, which cannot be "
            "scaled. Lower model.sparsity.",
        )
        return np.asarray(matrix * (self.spectral_radius / radius))


class Reservoir(nn.Module):
    """r ← (1 − γ) O r + γ tanh(W_r r + W_x x + b). Maps (step, batch, input_size) to (step, batch, units).

    O is the identity, except in an edge-of-stability network (ES2N, Ceni and Gallicchio), where it is
    orthogonal.

    Arguments:
        input_size: The number of input features.
        recurrent_matrix: W_r, of (units, units), before sparsity and scaling.
        config: The hyperparameters.
        layer_index: Selects the random streams, so that stacked reservoirs differ.
        driven_unit_count: The number of leading units that receive the input; by default, all.
    """

    def __init__(
        self,
        input_size: int,
        recurrent_matrix: np.ndarray,
        config: ReservoirConfig,
        layer_index: int = 0,
        driven_unit_count: int | None = None,
    ) -> None:
        super().__init__()
        units = len(recurrent_matrix)
        self.units = units
        self.leak = config.leak
        input_matrix = matrices.sample_glorot_normal(
            driven_unit_count or units,
            input_size,
            input_size + units,
            config.create_rng("input", layer_index),
        )
        bias = config.create_rng("bias", layer_index).uniform(-1, 1, units)
        initial_state = config.create_rng("start", layer_index).uniform(-0.1, 0.1, units)
        recurrent_matrix = config.sparsify_and_scale(recurrent_matrix, layer_index)
        self.recurrent_weight = _create_frozen_parameter(recurrent_matrix)
        self.input_weight = _create_frozen_parameter(config.input_scaling * input_matrix)
        self.bias = _create_frozen_parameter(config.bias_scaling * bias)
        self.start = _create_frozen_parameter(initial_state)
        self.bypass: nn.Parameter | None = None
        if config.has_bypass:
            rotation = matrices.sample_orthogonal(units, config.create_rng("bypass", layer_index))
            self.bypass = _create_frozen_parameter(rotation)

    def compute_trajectory(self, inputs: Tensor, initial_state: Tensor | None = None) -> Tensor:
        """The states for time-first `inputs`. `initial_state` is (units,), and by default `start`."""
        input_weight = functional.pad(self.input_weight, (0, 0, 0, self.units - len(self.input_weight)))
        if initial_state is None:
            initial_state = self.start
        tensors = (inputs, input_weight, self.recurrent_weight, self.bias, initial_state, self.bypass)
        return apply_kernel(Recurrence.apply, tensors, self.leak)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.compute_trajectory(inputs)


class Recurrence(torch.autograd.Function):
    """The reservoir's loop, and its gradient for the input and its weight."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        input_weight: Tensor,
        recurrent_weight: Tensor,
        bias: Tensor,
        initial_state: Tensor,
        bypass: Tensor | None,
        leak: float,
    ) -> Tensor:
        unit_count = len(recurrent_weight)
        states = inputs.new_empty(*inputs.shape[:2], unit_count)
        joint_weight = torch.cat([recurrent_weight, input_weight], 1)
        uses_blas = prefers_blas(inputs)
        if uses_blas:
            doubled_weight = joint_weight.T.contiguous().mul(2)
            doubled_bias = 2 * bias
        needs_gradient = any(ctx.needs_input_grad)
        state = initial_state
        candidates = []
        for step, step_input in enumerate(inputs):
            if not step:  # All sequences share the initial state, so the first recurrent term is a bias.
                initial_bias = torch.addmv(bias, recurrent_weight, initial_state)
                candidate = compute_affine(step_input, input_weight, initial_bias, "tanh")
            elif uses_blas:  # Accumulating two products in place avoids the concatenation.
                buffer = None if needs_gradient else states[step]
                doubled = torch.addmm(doubled_bias, step_input, doubled_weight[unit_count:], out=buffer)
                candidate = apply_tanh_of_half_(doubled.addmm_(state, doubled_weight[:unit_count]))
            else:
                candidate = compute_affine(torch.cat([state, step_input], 1), joint_weight, bias, "tanh")
            retained = state if bypass is None else functional.linear(state, bypass)
            state = torch.lerp(retained, candidate, leak, out=states[step])
            if needs_gradient:
                candidates.append(candidate)
        ctx.save_for_backward(inputs, input_weight, recurrent_weight, bypass, *candidates)
        ctx.leak = leak
        return states

    @staticmethod
    @torch.autocast("cpu", enabled=False)  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, input_weight, recurrent_weight, bypass, *candidates = ctx.saved_tensors
        preactivation_gradients = gradients.new_empty(gradients.shape)
        transposed_weight = recurrent_weight.T.contiguous()
        gradient = gradients[-1]
        for step in reversed(range(len(candidates))):
            step_gradient = preactivation_gradients[step]
            unscaled_gradient = backpropagate_activation("tanh", gradient, candidates[step])
            torch.mul(unscaled_gradient, ctx.leak, out=step_gradient)
            if step:
                retained = gradient if bypass is None else gradient @ bypass
                gradient = compute_affine(step_gradient, transposed_weight).add_(retained, alpha=1 - ctx.leak)
                gradient += gradients[step - 1]
        input_gradient = None
        weight_gradient = None
        if ctx.needs_input_grad[0]:
            input_gradient = compute_affine(preactivation_gradients, input_weight.T)
        if ctx.needs_input_grad[1]:
            weight_gradient = sum_outer_products(preactivation_gradients.flatten(0, 1), inputs.flatten(0, 1))
        return input_gradient, weight_gradient, None, None, None, None, None


class LocalReservoir(nn.Module):
    """Applies one reservoir to the `kernel` × `kernel` patch around every pixel.

    Maps (step, batch, height, width, 1) to (step, batch, height, width, units).
    """

    def __init__(self, reservoir: Reservoir, kernel: int) -> None:
        super().__init__()
        self.reservoir = reservoir
        self.kernel = kernel

    def forward(self, images: Tensor) -> Tensor:
        padding = ((self.kernel - 1) // 2, self.kernel // 2) * 2
        padded = functional.pad(images[..., 0], padding, mode="replicate")
        patches = padded.unfold(2, self.kernel, 1).unfold(3, self.kernel, 1)
        states = self.reservoir.compute_trajectory(patches.reshape(len(images), -1, self.kernel**2))
        return torch.unflatten(states, 1, images.shape[1:4])


class DelayProducts(nn.Module):
    """A next-generation reservoir (Gauthier 2021): the last `delays` frames, and their pixelwise products.

    Maps (step, batch, pixel) to (step, batch, features_per_pixel × pixel). Pixels are centered on 0.5.
    """

    def __init__(self, delays: int) -> None:
        super().__init__()
        check_integer("model.delays", delays)
        self.delays = delays
        self.features_per_pixel = delays + delays * (delays + 1) // 2

    def forward(self, frames: Tensor) -> Tensor:
        padded = functional.pad(frames - 0.5, (0, 0, 0, 0, self.delays - 1, 0))
        delayed = [padded[lag : lag + len(frames)] for lag in range(self.delays)]
        products = (left * right for index, left in enumerate(delayed) for right in delayed[index:])
        return torch.cat([*delayed, *products], -1)
