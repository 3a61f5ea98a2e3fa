"""Nested models, the layer search and the scores, on simulated responses."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.svm import SVR
from support.studies import simulate_study

from tempolab.recall.accumulators import ThresholdAccumulator, VideoFeatures
from tempolab.recall.outcomes.analysis import run_analysis
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.folds import create_folds
from tempolab.recall.outcomes.scores import compute_scores
from tempolab.recall.regressors import REGRESSORS, svr_solver
from tempolab.recall.regressors.layer_search import compute_basis, select_candidate

FAST_CONFIG = AnalysisConfig(permutations=199, sensitivity=False)


@pytest.mark.parametrize(
    ("regressor_name", "protocol"),
    [
        ("loglinear", "by_video"),
        *((name, "by_group") for name in ("loglinear", "lasso", "svr", "vanilla", "series")),
    ],
)
def test_held_out_responses_do_not_leak(regressor_name, protocol):
    design, traces = simulate_study(0, effect=0.5)
    regressor = REGRESSORS.build({"name": regressor_name, "C": (1, 10)})
    config = replace(FAST_CONFIG, regressor=regressor, protocol=protocol, permutations=0)
    is_modified = design.video_indices == 5
    modified = replace(design, responses=np.where(is_modified, 9 * design.responses[::-1], design.responses))
    expected = run_analysis(design, traces, config).fit.predictions
    actual = run_analysis(modified, traces, config).fit.predictions
    for name in expected:
        assert np.array_equal(actual[name][is_modified], expected[name][is_modified]), name
        assert not np.array_equal(actual[name], expected[name])


def test_thresholds_are_calibrated_per_fold():
    design, traces = simulate_study(0)
    training_masks = create_folds(design, "by_video", 0)
    before = VideoFeatures.from_training_videos(traces, ThresholdAccumulator(), training_masks).bounds
    traces.videos["005.mp4"].distances *= 100
    after = VideoFeatures.from_training_videos(traces, ThresholdAccumulator(), training_masks).bounds
    assert np.flatnonzero((after == before).all((1, 2))).tolist() == [5]


def test_layer_with_simulated_effect_is_selected():
    design, traces = simulate_study(1, effect=1)
    result = run_analysis(replace(design, groups=None), traces, FAST_CONFIG).result
    assert result.p_value <= 0.01
    assert result.selected_layers == ("middle",)
    low, high = result.intervals["video_scores"]["gain"]
    gain = result.models["model"].video_scores.r2 - result.models["duration"].video_scores.r2
    assert 0 < low < gain < high
    assert result.coefficients["log_count"] > 0
    assert 0.85 < result.noise_ceiling < 1


def test_duration_model_without_participants_is_log_least_squares():
    design, traces = simulate_study(2)
    participant_indices = np.zeros_like(design.participant_indices)
    design = replace(design, participants=[""], participant_indices=participant_indices, groups=None)
    predictions = run_analysis(design, traces, FAST_CONFIG).fit.predictions
    log_durations = design.log_durations[design.video_indices, None]
    is_training = design.video_indices != 3
    model = LinearRegression().fit(log_durations[is_training], np.log(design.responses[is_training]))
    expected = np.exp(model.predict(log_durations))
    expected *= design.responses[is_training].sum() / expected[is_training].sum()
    np.testing.assert_allclose(predictions["duration"][~is_training], expected[~is_training])
    np.testing.assert_allclose(predictions["participant"], predictions["mean"])


def test_one_trial_per_participant_with_equal_durations():
    design, traces = simulate_study(3, effect=1, durations=(30,) * 24)
    indices = np.arange(len(design.responses))
    design = replace(design, participants=list(map(str, indices)), participant_indices=indices)
    result = run_analysis(design, traces, FAST_CONFIG).result
    assert result.models["duration"].scores.to_dict() == pytest.approx(result.models["mean"].scores.to_dict())
    assert result.p_value < 0.05
    assert result.models["model"].video_scores.r2 > 0.5


def test_covariate_is_fitted_before_change():
    design, traces = simulate_study(1, effect=1)
    cause = np.log([trace.distances[:, 1].mean() for trace in traces.videos.values()])
    design = replace(design, covariates=cause[design.video_indices, None], covariate_names=["cause"])
    result = run_analysis(design, traces, FAST_CONFIG).result
    assert result.model_names == ["mean", "participant", "duration", "covariates", "model"]
    assert result.baseline_name == "covariates"
    assert result.p_value > 0.05


def test_layer_search_error_matches_leave_one_out():
    rng = np.random.default_rng(0)
    terms = np.column_stack([np.ones(30), rng.normal(size=30)])
    features = rng.normal(size=(30, 4))
    effects = features[:, 2] + terms[:, 1] + rng.normal(0, 0.3, 30)
    index, error = select_candidate(compute_basis(terms), effects, features)
    inputs = np.column_stack([terms, features[:, 2]])
    predicted = cross_val_predict(LinearRegression(), inputs, effects, cv=LeaveOneOut())
    assert index == 2
    assert error == pytest.approx(metrics.mean_squared_error(effects, predicted))


@pytest.mark.parametrize("seed", range(3))
def test_svr_search_matches_grid_search_cv(seed):
    rng = np.random.default_rng(seed)
    features = rng.uniform(0, 30, (12, 2))
    video_indices = np.arange(96) % 12
    responses = 10 + 5 * np.sin(features[video_indices, 0] / 6) + rng.normal(0, 2, 96)
    grid = {"C": np.array([0.1, 1, 10, 1000]), "epsilon": np.array([0.1, 1])}
    expected = GridSearchCV(SVR(), grid, scoring="neg_mean_squared_error", cv=LeaveOneGroupOut())
    expected.fit(features[video_indices], responses, groups=video_indices)
    folds = [video_indices == index for index in range(12)]
    model, predicted = svr_solver.search_grid(
        features, video_indices, responses, folds, grid["C"], grid["epsilon"], "scale"
    )
    assert {"C": model.C, "epsilon": model.epsilon} == expected.best_params_
    assert metrics.mean_squared_error(responses, predicted) == pytest.approx(-expected.best_score_, rel=1e-3)


def test_scores_match_scikit_learn():
    observed, predicted = np.random.default_rng(0).uniform(1, 9, (2, 50))
    expected = {
        "mse": metrics.mean_squared_error(observed, predicted),
        "mae": metrics.mean_absolute_error(observed, predicted),
        "r2": metrics.r2_score(observed, predicted),
        "max_error": metrics.max_error(observed, predicted),
        "explained_variance": metrics.explained_variance_score(observed, predicted),
    }
    assert compute_scores(observed, predicted).to_dict() == pytest.approx(expected)
