"""Computes a recall study: matches trials, extracts traces, counts events and analyzes responses."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from tempolab.errors import check_choice, make_choice_error, require
from tempolab.recall.account import StudyAccount, VideoAccount
from tempolab.recall.events import EventCounts
from tempolab.recall.extraction.grouping import list_group_members
from tempolab.recall.fitted import FittedRecallModel
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.duration import DurationOutcome
from tempolab.recall.outcomes.interface import Outcome, Screening, StudyData
from tempolab.recall.outcomes.thesis import list_excluded_patterns
from tempolab.recall.result import (
    Exclusions,
    GroupSummary,
    MethodDescription,
    MethodRecord,
    RecallResult,
    StudyPreview,
    TrialSummary,
)
from tempolab.recall.sources import CONTROLS, TraceSource
from tempolab.recall.tables import Columns, Trials, find_excluded_videos, read_trials
from tempolab.recall.traces import Traces, choose_layers

NOISE_FLOOR_METHOD = "Frozen frames that differed by codec noise alone counted as no change."


@dataclass
class StudyComputation:
    """A recall study that prints nothing, and writes nothing but the cache.

    The constructor checks the settings and reads the table, before any video is decoded.

    Arguments:
        source: The videos, or an archive of traces.
        method: The accumulator, the regressor and the analysis settings.
        layers: Layer names, or `all`.
        table: The responses: a file, a directory, a glob pattern or a DataFrame.
        columns: The table's column of each role.
        sheet: The worksheet's title.
        exclude_videos: Names or glob patterns.
        exclude_participants: Participant labels.
        controls: Names in `CONTROLS`. None selects the source's defaults.
        fitted: A stored model that predicts for the videos, in place of a table.
        simulated: Whether the responses are simulated.
        infer_groups: Whether similar videos are grouped.
        include_rows: `COLUMN=VALUE` filters that select rows.
        exclude_rows: `COLUMN=VALUE` filters that remove rows.
        outcome: What a response is, and how it is analyzed.
    """

    source: TraceSource
    method: AnalysisConfig = field(default_factory=AnalysisConfig)
    layers: str | Sequence[str] = "all"
    table: str | Path | pd.DataFrame | None = None
    columns: Columns = field(default_factory=Columns)
    sheet: str | None = None
    exclude_videos: Sequence[str] = ()
    exclude_participants: Sequence[str] = ()
    controls: Sequence[str] | None = None
    fitted: FittedRecallModel | None = None
    simulated: bool = False
    infer_groups: bool = True
    include_rows: Sequence[str] = ()
    exclude_rows: Sequence[str] = ()
    outcome: Outcome = field(default_factory=DurationOutcome)

    def __post_init__(self) -> None:
        table = self.table if isinstance(self.table, pd.DataFrame) else self.table or None
        layers = self.fitted.layers if self.fitted else self.layers
        self.layer_names = choose_layers(layers, self.source.layers)
        self.accumulator = self.fitted.accumulator if self.fitted else self.method.accumulator
        self.control_names = list(self.source.default_controls if self.controls is None else self.controls)
        self._check_settings(has_table=table is not None)
        patterns = [*self.exclude_videos, *list_excluded_patterns(self.method, self.source.names)]
        matches = find_excluded_videos(self.source.names, patterns)
        self.trials: Trials | None = None
        if table is not None:
            self.trials = read_trials(
                table,
                self.source.names,
                self.columns,
                self.sheet,
                patterns,
                self.exclude_participants,
                include_rows=self.include_rows,
                exclude_rows=self.exclude_rows,
                outcome=self.outcome,
            )
        elif unmatched := [pattern for pattern, videos in matches.items() if not videos]:
            raise make_choice_error("video in exclude.videos:", unmatched[0], self.source.names)
        # A pattern may name a video that only the table has.
        excluded = {video for pattern, videos in matches.items() for video in videos or [pattern]}
        self.excluded_videos = tuple(sorted(excluded))
        self.names = [name for name in self.source.names if name not in excluded]
        require(self.names, "exclude.videos leaves no video.")

    @cached_property
    def groups(self) -> dict[str, str] | None:
        """The group label of each video with responses. None without a column or an inferred group."""
        known_groups = self._read_column_groups()
        if not self.infer_groups:
            return known_groups
        names = sorted(self.trials.rows["video"].unique()) if self.trials else self.names
        groups = self.source.infer_groups(names, known_groups)
        has_shared_group = len(set(groups.values())) < len(groups)
        return groups if known_groups or has_shared_group else None

    def extract_traces(self) -> Traces:
        """Returns the selected layers' traces of the videos that are not excluded."""
        return self._select_layers(self.source.load_traces(self.names, self._read_stated_durations()))

    def extract_controls(self, names: Sequence[str]) -> dict[str, Traces]:
        """Returns the traces of the videos `names` for each control but `sum`, which reuses the run's."""
        controls = {
            control: self.source.load_control_traces(control, names)
            for control in self.control_names
            if control != "sum"
        }
        if "random" in controls:
            controls["random"] = self._select_layers(controls["random"])
        return controls

    def create_preview(self) -> StudyPreview:
        """Returns the videos and trials that `compute_result` would use. It runs no network."""
        self._check_groups()
        durations = self._durations  # Reading them also checks the preprocessing.
        groups = self.groups or {}
        videos = tuple(VideoAccount(name, 0, None, groups.get(name)) for name in self.names)
        preview = StudyPreview(
            videos, None, (), self.excluded_videos, self._summarize_groups(), self.source.has_frames
        )
        if self.trials is None:
            return preview
        screening = self.outcome.screen_trials(self.trials, durations, self.method)
        account = self._create_account(screening.trials)
        return replace(preview, videos=account.videos, account=account, outliers=screening.outliers)

    def check_responses(self) -> None:
        """Raises a UserError if the outcome finds the responses implausible. It runs no network."""
        if self.trials:
            self.outcome.check_responses(self.trials, self._durations, self.columns)

    def compute_result(self) -> RecallResult:
        """Counts the events of every video, then analyzes the responses or applies the fitted model."""
        self._check_groups()
        traces = self.extract_traces()
        if self.trials is None:
            started = time.perf_counter()
            result = self._count_events(traces)
        else:
            durations = {name: trace.duration for name, trace in traces.videos.items()}
            self.outcome.check_responses(self.trials, durations, self.columns)
            screening = self.outcome.screen_trials(self.trials, durations, self.method)
            account = self._create_account(screening.trials)
            controls = self.extract_controls(sorted(screening.trials.rows["video"].unique()))
            started = time.perf_counter()
            result = replace(self._count_events(traces), account=account)
            result = self._add_analysis(result, traces, screening, controls)
        return replace(result, timing={**self.source.timing, "analyse_s": time.perf_counter() - started})

    def _count_events(self, traces: Traces) -> RecallResult:
        """Returns the part of the result that needs no responses."""
        bounds = self.fitted.calibration.bounds if self.fitted else self.accumulator.calibrate(traces)[0]
        thresholds = dict(zip(traces.layers, bounds.T.tolist(), strict=True))
        components: dict[str, Any] = {
            "accumulator": self.accumulator.to_dict(),
            "regressor": self.method.regressor.to_dict(),
        }
        return RecallResult(
            simulated=self.simulated or bool(self.fitted and self.fitted.simulated),
            provenance=traces.provenance,
            video_count=len(traces.videos),
            layers=tuple(traces.layers),
            thresholds=thresholds if self.accumulator.has_threshold else {},
            excluded=Exclusions(self.excluded_videos, tuple(self.exclude_participants)),
            trials=TrialSummary(),
            timing={},
            method=MethodRecord(**(vars(self.method) | components)),
            preprocessing_method=self.source.describe_preprocessing(self.names),
            description=self._describe_components(traces),
            event_counts=EventCounts.from_traces(traces, self.accumulator, bounds),
            predictions=self.fitted.predict(traces) if self.fitted else None,
        )

    def _add_analysis(
        self, result: RecallResult, traces: Traces, screening: Screening, controls: Mapping[str, Traces]
    ) -> RecallResult:
        trials = screening.trials
        data = StudyData(trials, traces, result.get_event_counts(), self.groups, controls, self.simulated)
        analysis = self.outcome.analyze_responses(data, self.method)
        trial_summary = TrialSummary(
            read=trials.read,
            used=len(trials.rows),
            skipped=trials.skipped,
            participants=trials.rows["participant"].nunique(),
            videos=trials.rows["video"].nunique(),
        )
        return replace(
            result,
            trials=trial_summary,
            groups=self._summarize_groups(),
            outlier_rule=screening.rule,
            outliers=screening.outliers,
            conditions=analysis.conditions,
            analysis=analysis.nested_models,
            not_validated=analysis.not_validated,
            summary=analysis.summary,
            description=replace(
                result.description, model=self.outcome.describe_method(analysis, self.method)
            ),
            predictions=analysis.predictions,
            model=analysis.model,
        )

    def _describe_components(self, traces: Traces) -> MethodDescription:
        counting = self.accumulator.describe_method(traces.layers)
        if self.source.has_frames and self.accumulator.noise_floor:
            counting += f" {NOISE_FLOOR_METHOD}"
        return MethodDescription(
            extraction=self.source.describe_method(len(traces.videos), traces.layers),
            counting=counting,
            outcome_label=self.outcome.label,
            thumbnail_caption=self.source.thumbnail_note,
            has_frames=self.source.has_frames,
            has_network=self.source.is_network,
            counts_are_sums=self.accumulator.sums_distances,
            is_tested_model=self.method.regressor.is_loglinear,
            selects_one_layer=self.method.regressor.is_loglinear,
        )

    def _check_settings(self, has_table: bool) -> None:
        for control in self.control_names:
            check_choice("control", control, CONTROLS)
        self.accumulator.check_source(self.source.provenance, self.source.layers)
        if self.fitted:
            self.fitted.check_provenance(self.source.provenance)
            require(
                not has_table, "fitted= predicts for new videos, and takes no trials=. Remove one of them."
            )
        require(
            self.columns.group or self.infer_groups or self.method.protocol != "by_group",
            "protocol=by_group needs columns.group.",
        )

    def _check_groups(self) -> None:
        require(
            self.method.protocol != "by_group" or self.groups,
            "protocol=by_group needs columns.group: no groups of similar videos were inferred.",
        )

    @cached_property
    def _durations(self) -> dict[str, float]:
        """The seconds of each video after trimming, as its trace has them."""
        return self.source.read_durations(self.names, self._read_stated_durations())

    def _read_stated_durations(self) -> dict[str, float] | None:
        return self.trials.get_video_values("duration") if self.trials and self.columns.duration else None

    def _read_column_groups(self) -> dict[str, str] | None:
        if not (self.trials and self.columns.group):
            return None
        return {name: str(label) for name, label in self.trials.get_video_values("group").items()}

    def _summarize_groups(self) -> GroupSummary:
        column_groups = self._read_column_groups() or {}
        return GroupSummary(
            column=self.columns.group if column_groups else None,
            column_group_count=len(set(column_groups.values())),
            inferred=self.infer_groups,
            members=list_group_members(self.groups or {}),
        )

    def _create_account(self, trials: Trials) -> StudyAccount:
        return StudyAccount.from_trials(trials, self.names, self.groups, self.include_rows, self.exclude_rows)

    def _select_layers(self, traces: Traces) -> Traces:
        if self.accumulator.uses_softmax and self.source.softmax_layer:
            traces = traces.swap_layers("output", self.source.softmax_layer)
        return traces.select_layers(self.layer_names)
