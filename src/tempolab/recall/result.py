"""The result of a recall study, and its form in result.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import pandas as pd

from tempolab.errors import UserError
from tempolab.recall.account import StudyAccount, VideoAccount
from tempolab.recall.events import EventCounts
from tempolab.recall.fitted import FittedRecallModel
from tempolab.recall.outcomes.results import ConditionSummary, NestedModelResult, OutcomeSummary, Outlier


@dataclass(frozen=True)
class Exclusions:
    """The names of the excluded videos, and the labels of the excluded participants."""

    videos: tuple[str, ...] = ()
    participants: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrialSummary:
    """Counts of rows, with `skipped` by reason. `participants` and `videos` are None without a table."""

    read: int = 0
    used: int = 0
    skipped: Mapping[str, int] = field(default_factory=dict)
    participants: int | None = None
    videos: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class GroupSummary:
    """How the videos were grouped.

    Attributes:
        column: The table's group column, if it has one.
        column_group_count: The number of labels in that column.
        inferred: Whether similar videos were searched for.
        members: The video names by group label.
    """

    column: str | None
    column_group_count: int
    inferred: bool
    members: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class MethodRecord:
    """The fields of an `AnalysisConfig`, with the accumulator and the regressor as their config keys."""

    accumulator: Mapping[str, Any]
    regressor: Mapping[str, Any]
    protocol: str
    layer_sets: str
    permutations: int
    shuffles: int
    sensitivity: bool
    seed: int
    outlier_threshold: float | None = None  # A format-1 run kept every trial.


@dataclass(frozen=True)
class MethodDescription:
    """What the study's components state about themselves, for the report. It is not stored.

    Attributes:
        extraction: The trace source's methods text.
        counting: The accumulator's methods text.
        model: The outcome's methods text.
        outcome_label: What a response is, such as "replay time".
        thumbnail_caption: What the change measure draws on thumbnails, if anything.
        has_frames: Whether the source has videos, rather than traces alone.
        has_network: Whether the change measure uses a network.
        counts_are_sums: Whether the accumulator equals the `sum` control.
        is_tested_model: Whether the regressor is the model that the permutation test uses.
        selects_one_layer: Whether the regressor uses either one layer or the average of all.
    """

    extraction: str = ""
    counting: str = ""
    model: str = ""
    outcome_label: str = ""
    thumbnail_caption: str = ""
    has_frames: bool = False
    has_network: bool = False
    counts_are_sums: bool = False
    is_tested_model: bool = False
    selects_one_layer: bool = False


@dataclass(frozen=True)
class StudyPreview:
    """The videos and trials that a study would use. `account` is None without a table."""

    videos: tuple[VideoAccount, ...]
    account: StudyAccount | None
    outliers: tuple[Outlier, ...]
    excluded_videos: tuple[str, ...]
    groups: GroupSummary
    has_frames: bool


@dataclass(frozen=True)
class RecallResult:
    """Everything that a recall study computed.

    Attributes:
        simulated: Whether the responses, or those of the fitted model, are simulated.
        provenance: How the traces were extracted.
        video_count: The number of videos that were counted.
        layers: The layer names, in the order of the count columns.
        thresholds: T_min and T_max by layer; empty for an accumulator without a threshold.
        excluded: The excluded videos and participants.
        trials: The counts of rows and trials.
        timing: Seconds by stage.
        method: The analysis settings.
        account: What was read from the response tables.
        groups: How the videos were grouped.
        preprocessing_method: The methods text on color conversion, trimming and cropping.
        outlier_rule: The methods text on outliers.
        outliers: The excluded trials.
        conditions: The means of each condition.
        analysis: The held-out scores and the test. None without responses, or with `not_validated`.
        not_validated: Why the responses gave no `analysis`.
        summary: The result of an outcome without nested models.
        description: The components' methods text.
        event_counts: Each video's trace, events and counts.
        predictions: The rows of predictions.csv.
        model: The model fitted on all videos.

    result.json omits the last four, so `from_dict` leaves them at their defaults.
    """

    simulated: bool
    provenance: Mapping[str, Any]
    video_count: int
    layers: tuple[str, ...]
    thresholds: Mapping[str, Sequence[float]]
    excluded: Exclusions
    trials: TrialSummary
    timing: Mapping[str, float]
    method: MethodRecord
    account: StudyAccount | None = None
    groups: GroupSummary | None = None
    preprocessing_method: str = ""
    outlier_rule: str | None = None
    outliers: tuple[Outlier, ...] = ()
    conditions: tuple[ConditionSummary, ...] | None = None
    analysis: NestedModelResult | None = None
    not_validated: str | None = None
    summary: OutcomeSummary | None = None
    description: MethodDescription = field(default=MethodDescription(), repr=False, compare=False)
    event_counts: EventCounts | None = field(default=None, repr=False, compare=False)
    predictions: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    model: FittedRecallModel | None = field(default=None, repr=False, compare=False)

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """The per-trial scores, by model name and metric."""
        return self.analysis.to_dict()["scores"] if self.analysis else {}

    @property
    def video_scores(self) -> dict[str, dict[str, float]]:
        """The scores of video means, by model name and metric."""
        return self.analysis.to_dict()["video_scores"] if self.analysis else {}

    @property
    def traces(self) -> pd.DataFrame:
        """The rows of traces.csv: video, time_s, layer and distance."""
        return self.get_event_counts().tabulate_traces()

    @property
    def counts(self) -> pd.DataFrame:
        """The rows of accumulators.csv: video, layer, count and count_sd."""
        return self.get_event_counts().tabulate_counts()

    @property
    def events(self) -> pd.DataFrame:
        """The rows of events.csv: video, time_s, layer, distance and threshold."""
        return self.get_event_counts().tabulate_events()

    def get_event_counts(self) -> EventCounts:
        """Returns `event_counts`. Raises UserError for a result that was read from result.json."""
        if self.event_counts is None:
            raise UserError("result.json holds no traces, counts or events. Read the CSV files beside it.")
        return self.event_counts

    def to_dict(self) -> dict[str, Any]:
        """Returns the entries of result.json, except `format`, `config` and `environment`."""
        entries: dict[str, Any] = {
            "simulated": self.simulated,
            "traces": dict(self.provenance),
            "videos": self.video_count,
            "layers": list(self.layers),
            "thresholds": dict(self.thresholds),
            "excluded": {kind: list(names) for kind, names in asdict(self.excluded).items()},
            "trials": self.trials.to_dict(),
            "account": self.account.to_dict() if self.account else None,
            "preprocessing_method": self.preprocessing_method,
            "outliers": [asdict(outlier) for outlier in self.outliers],
            "selected_layers": [],
            "p_value": None,
            "scores": {},
            "video_scores": {},
        }
        if self.groups is not None:
            entries["groups"] = asdict(self.groups)
        if self.outlier_rule is not None:
            entries["outlier_rule"] = self.outlier_rule
        if self.conditions is not None:
            entries["conditions"] = [asdict(condition) for condition in self.conditions]
        if self.analysis is not None:
            entries |= self.analysis.to_dict()
        if self.not_validated is not None:
            entries["not_validated"] = self.not_validated
        if self.summary is not None:
            entries["summary"] = asdict(self.summary)
        return entries | {"timing": dict(self.timing), "method": asdict(self.method)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the content of a result.json of any format."""
        conditions = None
        if "conditions" in stored:
            conditions = tuple(ConditionSummary(**condition) for condition in stored["conditions"])
        excluded = stored["excluded"]
        return cls(
            simulated=stored["simulated"],
            provenance=stored["traces"],
            video_count=stored["videos"],
            layers=tuple(stored["layers"]),
            thresholds=stored["thresholds"],
            excluded=Exclusions(tuple(excluded["videos"]), tuple(excluded["participants"])),
            trials=TrialSummary(**stored["trials"]),
            timing=stored["timing"],
            method=MethodRecord(**stored["method"]),
            account=StudyAccount.from_dict(stored["account"]) if stored.get("account") else None,
            groups=GroupSummary(**stored["groups"]) if "groups" in stored else None,
            preprocessing_method=stored.get("preprocessing_method", ""),
            outlier_rule=stored.get("outlier_rule"),
            outliers=tuple(Outlier(**outlier) for outlier in stored.get("outliers", ())),
            conditions=conditions,
            analysis=NestedModelResult.from_dict(stored) if stored["scores"] else None,
            not_validated=stored.get("not_validated"),
            summary=OutcomeSummary.from_dict(stored["summary"]) if "summary" in stored else None,
        )
