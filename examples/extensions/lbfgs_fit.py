"""A fit method outside the package: python train.py --config-dir examples/extensions fit=lbfgs"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from tempolab.errors import check_integer, require
from tempolab.training.interfaces import FitContext, FitSummary, RunSettings, Task


@dataclass(frozen=True)
class LBFGS:
    """Minimizes the mean squared error on `sequences` training sequences with full-batch L-BFGS."""

    iterations: int = 100
    sequences: int = 1000
    used_keys: ClassVar[tuple[str, ...]] = ("data.training_batch_size",)

    def check_network(self, network: nn.Module, task: Task, settings: RunSettings) -> None:
        """Refuses a run before it writes any output."""
        check_integer("fit.iterations", self.iterations)
        check_integer("fit.sequences", self.sequences)
        require(task.name == "saliency", "fit=lbfgs needs sequences, such as data=box.")

    def fit(self, network: nn.Module, context: FitContext) -> FitSummary:
        """Updates the trainable parameters of `network` in place."""
        batches = list(context.task.data.iterate_training_batches(self.sequences, context.device))
        frames, masks = (torch.cat(tensors) for tensors in zip(*batches, strict=True))
        network.to(context.device).train()
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimizer = torch.optim.LBFGS(parameters, max_iter=self.iterations, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            loss = (network(frames) - masks).square().mean()
            loss.backward()
            return loss

        optimizer.step(compute_loss)
        return FitSummary(self.iterations * len(frames))

    def describe_method(self) -> str:
        """Returns the sentence for the methods text."""
        return f"The weights were fitted by at most {self.iterations} iterations of full-batch L-BFGS."
