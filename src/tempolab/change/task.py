"""The change detection task: DR-TANet on image pairs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import nn

from tempolab.change.data import Pairs
from tempolab.change.metrics import MaskMetric, PixelDifferenceBaseline, compute_cross_entropy
from tempolab.change.network import logits_to_mask
from tempolab.change.result import ChangeEvaluation, ChangeResult, PairExample
from tempolab.errors import require
from tempolab.training.interfaces import BatchSource, EvaluationContext, EvaluationOptions
from tempolab.training.optimizer import AdamConfig
from tempolab.training.parameters import count_parameters

if TYPE_CHECKING:
    from tempolab.training.module import TrainedModule

MAX_EXAMPLE_COUNT = 6


@dataclass(frozen=True)
class ChangeTask:
    """Predicts the mask of changed pixels for each image pair of `data`. See `Task`."""

    data: Pairs
    options: EvaluationOptions

    name = "change"
    output_keys = ()

    def check_network(self, network: nn.Module) -> None:
        require(
            hasattr(network, "task_target"),
            "model=dr_tanet and data=pairs go together, and with nothing else.",
        )

    def initialize_network(self, network: nn.Module) -> None:
        """DR-TANet has no data-dependent initialization."""

    def create_batch_source(self) -> BatchSource:
        return BatchSource(self.data.get_training_batch, self.data.batches_per_epoch, self.data.batch_size)

    def create_module(self, network: nn.Module, adam: AdamConfig, seed: int) -> "TrainedModule":
        from tempolab.change.module import ChangeModule  # Lightning takes seconds to import.

        return ChangeModule(network, adam, seed)

    @torch.no_grad()
    def evaluate_network(self, network: nn.Module, context: EvaluationContext) -> ChangeEvaluation:
        metric = MaskMetric(context.device)
        baseline = PixelDifferenceBaseline()
        examples: list[PairExample] = []
        for earlier, later, masks in self.data.iterate_test_batches(context.device):
            logits = network(earlier, later)
            metric.update(logits, masks, compute_cross_entropy(logits, masks))
            baseline.update(earlier, later, masks)
            tensors = (earlier.permute(0, 2, 3, 1), later.permute(0, 2, 3, 1), masks, logits_to_mask(logits))
            for index in range(min(len(masks), MAX_EXAMPLE_COUNT - len(examples))):
                examples.append(PairExample(*(tensor[index].cpu().numpy() for tensor in tensors)))
        scores = metric.to_scores()
        context.on_scores({f"test/{name}": value for name, value in scores.to_dict().items()})
        result = ChangeResult(
            parameters=count_parameters(network),
            fit_s=context.fit_s,
            scores={"test": scores},
            references={"pixel_difference": {"test": baseline.to_scores()}},
            generated_pairs=self.data.is_generated,
            held_out=tuple(self.data.held_out),
        )
        return ChangeEvaluation(result, tuple(examples))
