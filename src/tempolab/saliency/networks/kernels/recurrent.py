"""Fused LSTM and GRU layers on given weights.

Inputs are (step, batch, feature), and outputs (step, batch, unit), from a zero state. `weights` are the input
weight, the recurrent weight and their two biases, as in `torch.nn.LSTM` and `torch.nn.GRU`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tempolab.saliency.networks.kernels.dispatch import apply_kernel, prefers_blas
from tempolab.saliency.networks.kernels.lstm import FeatureMajorLSTM
from tempolab.saliency.networks.kernels.operators import PRIVATE_OPERATORS

CELL_PARAMETER_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
MIN_FEATURE_MAJOR_BATCH_SIZE = 64  # Below it, the calls of a Python loop cost more than they save.


def run_lstm(inputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The hidden states of an LSTM layer."""
    return apply_kernel(_compute_lstm, (inputs, *weights))


def run_gru(inputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The hidden states of a GRU layer."""
    return apply_kernel(_compute_gru, (inputs, *weights))


def _compute_lstm(inputs: Tensor, *weights: Tensor) -> Tensor:
    if not prefers_blas(inputs) or inputs.shape[1] < MIN_FEATURE_MAJOR_BATCH_SIZE:
        return _run_layer("lstm", nn.LSTMCell, inputs, weights)
    input_weight, recurrent_weight, input_bias, recurrent_bias = weights
    joint_weight = torch.column_stack([input_weight, input_bias + recurrent_bias, recurrent_weight])
    outputs: Tensor = FeatureMajorLSTM.apply(inputs, joint_weight)
    return outputs


def _compute_gru(inputs: Tensor, *weights: Tensor) -> Tensor:
    return _run_layer("gru", nn.GRUCell, inputs, weights)


def _run_layer(
    operator_name: str, cell_type: type[nn.LSTMCell | nn.GRUCell], inputs: Tensor, weights: Sequence[Tensor]
) -> Tensor:
    block = torch.cat([weight.flatten() for weight in weights])  # cuDNN reads one block
    slices = torch.split(block, [weight.numel() for weight in weights])
    weights = [values.view_as(weight) for values, weight in zip(slices, weights, strict=True)]
    unit_count = weights[1].shape[1]
    operator = PRIVATE_OPERATORS.get(operator_name)
    if operator is None:
        return _unroll_cell(cell_type(inputs.shape[-1], unit_count, device="meta"), inputs, weights)
    zeros = inputs.new_zeros(1, inputs.shape[1], unit_count)
    initial_state = (zeros, zeros) if cell_type is nn.LSTMCell else zeros
    outputs: Tensor = operator(
        inputs,
        initial_state,
        weights,
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )[0]
    return outputs


def _unroll_cell(cell: nn.Module, inputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    parameters = dict(zip(CELL_PARAMETER_NAMES, weights, strict=True))
    state = None
    outputs = []
    for step_input in inputs:
        state = torch.func.functional_call(cell, parameters, (step_input, state))
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(outputs)
