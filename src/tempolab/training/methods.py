"""The fit methods that apply to every task."""

import time
from dataclasses import dataclass

from torch import nn

from tempolab.errors import check_choice, require
from tempolab.training.device_loop import DeviceFit, run_fits
from tempolab.training.interfaces import FitContext, FitSummary, RunSettings, Task
from tempolab.training.objectives import find_unsupported_setting
from tempolab.training.optimizer import AdamConfig


@dataclass(frozen=True)
class Adam(AdamConfig):
    """Gradient descent with AdamW. See `FitMethod` and `AdamConfig`.

    Attributes:
        batches: Where training batches are drawn. `host` uses Lightning's loop, and `device` the device loop.
            `auto` is `device` on a CUDA device if the run supports it. A stored config may lack the key.
    """

    batches: str = "host"

    used_keys = ("trainer", "model.dropout", "data.training_batch_size")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("fit.batches", self.batches, ("auto", "host", "device"))

    def check_network(self, network: nn.Module, task: Task, settings: RunSettings) -> None:
        batch_count = settings.trainer.count_epoch_batches(task.create_batch_source().batches_per_epoch)
        settings.trainer.check_schedule(batch_count, self.linear_decay)
        if self.batches == "device":
            setting = find_unsupported_setting(network, task, settings.trainer)
            require(not setting, f"fit.batches=device does not support {setting}. Use fit.batches=auto.")

    def uses_device_loop(self, network: nn.Module, task: Task, settings: RunSettings) -> bool:
        """Returns whether the run draws its training batches on the device."""
        if self.batches == "auto" and settings.device.type == "cuda":
            return not find_unsupported_setting(network, task, settings.trainer)
        return self.batches == "device"

    def create_device_fit(self, network: nn.Module, context: FitContext) -> DeviceFit:
        """Initializes `network`, and returns its fit for `run_fits`. `uses_device_loop` must be true."""
        _initialize_network(network, context)
        return DeviceFit(network, self, context)

    def fit(self, network: nn.Module, context: FitContext) -> FitSummary:
        batches = context.task.create_batch_source()
        is_primary_rank = True
        if self.uses_device_loop(network, context.task, context.settings):
            if errors := run_fits([self.create_device_fit(network, context)]):
                raise errors[0]
        else:
            from tempolab.training.fitting import fit_module  # Lightning takes seconds to import.

            _initialize_network(network, context)
            module = context.task.create_module(network, self, context.settings.seed)
            is_primary_rank = fit_module(module, batches, context.settings, context.history)
        epoch_size = batches.batches_per_epoch * batches.training_batch_size
        return FitSummary(context.history.row_count * epoch_size, is_primary_rank)

    def describe_method(self) -> str:
        schedule = "a linearly decaying" if self.linear_decay else "a constant"
        return (
            f"The network was trained with AdamW, at {schedule} learning rate of {self.lr:g} "
            f"and a weight decay of {self.weight_decay:g}."
        )


@dataclass(frozen=True)
class NoFit:
    """Leaves the weights unchanged, so that the run only scores them. See `FitMethod`."""

    used_keys = ()

    def check_network(self, network: nn.Module, task: Task, settings: RunSettings) -> None:
        """Accepts every network."""

    def fit(self, network: nn.Module, context: FitContext) -> FitSummary:
        return FitSummary(example_count=0)

    def describe_method(self) -> str:
        return "The network was scored without training in this run."


def _initialize_network(network: nn.Module, context: FitContext) -> None:
    if not context.settings.is_pretrained:
        start_time = time.perf_counter()
        context.task.initialize_network(network)
        context.history.fit_s = time.perf_counter() - start_time
