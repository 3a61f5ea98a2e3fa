"""Generated batches, the loss and the metrics of the saliency task, entirely on one device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tempolab.saliency.data.base import IN_SAMPLE, SPLITS
from tempolab.saliency.data.fading_objects import FadingObjects
from tempolab.saliency.data.stimuli import MAX_KRONECKER_PIXEL_COUNT, Batch, Stimuli
from tempolab.saliency.metrics import (
    StepwiseScores,
    compute_loss_and_counts,
    compute_object_weight,
    to_metrics_row,
)
from tempolab.saliency.networks.network import get_microbatch_size
from tempolab.saliency.scoring import update_scores
from tempolab.training.objectives import Autocast

MAX_MASK_TABLE_PIXEL_COUNT = 100_000_000


class DeviceStimuli:
    """Samples the distribution of `stimuli` with the default generator of `device`."""

    def __init__(self, stimuli: Stimuli, device: torch.device) -> None:
        self.stimuli = stimuli
        masks = stimuli.placements.get_masks(np.arange(len(stimuli.placements)))
        self.masks = torch.as_tensor(masks, device=device)
        fade = stimuli.fade.to(device).view(-1, 1, 1, 1)
        self.negative_fade = -fade
        self.visibility = fade.sign()
        is_small = math.prod(stimuli.frame_size) <= MAX_KRONECKER_PIXEL_COUNT
        factors = [np.kron(*stimuli.smoothing)] if is_small else stimuli.smoothing
        self.factors = [torch.tensor(factor, dtype=torch.float32, device=device) for factor in factors]

    def draw_batch(self, size: int) -> Batch:
        """Returns frames and targets, each (`size`, step, height, width)."""
        stimuli = self.stimuli
        device = self.masks.device
        masks = self.masks.index_select(0, torch.randint(len(self.masks), (size,), device=device))
        background_count = stimuli.steps if stimuli.split.new_background else 1
        noise = torch.rand(background_count, size, *stimuli.frame_size, device=device)
        if len(self.factors) == 1:
            background = (noise.flatten(2) @ self.factors[0].T).view_as(noise)
        else:
            background = self.factors[0] @ noise @ self.factors[1].T
        frames = torch.addcmul(background, self.negative_fade * masks, background)
        if stimuli.sensor_noise:
            frames.add_(torch.randn_like(frames), alpha=stimuli.sensor_noise)
        return frames.transpose(0, 1), (self.visibility * masks).transpose(0, 1)


class SaliencyObjective:
    """The weighted loss on in-sample batches of `data` that are drawn on `device`. See `DeviceObjective`."""

    def __init__(self, data: FadingObjects, device: torch.device) -> None:
        self.data_seed = data.seed
        self.batch_size = data.training_batch_size
        self.stimuli = DeviceStimuli(data.stimuli[IN_SAMPLE], device)
        self.training_scores = StepwiseScores(data.steps, device)
        self.validation_scores = StepwiseScores(data.steps, device)
        self.metric_sums = [
            sums
            for scores in (self.training_scores, self.validation_scores)
            for sums in (scores.counts, scores.losses)
        ]

    @staticmethod
    def supports_data(data: FadingObjects) -> bool:
        """Returns whether the table of all masks is small enough to keep on the device."""
        mask_count = len(data.stimuli[IN_SAMPLE].placements)
        return mask_count * math.prod(data.frame_size) <= MAX_MASK_TABLE_PIXEL_COUNT

    def accumulate_gradients(self, network: nn.Module, autocast: Autocast) -> None:
        frames, targets = self.stimuli.draw_batch(self.batch_size)
        weight = compute_object_weight(targets)
        with autocast():
            size = get_microbatch_size(network, frames)
        for inputs, masks in zip(torch.split(frames, size), torch.split(targets, size), strict=True):
            with autocast():
                loss, counts = compute_loss_and_counts(network(inputs), masks, weight)
            self.training_scores.update(loss, counts, len(inputs))
            torch.autograd.backward(loss, torch.full_like(loss, len(inputs) / len(frames)))

    def validate_batch(self, network: nn.Module, batch: Sequence[Tensor]) -> None:
        frames, targets = batch
        update_scores(self.validation_scores, network, (frames, targets))

    def create_metrics_row(self, sums: Sequence[Tensor]) -> dict[str, float]:
        scores_by_split = {}
        for split, counts, losses in zip(SPLITS, sums[::2], sums[1::2], strict=True):
            if losses[1]:  # the sequence count
                scores = StepwiseScores(counts.shape[1])
                scores.counts = counts
                scores.losses = losses
                scores_by_split[split] = scores.to_scores()
        return to_metrics_row(scores_by_split)

    def name_training_sums(self, sums: Sequence[Tensor]) -> dict[str, Tensor]:
        return {"counts": sums[0], "losses": sums[1]}
