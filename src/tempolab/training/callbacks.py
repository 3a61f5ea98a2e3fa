"""Lightning callbacks: the checkpoint after each epoch, the time limit and the progress bar."""

import time
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, Timer
from rich.progress import Progress

from tempolab.progress import create_progress_bar
from tempolab.training.checkpoints import LAST_CHECKPOINT
from tempolab.training.history import TrainingHistory
from tempolab.training.module import TrainedModule
from tempolab.training.optimizer import check_convergence
from tempolab.training.resuming import RANK_STATES, RankState, capture_rank_state, gather_rank_states


class EpochRecorder(Checkpoint):
    """Saves the checkpoint and metrics.csv after each epoch, and when a limit stops one early."""

    def __init__(self, history: TrainingHistory) -> None:
        self.history = history
        self.start_time = time.time() - history.fit_s
        self.stop_state: RankState = {}
        self.rank_states: list[RankState] = []

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        assert isinstance(pl_module, TrainedModule)
        # Validation follows a stop, and may draw random numbers that an uninterrupted epoch would not.
        if trainer.should_stop or trainer.global_step == trainer.max_steps:
            self.stop_state = capture_rank_state(pl_module.training_metric, pl_module.device)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, TrainedModule)
        row = pl_module.finish_epoch()
        epoch = trainer.current_epoch + 1
        loss = next(value for name, value in row.items() if name.endswith("/loss"))
        check_convergence(epoch, [loss, *(weight.detach().sum().item() for weight in pl_module.parameters())])
        pl_module.last_epoch_loss = loss
        is_complete = trainer.is_last_batch
        self.rank_states = [] if is_complete else gather_rank_states(self.stop_state, trainer.world_size)
        self.history.fit_s = time.time() - self.start_time
        if trainer.is_global_zero:
            self.history.add_epoch(
                {"epoch": epoch, "elapsed_s": self.history.fit_s, **row}, complete=is_complete
            )
        trainer.save_checkpoint(LAST_CHECKPOINT, weights_only=False)
        if trainer.is_global_zero:
            self.history.save_metrics()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.rank_states:
            checkpoint[RANK_STATES] = self.rank_states


class TimeLimit(Timer):
    """Limits one command's training time. It stops after an optimizer step, so that no gradient is lost."""

    def on_fit_start(self, *_: Any, **__: Any) -> None:
        """Every command takes at least one step."""

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        is_optimizer_step = trainer.is_last_batch or (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if batch is not None and is_optimizer_step:
            super().on_train_batch_end(trainer)

    def state_dict(self) -> dict[str, Any]:
        """Empty, so that a resumed run starts with the whole duration."""
        return {}


class StepProgress(Callback):
    """Shows optimizer steps out of `total_steps`, and the last epoch's loss."""

    def __init__(self, total_steps: int | None) -> None:
        self.total_steps = total_steps
        self.progress_bar: Progress | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self.progress_bar = create_progress_bar()
            self.task_id = self.progress_bar.add_task(
                "Training", total=self.total_steps, completed=trainer.global_step
            )
            self.progress_bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.progress_bar:
            self.progress_bar.update(self.task_id, completed=trainer.global_step)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, TrainedModule)
        if self.progress_bar and pl_module.last_epoch_loss is not None:
            description = f"Epoch {trainer.current_epoch}, loss {pl_module.last_epoch_loss:.3f}"
            self.progress_bar.update(self.task_id, description=description)

    on_train_end = on_train_epoch_start

    def teardown(self, *_: Any, **__: Any) -> None:
        if self.progress_bar:
            self.progress_bar.stop()

    on_exception = teardown
