"""Device and precision selection from the hardware's capabilities."""

import platform
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from tempolab.errors import require

ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
AVX512 = ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
CPU_INFO_PATH = Path("/proc/cpuinfo")
_CPU_INFO = CPU_INFO_PATH.read_text() if CPU_INFO_PATH.exists() else ""
INTEL = "GenuineIntel" in _CPU_INFO
# Without AMX, an Intel CPU multiplies bfloat16 at about half the rate of float32.
SLOW_BFLOAT16 = INTEL and "amx_bf16" not in _CPU_INFO


def count_gpus() -> dict[str, int]:
    """Returns the number of devices of each GPU type, in order of preference."""
    return {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
    }


def resolve_device(name: object, gpu_counts: Mapping[str, int], key: str) -> torch.device:
    """Returns the device for `auto`, `gpu`, a device type or `type:index`. Errors name the config `key`."""
    gpu_types = [device_type for device_type, count in gpu_counts.items() if count]
    device_types = [*gpu_types, "cpu"]
    if name == "auto" or (name == "gpu" and gpu_types):
        return torch.device(device_types[0])
    choices = ["auto", *device_types]
    choices += [f"cuda:{index}" for index in range(gpu_counts.get("cuda", 0))]
    require(
        name in choices or name in [f"{device_type}:0" for device_type in device_types],
        f"{key}={name} is not available. Choose from: {', '.join(choices)}.",
    )
    return torch.device(str(name))


def select_device(name: str, key: str = "device") -> torch.device:
    """Applies `resolve_device` to the devices of this machine."""
    return resolve_device(name, count_gpus(), key)


def select_precision(device: torch.device) -> str:
    """Returns `bf16-mixed` if `device` multiplies bfloat16 faster than float32, or else `32-true`."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            is_faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_faster = device.type == "cpu" and AVX512 and _has_avx512_bf16() and not SLOW_BFLOAT16
    return "bf16-mixed" if is_faster else "32-true"


def _has_avx512_bf16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):  # absent from older versions of torch
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "avx512_bf16" in _CPU_INFO


def get_compute_dtype(tensor: torch.Tensor) -> torch.dtype:
    """Returns the autocast dtype if autocast is enabled on the tensor's device, or else its own dtype."""
    device_type = tensor.device.type
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else tensor.dtype


def copy_to_device(values: np.ndarray | torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Returns `values` on `device`. A copy to CUDA is asynchronous, and overlaps with host work."""
    tensor = torch.as_tensor(values)
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
