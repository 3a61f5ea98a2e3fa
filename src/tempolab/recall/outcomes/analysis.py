"""Scores nested models of log duration on held-out videos, with their test, controls and sensitivity."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tempolab.progress import create_progress_bar
from tempolab.recall.accumulators import Accumulator, SumAccumulator, VideoFeatures
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.folds import create_folds, resolve_protocol
from tempolab.recall.outcomes.inference import summarize_inference
from tempolab.recall.outcomes.intervals import compute_r2_intervals
from tempolab.recall.outcomes.model_fit import ModelFit, iterate_layer_sets
from tempolab.recall.outcomes.nested_models import NestedModelComparison
from tempolab.recall.outcomes.results import LayerSetScores, ModelScores, NestedModelResult, SensitivityScores
from tempolab.recall.outcomes.scores import compute_model_scores, compute_noise_ceiling, summarize_fold_scores
from tempolab.recall.outcomes.thesis import fit_thesis_regressions, run_shuffle_test
from tempolab.recall.regressors import Regressor
from tempolab.recall.traces import Traces


@dataclass(frozen=True)
class Analysis:
    """The `result` for result.json, and the `fit` for predictions.csv and model.json."""

    result: NestedModelResult
    fit: ModelFit


def run_analysis(
    design: Design, traces: Traces, config: AnalysisConfig, controls: Mapping[str, Traces] | None = None
) -> Analysis | None:
    """Tests whether the change in `traces` predicts the responses beyond duration and the covariates.

    Arguments:
        design: The trials.
        traces: The traces of at least the design's videos.
        config: The analysis settings.
        controls: Other traces of the same videos, by control name.

    Returns:
        The analysis, or None if there are too few videos to validate a model.
    """
    training_masks = create_folds(design, config.protocol, config.seed)
    if not len(training_masks):
        return None
    design.check_covariates()
    traces = traces.select_videos(design.videos)
    comparison = NestedModelComparison(design, training_masks)
    fit_models = fit_thesis_regressions if config.follows_thesis else _fit_nested_models
    fit = fit_models(comparison, traces, config)
    counts = fit.features.counts[-1]
    test = comparison.test_change(counts, config.permutations, config.seed)
    intervals = compute_r2_intervals(design, fit.predictions)
    input_layers = [traces.layers[column] for column in fit.columns]
    result = NestedModelResult(
        models={name: compute_model_scores(design, values) for name, values in fit.predictions.items()},
        selected_layers=tuple(fit.model.regressor.list_used_layers(input_layers)),
        p_value=test.p_value,
        protocol=resolve_protocol(design, config.protocol),
        inference=summarize_inference(design, test, intervals, config),
        intervals=intervals.bounds,
        noise_ceiling=compute_noise_ceiling(design, comparison.baseline_models[-1].gains, config.seed),
        fold_count=len(training_masks),
        follows_thesis=config.follows_thesis,
        hyperparameters=fit.model.regressor.get_hyperparameters(),
        layer_sets=fit.layer_sets,
        validation=fit.validation,
        layers_by_fold=fit.layers_by_fold,
        coefficients=fit.coefficients,
    )
    if not config.follows_thesis:
        result = replace(
            result,
            controls=_score_controls(comparison, traces, config, controls or {}),
            sensitivity=_score_sensitivity(comparison, traces, config),
        )
    if config.shuffles:
        test_inputs = counts[design.video_indices]
        shuffle_test = run_shuffle_test(test_inputs, design.responses, config.shuffles, config.seed)
        result = replace(result, shuffle_test=shuffle_test)
    return Analysis(result, fit)


def _fit_nested_models(comparison: NestedModelComparison, traces: Traces, config: AnalysisConfig) -> ModelFit:
    design = comparison.design
    regressor = config.regressor
    features = VideoFeatures.from_training_videos(traces, config.accumulator, comparison.training_masks)
    all_columns = list(range(len(traces.layers)))
    predicted, fold_regressors = comparison.predict(features, all_columns, regressor)
    model = comparison.fit(-1, features.get_inputs(-1, all_columns, regressor), regressor)
    layer_sets = []
    for columns in iterate_layer_sets(len(all_columns), include_pairs=config.layer_sets == "pairs"):
        scores = compute_model_scores(design, comparison.predict(features, columns, regressor)[0])
        layers = tuple(traces.layers[column] for column in columns)
        layer_sets.append(LayerSetScores(scores.scores, scores.video_scores, layers))
    used_layers = (layer for fitted in fold_regressors for layer in fitted.list_used_layers(traces.layers))
    coefficients = None
    if model.loglinear:
        # Only the log-linear regressor has the last term.
        terms = ["log_duration", *design.covariate_names, "log_count"]
        coefficients = dict(zip(terms, model.loglinear.coefficients.tolist(), strict=False))
    return ModelFit(
        model=model,
        features=features,
        columns=all_columns,
        predictions=comparison.predict_baselines() | {"model": predicted},
        layer_sets=tuple(layer_sets),
        validation=summarize_fold_scores(design.responses, predicted, comparison.held_out_trials),
        layers_by_fold=dict(Counter(used_layers)),
        coefficients=coefficients,
    )


def _score_variant(
    comparison: NestedModelComparison, traces: Traces, accumulator: Accumulator, regressor: Regressor
) -> ModelScores:
    traces = traces.select_videos(comparison.design.videos)
    features = VideoFeatures.from_training_videos(traces, accumulator, comparison.training_masks)
    predicted = comparison.predict(features, list(range(len(traces.layers))), regressor)[0]
    return compute_model_scores(comparison.design, predicted)


def _score_controls(
    comparison: NestedModelComparison, traces: Traces, config: AnalysisConfig, controls: Mapping[str, Traces]
) -> dict[str, ModelScores]:
    sum_accumulator = SumAccumulator(noise_floor=config.accumulator.noise_floor)
    scores = {"sum": _score_variant(comparison, traces, sum_accumulator, config.regressor)}
    accumulator = config.accumulator.remove_fixed_bounds()  # Fixed bounds belong to one network.
    for name, control_traces in controls.items():
        scores[name] = _score_variant(comparison, control_traces, accumulator, config.regressor)
    return scores


def _score_sensitivity(
    comparison: NestedModelComparison, traces: Traces, config: AnalysisConfig
) -> tuple[SensitivityScores, ...] | None:
    variants = config.accumulator.list_sensitivity_variants() if config.sensitivity else []
    if not variants:
        return None
    entries = []
    with create_progress_bar() as progress_bar:
        for variant in progress_bar.track(variants, description="Varying the accumulator"):
            scores = _score_variant(comparison, traces, variant.accumulator, config.regressor)
            entries.append(SensitivityScores(scores.scores, scores.video_scores, variant.key, variant.value))
    return tuple(entries)
