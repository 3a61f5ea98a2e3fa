"""The devices that a run uses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from tempolab.errors import check_integer, require
from tempolab.training.hardware import resolve_device

STRATEGIES = (
    "auto",
    "ddp",
    "ddp_spawn",
    "ddp_find_unused_parameters_false",
    "ddp_find_unused_parameters_true",
    "ddp_spawn_find_unused_parameters_false",
    "ddp_spawn_find_unused_parameters_true",
)


@dataclass(frozen=True)
class DeviceSelection:
    """A device type and one index for each process of a node. On a CPU, only their number matters."""

    device_type: str
    indices: tuple[int, ...]

    @property
    def primary_device(self) -> torch.device:
        """The device of rank 0, which also scores the network."""
        if self.device_type == "cuda":
            return torch.device("cuda", self.indices[0])
        return torch.device(self.device_type)

    @property
    def lightning_devices(self) -> list[int] | int:
        """The `devices` argument of Lightning's Trainer."""
        return list(self.indices) if self.device_type == "cuda" else len(self.indices)


def resolve_devices(accelerator: object, devices: object, gpu_counts: Mapping[str, int]) -> DeviceSelection:
    """Combines `trainer.accelerator` and `trainer.devices`, without querying the hardware.

    Arguments:
        accelerator: `auto`, `gpu`, a device type, or `cuda:N`.
        devices: A count, a list of GPU indices, or `auto` or -1 for all GPUs.
        gpu_counts: The number of devices of each GPU type, in order of preference.
    """
    device = resolve_device(accelerator, gpu_counts, "trainer.accelerator")
    if isinstance(devices, str) and re.fullmatch(r"\d+(, ?\d+)*,?", devices):
        integers = [int(digits) for digits in re.findall(r"\d+", devices)]
        devices = integers if "," in devices else integers[0]
    if device.type == "cuda" and device.index is not None:
        require(
            devices in (1, "auto", [device.index]),
            f"trainer.accelerator={accelerator} selects one GPU, which contradicts "
            f"trainer.devices={devices}. Use trainer.accelerator=cuda with trainer.devices.",
        )
        return DeviceSelection("cuda", (device.index,))
    if devices in ("auto", -1):
        return DeviceSelection(device.type, tuple(range(gpu_counts.get(device.type, 1))))
    if isinstance(devices, list):
        _check_gpu_indices(devices, device.type, gpu_counts)
        return DeviceSelection(device.type, tuple(devices))
    check_integer("trainer.devices", devices)
    assert isinstance(devices, int)
    available_count = gpu_counts.get(device.type, devices)
    require(
        devices <= available_count,
        f"trainer.devices={devices} exceeds the number of {device.type} devices, {available_count}.",
    )
    return DeviceSelection(device.type, tuple(range(devices)))


def _check_gpu_indices(indices: list[int], device_type: str, gpu_counts: Mapping[str, int]) -> None:
    require(
        device_type != "cpu",
        f"trainer.devices={indices} lists GPU indices, but the run is on the CPU. Give a process count.",
    )
    available = list(range(gpu_counts[device_type]))
    are_valid = all(type(index) is int and index in available for index in indices)
    require(
        indices and are_valid and len(set(indices)) == len(indices),
        f"trainer.devices={indices} must list distinct indices of {device_type} devices, from {available}.",
    )
