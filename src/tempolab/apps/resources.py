"""The memory and GPUs of this machine, and the number of workers that it holds."""

import sys
from collections.abc import Iterator
from pathlib import Path

WORKER_MEMORY_BYTES = 1 << 30  # The initial estimate. The pool shrinks if the jobs need more.
GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL and ROCm


def count_workers(job_count: int, core_count: int, available_bytes: int | None) -> int:
    """Returns the number of jobs to run at a time. `available_bytes` is None where it is unknown."""
    limits = [job_count, core_count]
    if available_bytes is not None:
        limits.append(available_bytes // WORKER_MEMORY_BYTES)
    return max(1, min(limits))


def read_available_memory(root: Path = Path("/")) -> int | None:
    """Returns the bytes that can be allocated within the machine's and the cgroups' limits, on Linux."""
    path = root / "proc/meminfo"
    if not path.exists():
        return None
    return min([1024 * _read_counters(path)["MemAvailable"], *_read_cgroup_headroom(root)])


def has_gpu() -> bool:
    """Returns whether torch sees a GPU. On Linux, a machine without a GPU driver does not import torch."""
    if sys.platform == "linux" and not any(Path(name).exists() for name in GPU_DEVICE_FILES):
        return False
    import torch

    return torch.cuda.device_count() > 0 or torch.backends.mps.is_available()


def _read_cgroup_headroom(root: Path) -> Iterator[int]:
    """Yields the unused bytes of each memory limit on this process's cgroup and its ancestors."""
    membership_path = root / "proc/self/cgroup"
    for line in membership_path.read_text().splitlines() if membership_path.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers:  # cgroup v2
            limit_file, usage_file, prefix = "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            limit_file, usage_file, prefix = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
        else:
            continue
        cgroup = Path(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            directory = root / "sys/fs/cgroup" / controllers / ancestor
            limit_path = directory / limit_file
            if not limit_path.exists() or not (limit := limit_path.read_text().strip()).isdigit():
                continue
            counters = _read_counters(directory / "memory.stat")
            page_cache = sum(counters.get(f"{prefix}{state}_file", 0) for state in ("active", "inactive"))
            yield int(limit) - int((directory / usage_file).read_text()) + page_cache


def _read_counters(path: Path) -> dict[str, int]:
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return {row[0].rstrip(":"): int(row[1]) for row in rows}
