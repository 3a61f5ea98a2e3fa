"""Prediction errors and the noise ceiling."""

from collections.abc import Sequence

import numpy as np

from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.results import FoldSpread, ModelScores, Scores

SPLIT_HALF_REPEATS = 100
MIN_SPLIT_HALF_VIDEO_COUNT = 4


def compute_scores(observed: np.ndarray, predicted: np.ndarray) -> Scores:
    """Returns scikit-learn's five regression scores, without the time of importing it.

    R² and the explained variance are NaN if `observed` is constant.
    """
    errors = observed - predicted
    variance = observed.var() or np.nan
    mse = float(np.square(errors).mean())
    return Scores(
        mse=mse,
        mae=float(np.abs(errors).mean()),
        r2=float(1 - mse / variance),
        max_error=float(np.abs(errors).max()),
        explained_variance=float(1 - errors.var() / variance),
    )


def compute_model_scores(design: Design, predicted: np.ndarray) -> ModelScores:
    """Scores the (trial,) `predicted` and its video means. A trial that was never held out is NaN."""
    observed_means = design.compute_video_means(design.responses)
    predicted_means = design.compute_video_means(predicted)
    is_scored_trial = ~np.isnan(predicted)
    is_scored_video = ~np.isnan(predicted_means)
    return ModelScores(
        compute_scores(design.responses[is_scored_trial], predicted[is_scored_trial]),
        compute_scores(observed_means[is_scored_video], predicted_means[is_scored_video]),
    )


def summarize_fold_scores(
    observed: np.ndarray, predicted: np.ndarray, folds: Sequence[np.ndarray]
) -> dict[str, FoldSpread]:
    """Returns each metric's spread over `folds`, which index the (trial,) `observed` and `predicted`."""
    fold_scores = [compute_scores(observed[fold], predicted[fold]).to_dict() for fold in folds]
    spreads = {}
    for metric in fold_scores[0]:
        values = np.ma.masked_invalid([scores[metric] for scores in fold_scores])
        spreads[metric] = FoldSpread(values.mean().tolist(), values.std().tolist())
    return spreads


def compute_noise_ceiling(design: Design, gains: np.ndarray, seed: int) -> float | None:
    """Returns the upper bound on the R² of video means, or None if too few videos have two trials.

    It is the Spearman–Brown reliability of random halves of each video's trials, after dividing each
    response by its participant's entry in `gains`.
    """
    is_usable = design.trials_per_video >= 2
    if is_usable.sum() < MIN_SPLIT_HALF_VIDEO_COUNT:
        return None
    adjusted = design.responses / gains[design.participant_indices]
    trial_count = len(adjusted)
    cell_count = 2 * len(design.videos)
    rng = np.random.default_rng(seed)
    correlations = []
    for _ in range(SPLIT_HALF_REPEATS):
        half_indices = np.empty(trial_count, int)
        half_indices[np.argsort(design.video_indices + rng.random(trial_count))] = np.arange(trial_count) % 2
        cell_indices = 2 * design.video_indices + half_indices
        counts = np.maximum(np.bincount(cell_indices, minlength=cell_count), 1)
        means: np.ndarray = np.reshape(np.bincount(cell_indices, adjusted, cell_count) / counts, (-1, 2))
        if means[is_usable].std(0).min() > 0:
            correlations.append(np.corrcoef(means[is_usable].T)[0, 1])
    correlation = max(0.0, float(np.mean(correlations or [0])))
    return 2 * correlation / (1 + correlation)
