"""An outcome: `recall.py --config-dir examples/extensions outcome=rank`."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.interface import Outcome, OutcomeAnalysis, StudyData
from tempolab.recall.outcomes.results import OutcomeSummary
from tempolab.recall.tables import Columns


@dataclass(frozen=True)
class RankOutcome(Outcome):
    """Any number as the response, and the rank correlation of its video means with each layer's count."""

    label: str = "score"

    def parse_responses(
        self, cells: pd.DataFrame, columns: Columns
    ) -> tuple[pd.Series, Mapping[str, pd.Series]]:
        responses = pd.to_numeric(cells["response"], errors="coerce")
        return responses, {"not a number": responses.isna()}

    def analyze_responses(self, data: StudyData, config: AnalysisConfig) -> OutcomeAnalysis:
        events = data.event_counts
        counts = pd.DataFrame(events.counts, [video.name for video in events.videos], events.layers)
        mean_responses = data.trials.rows.groupby("video")["response"].mean()
        correlations = counts.corrwith(mean_responses, method="spearman")
        sentence = f"The median rank correlation of count and {self.label} is {correlations.median():.3f}."
        rows = tuple(correlations.items())
        return OutcomeAnalysis(summary=OutcomeSummary(sentence, ("Layer", "Spearman's ρ"), rows))

    def describe_method(self, analysis: OutcomeAnalysis, config: AnalysisConfig) -> str:
        return f"Each layer's count was correlated with each video's mean {self.label} (Spearman)."
