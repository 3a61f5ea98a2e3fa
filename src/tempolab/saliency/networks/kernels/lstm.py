"""An LSTM layer and its gradient, for float32 on a CPU.

Buffers are (step, feature, batch), so that each gate is contiguous and every elementwise pass is vectorized.
"""

from typing import Any

import torch
from torch import Tensor

from tempolab.saliency.networks.kernels.affine import MINUS_ONE, apply_tanh_of_half_


class FeatureMajorLSTM(torch.autograd.Function):
    """Maps (step, batch, input) to (step, batch, unit), at one matrix product and one sigmoid per step.

    `weight` is (4 × unit, input + 1 + unit): the input weight, the bias and the recurrent weight.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        step_count, batch_size, input_size = inputs.shape
        unit_count = len(weight) // 4
        # Row `step` is the operand of that step's product: its input, a 1, and the previous hidden state.
        operands = inputs.new_empty(step_count + 1, weight.shape[1], batch_size)
        operands[:-1, :input_size] = inputs.mT
        operands[:, input_size] = 1
        hidden_states = operands[1:, -unit_count:]
        gates = inputs.new_empty(step_count, 4 * unit_count, batch_size)
        cells = inputs.new_empty(step_count + 1, unit_count, batch_size)
        cells[0] = 0
        cell_activations = torch.empty_like(cells[1:])
        # tanh(x) = 2 σ(2x) − 1, so one sigmoid covers the gates and the candidate.
        scaled_weight = weight.clone()
        scaled_weight[2 * unit_count : 3 * unit_count] *= 2
        for step in range(step_count):
            columns = slice(None if step else input_size + 1)  # The initial hidden state is zero.
            torch.mm(scaled_weight[:, columns], operands[step, columns], out=gates[step]).sigmoid_()
            input_gate, forget_gate, candidate, output_gate = gates[step].chunk(4)
            torch.add(MINUS_ONE, candidate, alpha=2, out=candidate)
            cell = torch.mul(forget_gate, cells[step], out=cells[step + 1]).addcmul_(input_gate, candidate)
            activation = apply_tanh_of_half_(torch.add(cell, cell, out=cell_activations[step]))
            torch.mul(output_gate, activation, out=hidden_states[step])
        ctx.save_for_backward(weight, operands, gates, cells, cell_activations)
        return hidden_states.mT.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        weight, operands, gates, cells, cell_activations = ctx.saved_tensors
        step_count, batch_size, unit_count = gradients.shape
        input_size = weight.shape[1] - unit_count - 1
        hidden_gradients = gradients.mT.clone(memory_format=torch.contiguous_format)
        input_gradients = None
        if ctx.needs_input_grad[0]:
            input_gradients = gradients.new_empty(step_count, batch_size, input_size)
        weight_gradient = torch.zeros_like(weight)
        cell_gradient = torch.zeros_like(cells[0])
        gate_gradients = torch.empty_like(gates[0])  # with respect to the preactivations
        input_gate_gradient, forget_gradient, candidate_gradient, output_gradient = gate_gradients.chunk(4)
        for step in reversed(range(step_count)):
            input_gate, forget_gate, candidate, output_gate = gates[step].chunk(4)
            hidden_gradient = hidden_gradients[step]
            # σ' = σ (1 − σ) and tanh' = 1 − tanh², expanded so that the products are shared.
            torch.mul(hidden_gradient, operands[step + 1, -unit_count:], out=output_gradient)
            cell_gradient.addcmul_(hidden_gradient, output_gate)
            cell_gradient.addcmul_(output_gradient, cell_activations[step], value=-1)
            output_gradient.addcmul_(output_gradient, output_gate, value=-1)
            torch.mul(cell_gradient, input_gate, out=candidate_gradient)
            torch.mul(candidate_gradient, candidate, out=input_gate_gradient)
            candidate_gradient.addcmul_(input_gate_gradient, candidate, value=-1)
            input_gate_gradient.addcmul_(input_gate_gradient, input_gate, value=-1)
            cell_gradient.mul_(forget_gate)
            torch.mul(cell_gradient, cells[step], out=forget_gradient)
            forget_gradient.addcmul_(forget_gradient, forget_gate, value=-1)

            columns = slice(None if step else input_size + 1)
            weight_gradient[:, columns].addmm_(gate_gradients, operands[step, columns].T)
            if input_gradients is not None:
                torch.mm(gate_gradients.T, weight[:, :input_size], out=input_gradients[step])
            if step:
                hidden_gradients[step - 1].addmm_(weight[:, -unit_count:].T, gate_gradients)
        return input_gradients, weight_gradient
