"""Forward and backward through one 7×7 attention at DR-TANet's first scale: seconds, and peak megabytes."""

import resource

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import measure_call_time
from benchmarks.sizes import select_size
from tempolab.change.attention import compute_window_attention


def compute_unfold_attention(
    queries: Tensor, keys: Tensor, values: Tensor, positions: Tensor, heads: int
) -> Tensor:
    batch, height, width, channels = queries.shape
    window = positions.shape[0]
    depth = channels // heads

    def unfold_windows(maps: Tensor) -> Tensor:
        unfolded = functional.unfold(maps.permute(0, 3, 1, 2), window, padding=window // 2)
        return unfolded.view(batch, heads, depth, window**2, -1)

    head_queries = queries.permute(0, 3, 1, 2).reshape(batch, heads, depth, 1, -1)
    codes = positions.permute(2, 0, 1).reshape(heads, depth, -1, 1)
    weights = ((head_queries * (unfold_windows(keys) + codes)).sum(2, keepdim=True) / depth**0.5).softmax(3)
    return (weights * unfold_windows(values)).sum(3).view(batch, channels, height, width).permute(0, 2, 3, 1)


def measure_attention(implementation: str) -> tuple[float, float]:
    """Returns the seconds per pass and the peak megabytes of "unfold" or of tempolab's "tiled" attention."""
    attention = {"unfold": compute_unfold_attention, "tiled": compute_window_attention}[implementation]
    side = select_size(64, 8)
    shapes = [(4, side, side, 64)] * 3 + [(7, 7, 64)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    initial_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = measure_call_time(lambda: attention(*inputs, 4).sum().backward())
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kb) / 1024
