"""The interface between a study and the analysis of one kind of response."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from tempolab.recall.events import EventCounts
from tempolab.recall.fitted import FittedRecallModel
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.results import ConditionSummary, NestedModelResult, OutcomeSummary, Outlier
from tempolab.recall.tables import Columns, Trials
from tempolab.recall.traces import Traces


@dataclass(frozen=True)
class Screening:
    """The `trials` to analyze, the excluded `outliers`, and the methods text on the `rule`."""

    trials: Trials
    outliers: tuple[Outlier, ...] = ()
    rule: str = "No trial was excluded as an outlier."


@dataclass(frozen=True)
class StudyData:
    """The input of `Outcome.analyze_responses`.

    Attributes:
        trials: The trials that `Outcome.screen_trials` kept.
        traces: The selected layers' traces, also of videos without trials.
        event_counts: The events and counts of `traces`, calibrated on all videos. A held-out score needs
            a calibration on its fold's training videos instead.
        groups: The group label by video name, or None if the videos are independent.
        controls: Other traces of the videos with trials, by control name.
        simulated: Whether the responses are simulated.
    """

    trials: Trials
    traces: Traces
    event_counts: EventCounts
    groups: Mapping[str, str] | None
    controls: Mapping[str, Traces]
    simulated: bool


@dataclass(frozen=True)
class OutcomeAnalysis:
    """The output of `Outcome.analyze_responses`. An outcome sets the parts that apply to it.

    Attributes:
        nested_models: The held-out scores and the test.
        summary: A sentence and a table, for an outcome without nested models.
        not_validated: Why the responses could not be analyzed.
        conditions: The means of each condition.
        predictions: The rows of predictions.csv.
        model: The content of model.json.
    """

    nested_models: NestedModelResult | None = None
    summary: OutcomeSummary | None = None
    not_validated: str | None = None
    conditions: tuple[ConditionSummary, ...] | None = None
    predictions: pd.DataFrame | None = None
    model: FittedRecallModel | None = None


ANALYSIS_KEYS = (
    *("regressor", "protocol", "outlier_threshold", "permutations"),
    *("shuffles", "controls", "sensitivity"),
)


class Outcome(Protocol):
    """One kind of response. A subclass inherits `check_responses` and `screen_trials`, which accept all."""

    @property
    def label(self) -> str:
        """What a response is, as a noun phrase for the report."""

    @property
    def used_keys(self) -> tuple[str, ...]:
        """Those of `ANALYSIS_KEYS` that `analyze_responses` applies. The others are refused."""
        return ()

    def parse_responses(
        self, cells: pd.DataFrame, columns: Columns
    ) -> tuple[pd.Series, Mapping[str, pd.Series]]:
        """Converts the text in `cells["response"]`, which has no missing value.

        Arguments:
            cells: The table's rows as text, with a column for each role, `file` and `row`.
            columns: The column names and the unit.

        Returns:
            One number per row, and a mask of the rows to skip for each reason.
        """

    def check_responses(self, trials: Trials, durations: Mapping[str, float], columns: Columns) -> None:
        """Raises a UserError if `trials` are implausible for videos of `durations` (seconds by name)."""
        return

    def screen_trials(
        self, trials: Trials, durations: Mapping[str, float], config: AnalysisConfig
    ) -> Screening:
        """Excludes outlying trials, without modifying `trials`."""
        return Screening(trials)

    def analyze_responses(self, data: StudyData, config: AnalysisConfig) -> OutcomeAnalysis:
        """Relates the responses to the change in the videos. It writes no file and prints nothing."""

    def describe_method(self, analysis: OutcomeAnalysis, config: AnalysisConfig) -> str:
        """Returns the methods text on how `analysis` was computed."""
