"""Global torch settings, applied within a block and restored afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tempolab.runtime import get_thread_count


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Uses this process's thread count. Torch's default ignores a container's CPU quota."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(get_thread_count())
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def seed_initialization(seed: int) -> Iterator[None]:
    """Draws the weights of modules that are built on the CPU from `seed`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def use_float32_inference() -> Iterator[None]:
    """Disables autograd and TF32 convolutions, with which a GPU's traces would differ from a CPU's."""
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
