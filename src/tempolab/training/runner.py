"""Runs any task with any fit method: check, fit, evaluate, and save on request."""

import pkgutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from tempolab.errors import require
from tempolab.records.files import write_atomically, write_bytes
from tempolab.records.tracking import Tracker
from tempolab.training.checkpoints import get_network_state
from tempolab.training.history import RunSinks, TrainingHistory
from tempolab.training.interfaces import (
    Evaluation,
    EvaluationContext,
    EvaluationOptions,
    FitContext,
    FitMethod,
    FitSummary,
    Result,
    RunSettings,
    Task,
)
from tempolab.training.parameters import count_parameters


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """A fitted and evaluated network.

    Attributes:
        evaluation: The result, and the arrays that are saved or plotted with it.
        network: The network, in evaluation mode.
        history: The rows of metrics.csv.
        notices: Messages for the user about the fit.
        unsaved_files: The checkpoint, metrics.csv and profiles by relative path, unless a sink has them.
    """

    evaluation: Evaluation
    network: nn.Module
    history: pd.DataFrame
    notices: tuple[str, ...]
    unsaved_files: Mapping[Path, bytes] = field(repr=False)

    @property
    def result(self) -> Result:
        """The scores."""
        return self.evaluation.result


def create_task(data: Any, options: EvaluationOptions | None = None) -> Task:
    """Returns the task for `data`, whose `task_target` attribute is the import path of the task's class."""
    require(
        hasattr(data, "task_target"),
        f"data._target_ built a {type(data).__name__}, which has no task_target. Subclass SequenceData.",
    )
    task: Task = pkgutil.resolve_name(data.task_target)(data, options or EvaluationOptions())
    return task


def check_run(network: nn.Module, task: Task, method: FitMethod, settings: RunSettings) -> None:
    """Raises a UserError if the arguments of `run_training` are incompatible."""
    require(
        getattr(network, "task_target", task.data.task_target) == task.data.task_target,
        "model=dr_tanet and data=pairs go together, and with nothing else.",
    )
    task.check_network(network)
    if count_parameters(network)["trainable"]:
        method.check_network(network, task, settings)


def run_training(
    network: nn.Module, task: Task, method: FitMethod, settings: RunSettings, sinks: RunSinks | None = None
) -> TrainingRun | None:
    """Fits `network` in place and evaluates it. Call `check_run` first.

    Arguments:
        network: The network. Without trainable parameters, it is only evaluated.
        task: The data, loss and evaluation.
        method: The fit method.
        settings: The trainer's options, the seed and the checkpoint's metadata.
        sinks: The destinations of checkpoints and metrics during the run. By default they stay in memory.

    Returns:
        The run, or None on a secondary rank of distributed training.
    """
    sinks = sinks or RunSinks()
    tracker = sinks.tracker or Tracker()
    history = TrainingHistory(
        config=settings.config,
        run_id=settings.run_id or tracker.run_id,
        tracker=tracker,
        directory=sinks.directory,
        fit_s=settings.previous_fit_s,
    )
    summary = _fit_network(network, method, FitContext(task, settings, history))
    if not summary.is_primary_rank:
        return None

    def record_scores(row: Mapping[str, float]) -> None:
        if not history.row_count:
            history.add_epoch({"epoch": 0, "elapsed_s": history.fit_s, **row})
        if not history.has_checkpoint:
            history.save_checkpoint({"state_dict": get_network_state(network)})
        history.save_metrics()

    network.to(settings.device).eval()
    context = EvaluationContext(settings.device, history.fit_s, summary.example_count, record_scores)
    evaluation = task.evaluate_network(network, context)
    return TrainingRun(
        evaluation, network, history.to_data_frame(), tuple(history.notices), history.unsaved_files
    )


def save_run(run: TrainingRun, directory: Path) -> None:
    """Writes the exported arrays to `directory`, and the files that no sink has received."""
    for relative_path, content in run.unsaved_files.items():
        write_bytes(directory / relative_path, content)
    for stem, arrays in run.evaluation.exports.items():
        with write_atomically(directory / f"{stem}.npz") as path, path.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]


def _fit_network(network: nn.Module, method: FitMethod, context: FitContext) -> FitSummary:
    if not count_parameters(network)["trainable"]:
        return FitSummary(example_count=0)
    start_time = time.perf_counter()
    summary = method.fit(network, context)
    # A method that saves checkpoints measures its own duration, across resumed runs.
    if summary.example_count and not context.history.has_checkpoint:
        context.history.fit_s = time.perf_counter() - start_time + summary.reused_s
    return summary
