"""Runs Lightning's training loop, with a checkpoint after each epoch."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.profilers import SimpleProfiler
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.model_summary.model_summary import summarize

from tempolab.errors import require
from tempolab.training.callbacks import EpochRecorder, StepProgress, TimeLimit
from tempolab.training.checkpoints import (
    LAST_CHECKPOINT,
    Checkpoint,
    load_weights,
    read_checkpoint,
    write_checkpoint,
)
from tempolab.training.distributed import create_strategy, detect_cluster_environment
from tempolab.training.history import TrainingHistory
from tempolab.training.interfaces import BatchSource, RunSettings
from tempolab.training.module import TrainedModule
from tempolab.training.options import WEIGHT_DTYPES, TrainerOptions
from tempolab.training.preparation import prepare_history
from tempolab.training.streams import BatchDataModule

FORWARDED_OPTIONS = (
    "num_nodes",
    "max_epochs",
    "max_steps",
    "min_epochs",
    "min_steps",
    "limit_train_batches",
    "check_val_every_n_epoch",
    "num_sanity_val_steps",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "deterministic",
    "benchmark",
    "detect_anomaly",
    "sync_batchnorm",
)


class HistoryCheckpointIO(TorchCheckpointIO):
    """Passes the run's checkpoint to `history`, which saves it atomically or keeps it in memory."""

    def __init__(self, history: TrainingHistory) -> None:
        super().__init__()
        self.history = history

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        if Path(path) == LAST_CHECKPOINT:
            self.history.save_checkpoint(checkpoint)
        else:  # the temporary file in which a spawned process returns its weights
            write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> Checkpoint:
        return read_checkpoint(path)


def fit_module(
    module: TrainedModule, batches: BatchSource, settings: RunSettings, history: TrainingHistory
) -> bool:
    """Trains `module`, and leaves the last checkpoint's weights in its network, in float32.

    Arguments:
        module: The network with its loss and optimizer.
        batches: The training and validation batches.
        settings: The trainer's options, and the checkpoint to resume.
        history: Receives the metrics and a checkpoint after each epoch.

    Returns:
        Whether this process is rank 0.
    """
    options = settings.trainer
    module.validation_fraction = options.validation_fraction
    module.initialize_process = settings.initialize_process
    if options.enable_model_summary:
        history.notices.append(str(summarize(module, max_depth=2)))
    # Lightning converts the weights only after loading a checkpoint, which would round float64 ones.
    if WEIGHT_DTYPES[options.resolved_precision] == torch.float64:
        module.network.double()
    # Spawned processes and Lightning's profiler return their output through files.
    needs_directory = history.directory is None and (options.process_count > 1 or options.profiler)
    with history.use_temporary_directory() if needs_directory else nullcontext():
        is_primary_rank = _run_trainer(module, batches, settings, history)
        if is_primary_rank:
            load_weights(module.network.float(), history.load_checkpoint())
    return is_primary_rank


def _run_trainer(
    module: TrainedModule, batches: BatchSource, settings: RunSettings, history: TrainingHistory
) -> bool:
    options = settings.trainer
    batch_count = options.count_epoch_batches(batches.batches_per_epoch)
    checkpoint = prepare_history(settings, batches, history)
    with _isolate_lightning():
        trainer = _create_trainer(options, batch_count, history)
        if checkpoint and trainer.is_global_zero:  # The run may have no step left, and then saves none.
            history.save_checkpoint(checkpoint)
        trainer.fit(module, datamodule=BatchDataModule(batches), ckpt_path=settings.resume)
    return trainer.is_global_zero


@contextmanager
def _isolate_lightning() -> Iterator[None]:
    """Silences Lightning, translates its exits, and undoes its process-wide flags for a sweep's next job."""
    for package in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(package).setLevel(logging.ERROR)
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        try:
            yield
        except SIGTERMException:
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit:  # how Lightning reports Ctrl-C
            raise KeyboardInterrupt from None
        finally:
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
            torch.backends.cudnn.benchmark = benchmark


def _create_trainer(options: TrainerOptions, batch_count: int, history: TrainingHistory) -> Trainer:
    environment = detect_cluster_environment(options.process_count)
    require(
        options.num_nodes == 1 or environment.creates_processes_externally,
        f"trainer.num_nodes={options.num_nodes} needs srun or torchrun to start the processes.",
    )
    callbacks: list[Callback] = [EpochRecorder(history)]
    if options.max_time is not None:
        callbacks.append(TimeLimit(options.max_time))
    if options.enable_progress_bar:
        callbacks.append(StepProgress(options.count_total_steps(batch_count)))
    return Trainer(
        accelerator=options.selection.device_type,
        devices=options.selection.lightning_devices,
        strategy=create_strategy(options.strategy, options.process_count, environment),
        precision=options.resolved_precision,  # type: ignore[arg-type]
        limit_val_batches=1.0 if options.validation_fraction else 0,
        profiler=SimpleProfiler(history.directory, "profile") if options.profiler else None,
        default_root_dir=history.directory,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=callbacks,
        plugins=[HistoryCheckpointIO(history), environment],
        **{key: getattr(options, key) for key in FORWARDED_OPTIONS},
    )
