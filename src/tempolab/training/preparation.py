"""The checks and notices that precede either training loop."""

from pathlib import Path

from tempolab.errors import require
from tempolab.training.checkpoints import Checkpoint, read_checkpoint
from tempolab.training.history import TrainingHistory
from tempolab.training.interfaces import BatchSource, RunSettings
from tempolab.training.options import UNLIMITED, TrainerOptions
from tempolab.training.resuming import TrainingPosition


def prepare_history(
    settings: RunSettings, batches: BatchSource, history: TrainingHistory
) -> Checkpoint | None:
    """Adds the run's notices and earlier epochs to `history`. Returns the checkpoint to resume, if any."""
    options = settings.trainer
    if options.changes_validation and batches.get_validation_batch is None:
        history.notices.append(
            "The data has no validation split, so the trainer's validation keys have no effect."
        )
    if not settings.resume:
        return None
    batch_count = options.count_epoch_batches(batches.batches_per_epoch)
    checkpoint = _read_resumable_checkpoint(settings.resume, options, batch_count)
    history.restore_metrics(checkpoint)
    if checkpoint["global_step"] == options.max_steps:
        history.notices.append(
            f"The checkpoint has reached trainer.max_steps={options.max_steps}. Increase it to continue."
        )
    return checkpoint


def _read_resumable_checkpoint(path: str | Path, options: TrainerOptions, batch_count: int) -> Checkpoint:
    """Refuses limits that the checkpoint has passed already."""
    checkpoint = read_checkpoint(path)
    require("optimizer_states" in checkpoint, f"{path} has no epochs to resume. Use it as weights=.")
    position = TrainingPosition.from_checkpoint(checkpoint)
    progress = {
        "max_epochs": (options.max_epochs, checkpoint["epoch"] + 1),
        "max_steps": (options.max_steps, position.step_count),
    }
    for key, (limit, count) in progress.items():
        require(
            limit == UNLIMITED or limit >= count,
            f"trainer.{key}={limit} is below the {count} that {path} has reached. Increase it.",
        )
    require(
        position.batch_index < batch_count,
        f"{path} stopped after batch {position.batch_index} of its epoch. Raise trainer.limit_train_batches.",
    )
    return checkpoint
