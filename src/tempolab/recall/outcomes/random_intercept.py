"""Estimates log response = terms · coefficients + a random intercept per participant."""

import numpy as np

from tempolab.recall.outcomes.design import Design
from tempolab.recall.regressors import LogLinearModel


class RandomInterceptEstimator:
    """Fits the trials of the training videos, and reads no other response.

    A participant's gain is the exponential of their intercept. It is shrunk towards 1 as far as their trial
    count requires, and equals 1 when no participant has two trials.

    Arguments:
        design: The study.
        training_mask: (video,) mask of the training videos.
    """

    def __init__(self, design: Design, training_mask: np.ndarray) -> None:
        self.design, self.rows = design.select_training_trials(training_mask)
        self.training_mask = training_mask
        self.participant_indices = self.design.participant_indices[self.rows]
        self.responses = self.design.responses[self.rows]
        self.log_responses = np.log(self.responses)
        self.trial_counts = np.bincount(self.participant_indices, minlength=len(design.participants))
        # With zero weights, `fit` is ordinary least squares. Its residuals give the variance components.
        self.shrinkage_weights = np.zeros(len(self.trial_counts))
        terms = self.design.trial_terms
        residuals = self.log_responses - np.log(self.fit(terms).predict(terms[self.rows]))
        self.shrinkage_weights = self._estimate_shrinkage_weights(residuals - residuals.mean())

    def fit(self, terms: np.ndarray, offset: np.ndarray | None = None) -> LogLinearModel:
        """Solves generalized least squares, then matches the mean prediction to the training mean.

        Arguments:
            terms: (trial, term) for every trial of `self.design`.
            offset: (trial,) a term whose coefficient is fixed at 1.
        """
        training_terms = np.take(terms, self.rows, 0)
        training_offset = 0.0 if offset is None else offset[self.rows]
        center = training_terms.mean(0)
        is_varying = np.ptp(training_terms, axis=0) > 1e-9 * np.abs(center)
        scale = np.where(is_varying, training_terms.std(0), np.inf)
        standardized = (training_terms - center) / scale
        columns = np.vstack([np.ones(len(self.rows)), standardized.T, self.log_responses - training_offset])
        sums = np.array([self._sum_by_participant(column) for column in columns])
        products = columns @ columns.T - (sums * self.shrinkage_weights) @ sums.T
        solution = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-10)[0]
        gains = np.exp(self.shrinkage_weights * (sums[-1] - solution @ sums[:-1]))
        gains = np.where(self.trial_counts > 0, gains / np.average(gains, weights=self.trial_counts), 1.0)
        intercept = solution[0] - solution[1:] @ (center / scale)
        coefficients = solution[1:] / scale
        predicted = LogLinearModel(intercept, coefficients, gains).predict(training_terms, training_offset)
        intercept += np.log(self.responses.sum() / (predicted @ gains[self.participant_indices]))
        return LogLinearModel(intercept, coefficients, gains)

    def compute_video_effects(self, model: LogLinearModel, terms: np.ndarray) -> np.ndarray:
        """Returns each training video's mean log residual under `model`. `terms` is (trial, term)."""
        predicted = model.predict(terms[self.rows]) * model.gains[self.participant_indices]
        video_indices = self.design.video_indices[self.rows]
        video_count = len(self.training_mask)
        sums = np.bincount(video_indices, self.log_responses - np.log(predicted), video_count)
        trial_counts = np.maximum(np.bincount(video_indices, minlength=video_count), 1)
        return np.asarray((sums / trial_counts)[self.training_mask])

    def _sum_by_participant(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.participant_indices, values, len(self.trial_counts))

    def _estimate_shrinkage_weights(self, residuals: np.ndarray) -> np.ndarray:
        """Returns 1 / (n + σ² within / σ² between) per participant, from a one-way analysis of variance."""
        has_trials = self.trial_counts > 0
        counts = self.trial_counts[has_trials]
        trial_count = len(residuals)
        between_df = len(counts) - 1
        within_df = trial_count - len(counts)
        if between_df < 1 or within_df < 2:
            return np.zeros(len(self.trial_counts))
        between_squares = (self._sum_by_participant(residuals)[has_trials] ** 2 / counts).sum()
        within_squares = residuals @ residuals - between_squares
        within_variance = max(within_squares / within_df, 1e-6 * residuals.var(), 1e-12)
        effective_count = trial_count - counts @ counts / trial_count
        between_variance = (between_squares - within_variance * between_df) / effective_count
        if between_variance <= 0:
            return np.zeros(len(self.trial_counts))
        return np.asarray(1 / (self.trial_counts + within_variance / between_variance))
