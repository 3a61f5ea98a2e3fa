"""Predictions and scores of a finished network."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from tempolab.errors import require
from tempolab.saliency.data.stimuli import Batch
from tempolab.saliency.metrics import (
    StepwiseScores,
    compute_loss_and_counts,
    compute_object_weight,
)
from tempolab.saliency.networks.network import get_microbatch_size
from tempolab.saliency.result import SplitScores

MAX_SCORED_PIXEL_COUNT = 5_000_000  # per chunk; the loss allocates several tensors of this size


@torch.no_grad()
def predict(network: nn.Module, frames: Tensor) -> Tensor:
    """Float32 masks in the shape of `frames`: (sequence, step, height, width)."""
    microbatch_size = get_microbatch_size(network, frames)
    if microbatch_size >= len(frames):
        return _predict_microbatch(network, frames)
    predictions = frames.new_empty(frames.shape, dtype=torch.float32)
    for inputs, outputs in zip(
        torch.split(frames, microbatch_size), torch.split(predictions, microbatch_size), strict=True
    ):
        outputs.copy_(_predict_microbatch(network, inputs))
    return predictions


def _predict_microbatch(network: nn.Module, frames: Tensor) -> Tensor:
    predictions: Tensor = network(frames).float()
    require(
        predictions.shape == frames.shape,
        f"The model returned {tuple(predictions.shape)} for frames of {tuple(frames.shape)}. "
        "The two must agree.",
    )
    return predictions


def update_scores(
    metric: StepwiseScores, network: nn.Module, batch: Batch, on_progress: Callable[[int], None] | None = None
) -> None:
    """Add one batch to `metric`, in chunks. `on_progress` receives each chunk's sequence count."""
    weight = compute_object_weight(batch[1])
    chunk_size = max(1, MAX_SCORED_PIXEL_COUNT // batch[0][0].numel())
    for frames, targets in zip(
        torch.split(batch[0], chunk_size), torch.split(batch[1], chunk_size), strict=True
    ):
        metric.update(*compute_loss_and_counts(predict(network, frames), targets, weight), len(frames))
        if on_progress:
            on_progress(len(frames))


def score_network(
    network: nn.Module, batches: Iterable[Batch], on_progress: Callable[[int], None] | None = None
) -> SplitScores:
    """Loss, IoU, precision and recall over `batches`. `on_progress` is as in `update_scores`."""
    network.eval()
    metric = None
    for batch in batches:
        if metric is None:
            metric = StepwiseScores(batch[0].shape[1], batch[0].device)
        update_scores(metric, network, batch, on_progress)
        del batch  # Free it before the next one is generated.
    assert metric is not None
    return metric.to_scores()
