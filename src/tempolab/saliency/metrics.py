"""The weighted loss of Vang (2024), and the scores at each step."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tempolab.saliency.result import SplitScores

THRESHOLD = 0.5


def compute_object_weight(targets: Tensor) -> Tensor:
    """Returns 1 / f as a scalar, where f is the fraction of the pixels of `targets` that are 1."""
    return targets.numel() / targets.sum().clamp(min=1)


def compute_weighted_loss(predictions: Tensor, targets: Tensor, weight: Tensor | None = None) -> Tensor:
    """Returns the mean squared error, with the object pixels weighted.

    Arguments:
        predictions: (sequence, step, height, width).
        targets: Masks of 0 and 1, in the same shape.
        weight: By default `compute_object_weight(targets)`. A microbatch takes that of its whole batch.
    """
    if weight is None:
        weight = compute_object_weight(targets)
    loss: Tensor = WeightedSquaredError.apply(predictions, targets, weight)
    return loss


class WeightedSquaredError(torch.autograd.Function):
    """Reuses the weighted error as the gradient, which halves the passes over the batch."""

    @staticmethod
    def forward(ctx: Any, predictions: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
        errors = predictions - targets
        weighted_errors = (targets * (weight - 1)).add_(1).mul_(errors)
        ctx.save_for_backward(weighted_errors)
        return errors.mul_(weighted_errors).mean()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weighted_errors,) = ctx.saved_tensors
        return weighted_errors * (gradient * (2 / weighted_errors.numel())), None, None


def compute_loss_and_counts(
    predictions: Tensor, targets: Tensor, weight: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Takes the arguments of `compute_weighted_loss`.

    Returns:
        The loss, and the (3, step) counts of true positives, predicted positives and target positives.
    """
    predictions = predictions.float()
    predicted_masks = torch.gt(predictions.detach(), THRESHOLD, out=torch.empty_like(targets))
    positives = (predicted_masks * targets, predicted_masks, targets)
    counts = [masks.sum((2, 3)).sum(0, dtype=torch.int64) for masks in positives]
    return compute_weighted_loss(predictions, targets, weight), torch.stack(counts)


class StepwiseScores:
    """Accumulates the loss and the pixel counts of sequences with `step_count` steps, on `device`."""

    def __init__(self, step_count: int, device: torch.device | str = "cpu") -> None:
        # Checkpoints store these two names.
        self.counts = torch.zeros(3, step_count, dtype=torch.int64, device=device)
        self.losses = torch.zeros(2, device=device)  # the sum over sequences, and the sequence count

    def update(self, loss: Tensor, counts: Tensor, sequence_count: int) -> None:
        """Adds the result of `compute_loss_and_counts` for `sequence_count` sequences."""
        self.counts += counts
        self.losses[0].add_(loss.detach(), alpha=sequence_count)
        self.losses[1].add_(sequence_count)

    def compute(self) -> dict[str, Tensor]:
        """Returns the pooled scores as scalars, and the others as (step,) tensors from step 0."""
        true_positives, predicted_positives, target_positives = self.counts
        return {
            "loss": self.losses[0] / self.losses[1],
            "precision": true_positives.sum() / predicted_positives.sum().clamp(min=1),
            "recall": true_positives.sum() / target_positives.sum().clamp(min=1),
            "iou": true_positives / (predicted_positives + target_positives - true_positives).clamp(min=1),
            "precision_by_step": true_positives / predicted_positives.clamp(min=1),
            "recall_by_step": true_positives / target_positives.clamp(min=1),
        }

    def to_scores(self) -> SplitScores:
        """Returns the scores of all batches so far."""
        values = self.compute()
        iou = tuple(values["iou"][1:].tolist())
        return SplitScores(
            loss=values["loss"].item(),
            precision=values["precision"].item(),
            recall=values["recall"].item(),
            iou=iou,
            precision_by_step=tuple(values["precision_by_step"][1:].tolist()),
            recall_by_step=tuple(values["recall_by_step"][1:].tolist()),
            mean_iou=sum(iou) / len(iou),
        )


def to_metrics_row(scores_by_split: Mapping[str, SplitScores]) -> dict[str, float]:
    """Returns the scores as columns of metrics.csv."""
    row: dict[str, float] = {}
    for split, scores in scores_by_split.items():
        row[f"{split}/loss"] = scores.loss
        row[f"{split}/precision"] = scores.precision
        row[f"{split}/recall"] = scores.recall
        row |= {f"{split}/iou_{step}": iou for step, iou in enumerate(scores.iou, 1)}
    return row
