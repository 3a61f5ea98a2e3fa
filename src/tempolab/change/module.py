"""The Lightning module that trains DR-TANet."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from tempolab.change.data import Batch
from tempolab.change.metrics import MaskMetric, compute_cross_entropy
from tempolab.training.module import TrainedModule
from tempolab.training.optimizer import AdamConfig


class DistributedMaskMetric(MaskMetric, Metric):
    """`MaskMetric` as a torchmetrics metric, which follows the module's device and sums over ranks."""

    full_state_update = False

    def __init__(self) -> None:
        Metric.__init__(self)
        MaskMetric.__init__(self)
        self.add_state("counts", self.counts, dist_reduce_fx="sum")
        self.add_state("loss", self.loss, dist_reduce_fx="sum")


class ChangeModule(TrainedModule):
    """Trains `network` on image pairs with the cross-entropy loss. It has no validation step."""

    def __init__(self, network: nn.Module, adam: AdamConfig, seed: int = 0) -> None:
        super().__init__(network.train(), adam, seed)
        self.metric = DistributedMaskMetric()

    @property
    def training_metric(self) -> Metric:
        return self.metric

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        earlier, later, masks = batch
        # The encoders normalize images in float32, which bfloat16 weights accept only under autocast.
        is_bfloat16 = self.dtype == torch.bfloat16
        with torch.autocast(self.device.type, torch.bfloat16) if is_bfloat16 else nullcontext():
            logits = self.network(earlier, later)
        loss = compute_cross_entropy(logits, masks)
        self.metric.update(logits, masks, loss)
        return loss

    def finish_epoch(self) -> dict[str, float]:
        row = {f"train/{name}": value for name, value in self.metric.to_scores().to_dict().items()}
        self.metric.reset()
        return row
