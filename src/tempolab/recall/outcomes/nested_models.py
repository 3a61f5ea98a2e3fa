"""The mean, then participant, duration, covariates and change, each scored on held-out videos."""

import numpy as np

from tempolab.recall.accumulators import VideoFeatures
from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.permutation import PermutationResult, run_permutation_test
from tempolab.recall.outcomes.random_intercept import RandomInterceptEstimator
from tempolab.recall.regressors import FittedRegressor, RegressionData, Regressor, ResponseModel
from tempolab.recall.regressors.layer_search import compute_basis


class NestedModelComparison:
    """Fits the nested models in each fold. An additional last fold trains on all videos.

    Arguments:
        design: The study.
        training_masks: (fold, video) mask of each fold's training videos.
    """

    def __init__(self, design: Design, training_masks: np.ndarray) -> None:
        self.design = design
        self.training_masks = np.vstack([training_masks, np.ones(len(design.videos), bool)])
        self.estimators = [RandomInterceptEstimator(design, mask) for mask in self.training_masks]
        self.baseline_models = [estimator.fit(estimator.design.trial_terms) for estimator in self.estimators]
        self.video_effects = [
            estimator.compute_video_effects(model, estimator.design.trial_terms)
            for estimator, model in zip(self.estimators, self.baseline_models, strict=True)
        ]
        self.held_out_trials = [np.flatnonzero(~mask[design.video_indices]) for mask in training_masks]

    def predict_baselines(self) -> dict[str, np.ndarray]:
        """Returns the (trial,) held-out predictions of each model without change; NaN if never held out."""
        terms = self.design.trial_terms
        term_counts = {"participant": 0, "duration": 1}
        if self.design.covariate_names:
            term_counts["covariates"] = terms.shape[1]
        predictions = {name: np.full(len(terms), np.nan) for name in ("mean", *term_counts)}
        for estimator, rows in zip(self.estimators[:-1], self.held_out_trials, strict=True):
            predictions["mean"][rows] = estimator.responses.mean()
            for name, term_count in term_counts.items():
                model = estimator.fit(estimator.design.trial_terms[:, :term_count])
                gains = model.gains[self.design.participant_indices[rows]]
                predictions[name][rows] = model.predict(terms[rows, :term_count]) * gains
        return predictions

    def predict(
        self, features: VideoFeatures, columns: list[int], regressor: Regressor
    ) -> tuple[np.ndarray, list[FittedRegressor]]:
        """Returns the (trial,) held-out predictions from the layers `columns`, and each fold's regressor."""
        design = self.design
        predictions = np.full(len(design.responses), np.nan)
        fold_regressors = []
        for fold, rows in enumerate(self.held_out_trials):
            inputs = features.get_inputs(fold, columns, regressor)
            model = self.fit(fold, inputs, regressor)
            assert model.loglinear is not None
            gains = model.loglinear.gains[design.participant_indices[rows]]
            seconds = model.predict(inputs, design.trial_terms[rows], design.video_indices[rows])
            predictions[rows] = seconds * gains
            fold_regressors.append(model.regressor)
        return predictions, fold_regressors

    def fit(self, fold: int, inputs: np.ndarray, regressor: Regressor) -> ResponseModel:
        """Fits the model with change on the training videos of `fold`. `inputs` is (video, feature)."""
        estimator = self.estimators[fold]
        mask = self.training_masks[fold]
        terms = estimator.design.trial_terms
        basis = compute_basis(estimator.design.video_terms[mask])
        # A log-linear regressor supplies one more term. Any other predicts an offset in seconds.
        scale = 1.0 if regressor.is_loglinear else float(estimator.responses.mean())
        data = RegressionData.from_video_effects(inputs[mask], self.video_effects[fold], basis, scale)
        fitted = regressor.fit(data)
        values = fitted.predict(inputs)[estimator.design.video_indices]
        if regressor.is_loglinear:
            return ResponseModel(fitted, estimator.fit(np.column_stack([terms, values])))
        return ResponseModel(fitted, estimator.fit(terms, values / scale), scale)

    def test_change(self, counts: np.ndarray, permutation_count: int, seed: int) -> PermutationResult:
        """Runs the permutation test of the log-linear model on all videos. `counts` is (video, layer)."""
        return run_permutation_test(self.design, self.video_effects[-1], counts, permutation_count, seed)
