"""The `Task` and `FitMethod` protocols, and the values that pass between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tempolab.training.history import RunSinks, TrainingHistory
from tempolab.training.optimizer import AdamConfig
from tempolab.training.options import TrainerOptions

if TYPE_CHECKING:
    from tempolab.training.module import TrainedModule

__all__ = [
    "GENERAL_TRAINER_KEYS",
    "BatchSource",
    "Evaluation",
    "EvaluationContext",
    "EvaluationOptions",
    "FitContext",
    "FitMethod",
    "FitSummary",
    "Result",
    "RunSettings",
    "RunSinks",
    "Task",
]

# Valid with any method: upper limits, which a fit without epochs satisfies, and the device that scores.
GENERAL_TRAINER_KEYS = ("max_epochs", "max_steps", "max_time", "accelerator")
BatchGetter = Callable[[int, torch.device], tuple[Tensor, ...]]


@dataclass(frozen=True)
class EvaluationOptions:
    """The optional outputs of a run. The field names are config keys."""

    shifts: bool = False
    diagnostics: bool = False
    export_states: bool = False


@dataclass(frozen=True)
class RunSettings:
    """The settings that do not depend on the task or the fit method.

    Attributes:
        trainer: The validated `trainer.*` keys.
        seed: The seed of dropout and other random layers during training.
        config: The config to store in the checkpoint.
        run_id: The ID to store in the checkpoint. The default is the tracker's.
        resume: A checkpoint with optimizer state, whose training continues.
        is_pretrained: Whether the weights come from a checkpoint, and must not be initialized from data.
        previous_fit_s: The duration of a finished fit that is only being scored again.
        initialize_process: Called in each training process, including spawned ones. It must be picklable.
    """

    trainer: TrainerOptions
    seed: int = 0
    config: Mapping[str, Any] = field(default_factory=dict)
    run_id: str | None = None
    resume: str | Path | None = None
    is_pretrained: bool = False
    previous_fit_s: float = 0.0
    initialize_process: Callable[[], None] | None = None

    @property
    def device(self) -> torch.device:
        """The device that scores the network, and trains it on rank 0."""
        return self.trainer.selection.primary_device


@dataclass(frozen=True)
class BatchSource:
    """Batches by index. A getter takes (index, device), and returns the same batch for the same index."""

    get_training_batch: BatchGetter
    batches_per_epoch: int
    training_batch_size: int
    get_validation_batch: BatchGetter | None = None


@dataclass(frozen=True)
class FitSummary:
    """What a fit method reports about its work.

    Attributes:
        example_count: The number of training sequences or image pairs processed, repeats included.
        is_primary_rank: False in a distributed process that does not score the network.
        reused_s: The seconds that an earlier job spent on results that this fit reused. `fit_s` adds them.
    """

    example_count: int
    is_primary_rank: bool = True
    reused_s: float = 0.0


@dataclass(frozen=True)
class EvaluationContext:
    """The inputs of `Task.evaluate_network`, other than the network.

    Attributes:
        device: The network's device.
        fit_s: The duration of the fit, in seconds.
        example_count: See `FitSummary`.
        on_scores: Receives the test scores as a row of metrics.csv, before any slower optional output.
    """

    device: torch.device
    fit_s: float
    example_count: int
    on_scores: Callable[[Mapping[str, float]], None]


class Result(Protocol):
    """The scores of a run."""

    def to_dict(self) -> dict[str, Any]:
        """Returns the entries of result.json."""


class Evaluation(Protocol):
    """A result, and the arrays that are saved or plotted with it."""

    @property
    def result(self) -> Result:
        """The scores."""

    @property
    def exports(self) -> Mapping[str, Mapping[str, np.ndarray]]:
        """The contents of each .npz file to save, by file stem."""


class Task(Protocol):
    """A learning problem: its data, loss and evaluation. The constructor takes (data, EvaluationOptions)."""

    @property
    def name(self) -> str:
        """The key that selects the task's report."""

    @property
    def data(self) -> Any:
        """The object that the `data` config built."""

    @property
    def output_keys(self) -> tuple[str, ...]:
        """The fields of `EvaluationOptions` that the task supports."""

    def check_network(self, network: nn.Module) -> None:
        """Raises a UserError if `network` does not suit the data or a requested output."""

    def initialize_network(self, network: nn.Module) -> None:
        """Applies any data-dependent initialization, before the first gradient step."""

    def create_batch_source(self) -> BatchSource:
        """Returns the training and validation batches."""

    def create_module(self, network: nn.Module, adam: AdamConfig, seed: int) -> "TrainedModule":
        """Returns the Lightning module that computes the loss and metrics of `network`."""

    def evaluate_network(self, network: nn.Module, context: EvaluationContext) -> Evaluation:
        """Scores `network`, which is in evaluation mode on `context.device`."""


@dataclass(frozen=True)
class FitContext:
    """The inputs of `FitMethod.fit`, other than the network. A method may add epochs to `history`."""

    task: Task
    settings: RunSettings
    history: TrainingHistory

    @property
    def device(self) -> torch.device:
        """The device to fit on. The method moves the network there."""
        return self.settings.device


class FitMethod(Protocol):
    """A way to fit a network, built from the `_target_` and the other keys of `fit`, except `name`."""

    @property
    def used_keys(self) -> tuple[str, ...]:
        """The training-only config keys that the method applies. The others are refused.

        They are `trainer` or single `trainer.*` keys, `model.dropout` and `data.training_batch_size`.
        """

    def check_network(self, network: nn.Module, task: Task, settings: RunSettings) -> None:
        """Raises a UserError if the method cannot fit `network`. It runs before any file is written."""

    def fit(self, network: nn.Module, context: FitContext) -> FitSummary:
        """Updates the parameters of `network` in place."""

    def describe_method(self) -> str:
        """Returns one sentence for a methods section."""
