"""The Lightning module that trains any saliency network."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torchmetrics import Metric

from tempolab.saliency.data.base import IN_SAMPLE, OUT_OF_SAMPLE
from tempolab.saliency.data.stimuli import Batch
from tempolab.saliency.metrics import (
    StepwiseScores,
    compute_loss_and_counts,
    compute_object_weight,
    to_metrics_row,
)
from tempolab.saliency.networks.network import get_microbatch_size
from tempolab.saliency.scoring import update_scores
from tempolab.training.graphs import can_capture_graph, capture_cuda_graph
from tempolab.training.module import TrainedModule
from tempolab.training.optimizer import AdamConfig


class DistributedStepwiseScores(StepwiseScores, Metric):
    """`StepwiseScores` as a torchmetrics metric, which follows the module's device and sums over ranks."""

    full_state_update = False

    def __init__(self, step_count: int) -> None:
        Metric.__init__(self)
        StepwiseScores.__init__(self, step_count)
        self.add_state("counts", self.counts, dist_reduce_fx="sum")
        self.add_state("losses", self.losses, dist_reduce_fx="sum")


class SaliencyModule(TrainedModule):
    """Trains `network` on sequences of `step_count` steps with the weighted loss, in microbatches."""

    def __init__(
        self, network: nn.Module, step_count: int, adam: AdamConfig | None = None, seed: int = 0
    ) -> None:
        super().__init__(network, adam or AdamConfig(), seed)
        self.in_sample = DistributedStepwiseScores(step_count)
        self.out_of_sample = DistributedStepwiseScores(step_count)
        self.replay_graph: Callable[..., tuple[Tensor, Tensor]] | None = None

    @property
    def training_metric(self) -> Metric:
        return self.in_sample

    def forward(self, frames: Tensor) -> Tensor:
        predictions: Tensor = self.network(frames)
        return predictions

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        frames, targets = batch
        targets = targets.float()  # bf16-true converts the batch, and bfloat16 cannot count pixels
        weight = compute_object_weight(targets)
        microbatch_size = get_microbatch_size(self.network, frames)
        is_first_batch = batch_idx == self.first_batch_index
        for start in range(0, len(frames), microbatch_size):
            stop = start + microbatch_size
            inputs = frames[start:stop]
            masks = targets[start:stop]
            if is_first_batch and not self.replay_graph and can_capture_graph(self.network, self.trainer):
                self.replay_graph = capture_cuda_graph(
                    self.network, compute_loss_and_counts, (inputs, masks, weight)
                )
            if self.replay_graph:
                loss, counts = self.replay_graph(inputs, masks, weight)
            else:
                loss, counts = compute_loss_and_counts(self.network(inputs), masks, weight)
            self.in_sample.update(loss, counts, len(inputs))
            loss = loss * (len(inputs) / len(frames))
            # Lightning runs the last microbatch's backward pass, which all-reduces the accumulated gradient.
            if stop < len(frames):
                (loss / self.trainer.accumulate_grad_batches).backward()
        return loss

    def optimizer_zero_grad(self, *_: Any, **__: Any) -> None:
        """Lightning clears gradients after `training_step`, which would drop the earlier microbatches'."""

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.zero_grad()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        frames, targets = batch
        sequence_count = math.ceil(self.validation_fraction * len(frames))
        update_scores(
            self.out_of_sample, self.network, (frames[:sequence_count], targets[:sequence_count].float())
        )
        if self.trainer.sanity_checking:
            self.out_of_sample.reset()

    def finish_epoch(self) -> dict[str, float]:
        metrics = {IN_SAMPLE: self.in_sample, OUT_OF_SAMPLE: self.out_of_sample}
        scores = {split: metric.to_scores() for split, metric in metrics.items() if metric.update_called}
        for metric in metrics.values():
            metric.reset()
        return to_metrics_row(scores)
