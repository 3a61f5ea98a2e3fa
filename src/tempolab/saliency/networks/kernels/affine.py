"""Matrix products with fused activations, and their gradients."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from tempolab.saliency.networks.kernels.dispatch import prefers_onednn
from tempolab.saliency.networks.kernels.operators import PRIVATE_OPERATORS

MINUS_ONE = torch.tensor(-1.0)
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda values: values,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "clip": lambda values: values.clamp(0, 1),
}
# Each activation's fused backward operator, and its trailing arguments.
BACKWARD_OPERATORS: dict[str, tuple[str, tuple[int, ...]]] = {
    "relu": ("threshold_backward", (0,)),
    "tanh": ("tanh_backward", ()),
    "sigmoid": ("sigmoid_backward", ()),
    "clip": ("hardtanh_backward", (0, 1)),
}
# The fallbacks: each activation's derivative, as a function of its output.
DERIVATIVES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda outputs: outputs.sign(),
    "tanh": lambda outputs: 1 - outputs.square(),
    "sigmoid": lambda outputs: outputs * (1 - outputs),
    "clip": lambda outputs: ((outputs > 0) & (outputs < 1)).to(outputs.dtype),
}


def compute_affine(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """activation(inputs Wᵀ + b) without autograd. Maps (..., in) to (..., out) for a weight of (out, in)."""
    if prefers_onednn(inputs):
        name = "hardtanh" if activation == "clip" else activation
        bounds = [0.0, 1.0] if activation == "clip" else []
        return cast(Tensor, PRIVATE_OPERATORS["linear_pointwise"](inputs, weight, bias, name, bounds, ""))
    if activation == "tanh" and inputs.is_cpu and inputs.dtype == torch.float32 and bias is not None:
        doubled = torch.addmm(bias, inputs.flatten(0, -2), weight.T, beta=2, alpha=2)
        return apply_tanh_of_half_(doubled).view(*inputs.shape[:-1], -1)
    return ACTIVATIONS[activation](functional.linear(inputs, weight, bias))


def apply_tanh_of_half_(values: Tensor) -> Tensor:
    """tanh(x / 2) = 2 σ(x) − 1, in place. On many CPUs, PyTorch computes σ up to three times as fast."""
    return torch.add(MINUS_ONE, values.sigmoid_(), alpha=2, out=values)


def sum_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """leftᵀ right, of shape (m, n), for matrices of (row, m) and (row, n)."""
    if left.dtype == torch.float32 and prefers_onednn(left):
        return compute_affine(left.T.contiguous(), right.T)
    return left.T @ right


def backpropagate_activation(activation: str, gradient: Tensor, outputs: Tensor) -> Tensor:
    """The gradient of an activation's input, given its `outputs` and their `gradient`."""
    if activation == "none":
        return gradient
    operator_name, arguments = BACKWARD_OPERATORS[activation]
    if operator_name in PRIVATE_OPERATORS:
        return cast(Tensor, PRIVATE_OPERATORS[operator_name](gradient, outputs, *arguments))
    return gradient * DERIVATIVES[activation](outputs)


class Affine(torch.autograd.Function):
    """`compute_affine` with its gradient."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
        outputs = compute_affine(inputs, weight, bias, activation)
        ctx.save_for_backward(inputs, weight, outputs)
        ctx.activation = activation
        return outputs

    @staticmethod
    @torch.autocast("cpu", enabled=False)  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, outputs = ctx.saved_tensors
        gradient = backpropagate_activation(ctx.activation, gradient, outputs)
        rows = gradient.flatten(0, -2)
        input_gradient = compute_affine(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return input_gradient, sum_outer_products(rows, inputs.flatten(0, -2)), rows.sum(0), None
