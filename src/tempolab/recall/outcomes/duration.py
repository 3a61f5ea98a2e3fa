"""The outcome whose response is one positive duration, modeled on a log scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from tempolab.errors import require
from tempolab.recall.events import EventCounts
from tempolab.recall.fitted import FittedRecallModel, compute_ratio_interval
from tempolab.recall.outcomes.analysis import run_analysis
from tempolab.recall.outcomes.config import THESIS_PROTOCOL, AnalysisConfig
from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.folds import MIN_TRAINING_VIDEO_COUNT, MIN_VIDEO_COUNT
from tempolab.recall.outcomes.interface import ANALYSIS_KEYS, Outcome, OutcomeAnalysis, Screening, StudyData
from tempolab.recall.outcomes.model_fit import ModelFit
from tempolab.recall.outcomes.outliers import describe_outlier_rule, exclude_outliers
from tempolab.recall.outcomes.results import ConditionSummary
from tempolab.recall.outcomes.thesis import describe_thesis_method
from tempolab.recall.tables import Columns, Trials
from tempolab.recall.tables.columns import SECONDS_PER_UNIT
from tempolab.recall.tables.responses import DurationParser

# A median response outside these limits indicates a wrong columns.unit.
MIN_MEDIAN_RESPONSE_S = 0.2
MAX_RESPONSE_RATIO = 30  # to the median video duration
MIN_UPPER_LIMIT_S = 60

TOO_FEW_VIDEOS_REASON = (
    f"Too few videos to validate a model: that takes {MIN_VIDEO_COUNT} with responses, "
    f"and {MIN_TRAINING_VIDEO_COUNT} to train on in every fold. The counts are complete."
)
HELD_OUT_UNITS = {
    "by_video": "whole videos",
    "by_group": "whole groups of videos",
    THESIS_PROTOCOL: "the thesis's test videos",
}


@dataclass(frozen=True)
class DurationOutcome(DurationParser, Outcome):
    """A duration per trial, such as the time to replay a video mentally.

    Arguments:
        name: The option's name in the config.
        label: What the report calls a response.
    """

    name: str = "duration"
    label: str = "replay time"
    used_keys: ClassVar[tuple[str, ...]] = ANALYSIS_KEYS

    def check_responses(self, trials: Trials, durations: Mapping[str, float], columns: Columns) -> None:
        """Raises a UserError if the median response indicates a wrong `columns.unit`."""
        response_s = trials.rows["response"].median()
        duration_s = float(np.median(list(durations.values())))
        require(
            MIN_MEDIAN_RESPONSE_S <= response_s <= max(MAX_RESPONSE_RATIO * duration_s, MIN_UPPER_LIMIT_S),
            f"With columns.unit={columns.unit}, the typical response is {response_s:g} s, for videos of "
            f"{duration_s:g} s. Set columns.unit to one of: {', '.join(SECONDS_PER_UNIT)}.",
        )

    def screen_trials(
        self, trials: Trials, durations: Mapping[str, float], config: AnalysisConfig
    ) -> Screening:
        """Excludes the trials whose log response is beyond `config.outlier_threshold`."""
        threshold = config.active_outlier_threshold
        if threshold is None:
            return Screening(trials)
        remaining, outliers = exclude_outliers(trials, durations, threshold)
        return Screening(remaining, outliers, describe_outlier_rule(threshold))

    def analyze_responses(self, data: StudyData, config: AnalysisConfig) -> OutcomeAnalysis:
        """Compares nested models on held-out videos, and fits the largest on all videos."""
        design = Design.from_trials(data.trials, data.traces, data.groups)
        conditions = _summarize_conditions(data.trials, design, data.event_counts)
        analysis = run_analysis(design, data.traces, config, data.controls)
        if analysis is None:
            return OutcomeAnalysis(conditions=conditions, not_validated=TOO_FEW_VIDEOS_REASON)
        return OutcomeAnalysis(
            nested_models=analysis.result,
            conditions=conditions,
            predictions=_tabulate_predictions(data.trials, analysis.fit.predictions),
            model=_create_fitted_model(analysis.fit, design, config, data.simulated),
        )

    def describe_method(self, analysis: OutcomeAnalysis, config: AnalysisConfig) -> str:
        """Returns the sentences on the model and the folds, or "" if no model was validated."""
        result = analysis.nested_models
        if result is None:
            return ""
        if result.follows_thesis:
            return describe_thesis_method(config.regressor)
        covariates = [name for name in result.coefficients or () if name not in ("log_duration", "log_count")]
        terms = ", ".join(["a random gain per participant", "log duration", *covariates])
        return (
            f"Log response was modelled by {terms}, and {config.regressor.describe_method()}. "
            f"Scores come from holding out {HELD_OUT_UNITS[result.protocol]} (folds: {result.fold_count}); "
            "thresholds, layers and every coefficient were chosen within each training fold."
        )


def _summarize_conditions(
    trials: Trials, design: Design, counts: EventCounts
) -> tuple[ConditionSummary, ...]:
    rows = trials.rows.assign(compression=design.durations[design.video_indices] / design.responses)
    mean_counts = dict(zip((video.name for video in counts.videos), counts.counts.mean(1), strict=True))
    rows_by_condition = list(rows.groupby("condition")) if "condition" in rows else [("all", rows)]
    return tuple(
        ConditionSummary(
            condition=str(condition),
            videos=condition_rows["video"].nunique(),
            trials=len(condition_rows),
            count=float(np.mean([mean_counts[video] for video in condition_rows["video"].unique()])),
            response_s=float(condition_rows["response"].mean()),
            compression_rate=float(condition_rows["compression"].mean()),
        )
        for condition, condition_rows in rows_by_condition
    )


def _tabulate_predictions(trials: Trials, predictions: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Returns the trials that were held out, with each model's prediction."""
    baselines = {f"{name}_baseline_s": values for name, values in predictions.items() if name != "model"}
    frame = trials.rows[["video", "participant"]].assign(
        observed_s=trials.rows["response"], predicted_s=predictions["model"], **baselines
    )
    return frame.dropna(subset="predicted_s")


def _create_fitted_model(
    fit: ModelFit, design: Design, config: AnalysisConfig, simulated: bool
) -> FittedRecallModel:
    predicted = fit.predictions["model"]
    video_ratios = design.compute_video_means(design.responses) / design.compute_video_means(predicted)
    loglinear = fit.model.loglinear
    gains = loglinear.gains[design.participant_indices] if loglinear else 1.0
    return FittedRecallModel(
        simulated=simulated,
        config=dict.fromkeys(("backbone", "fps", "seed")),
        provenance=fit.features.traces.provenance,
        layers=fit.features.traces.layers,
        accumulator=config.accumulator,
        calibration=fit.features.get_calibration(-1),
        regressor_class=type(config.regressor),
        columns=fit.columns,
        response_model=fit.model,
        participants=design.participants,
        covariate_means=dict(zip(design.covariate_names, design.covariates.mean(0).tolist(), strict=True)),
        duration_range_s=(float(design.durations.min()), float(design.durations.max())),
        video_interval=compute_ratio_interval(video_ratios),
        trial_interval=compute_ratio_interval(design.responses * gains / predicted),
    )
