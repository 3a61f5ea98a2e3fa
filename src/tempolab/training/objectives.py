"""The interface between a task and the device loop, and the conditions under which that loop applies."""

import pkgutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor, nn

from tempolab.training.graphs import has_only_builtin_layers
from tempolab.training.interfaces import Task
from tempolab.training.options import TrainerOptions

Autocast = Callable[[], AbstractContextManager[object]]
# By exact data class, because a subclass may generate other batches.
OBJECTIVE_TARGETS = {
    "tempolab.saliency.data.fading_objects.FadingObjects": "tempolab.saliency.objective.SaliencyObjective"
}


class DeviceObjective(Protocol):
    """A task's batches, loss and metrics, computed without synchronizing with the host.

    The constructor takes (data, device), and the static method `supports_data(data)` says whether it may.
    """

    @property
    def data_seed(self) -> int:
        """The seed of the data."""

    @property
    def metric_sums(self) -> Sequence[Tensor]:
        """The tensors that accumulate an epoch's metrics. Zeroing them resets the metrics."""

    def accumulate_gradients(self, network: nn.Module, autocast: Autocast) -> None:
        """Draws a batch from the device's default generator, and adds its gradients and metrics."""

    def validate_batch(self, network: nn.Module, batch: Sequence[Tensor]) -> None:
        """Adds the validation metrics of `batch`."""

    def create_metrics_row(self, sums: Sequence[Tensor]) -> dict[str, float]:
        """Returns the columns of metrics.csv for a copy of `metric_sums`. The first is the training loss."""

    def name_training_sums(self, sums: Sequence[Tensor]) -> dict[str, Tensor]:
        """Returns the training entries of `sums`, under their names in a checkpoint."""


def find_unsupported_setting(network: nn.Module, task: Task, options: TrainerOptions) -> str | None:
    """Returns the first setting that needs Lightning's loop, or None if the device loop applies them all."""
    target = OBJECTIVE_TARGETS.get(_get_class_path(task.data))
    is_supported = {
        "this data": target is not None and pkgutil.resolve_name(target).supports_data(task.data),
        "a custom layer or hook": has_only_builtin_layers(network),
        "trainer.accelerator": options.selection.device_type in ("cpu", "cuda"),
        "several processes": options.process_count == 1,
        "trainer.precision": options.resolved_precision in ("32-true", "bf16-mixed"),
        "trainer.accumulate_grad_batches": options.accumulate_grad_batches == 1,
        "trainer.num_sanity_val_steps": not options.num_sanity_val_steps,
        "trainer.deterministic": not options.deterministic,
        "trainer.benchmark": not options.benchmark,
        "trainer.detect_anomaly": not options.detect_anomaly,
        "trainer.profiler": not options.profiler,
        "trainer.enable_model_summary": not options.enable_model_summary,
    }
    return next((setting for setting, value in is_supported.items() if not value), None)


def create_objective(task: Task, device: torch.device) -> DeviceObjective:
    """Returns the objective of `task` on `device`. Call `find_unsupported_setting` first."""
    objective_class = pkgutil.resolve_name(OBJECTIVE_TARGETS[_get_class_path(task.data)])
    objective: DeviceObjective = objective_class(task.data, device)
    return objective


def _get_class_path(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__qualname__}"
