"""The protocol of Navez (2023): one split, raw counts, one row per trial, and no participant term."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from tempolab.errors import format_list, require
from tempolab.recall.accumulators import VideoFeatures
from tempolab.recall.outcomes.config import THESIS_PROTOCOL, AnalysisConfig
from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.model_fit import ModelFit, iterate_layer_sets
from tempolab.recall.outcomes.nested_models import NestedModelComparison
from tempolab.recall.outcomes.results import FoldSpread, LayerSetScores, ShuffleTest
from tempolab.recall.outcomes.scores import compute_model_scores, summarize_fold_scores
from tempolab.recall.regressors import RegressionData, Regressor, ResponseModel, VanillaRegressor
from tempolab.recall.regressors.lasso import ignore_convergence_warnings
from tempolab.recall.tables import find_excluded_videos
from tempolab.recall.traces import Traces
from tempolab.runtime import get_thread_count

# The thesis's table spells these "Tire", so its code matched no trial to them.
THESIS_EXCLUDED_VIDEOS = ("tire.LP.*",)
THESIS_TEST_VIDEOS = (
    "Breakfast.LP.30.B.256",
    "Binder.LP.60.H.150",
    "Party.CP.60.B.304",
    "Tire.CP.60.B.130",
    "se.LP.60.B.270",
    "Breakfast.CP.60.H.10",
    "Breakfast.LP.60.H.77",
)
DURATION_REGRESSOR = VanillaRegressor(C=1e3, gamma=1e-4)
SHUFFLE_TRIALS_PER_TEST_TRIAL = 5


@dataclass(frozen=True)
class SplitFit:
    """A `model`, its (trial,) `predictions` (NaN for training trials), and its inner folds' scores."""

    model: ResponseModel
    predictions: np.ndarray
    validation: Mapping[str, FoldSpread]

    @property
    def validation_mse(self) -> float:
        mean = self.validation["mse"].mean
        return math.inf if mean is None else mean


def list_excluded_patterns(config: AnalysisConfig, video_names: Sequence[str]) -> list[str]:
    """Returns the patterns of the videos that the thesis omits, if `config` selects its protocol."""
    if config.protocol != THESIS_PROTOCOL:
        return []
    matches = find_excluded_videos(video_names, THESIS_EXCLUDED_VIDEOS)
    return [pattern for pattern, videos in matches.items() if videos]


def create_training_mask(video_names: Sequence[str]) -> np.ndarray:
    """Returns the (video,) mask of all but the thesis's test videos, which must all be present."""
    stems = [name.rsplit("/", 1)[-1].rsplit(".", 1)[0] for name in video_names]
    missing = sorted(set(THESIS_TEST_VIDEOS) - set(stems))
    require(
        not missing, f"protocol=navez2023 tests on the thesis's videos, and lacks {format_list(missing)}."
    )
    return ~np.isin(stems, THESIS_TEST_VIDEOS)


def describe_thesis_method(regressor: Regressor) -> str:
    """Returns the methods text for `fit_thesis_regressions`."""
    return (
        f"As in Navez (2023), responses were predicted by {regressor.describe_method()}, "
        "tuned by leaving one training video out."
    )


def fit_thesis_regressions(
    comparison: NestedModelComparison, traces: Traces, config: AnalysisConfig
) -> ModelFit:
    """Fits each layer set on the one split of `comparison`, and selects one on the inner folds."""
    design = comparison.design
    training_mask = comparison.training_masks[0]
    features = VideoFeatures.from_training_videos(
        traces, config.accumulator, training_mask[None], normalize_sums=False
    )
    column_sets: Iterable[list[int]] = [list(range(len(traces.layers)))]
    if config.layer_sets != "all":
        column_sets = iterate_layer_sets(len(traces.layers), include_pairs=config.layer_sets == "pairs")
    candidates = []
    layer_sets = []
    for columns in column_sets:
        inputs = features.get_inputs(0, columns, config.regressor)
        fit = fit_on_split(design, training_mask, inputs, config.regressor)
        candidates.append((columns, fit))
        scores = compute_model_scores(design, fit.predictions)
        layers = tuple(traces.layers[column] for column in columns)
        layer_sets.append(LayerSetScores(scores.scores, scores.video_scores, layers, fit.validation))
    best_columns, best_fit = min(candidates, key=lambda candidate: candidate[1].validation_mse)
    baselines = comparison.predict_baselines()
    duration_fit = fit_on_split(design, training_mask, design.durations[:, None], DURATION_REGRESSOR)
    return ModelFit(
        model=best_fit.model,
        features=features,
        columns=best_columns,
        predictions={
            "mean": baselines["mean"],
            "participant": baselines["participant"],
            "duration": duration_fit.predictions,
            "model": best_fit.predictions,
        },
        layer_sets=() if config.layer_sets == "all" else tuple(layer_sets),
        validation=best_fit.validation,
    )


def fit_on_split(
    design: Design, training_mask: np.ndarray, inputs: np.ndarray, regressor: Regressor
) -> SplitFit:
    """Tunes `regressor` by leaving one training video out, and predicts the other videos' trials.

    Arguments:
        design: The study.
        training_mask: (video,) mask of the training videos.
        inputs: (video, feature).
        regressor: Predicts seconds from `inputs`.
    """
    is_training = training_mask[design.video_indices]
    video_indices = design.video_indices[is_training]
    responses = design.responses[is_training]
    folds = [video_indices == index for index in np.flatnonzero(training_mask)]
    fitted, inner_predictions = regressor.cross_validate(
        RegressionData(inputs, video_indices, responses, folds)
    )
    model = ResponseModel(fitted)
    predictions = np.where(
        is_training, np.nan, model.predict(inputs, design.covariates, design.video_indices)
    )
    return SplitFit(model, predictions, summarize_fold_scores(responses, inner_predictions, folds))


def run_shuffle_test(inputs: np.ndarray, responses: np.ndarray, split_count: int, seed: int) -> ShuffleTest:
    """Compares LassoCV's errors on random 80/20 splits of trials, with real and with shuffled responses.

    Both sides of a split share videos, so this replicates the thesis and is no evidence of prediction.

    Arguments:
        inputs: (trial, layer) counts.
        responses: (trial,) seconds.
        split_count: The number of splits.
        seed: Seeds the splits.
    """
    from scipy.stats import ks_2samp

    batches = np.array_split(np.arange(split_count), min(split_count, get_thread_count()))
    jobs = (delayed(_compute_split_errors)(inputs, responses, batch, seed) for batch in batches)
    real, shuffled = np.vstack(Parallel(len(batches))(jobs)).T.tolist()
    test = ks_2samp(real, shuffled)
    return ShuffleTest(float(test.statistic), float(test.pvalue), tuple(real), tuple(shuffled))


def _compute_split_errors(
    inputs: np.ndarray, responses: np.ndarray, split_indices: np.ndarray, seed: int
) -> np.ndarray:
    """Returns (split, 2): the MSE with real and with shuffled responses."""
    from sklearn.linear_model import LassoCV

    test_count = math.ceil(len(inputs) / SHUFFLE_TRIALS_PER_TEST_TRIAL)
    errors = []
    with ignore_convergence_warnings():
        for split_index in split_indices:
            rng = np.random.default_rng([seed, split_index])
            test_rows, training_rows = np.split(rng.permutation(len(inputs)), [test_count])
            for targets in (responses, rng.permutation(responses)):
                model = LassoCV().fit(inputs[training_rows], targets[training_rows])
                errors.append(np.square(model.predict(inputs[test_rows]) - targets[test_rows]).mean())
    return np.reshape(errors, (-1, 2))
