"""The untrained baseline and upper bound. Each maps (batch, step, height, width) frames to masks."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from tempolab.errors import require
from tempolab.saliency.data.stimuli import Stimuli

EPSILON = 1e-6  # replaces zero noise and zero gain, where the density is singular
MAX_PIXEL_COUNT = 64 * 64
MAX_BLOCK_VALUE_COUNT = 20_000_000  # of all placements' precision blocks
MAX_CHUNK_VALUE_COUNT = 1_000_000
MIN_LOG_PROBABILITY = -60.0  # Smaller probabilities are zero to rounding, and subnormal ones are slow.
UNSUPPORTED_STIMULI_MESSAGE = (
    "The observer does not apply here: it needs generated rectangles (data=box or line), in frames of at "
    f"most {MAX_PIXEL_COUNT:,} pixels, with placements × area² ≤ {MAX_BLOCK_VALUE_COUNT:,}."
)


class PixelMean(nn.Module):
    """The least-squares estimate of each pixel: Σ d (1 − 2x) / Σ d² over the fades d up to each step."""

    def forward(self, frames: Tensor) -> Tensor:
        fade = torch.linspace(0, 1, frames.shape[1], device=frames.device).view(-1, 1, 1)
        numerator = (fade * (1 - 2 * frames)).cumsum(1)
        return (numerator / fade.square().cumsum(0).clamp(min=EPSILON)).clamp(0, 1)


class Observer(nn.Module):
    """The posterior mean over placements, under a Gaussian model of the generator.

    Arguments:
        stimuli: The generator. Without one, the module predicts only after `bind_stimuli`.
    """

    reference_name = "observer"

    def __init__(self, stimuli: Stimuli | None = None) -> None:
        super().__init__()
        self.stimuli = stimuli
        if stimuli is None:
            return
        require(self.supports_stimuli(stimuli), UNSUPPORTED_STIMULI_MESSAGE)
        self.noise_variance = max(stimuli.sensor_noise, EPSILON) ** 2
        masks = stimuli.placements.get_masks(np.arange(len(stimuli.placements)))
        self.masks = torch.from_numpy(masks).flatten(1)
        self.pixel_indices = self.masks.nonzero()[:, 1].view(len(self.masks), -1)
        smoothing = torch.from_numpy(np.kron(*stimuli.smoothing))
        variances, basis = torch.linalg.eigh(smoothing @ smoothing.T / 12)
        self.precision = basis / (variances.clamp(min=0) + self.noise_variance) @ basis.T
        blocks = self.precision[self.pixel_indices[:, :, None], self.pixel_indices[:, None, :]]
        self.block_eigenvalues, eigenvectors = torch.linalg.eigh(blocks)
        scales = self.block_eigenvalues.sqrt()[..., None]
        self.gradient_transform = (eigenvectors.mT / scales).contiguous()
        self.correction_transform = (eigenvectors.mT * scales).contiguous()

    @staticmethod
    def supports_stimuli(stimuli: Stimuli) -> bool:
        """Whether `stimuli` are rectangles within the size limits."""
        block_value_count = len(stimuli.placements) * math.prod(stimuli.split.size) ** 2
        return (
            stimuli.split.shape == "rectangle"
            and math.prod(stimuli.frame_size) <= MAX_PIXEL_COUNT
            and block_value_count <= MAX_BLOCK_VALUE_COUNT
        )

    def bind_stimuli(self, stimuli: Stimuli | None) -> "Observer":
        """A new observer of `stimuli`. Raises a UserError if they are absent or unsupported."""
        require(stimuli, UNSUPPORTED_STIMULI_MESSAGE)
        return Observer(stimuli)

    def forward(self, frames: Tensor) -> Tensor:
        require(self.stimuli, UNSUPPORTED_STIMULI_MESSAGE)
        chunk_size = max(1, MAX_CHUNK_VALUE_COUNT // self.pixel_indices.numel())
        chunks = torch.split(frames.cpu().flatten(2), chunk_size)
        masks = torch.cat([self._compute_posterior_mean(chunk) for chunk in chunks])
        return masks.view(frames.shape).to(frames.device)

    def _compute_posterior_mean(self, frames: Tensor) -> Tensor:
        assert self.stimuli
        masks = torch.zeros(frames.shape)
        images = frames.permute(1, 2, 0).to(torch.float64, memory_format=torch.contiguous_format)
        deviance = images.new_zeros(len(self.masks), len(frames))
        for step, fade in list(enumerate(self.stimuli.fade.tolist()))[1:]:
            image = images[step]
            gain = max(1 - fade, EPSILON)
            if self.stimuli.split.new_background:
                deviance += self._compute_deviance(image, gain)
            else:  # The first frame is the background.
                error_change = (image - gain * images[0]).square() - (image - images[0]).square()
                deviance += self._gather_pixels(error_change).sum(1) / (2 * self.noise_variance)
            log_odds = (deviance.amin(0) - deviance).float().div_(2).clamp_(min=MIN_LOG_PROBABILITY)
            masks[:, step] = torch.softmax(log_odds, 0).T @ self.masks
        return masks

    def _compute_deviance(self, image: Tensor, gain: float) -> Tensor:
        """−2 log likelihood as (placement, sequence), up to a constant, for `image` of (pixel, sequence).

        Dividing the object's pixels by `gain` restores the background, and amplifies only their sensor
        noise, by an excess variance v. By Woodbury's identity, each placement then needs only its own block
        of the precision. With that block's eigenvalues λ, and the gradient g and the correction c in its
        eigenbasis, the deviance is Σ (g / √λ + √λ c)² / (1 + v λ) − g² / λ + log(1 + v λ).
        """
        variance_ratios = 1 + self.noise_variance * (1 / gain**2 - 1) * self.block_eigenvalues[:, None]
        gradient = self.gradient_transform @ self._gather_pixels(self.precision @ (image - 0.5))
        deviance: Tensor = variance_ratios.log().sum(2) - gradient.square().sum(1)
        corrected = gradient.baddbmm_(
            self.correction_transform, self._gather_pixels(image), alpha=1 / gain - 1
        )
        return deviance.add_((variance_ratios.reciprocal() @ corrected.square_())[:, 0])

    def _gather_pixels(self, image: Tensor) -> Tensor:
        """Maps (pixel, sequence) to (placement, object pixel, sequence)."""
        return image.index_select(0, self.pixel_indices.flatten()).view(*self.pixel_indices.shape, -1)
