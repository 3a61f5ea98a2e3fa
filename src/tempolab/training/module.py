"""The base class of the tasks' Lightning modules."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import nn
from torchmetrics import Metric

from tempolab.training.optimizer import AdamConfig
from tempolab.training.resuming import RANK_STATES, RankState, TrainingPosition, restore_rank_state


class TrainedModule(LightningModule):
    """Trains `network` with Adam, such that a resumed run repeats an uninterrupted one exactly."""

    def __init__(self, network: nn.Module, adam: AdamConfig, seed: int) -> None:
        super().__init__()
        self.network = network
        self.adam = adam
        self.seed = seed
        self.validation_fraction = 1.0
        self.initialize_process: Callable[[], None] | None = None
        self.last_epoch_loss: float | None = None
        self.start_position = TrainingPosition()
        self.start_rank_states: list[RankState] = []

    @property
    def training_metric(self) -> Metric:
        """The metric that sums over the epoch's training batches."""
        raise NotImplementedError

    @property
    def first_batch_index(self) -> int:
        """The number of this epoch's batches that were trained on before the run was resumed."""
        return self.start_position.batch_index if self.current_epoch == self.start_position.epoch_index else 0

    def finish_epoch(self) -> dict[str, float]:
        """Returns the epoch's row of metrics, reduced over ranks, and resets them."""
        raise NotImplementedError

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.start_position = TrainingPosition.from_checkpoint(checkpoint)
        self.start_rank_states = checkpoint.get(RANK_STATES, [])
        # Lightning's own restart takes a stopped epoch for a finished one, and skips hooks if max_steps is
        # set. Its loop starts the epoch afresh instead, and EpochStream omits the finished batches.
        del checkpoint["loops"]
        loop = self.trainer.fit_loop
        loop.epoch_progress.increment_by(self.start_position.epoch_index)
        optimizer_progress = loop.epoch_loop.automatic_optimization.optim_progress.optimizer
        optimizer_progress.step.increment_by(self.start_position.step_count)

    def on_fit_start(self) -> None:
        if self.initialize_process:
            self.initialize_process()
        # bf16-true converts every child module, and sums in bfloat16 stop growing at 256.
        for child in self.children():
            if isinstance(child, Metric):
                child.to(torch.float32)

    def on_train_epoch_start(self) -> None:
        # The seed and the learning rate follow from the epoch alone, so an epoch's start needs no state.
        seed_sequence = np.random.SeedSequence([self.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        decay_fraction = self.current_epoch / self._count_decay_epochs() if self.adam.linear_decay else 0
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.adam.lr * (1 - decay_fraction)
        if self.first_batch_index and len(self.start_rank_states) == self.trainer.world_size:
            restore_rank_state(self.start_rank_states[self.global_rank], self.training_metric, self.device)

    def _count_decay_epochs(self) -> int:
        """`max_epochs`, or without that limit the epochs that `max_steps` spans."""
        trainer = self.trainer
        if trainer.max_epochs is not None and trainer.max_epochs > 0:
            return trainer.max_epochs
        epoch_steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        remaining_steps = trainer.max_steps - trainer.global_step
        remaining_steps += self.first_batch_index // trainer.accumulate_grad_batches
        return self.current_epoch + math.ceil(remaining_steps / epoch_steps)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            [weight for weight in self.parameters() if weight.requires_grad],
            lr=self.adam.lr,
            eps=self.adam.eps,
            weight_decay=self.adam.weight_decay,
            fused=not self.trainer.gradient_clip_val,
        )
