"""The models of `plain_torch` under `torch.compile`, float32. Each step draws its batch on the device."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.peers import get_batch_size, stimuli
from benchmarks.peers.device import DEVICE, measure_call_time
from benchmarks.peers.plain_torch import MODELS
from benchmarks.sizes import select_size

WARMUP_STEP_COUNT = 2  # CUDA graphs are recorded after the first call.


def create_step(model: str) -> Callable[[], Tensor]:
    """Returns a function that trains `model` on a new batch and returns the loss. Its first call compiles."""
    torch.compiler.reset()  # All models share the code below, and would reach the recompilation limit.
    network = nn.Sequential(*MODELS[model]()).to(DEVICE)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, eps=1e-7, fused=True)
    masks = torch.tensor(stimuli.MASKS, device=DEVICE)
    smoothing = torch.tensor(stimuli.SMOOTHING, device=DEVICE)
    fade = torch.tensor(stimuli.FADE, device=DEVICE)[:, None]
    batch_size = get_batch_size()
    mode = "reduce-overhead" if DEVICE.type == "cuda" else None
    options = select_size({"mode": mode}, {"backend": "eager"})

    @torch.compile(**options)
    def compute_loss() -> Tensor:
        objects = masks[torch.randint(len(masks), (batch_size, 1), device=DEVICE)]
        background = torch.rand(batch_size, len(fade), len(smoothing), device=DEVICE) @ smoothing
        frames = background * (1 - fade * objects)
        targets = fade.sign() * objects
        predictions = network(frames.unflatten(2, (1, *stimuli.FRAME_SIZE))).flatten(2)
        pixel_weights = 1 + targets * (1 / targets.mean() - 1)
        return (pixel_weights * (predictions - targets) ** 2).mean()

    def run_step() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run_step


@contextmanager
def use_empty_compiler_cache() -> Iterator[None]:
    """Makes the compile time that of a first run, whichever measurements preceded it."""
    with TemporaryDirectory() as directory, patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=directory):
        yield


def measure_step(model: str) -> float:
    """Returns the seconds per training step of `model`, after compiling."""
    run_step = create_step(model)
    for _ in range(WARMUP_STEP_COUNT):
        run_step()
    return measure_call_time(run_step)


def measure_schedule(model: str, step_count: int) -> float:
    """Returns the seconds to build and compile `model`, and train it for `step_count` steps."""
    with use_empty_compiler_cache():
        start_time = time.perf_counter()
        run_step = create_step(model)
        for step in range(1, step_count + 1):
            loss = run_step()
            if step % stimuli.get_steps_per_epoch() == 0 or step == step_count:
                loss.item()  # waits for the device
        return time.perf_counter() - start_time
