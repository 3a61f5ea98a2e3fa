"""95 % intervals for held-out R², from a jackknife over the independent units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.results import MODEL_NAMES

MIN_VIDEO_COUNT = 12
MIN_GROUP_COUNT = 5
MIN_VIDEOS_PER_PARTICIPANT = 4
COEFFICIENT_COUNT = 3  # intercept, duration and change
MIN_TOTAL_SUM_OF_SQUARES = 1e-9


@dataclass(frozen=True)
class R2Intervals:
    """`bounds[level][model]` is [low, high]. It is None when `no_interval_reason` is set."""

    unit: Literal["groups", "videos"]
    bounds: dict[str, dict[str, list[float]]] | None = None
    no_interval_reason: str | None = None


def compute_r2_intervals(design: Design, predictions: Mapping[str, np.ndarray]) -> R2Intervals:
    """Intervals for each model's R², per trial (`scores`) and of video means (`video_scores`).

    Arguments:
        design: The study. Whole groups are deleted in turn where it has any, and otherwise videos.
        predictions: Per-trial predictions by model name, NaN for trials never held out.

    Returns:
        The intervals, with `gain` for the R² that change adds to the largest baseline, or why there are none.
    """
    unit: Literal["groups", "videos"] = "groups" if design.group_count else "videos"
    is_held_out = ~np.isnan(design.compute_video_means(predictions["model"]))
    units = np.unique(design.unit_indices[is_held_out], return_inverse=True)[1]
    if reason := _find_no_interval_reason(design, units):
        return R2Intervals(unit, no_interval_reason=reason)

    def compute_video_means(values: np.ndarray) -> np.ndarray:
        return np.asarray(design.compute_video_means(values)[is_held_out])

    def compute_jackknife_sums(values: np.ndarray) -> np.ndarray:
        """The sum over all held-out videos, followed by the sum without each unit."""
        return np.asarray(values.sum() - np.append(0, np.bincount(units, values)))

    centered = design.responses - design.responses.mean()
    means = compute_video_means(centered)
    errors = {name: design.responses - predicted for name, predicted in predictions.items()}
    levels: dict[str, tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]] = {
        "scores": (design.trials_per_video[is_held_out], lambda values: compute_video_means(values**2)),
        "video_scores": (np.ones(len(units)), lambda values: compute_video_means(values) ** 2),
    }
    bounds = {}
    for level, (weights, compute_squares) in levels.items():
        total = compute_jackknife_sums(weights * compute_squares(centered))
        total -= compute_jackknife_sums(weights * means) ** 2 / compute_jackknife_sums(weights)
        if total.min() <= MIN_TOTAL_SUM_OF_SQUARES:
            return R2Intervals(unit, no_interval_reason="The mean response hardly differs between videos.")
        unexplained = {
            name: compute_jackknife_sums(weights * compute_squares(error)) / total
            for name, error in errors.items()
        }
        between_videos = weights @ compute_video_means(errors["model"]) ** 2 / total[0]
        bounds[level] = _compute_bounds(unexplained, between_videos, len(units))
    return R2Intervals(unit, bounds)


def _find_no_interval_reason(design: Design, units: np.ndarray) -> str | None:
    """`units` has the unit index of each held-out video."""
    for name, count, minimum in (
        ("videos", len(units), MIN_VIDEO_COUNT),
        ("groups", units.max() + 1, MIN_GROUP_COUNT),
    ):
        if count < minimum:
            return f"A 95 % interval needs at least {minimum} held-out {name}, and this study has {count}."
    pairs = np.unique(design.participant_indices * len(design.videos) + design.video_indices)
    video_counts = np.bincount(pairs // len(design.videos))[design.participant_indices]
    # With one video each, no held-out prediction uses a participant's gain.
    typical_count = int(np.quantile(video_counts, 0.5, method="lower"))
    if 1 < typical_count < MIN_VIDEOS_PER_PARTICIPANT:
        return (
            f"A typical participant responded to {typical_count} videos, so the held-out errors of different "
            f"videos are dependent. A 95 % interval needs {MIN_VIDEOS_PER_PARTICIPANT} per participant."
        )
    return None


def _compute_bounds(
    unexplained: dict[str, np.ndarray], video_error: float, video_count: int
) -> dict[str, list[float]]:
    """Each array of `unexplained` is 1 − R², followed by its value without each unit.

    `video_error` is the part of the full model's 1 − R² that lies between videos.
    """
    *_, baseline, model = (unexplained[name] for name in MODEL_NAMES if name in unexplained)
    unit_count = len(model) - 1
    t_quantile = stdtrit(unit_count - 1, 0.975)
    # Deleting a unit refits nothing. Each coefficient costs video_error / unit_count × χ²(1), of variance 2.
    refit_variance = 2 * (video_error / unit_count) ** 2
    bounds = {}
    for name, fractions in unexplained.items():
        logs = np.log(np.maximum(fractions, 1e-12))
        log_refit_variance = COEFFICIENT_COUNT * refit_variance / max(model[0], 1e-12) ** 2
        half_width = t_quantile * np.sqrt(_compute_jackknife_variance(logs) + log_refit_variance)
        bounds[name] = (1 - np.exp([logs[0] + half_width, logs[0] - half_width])).tolist()
    gains = baseline - model
    half_width = t_quantile * np.sqrt(_compute_jackknife_variance(gains) + refit_variance)
    # The gain is quadratic in the slope, so its upper bound has a second-order term.
    second_order_term = t_quantile**2 * video_error / video_count
    bounds["gain"] = [float(gains[0] - half_width), float(gains[0] + half_width + second_order_term)]
    return bounds


def _compute_jackknife_variance(values: np.ndarray) -> float:
    """`values` is the estimate, followed by the estimate without each unit."""
    return float((len(values) - 2) * np.square(values[1:] - values[0]).mean())
