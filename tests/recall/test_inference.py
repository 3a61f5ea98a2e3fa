"""Groups, the permutation test, intervals and outliers, on simulated responses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.studies import (
    StudySimulator,
    build_design,
    check_interval_coverage,
    create_trials,
    cross_participants,
    duplicate_videos,
    simulate_study,
    simulate_traces,
)

from tempolab.errors import UserError
from tempolab.recall.accumulators import ThresholdAccumulator
from tempolab.recall.extraction.grouping import merge_duplicate_traces
from tempolab.recall.outcomes.analysis import run_analysis
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.duration import DurationOutcome
from tempolab.recall.outcomes.permutation import run_permutation_test
from tempolab.recall.regressors import SupportVectorRegressor

FAST_CONFIG = AnalysisConfig(permutations=99, sensitivity=False)
DURATIONS = (15, 30, 45, 60) * 6


def create_simulator(group_sizes=(1,) * 24, **settings):
    """Videos of one film share a level of change, and a random effect on the response."""
    rng = np.random.default_rng(0)
    traces = simulate_traces(rng, DURATIONS)
    film_indices = np.repeat(np.arange(len(group_sizes)), group_sizes)
    scales = rng.lognormal(0, 0.3, len(group_sizes))
    for trace, film_index in zip(traces.videos.values(), film_indices, strict=True):
        trace.distances *= scales[film_index]
    films = dict(zip(traces.videos, map(str, film_indices), strict=True))
    return StudySimulator(traces, cross_participants(films, 8), films, films, config=FAST_CONFIG, **settings)


def create_duplicate_simulator():
    traces, originals = duplicate_videos(simulate_traces(np.random.default_rng(0), DURATIONS[:16]))
    groups = merge_duplicate_traces(traces, None)
    return StudySimulator(traces, cross_participants(groups, 8), groups, None, originals, config=FAST_CONFIG)


def analyze_with_groups(groups, config=FAST_CONFIG):
    design, traces = simulate_study(1, effect=1, durations=DURATIONS[: len(groups)])
    return run_analysis(replace(design, groups=np.array(groups)), traces, config).result


@pytest.mark.parametrize(
    "simulator_factory",
    [
        pytest.param(lambda: create_simulator(curvature=0.6), id="independent"),
        pytest.param(lambda: create_simulator((8,) * 3, film_sd=0.3), id="three films"),
        pytest.param(lambda: create_simulator((8, 4) + (1,) * 12, film_sd=0.3), id="singletons"),
        pytest.param(create_duplicate_simulator, id="duplicates"),
    ],
)
def test_permutation_test_false_positive_rate(simulator_factory):
    assert 0.01 <= simulator_factory().measure_rejection_rate(120) <= 0.1


@pytest.mark.parametrize("group_sizes", [(1,) * 24, (4,) * 6, (2,) * 12])
def test_permutation_test_power(group_sizes):
    assert create_simulator(group_sizes, slope=0.6).measure_rejection_rate(20) >= 0.8


def test_simulator_p_value_equals_analysis_p_value():
    simulator = create_simulator((4,) * 6)
    trials = simulator.draw_trials(np.random.default_rng(0))
    design = build_design(trials, simulator.traces, FAST_CONFIG, simulator.groups)[0]
    expected = run_analysis(design, simulator.traces, FAST_CONFIG).result.p_value
    assert simulator.fit_baseline(trials).test_change(simulator.counts, 99, 0).p_value == expected


@pytest.mark.parametrize(
    ("groups", "protocol", "scheme", "interval_unit"),
    [
        (np.arange(24), "by_video", "videos", "videos"),
        (np.arange(24) // 12, "by_video", "within_groups", None),
        (np.arange(24) // 6, "by_group", "within_groups", None),
        (np.arange(24) // 4, "by_group", "within_groups", "groups"),
        (np.arange(24) // 2, "by_group", "groups", "groups"),
        ([0, 0, 0, 1, 2, 3], "by_video", "groups", None),
    ],
)
def test_groups_select_protocol_and_permutation_scheme(groups, protocol, scheme, interval_unit):
    result = analyze_with_groups(groups)
    inference = result.inference
    assert result.protocol == protocol
    assert inference.permutation_scheme == scheme
    assert ("within their groups" in inference.description) == (scheme == "within_groups")
    assert (result.intervals and inference.interval_unit) == interval_unit


def test_protocol_does_not_change_p_value():
    groups = np.arange(24) // 4
    by_video = analyze_with_groups(groups, replace(FAST_CONFIG, protocol="by_video"))
    assert by_video.fold_count == 24
    assert by_video.p_value == analyze_with_groups(groups).p_value


def test_permutation_statistic_omits_squared_duration():
    """Change has a positive slope beside squared duration, and a slope of zero in the predictor."""
    design = replace(simulate_study(0, durations=DURATIONS)[0], groups=None)
    basis = np.linalg.qr(design.video_terms)[0]
    rng = np.random.default_rng(0)
    columns = np.column_stack([design.log_durations**2, rng.normal(size=24)])
    curvature, noise = np.linalg.qr(columns - basis @ (basis.T @ columns))[0].T
    counts = np.expm1(2 + noise + curvature)[:, None]
    assert run_permutation_test(design, noise - curvature, counts, 199, 0).p_value > 0.5


def test_covariate_that_identifies_videos_is_refused():
    design, traces = simulate_study(1, effect=1, durations=DURATIONS)
    names = [f"title={index}" for index in range(1, 24)]
    design = replace(design, covariates=np.eye(24)[design.video_indices, 1:], covariate_names=names)
    with pytest.raises(UserError, match=r"columns\.covariates .* Remove title,"):
        run_analysis(design, traces, FAST_CONFIG)


def test_trial_level_covariate_with_many_categories_keeps_power():
    design, traces = simulate_study(1, effect=1, durations=DURATIONS, participant_count=20)
    positions = np.random.default_rng(0).integers(24, size=len(design.video_indices))
    names = [f"position={index}" for index in range(1, 24)]
    design = replace(design, covariates=np.eye(24)[positions, 1:], covariate_names=names)
    assert run_analysis(design, traces, FAST_CONFIG).result.p_value < 0.05


def test_controls_and_sensitivity_use_configured_regressor():
    design, traces = simulate_study(1, effect=1, durations=DURATIONS[:16])
    config = replace(FAST_CONFIG, regressor=SupportVectorRegressor(C=10), protocol="by_group")
    result = run_analysis(design, traces, replace(config, sensitivity=True), {"identical": traces}).result
    assert result.controls["identical"].scores == result.models["model"].scores
    variant = result.sensitivity[0]
    accumulator = ThresholdAccumulator(**{variant.key: variant.value})
    expected = run_analysis(design, traces, replace(config, accumulator=accumulator)).result
    assert variant.scores == expected.models["model"].scores
    assert "does not test the svr regressor" in result.inference.description


@pytest.mark.parametrize("design", [{"has_black_video": True}, {"group_count": 6}])
def test_interval_coverage(design):
    rng = np.random.default_rng(0)
    covered = [check_interval_coverage(rng, 24, 0.3, **design) for _ in range(40)]
    assert np.mean(covered) >= 0.9


def test_six_videos_get_no_interval():
    result = analyze_with_groups(np.arange(6))
    assert result.intervals is None
    assert "this study has 6" in result.inference.no_interval_reason


def test_two_videos_per_participant_get_no_interval():
    design, traces = simulate_study(1, durations=DURATIONS)
    participant_indices = design.video_indices // 2 * 10 + design.participant_indices
    design = replace(
        design, groups=None, participants=list(map(str, range(120))), participant_indices=participant_indices
    )
    result = run_analysis(design, traces, FAST_CONFIG).result
    assert result.intervals is None
    assert "responded to 2 videos" in result.inference.no_interval_reason


def test_missing_value_code_is_excluded_from_a_small_table():
    rows = cross_participants("abc", 2).assign(response=[8.1, 6.5, 4.4, 5.0, 2.6, 3.5])
    code = pd.DataFrame({"video": ["a"], "participant": ["p2"], "response": [999.0]})
    trials = create_trials(pd.concat([rows, code], ignore_index=True))
    durations = {"a": 10, "b": 5, "c": 4}
    outcome = DurationOutcome()
    screening = outcome.screen_trials(trials, durations, FAST_CONFIG)
    pd.testing.assert_frame_equal(screening.trials.rows, rows)
    assert screening.trials.skipped == {"outlying response": 1}
    assert [(outlier.participant, outlier.response_s) for outlier in screening.outliers] == [("p2", 999)]
    assert "more than 6 robust SDs" in screening.rule
    for config in (
        AnalysisConfig(outlier_threshold=None),
        AnalysisConfig(protocol="navez2023", regressor=SupportVectorRegressor()),
    ):
        screening = outcome.screen_trials(trials, durations, config)
        assert screening.trials is trials
        assert screening.outliers == ()


def test_held_out_responses_do_not_select_training_outliers():
    simulator = create_simulator((12, 4, 4, 4))
    trials = simulator.draw_trials(np.random.default_rng(0))
    trials.rows.loc[100, "response"] *= 15
    is_held_out = (trials.rows["video"].map(simulator.groups) == "0").to_numpy()
    noise = np.random.default_rng(1).lognormal(0, 2, len(is_held_out))
    responses = trials.rows["response"]
    tampered = create_trials(trials.rows.assign(response=np.where(is_held_out, responses * noise, responses)))
    predictions = []
    is_listed = []
    for table in (trials, tampered):
        design, outliers = build_design(table, simulator.traces, FAST_CONFIG, simulator.groups)
        is_listed.append(responses[100] in [outlier.response_s for outlier in outliers])
        predictions.append(
            run_analysis(design, simulator.traces, FAST_CONFIG).fit.predictions["model"][
                design.video_indices == 0
            ]
        )
    assert is_listed == [True, False]
    # The tampered video loses a trial of its own to the rule.
    assert len(predictions[1]) == 7
    assert set(predictions[1]) <= set(predictions[0])
