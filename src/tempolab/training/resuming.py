"""A checkpoint's training position, and the state needed to resume inside an epoch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from tempolab.training.checkpoints import Checkpoint

if TYPE_CHECKING:
    from torchmetrics import Metric

# An optional checkpoint entry: a list with each rank's state, if training stopped inside an epoch.
RANK_STATES = "rank_states"
RankState = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class TrainingPosition:
    """The next batch to train on, and the number of optimizer steps before it."""

    epoch_index: int = 0
    batch_index: int = 0
    step_count: int = 0

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any]) -> Self:
        batches = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        if batches["is_last_batch"]:
            return cls(checkpoint["epoch"] + 1, 0, checkpoint["global_step"])
        return cls(checkpoint["epoch"], batches["current"]["completed"], checkpoint["global_step"])

    def to_checkpoint(self) -> Checkpoint:
        """Returns the entries that `from_checkpoint` reads."""
        batches = {"is_last_batch": not self.batch_index, "current": {"completed": self.batch_index}}
        return {
            "epoch": self.epoch_index if self.batch_index else self.epoch_index - 1,
            "global_step": self.step_count,
            "loops": {"fit_loop": {"epoch_loop.batch_progress": batches}},
        }

    def advance_batch(self, batch_count: int) -> Self:
        """Returns the position after one optimizer step on one of an epoch's `batch_count` batches."""
        finished_epoch_count, batch_index = divmod(self.batch_index + 1, batch_count)
        return type(self)(self.epoch_index + finished_epoch_count, batch_index, self.step_count + 1)


def capture_rank_state(metric: "Metric", device: torch.device) -> RankState:
    """This process's random number generators, and the sums in `metric`, as CPU tensors."""
    generators = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        generators[device.type] = torch.get_device_module(device).get_rng_state(device)
    sums = {name: getattr(metric, name).to("cpu", copy=True) for name in metric.metric_state}
    return {"generators": generators, "metric": sums}


def restore_rank_state(state: RankState, metric: "Metric", device: torch.device) -> None:
    """The inverse of `capture_rank_state`. A device of another type keeps its own generator."""
    generators = state["generators"]
    torch.set_rng_state(generators["cpu"])
    if device.type != "cpu" and device.type in generators:
        torch.get_device_module(device).set_rng_state(generators[device.type], device)
    for name, value in state["metric"].items():
        getattr(metric, name).copy_(value)


def gather_rank_states(state: RankState, world_size: int) -> list[RankState]:
    """Every rank's `state`, in order of rank."""
    states = [state] * world_size
    if world_size > 1:
        torch.distributed.all_gather_object(states, state)
    return states
