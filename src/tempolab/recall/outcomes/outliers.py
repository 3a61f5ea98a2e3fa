"""The rule that excludes implausible responses, such as a timeout or a missing-value code."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tempolab.recall.outcomes.config import DEFAULT_OUTLIER_THRESHOLD
from tempolab.recall.outcomes.results import Outlier
from tempolab.recall.tables import Trials

SKIP_REASON = "outlying response"
MIN_TRIALS_PER_EFFECT = 3  # the median of fewer trials is not robust to one outlier
MIN_ROBUST_SD = 0.25  # in log units; the MAD of a small table can be near zero by chance
MAD_TO_SD = 1.4826
MEDIAN_POLISH_ITERATIONS = 3


@dataclass
class ScreenedTrials(Trials):
    """Trials without outliers. `unscreened` lets each training fold apply the rule to its own trials."""

    unscreened: Trials | None = field(default=None, repr=False)
    threshold: float = DEFAULT_OUTLIER_THRESHOLD


def exclude_outliers(
    trials: Trials, durations: Mapping[str, float], threshold: float
) -> tuple[Trials, tuple[Outlier, ...]]:
    """Removes the trials whose robust z-score exceeds `threshold`.

    Arguments:
        trials: The matched trials. They are not modified.
        durations: Seconds by video name. A duration column in `trials` takes precedence.
        threshold: In robust SDs of log response.

    Returns:
        The remaining trials, and the excluded ones.
    """
    rows = trials.rows
    trial_durations = rows["duration"] if "duration" in rows else rows["video"].map(durations)
    z_scores = compute_robust_z_scores(
        rows["response"].to_numpy(float),
        trial_durations.to_numpy(float),
        pd.factorize(rows["video"])[0],
        pd.factorize(rows["participant"])[0],
    )
    is_outlier = np.abs(z_scores) > threshold
    excluded = rows.loc[is_outlier, ["video", "participant"]].assign(
        response_s=rows["response"][is_outlier], robust_z=z_scores[is_outlier]
    )
    skipped = dict(trials.skipped)
    if len(excluded):
        skipped[SKIP_REASON] = len(excluded)
    changes = {
        "rows": rows[~is_outlier].reset_index(drop=True),
        "covariates": trials.covariates[~is_outlier].reset_index(drop=True),
        "skipped": skipped,
        "unscreened": trials,
        "threshold": threshold,
    }
    outliers = tuple(Outlier(*row) for row in excluded.itertuples(index=False))
    return ScreenedTrials(**(vars(trials) | changes)), outliers


def describe_outlier_rule(threshold: float) -> str:
    """Returns the sentences on outliers for the methods text."""
    return (
        f"A trial was excluded when its log response lay more than {threshold:g} robust SDs "
        f"({MAD_TO_SD} × the median absolute residual, and at least {MIN_ROBUST_SD}) from a median-based "
        "fit of duration, video and participant. Each training fold applied this rule to its own trials."
    )


def compute_robust_z_scores(
    responses: np.ndarray, durations: np.ndarray, video_indices: np.ndarray, participant_indices: np.ndarray
) -> np.ndarray:
    """Residuals of a median polish of log responses, in robust SDs. Each array has one value per trial.

    A trial of a participant with too few trials for an effect is scaled by the SD across participants.
    """
    detrended = _remove_duration_trend(np.log(responses), np.log(durations))
    marginal = detrended - _compute_median_effects(detrended, video_indices)
    residuals = marginal
    for _ in range(MEDIAN_POLISH_ITERATIONS):
        residuals = residuals - _compute_median_effects(residuals, participant_indices)
        residuals = residuals - _compute_median_effects(residuals, video_indices)
    has_effect = np.bincount(participant_indices)[participant_indices] >= MIN_TRIALS_PER_EFFECT
    residual_z_scores = residuals / _estimate_robust_sd(residuals[has_effect])
    marginal_z_scores = marginal / _estimate_robust_sd(marginal)
    return np.asarray(np.where(has_effect, residual_z_scores, marginal_z_scores))


def _remove_duration_trend(log_responses: np.ndarray, log_durations: np.ndarray) -> np.ndarray:
    """Subtracts a resistant line, through the medians of the shortest and the longest third."""
    low, high = np.quantile(log_durations, (1 / 3, 2 / 3))
    is_short = log_durations <= low
    is_long = log_durations >= high
    duration_difference = np.median(log_durations[is_long]) - np.median(log_durations[is_short])
    response_difference = np.median(log_responses[is_long]) - np.median(log_responses[is_short])
    # Bounded between constant and proportional, as nearly equal durations give an arbitrary slope.
    slope = np.clip(response_difference / duration_difference, 0, 1) if duration_difference > 0 else 0.0
    detrended = log_responses - slope * log_durations
    return np.asarray(detrended - np.median(detrended))


def _compute_median_effects(values: np.ndarray, level_indices: np.ndarray) -> np.ndarray:
    """The median of each trial's level, or 0 for a level with too few trials."""
    medians = pd.Series(values).groupby(level_indices).transform("median").to_numpy()
    return np.where(np.bincount(level_indices)[level_indices] >= MIN_TRIALS_PER_EFFECT, medians, 0.0)


def _estimate_robust_sd(residuals: np.ndarray) -> float:
    # The trial that is its level's median has a residual of exactly 0, which says nothing about the scale.
    deviations = np.abs(residuals[np.abs(residuals) > 1e-12])
    if not len(deviations):
        return MIN_ROBUST_SD
    return max(MAD_TO_SD * float(np.median(deviations)), MIN_ROBUST_SD)
