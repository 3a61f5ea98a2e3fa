"""The loss and scores of change masks, and the pixel difference baseline."""

import torch
from torch import Tensor
from torch.nn import functional

from tempolab.change.network import logits_to_mask
from tempolab.change.result import MaskScores

DIFFERENCE_BIN_COUNT = 3 * 255 + 1  # the possible L1 distances between two 8-bit RGB pixels


def compute_cross_entropy(logits: Tensor, masks: Tensor) -> Tensor:
    """Returns the mean loss of (pair, 2, height, width) logits for (pair, height, width) boolean masks."""
    # With two classes, the loss depends only on the difference between their logits.
    return functional.binary_cross_entropy_with_logits(logits[:, 1] - logits[:, 0], masks.float())


class MaskMetric:
    """Accumulates the loss and the pixel counts of batches on `device`."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        # True positives, predicted positives, target positives and pairs. Checkpoints store these names.
        self.counts = torch.zeros(4, dtype=torch.int64, device=device)
        self.loss = torch.zeros((), device=device)

    def update(self, logits: Tensor, masks: Tensor, loss: Tensor) -> None:
        """Adds one batch: the arguments and the result of `compute_cross_entropy`."""
        predictions = logits_to_mask(logits)
        positives = (predictions & masks, predictions, masks)
        self.counts[:3] += torch.stack([pixels.count_nonzero() for pixels in positives])
        self.counts[3] += len(masks)
        self.loss += loss.detach() * len(masks)

    def compute(self) -> dict[str, Tensor]:
        """Returns the fields of `MaskScores` as scalar tensors."""
        true_positives, predicted_positives, target_positives, pair_count = self.counts
        return {
            "loss": self.loss / pair_count,
            "f1": 2 * true_positives / (predicted_positives + target_positives).clamp(min=1),
            "iou": true_positives / (predicted_positives + target_positives - true_positives).clamp(min=1),
            "precision": true_positives / predicted_positives.clamp(min=1),
            "recall": true_positives / target_positives.clamp(min=1),
        }

    def to_scores(self) -> MaskScores:
        """Returns the scores of all batches so far."""
        return MaskScores(**{name: value.item() for name, value in self.compute().items()})


class PixelDifferenceBaseline:
    """Thresholds the L1 distance between pixels, at the threshold with the best F1 on the scored pairs."""

    def __init__(self) -> None:
        self.histogram = torch.zeros(2, DIFFERENCE_BIN_COUNT, dtype=torch.int64)  # unchanged, changed

    def update(self, earlier: Tensor, later: Tensor, masks: Tensor) -> None:
        """Adds (pair, 3, height, width) uint8 images and their (pair, height, width) boolean masks."""
        distances = (earlier.int() - later.int()).abs().sum(1)
        bins = distances.add_(masks, alpha=DIFFERENCE_BIN_COUNT)
        self.histogram += bins.flatten().bincount(minlength=self.histogram.numel()).view(2, -1).cpu()

    def to_scores(self) -> MaskScores:
        """Returns the scores at the best threshold. Selecting it on the test pairs favors the baseline."""
        false_positives, true_positives = self.histogram.flip(1).cumsum(1).flip(1)
        predicted_positives = true_positives + false_positives
        target_positives = true_positives[0]
        f1 = 2 * true_positives / (predicted_positives + target_positives).clamp(min=1)
        threshold = int(f1.argmax())
        return MaskScores(
            f1=f1[threshold].item(),
            iou=(f1[threshold] / (2 - f1[threshold])).item(),
            precision=(true_positives[threshold] / predicted_positives[threshold].clamp(min=1)).item(),
            recall=(true_positives[threshold] / target_positives.clamp(min=1)).item(),
        )
