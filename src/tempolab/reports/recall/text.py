"""The main result of a recall run, as sentences."""

from collections.abc import Sequence

from tempolab.recall.outcomes.results import NestedModelResult
from tempolab.recall.result import MethodDescription, RecallResult
from tempolab.reports.formatting import format_p_value

SIMULATED_NOTICE = (
    "The responses are simulated. This shows how tempolab works, and is no finding about memory."
)
SIGNIFICANCE_LEVEL = 0.05
SCORE_DECIMALS = 3  # as in the tables


def describe_result(result: RecallResult) -> str:
    """Returns the paragraph that opens a report."""
    analysis = result.analysis
    if analysis is None:
        if result.summary:
            return result.summary.sentence
        return result.not_validated or f"Changes were counted in {result.video_count} videos."
    if analysis.follows_thesis:
        return _describe_thesis_errors(analysis)
    sentences = [
        _describe_test(analysis, result.description),
        _describe_video_gain(analysis),
        _describe_trial_scores(analysis, result.trials.participants or 0),
        *_describe_controls(analysis, result.description),
    ]
    return " ".join(sentences)


def describe_missing_intervals(analysis: NestedModelResult) -> str:
    """Returns the reason why `analysis` has no confidence intervals."""
    reason = analysis.inference.no_interval_reason if analysis.inference else None
    return f"No confidence interval is given. {reason or ''}".strip()


def describe_layers(analysis: NestedModelResult, layers: Sequence[str], selects_one_layer: bool) -> str:
    """Returns the layers of the final model, and the number of folds that selected each.

    Arguments:
        analysis: The cross-validated models.
        layers: The layers that the regressor could select from.
        selects_one_layer: Whether each fold uses either one layer or the average of all.
    """
    final_selection = ", ".join(analysis.selected_layers) or "no layer"
    if len(layers) == 1 or analysis.layers_by_fold is None:
        return f"The final model uses {final_selection}."
    fold_counts = dict(analysis.layers_by_fold)
    if selects_one_layer:
        # The total over layers determines how many folds used all of them.
        average = "the average of all layers"
        average_count = (sum(fold_counts.values()) - analysis.fold_count) // (len(layers) - 1)
        fold_counts = {f"{layer} alone": count - average_count for layer, count in fold_counts.items()}
        fold_counts[average] = average_count
        final_selection = average if len(analysis.selected_layers) > 1 else f"{final_selection} alone"
    ranked_counts = sorted(fold_counts.items(), key=lambda item: -item[1])
    selections = ", ".join(f"{name} in {count}" for name, count in ranked_counts if count)
    return (
        f"The final model uses {final_selection}. The scores come from folds that each chose their own "
        f"layers: {selections or f'no layer in {analysis.fold_count}'} of {analysis.fold_count}."
    )


def _format_score(score: float) -> str:
    return f"{score:.{SCORE_DECIMALS}f}"


def _get_video_r2(analysis: NestedModelResult) -> tuple[float, float]:
    """Returns the R² of video means without and with change."""
    return analysis.models[analysis.baseline_name].video_scores.r2, analysis.models["model"].video_scores.r2


def _describe_thesis_errors(analysis: NestedModelResult) -> str:
    errors = {name: f"{model.scores.mse:.2f}" for name, model in analysis.models.items()}
    return (
        f"On the thesis's test videos, the model's mean squared error is {errors['model']} s², against "
        f"{errors['mean']} for the mean and {errors['duration']} for duration alone. "
        f"Knowing only who answered gives {errors['participant']}."
    )


def _describe_test(analysis: NestedModelResult, description: MethodDescription) -> str:
    baseline = "duration and the covariates" if "covariates" in analysis.models else "duration"
    if analysis.p_value is None:
        reason = analysis.inference.no_test_reason if analysis.inference else None
        return f"Whether change adds to {baseline} was not tested. {reason or ''}".strip()
    outcome = description.outcome_label
    tested_model = "" if description.is_tested_model else "log-linear model, "
    comparison = f"{outcome} beyond {baseline} ({tested_model}{format_p_value(analysis.p_value)})"
    if analysis.p_value >= SIGNIFICANCE_LEVEL:
        return f"There is no evidence that change predicts {comparison}."
    baseline_r2, model_r2 = _get_video_r2(analysis)
    if model_r2 <= baseline_r2:
        return f"Change is linked to {comparison}, but did not improve predictions."
    sentence = f"Change predicts {comparison}."
    if slope := (analysis.coefficients or {}).get("log_count"):
        sentence += f" Videos with more change had a {'longer' if slope > 0 else 'shorter'} {outcome}."
    return sentence


def _describe_video_gain(analysis: NestedModelResult) -> str:
    baseline_r2, model_r2 = _get_video_r2(analysis)
    gain = (
        f"On held-out {'groups' if analysis.protocol == 'by_group' else 'videos'}, change takes the "
        f"R² of video means from {_format_score(baseline_r2)} to {_format_score(model_r2)}, "
        f"a difference of {_format_score(model_r2 - baseline_r2)}"
    )
    if analysis.intervals is None:
        return f"{gain}. {describe_missing_intervals(analysis)}"
    low, high = analysis.intervals["video_scores"]["gain"]
    caveat = ", which includes zero" if low <= 0 <= high else ""
    return f"{gain}, 95% CI [{_format_score(low)}, {_format_score(high)}]{caveat}."


def _describe_trial_scores(analysis: NestedModelResult, participant_count: int) -> str:
    phrases = {
        "participant": "from knowing who answered" if participant_count > 1 else "from the mean",
        "duration": "with duration",
        "covariates": "with the covariates",
        "model": "with change",
    }
    scores = [
        f"{_format_score(analysis.models[name].scores.r2)} {phrase}"
        for name, phrase in phrases.items()
        if name in analysis.models
    ]
    return f"For single trials, R² is {', '.join(scores[:-1])} and {scores[-1]}."


def _describe_controls(analysis: NestedModelResult, description: MethodDescription) -> list[str]:
    scores = {name: control.video_scores.r2 for name, control in (analysis.controls or {}).items()}
    if description.counts_are_sums:
        scores.pop("sum", None)  # That control is the model itself.
    baseline_r2, model_r2 = _get_video_r2(analysis)
    sentences = []
    if scores:
        listed_scores = ", ".join(f"{_format_score(score)} for {name}" for name, score in scores.items())
        sentences.append(f"Among the controls, the R² of video means is {listed_scores}.")
    if model_r2 <= baseline_r2:
        return sentences
    unbeaten_controls = [
        name
        for name, score in scores.items()
        if round(score, SCORE_DECIMALS) >= round(model_r2, SCORE_DECIMALS)
    ]
    if unbeaten_controls:
        measure = "a trained network" if description.has_network else "this measure of change"
        component = "the threshold" if unbeaten_controls == ["sum"] else measure
        names = " or ".join(unbeaten_controls)
        sentences.append(f"The model does not beat {names}, so the gain cannot be attributed to {component}.")
    elif scores:
        sentences.append("The model scores above every control, by margins that were not tested.")
    if description.has_network and not scores.keys() - {"sum"}:
        sentences.append("No control shows whether the gain needs a network.")
    return sentences
