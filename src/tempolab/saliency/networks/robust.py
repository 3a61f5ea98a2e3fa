"""Unrolled mean-field inference, which generalizes to unseen shapes."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tempolab.errors import check_integer, check_number, require
from tempolab.saliency.networks.limits import MAX_ACTIVATION_COUNT

MAX_PIXEL_COUNT = 64 * 64
MAX_BACKGROUND_PIXEL_COUNT = 50_000_000  # of the frames that estimate the covariance
ACTIVATIONS_PER_ROUND = 16  # per pixel, saved for the backward pass
# Trained on thin bars alone, unconstrained couplings learn to suppress thicker shapes.
MIN_SIDE_COUPLING = 0.3
CORNER_COUPLING = 0.2
# Relative to the mean variance. Components of lower variance measure the object's residual.
RESIDUAL_VARIANCE_FLOOR = 0.01


class Robust(nn.Module):
    """Infers the mask whose correction makes each frame most likely under a Gaussian background model.

    It estimates the background's covariance, and learns an object's effect on a pixel at each step. Each
    round corrects the frames by the current mask probabilities, whitens the residual, and accumulates each
    pixel's log odds over the steps. The only shape prior is an isotropic coupling of neighboring pixels.
    Maps (batch, step, height, width) to the same shape.

    Arguments:
        frame_size: (height, width).
        rounds: The number of inference iterations.
        knots: The number of knots of each coefficient's piecewise linear schedule over the steps.
        cutoff: The threshold that binarizes the output in evaluation mode.
    """

    mean: Tensor
    spread: Tensor  # the background's standard deviation
    basis: Tensor
    variances: Tensor

    def __init__(
        self, frame_size: Sequence[int], rounds: int = 12, knots: int = 10, cutoff: float | None = None
    ) -> None:
        super().__init__()
        pixel_count = frame_size[0] * frame_size[1]
        require(
            pixel_count <= MAX_PIXEL_COUNT,
            f"model=robust takes frames of at most {MAX_PIXEL_COUNT:,} pixels. Lower data.frame_size.",
        )
        check_integer("model.rounds", rounds)
        check_integer("model.knots", knots, 2)
        check_number("model.cutoff", cutoff or 0, 0, 1)
        self.cutoff = cutoff
        self.activations_per_pixel = ACTIVATIONS_PER_ROUND * rounds
        self.microbatch_pixel_count = MAX_ACTIVATION_COUNT // self.activations_per_pixel
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("basis", torch.eye(pixel_count))
        self.register_buffer("variances", torch.ones(pixel_count))
        self.effect = Schedule(knots, slope=0, offset=0)
        self.rounds = nn.ModuleList(
            Schedule(
                knots,
                log_variance_floor=-1,
                log_residual_gain=-1,
                log_gain=0,
                self_correction=1,
                momentum=0,
                bias=-1,
                side_coupling=0.5,
                self_coupling=0,
            )
            for _ in range(rounds)
        )

    @torch.no_grad()
    def initialize_from_data(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Estimate the mean and covariance of the frames with an empty mask in (frames, masks) `batches`."""
        chunks = []
        for frames, targets in batches:
            chunks.append(frames[targets.sum((2, 3)) == 0].flatten(1))
            if sum(chunk.numel() for chunk in chunks) >= MAX_BACKGROUND_PIXEL_COUNT:
                break
        backgrounds = torch.cat(chunks).double()
        require(
            len(backgrounds) > 1 and backgrounds.var(0).any(),
            "model=robust needs training frames with an empty mask and a varying background.",
        )
        variances, basis = torch.linalg.eigh(backgrounds.T.cov())
        self.mean.copy_(backgrounds.mean())
        self.spread.copy_(variances.mean().sqrt())
        self.variances.copy_(variances.clamp(min=0) / variances.mean())
        self.basis.copy_(basis)

    def forward(self, frames: Tensor) -> Tensor:
        # Whitening amplifies rounding errors, so this network stays in float32.
        with torch.autocast(frames.device.type, enabled=False):
            values = (frames.transpose(0, 1) - self.mean) / self.spread
            effect = self.effect(len(values))
            # Added to an object's pixel, it restores the background.
            correction = torch.addcmul(4 * effect["offset"], effect["slope"], values)
            logit = torch.zeros_like(values)
            mask_probability = torch.zeros_like(values)
            for schedule in self.rounds:
                coefficients = schedule(len(values))
                log_odds = self._compute_log_odds(values, correction, mask_probability, coefficients)
                logit = log_odds.cumsum(0) + coefficients["momentum"] * logit
                logit = logit + _compute_prior(mask_probability, coefficients)
                mask_probability = logit.sigmoid()
        masks = mask_probability.transpose(0, 1)
        if self.training or self.cutoff is None:
            return masks
        return (masks > self.cutoff).to(masks.dtype)

    def _compute_log_odds(
        self, values: Tensor, correction: Tensor, mask_probability: Tensor, coefficients: dict[str, Tensor]
    ) -> Tensor:
        """The Gaussian log odds that each pixel is in the object, given the other pixels' probabilities."""
        expected_correction = mask_probability * correction
        components = (values + expected_correction).flatten(2).unsqueeze(2) @ self.basis
        residual_weights = 1 / (self.variances + RESIDUAL_VARIANCE_FLOOR)
        residual_variance = components.square() @ (residual_weights / residual_weights.sum())[:, None]
        variances = self.variances + (3 * coefficients["log_variance_floor"]).exp()
        precisions = 1 / (variances + (2 * coefficients["log_residual_gain"]).exp() * residual_variance)
        energy_gradient = ((components * precisions) @ self.basis.T).view_as(values)
        mean_precision = precisions.mean(-1, keepdim=True)
        scale = coefficients["log_gain"].exp() / 2 * correction
        self_term = coefficients["self_correction"] * expected_correction - correction / 2
        log_odds: Tensor = scale * (mean_precision * self_term - energy_gradient)
        return log_odds


class Schedule(nn.Module):
    """Learned coefficients that are piecewise linear in the step, between `knots` evenly spaced knots."""

    def __init__(self, knots: int, **initial_values: float) -> None:
        super().__init__()
        self.names = list(initial_values)
        rows = [[float(value)] * knots for value in initial_values.values()]
        self.values = nn.Parameter(torch.tensor(rows))

    def forward(self, step_count: int) -> dict[str, Tensor]:
        """Each coefficient as (step_count, 1, 1, 1)."""
        values = functional.interpolate(self.values[None], step_count, mode="linear", align_corners=True)
        return dict(zip(self.names, values.view(-1, step_count, 1, 1, 1), strict=True))


def _compute_prior(mask_probability: Tensor, coefficients: dict[str, Tensor]) -> Tensor:
    """Each pixel's prior log odds, from its 3×3 neighborhood."""
    padded = functional.pad(mask_probability, (1, 1, 1, 1), mode="replicate")
    horizontal_sums = padded[..., :-2] + padded[..., 2:]
    side_sums = horizontal_sums[..., 1:-1, :] + padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]
    corner_sums = horizontal_sums[..., :-2, :] + horizontal_sums[..., 2:, :]
    side_coupling = MIN_SIDE_COUPLING + 2 * coefficients["side_coupling"].abs()
    neighbor_term = side_coupling * side_sums + CORNER_COUPLING * corner_sums
    return neighbor_term + 2 * (coefficients["bias"] + coefficients["self_coupling"] * mask_probability)
