"""Saves and renders a training run, with the report package `tempolab.reports.<task name>`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from tempolab.progress import is_progress_enabled, print_message
from tempolab.records.tracking import Tracker
from tempolab.training.interfaces import Task
from tempolab.training.runner import TrainingRun, save_run


def write_outputs(
    task: Task, run: TrainingRun, config: Mapping[str, Any], directory: Path, tracker: Tracker
) -> None:
    """Writes every output of `run` except `result.json`, and logs its summary to `tracker`."""
    save_run(run, directory)
    figures = _import_report(task, "run").write_report(directory, config, run.evaluation, run.history)
    tracker.log_summary(run.result.to_dict(), figures)


def print_summary(task: Task, run: TrainingRun) -> None:
    """Prints the notices and the score table of `run`, if progress is enabled."""
    for notice in run.notices:
        print_message(notice)
    if is_progress_enabled():
        _import_report(task, "summary").print_summary(run.result)


def format_summary(task: Task, run: TrainingRun, config: Mapping[str, Any]) -> str:
    """Returns the score table of `run` as an HTML fragment."""
    return str(_import_report(task, "summary").format_html(run.result, config))


def _import_report(task: Task, module_name: str) -> ModuleType:
    return import_module(f"tempolab.reports.{task.name}.{module_name}")
