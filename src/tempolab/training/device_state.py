"""The tensors that a training step updates in place, and their form in a Lightning checkpoint."""

from collections.abc import Sequence
from importlib.metadata import version

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tempolab.training.checkpoints import NETWORK_PREFIX, Checkpoint
from tempolab.training.optimizer import AdamConfig
from tempolab.training.options import TrainerOptions
from tempolab.training.resuming import TrainingPosition

BETAS = (0.9, 0.999)


class DeviceState:
    """A network's weights with AdamW's state, all at fixed addresses on the network's device.

    Attributes:
        learning_rate: A scalar that every update reads.
        tensors: The trainable weights, the buffers and the optimizer's state.
    """

    def __init__(self, network: nn.Module, adam: AdamConfig, options: TrainerOptions) -> None:
        self.adam = adam
        self.options = options
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.learning_rate = self.weights[0].new_tensor(adam.lr)
        self.optimizer_states = [
            {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in self.weights
        ]
        self.network_state = network.state_dict(prefix=NETWORK_PREFIX, keep_vars=True)
        self.tensors: list[Tensor] = [*self.weights, *network.buffers()]
        self.tensors += [tensor for state in self.optimizer_states for tensor in state.values()]

    @torch.no_grad()
    def apply_gradients(self) -> None:
        """Clips the weights' gradients, takes one AdamW step, and clears them."""
        clip_value = self.options.gradient_clip_val
        if clip_value and self.options.gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.weights, clip_value)
        elif clip_value:
            nn.utils.clip_grad_norm_(self.weights, clip_value)
        indices = [index for index, weight in enumerate(self.weights) if weight.grad is not None]
        states = [self.optimizer_states[index] for index in indices]
        # The functional form, because torch.optim.AdamW takes seconds to import the compiler.
        adamw(
            params=[self.weights[index] for index in indices],
            grads=[weight.grad for weight in self.weights if weight.grad is not None],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            capturable=self.learning_rate.is_cuda,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self.learning_rate,
            weight_decay=self.adam.weight_decay,
            eps=self.adam.eps,
            maximize=False,
        )
        for weight in self.weights:
            weight.grad = None

    def clone_tensors(self) -> list[Tensor]:
        """Returns a copy of `tensors` on their device."""
        return [tensor.detach().clone() for tensor in self.tensors]

    @torch.no_grad()
    def restore_tensors(self, values: Sequence[Tensor]) -> None:
        """The inverse of `clone_tensors`."""
        for tensor, value in zip(self.tensors, values, strict=True):
            tensor.copy_(value)

    def load_optimizer_state(self, checkpoint: Checkpoint) -> None:
        """Copies AdamW's state from `checkpoint`, which either loop may have written."""
        for index, state in checkpoint["optimizer_states"][0]["state"].items():
            for name, tensor in self.optimizer_states[index].items():
                tensor.copy_(state[name])

    def create_checkpoint(self, values: Sequence[Tensor], position: TrainingPosition) -> Checkpoint:
        """Returns a checkpoint on the CPU that either loop resumes.

        Arguments:
            values: A result of `clone_tensors`.
            position: The next batch to train on.
        """
        copies = {id(tensor): value for tensor, value in zip(self.tensors, values, strict=True)}

        def copy_to_host(value: object) -> object:
            return copies.get(id(value), value).detach().cpu() if isinstance(value, Tensor) else value

        states = [
            {name: copy_to_host(tensor) for name, tensor in state.items()} for state in self.optimizer_states
        ]
        parameter_group = {
            "params": list(range(len(states))),
            "lr": self.adam.lr,
            "betas": BETAS,
            "eps": self.adam.eps,
            "weight_decay": self.adam.weight_decay,
            "fused": not self.options.gradient_clip_val,
        }
        return {
            **position.to_checkpoint(),
            "pytorch-lightning_version": version("pytorch-lightning"),
            "state_dict": {name: copy_to_host(value) for name, value in self.network_state.items()},
            "optimizer_states": [{"state": dict(enumerate(states)), "param_groups": [parameter_group]}],
            "lr_schedulers": [],
        }
