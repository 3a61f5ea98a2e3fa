"""Trials as arrays."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tempolab.errors import UserError, format_list
from tempolab.recall.outcomes.outliers import ScreenedTrials, compute_robust_z_scores
from tempolab.recall.regressors.layer_search import compute_basis
from tempolab.recall.tables import Trials
from tempolab.recall.traces import Traces

MIN_RESIDUAL_DF = 2  # one for the slope on change, and one for the error
MIN_LOG_DURATION_RANGE = 0.02


@dataclass(frozen=True)
class Design:
    """The trials of a study.

    Attributes:
        videos: The names of the videos with trials, sorted.
        durations: (video,) seconds.
        groups: (video,) group indices, or None.
        participants: The participant labels, sorted.
        video_indices: (trial,) indices into `videos`.
        participant_indices: (trial,) indices into `participants`.
        responses: (trial,).
        covariates: (trial, covariate).
        covariate_names: The name of each column of `covariates`.
        unscreened: The same videos and participants, with the outlying trials too.
        outlier_threshold: The threshold that each fold applies to `unscreened`.
    """

    videos: list[str]
    durations: np.ndarray
    groups: np.ndarray | None
    participants: list[str]
    video_indices: np.ndarray
    participant_indices: np.ndarray
    responses: np.ndarray
    covariates: np.ndarray
    covariate_names: list[str]
    unscreened: "Design | None" = None
    outlier_threshold: float = np.inf

    @classmethod
    def from_trials(cls, trials: Trials, traces: Traces, groups: Mapping[str, str] | None = None) -> "Design":
        """`groups` maps each video name to a group label, and overrides the table's group column."""
        video_indices, videos = pd.factorize(trials.rows["video"], sort=True)
        participant_indices, participants = pd.factorize(trials.rows["participant"], sort=True)
        stated_durations = trials.get_video_values("duration") if "duration" in trials.rows else {}
        if groups is None and "group" in trials.rows:
            groups = trials.get_video_values("group")
        covariate_shape = (len(trials.rows), len(trials.covariates.columns))
        design = cls(
            videos=list(videos),
            durations=np.array([stated_durations.get(name, traces.videos[name].duration) for name in videos]),
            groups=None if groups is None else pd.factorize(np.array([groups[name] for name in videos]))[0],
            participants=list(participants),
            video_indices=video_indices,
            participant_indices=participant_indices,
            responses=trials.rows["response"].to_numpy(float),
            covariates=trials.covariates.to_numpy(float).reshape(covariate_shape),
            covariate_names=[str(name) for name in trials.covariates],
        )
        if isinstance(trials, ScreenedTrials) and trials.unscreened:
            unscreened = design._replace_trials(trials.unscreened)
            return replace(design, unscreened=unscreened, outlier_threshold=trials.threshold)
        return design

    def _replace_trials(self, trials: Trials) -> "Design":
        video_indices = pd.Index(self.videos).get_indexer(pd.Index(trials.rows["video"]))
        participant_indices = pd.Index(self.participants).get_indexer(pd.Index(trials.rows["participant"]))
        is_known = (video_indices >= 0) & (participant_indices >= 0)
        return replace(
            self,
            video_indices=video_indices[is_known],
            participant_indices=participant_indices[is_known],
            responses=trials.rows["response"].to_numpy(float)[is_known],
            covariates=trials.covariates.to_numpy(float)[is_known],
        )

    def select_training_trials(self, training_mask: np.ndarray) -> tuple["Design", np.ndarray]:
        """Returns a design, and the indices of its trials that a fold with the (video,) mask fits.

        The outlier rule is applied to those videos alone, so held-out responses cannot affect the selection.
        """
        source = self if training_mask.all() else self.unscreened or self
        rows = np.flatnonzero(training_mask[source.video_indices])
        if source is self:
            return source, rows
        video_indices = source.video_indices[rows]
        z_scores = compute_robust_z_scores(
            source.responses[rows],
            source.durations[video_indices],
            video_indices,
            source.participant_indices[rows],
        )
        return source, rows[np.abs(z_scores) <= self.outlier_threshold]

    @cached_property
    def trials_per_video(self) -> np.ndarray:
        return np.bincount(self.video_indices, minlength=len(self.videos))

    @cached_property
    def log_durations(self) -> np.ndarray:
        """(video,). Durations that differ by a few frames are made equal, as a slope would fit noise."""
        logs = np.log(self.durations)
        if np.ptp(logs) <= MIN_LOG_DURATION_RANGE:
            return np.full(len(logs), logs.mean())
        return np.asarray(logs)

    @cached_property
    def trial_terms(self) -> np.ndarray:
        """(trial, term): log duration and the covariates."""
        return np.column_stack([self.log_durations[self.video_indices], self.covariates])

    @cached_property
    def video_terms(self) -> np.ndarray:
        """(video, term): a constant, log duration and mean covariates."""
        covariates = self.covariates
        if covariates.shape[1] > len(self.videos) / 2:
            covariates = self._compute_between_video_components()
        means = [self.compute_video_means(column) for column in covariates.T]
        return np.column_stack([np.ones(len(self.videos)), self.log_durations, *means])

    def _compute_between_video_components(self) -> np.ndarray:
        """(trial, component): the combinations of covariates that vary mostly between videos.

        The others are estimated within videos, and must not use up the videos' degrees of freedom.
        """
        basis = compute_basis(self.covariates - self.covariates.mean(0))
        means = np.reshape([self.compute_video_means(column) for column in basis.T], (-1, len(self.videos)))
        between_fractions, rotation = np.linalg.eigh((means * self.trials_per_video) @ means.T)
        return np.asarray(basis @ rotation[:, between_fractions > 0.5])

    def check_covariates(self) -> None:
        """Raises UserError when the covariates identify the videos, leaving nothing for change to explain."""
        if len(self.videos) - compute_basis(self.video_terms).shape[1] >= MIN_RESIDUAL_DF:
            return
        column_counts = Counter(name.split("=")[0] for name in self.covariate_names)
        names = [name for name, count in column_counts.items() if count == max(column_counts.values())]
        raise UserError(
            f"columns.covariates leaves too few degrees of freedom among {len(self.videos)} videos to "
            f"estimate the effect of change. Remove {format_list(names)}, or merge categories."
        )

    def compute_video_means(self, values: np.ndarray) -> np.ndarray:
        """Returns the (video,) means of the (trial,) `values`."""
        return np.asarray(np.bincount(self.video_indices, values, len(self.videos)) / self.trials_per_video)

    @cached_property
    def unit_indices(self) -> np.ndarray:
        """Per video, the index of its independent unit: its group, or the video itself without groups."""
        if self.groups is None:
            return np.arange(len(self.videos))
        return np.asarray(np.unique(self.groups, return_inverse=True)[1])

    @property
    def group_count(self) -> int:
        """The number of groups, or 0 when no two videos share one."""
        unit_count = int(self.unit_indices.max()) + 1
        return unit_count if unit_count < len(self.videos) else 0
