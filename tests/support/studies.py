"""Simulated traces and responses."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tempolab.recall.accumulators import VideoFeatures
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.duration import DurationOutcome
from tempolab.recall.outcomes.folds import create_folds
from tempolab.recall.outcomes.intervals import compute_r2_intervals
from tempolab.recall.outcomes.nested_models import NestedModelComparison
from tempolab.recall.outcomes.scores import compute_model_scores
from tempolab.recall.regressors import LogLinearRegressor
from tempolab.recall.tables import Trials
from tempolab.recall.traces import Trace, Traces

LAYERS = ["early", "middle", "late"]
# SDs of log response in a mixed model of Navez's trials.
PARTICIPANT_SD = 0.5162
VIDEO_SD = 0.1065
FILM_SD = 0.0758
RESIDUAL_SD = 0.3394


def simulate_traces(rng, durations, fps=1):
    videos = {}
    for index, duration in enumerate(durations):
        times = np.arange(1, duration * fps) / fps
        distances = rng.lognormal(rng.normal(2, 0.35, len(LAYERS)), 0.5, (len(times), len(LAYERS)))
        videos[f"{index:03}.mp4"] = Trace(times, distances.astype(np.float32), float(duration))
    return Traces(videos, LAYERS, {"source": "simulation"})


def simulate_study(seed, effect=0.0, durations=(15, 30, 45, 60) * 8, participant_count=10):
    """Responses follow duration, participant, a video effect, and `effect` × the middle layer's change."""
    rng = np.random.default_rng(seed)
    traces = simulate_traces(rng, durations)
    change = np.log([trace.distances[:, 1].mean() for trace in traces.videos.values()])
    levels = 0.6 * np.log(durations) + effect * (change - 2) + rng.normal(0, 0.1, len(durations))
    video_indices, participant_indices = np.indices((len(durations), participant_count)).reshape(2, -1)
    intercepts = rng.normal(0, 0.4, participant_count)
    residuals = rng.normal(0, 0.25, len(video_indices))
    design = Design(
        videos=list(traces.videos),
        durations=np.array(durations, float),
        groups=np.arange(len(durations)) // 8,
        participants=[str(index) for index in range(participant_count)],
        video_indices=video_indices,
        participant_indices=participant_indices,
        responses=np.exp(levels[video_indices] + intercepts[participant_indices] + residuals),
        covariates=np.empty((len(video_indices), 0)),
        covariate_names=[],
    )
    return design, traces


def create_trials(rows):
    return Trials(rows, pd.DataFrame(index=rows.index), len(rows))


def cross_participants(videos, participant_count):
    """Trial rows in which every participant responds to every video."""
    participants = [f"p{index}" for index in range(participant_count)]
    index = pd.MultiIndex.from_product([list(videos), participants], names=["video", "participant"])
    return index.to_frame(index=False)


def build_design(trials, traces, config, groups=None):
    """Returns the design after the outlier rule, and the excluded trials."""
    durations = {name: trace.duration for name, trace in traces.videos.items()}
    screening = DurationOutcome().screen_trials(trials, durations, config)
    return Design.from_trials(screening.trials, traces, groups), screening.outliers


@dataclass
class StudySimulator:
    """Redraws the responses of fixed videos and trials. Each mapping is keyed by video name."""

    traces: Traces
    rows: pd.DataFrame  # video and participant
    groups: dict | None = None  # what the analysis is given
    films: dict | None = None  # videos of one film share a random effect
    originals: dict | None = None  # copies of one video share its random effect
    film_sd: float = FILM_SD
    slope: float = 0.0  # on log(1 + the count averaged over layers)
    curvature: float = 0.0  # on squared log duration
    config: AnalysisConfig = field(default_factory=AnalysisConfig)

    def __post_init__(self):
        self.traces = self.traces.select_videos(sorted(self.rows["video"].unique()))
        training_masks = np.ones((1, len(self.traces.videos)), bool)
        features = VideoFeatures.from_training_videos(self.traces, self.config.accumulator, training_masks)
        self.counts = features.counts[0]

    def draw_trials(self, rng):
        def draw_effects(labels, sd):
            index, levels = pd.factorize(labels)
            return rng.normal(0, sd, len(levels))[index]

        videos = self.rows["video"]
        log_durations = np.log([trace.duration for trace in self.traces.videos.values()])
        levels = 1 + 0.42 * log_durations + self.slope * np.log1p(self.counts.mean(1))
        levels += self.curvature * (log_durations - log_durations.mean()) ** 2
        logs = levels[pd.factorize(videos, sort=True)[0]] + rng.normal(0, RESIDUAL_SD, len(videos))
        logs += draw_effects(self.rows["participant"], PARTICIPANT_SD)
        logs += draw_effects(videos.map(self.originals) if self.originals else videos, VIDEO_SD)
        if self.films:
            logs += draw_effects(videos.map(self.films), self.film_sd)
        return create_trials(self.rows.assign(response=np.exp(logs)))

    def fit_baseline(self, trials):
        """Returns the models to test, without the cross-validation, which does not affect the p-value."""
        design = build_design(trials, self.traces, self.config, self.groups)[0]
        return NestedModelComparison(design, np.empty((0, len(design.videos)), bool))

    def is_rejected(self, trials):
        """Whether p < 0.05. Fewer permutations are a prefix of more, so a short run can settle it exactly."""
        comparison = self.fit_baseline(trials)
        total = self.config.permutations
        for count in (total // 12, total // 4, total):
            p_value = comparison.test_change(self.counts, count, self.config.seed).p_value
            if round(p_value * (count + 1)) / (total + 1) >= 0.05:
                return False
        return True

    def measure_rejection_rate(self, study_count, seed=0):
        rng = np.random.default_rng(seed)
        return np.mean([self.is_rejected(self.draw_trials(rng)) for _ in range(study_count)])


def duplicate_videos(traces):
    """Returns traces with each video under two names, and each name's original."""
    originals = {f"{prefix}{name}": name for name in traces.videos for prefix in ("", "copy_")}
    videos = {name: traces.videos[original] for name, original in originals.items()}
    return replace(traces, videos=videos), originals


@dataclass
class FixedCounts:
    counts: np.ndarray

    def get_inputs(self, fold, columns, regressor):
        return self.counts


def check_interval_coverage(rng, video_count, slope, group_count=0, has_black_video=False):
    """Whether one simulated study's intervals cover its fitted model's scores on 600 new videos.

    Returns booleans for the R² and the gain of video means, then for those of single trials.
    """
    total_count = video_count + 600
    participant_count = 10
    durations = np.resize([15.0, 30, 45, 60], total_count)
    groups = np.arange(total_count) // (video_count // (group_count or video_count))
    log_counts = np.log(durations / 2) + rng.normal(0, 0.45, total_count)
    levels = 0.5 * np.log(durations) + rng.normal(0, 0.1, total_count)
    if group_count:
        log_counts += rng.normal(0, 0.3, total_count)[groups]
        levels += rng.normal(0, 0.1, total_count)[groups]
    counts = np.exp(log_counts[:, None] + rng.normal(0, 0.15, (total_count, len(LAYERS))))
    levels += slope * np.log1p(counts.mean(1))
    if has_black_video:
        counts[0] = 0
    video, participant = np.indices((total_count, participant_count)).reshape(2, -1)
    gains = rng.normal(0, 0.45, participant_count)
    responses = np.exp(levels[video] + gains[participant] + rng.normal(0, 0.3, len(video)))

    def select_videos(start, stop):
        rows = (start <= video) & (video < stop)
        return Design(
            videos=[str(index) for index in range(start, stop)],
            durations=durations[start:stop],
            groups=groups[start:stop],
            participants=[str(index) for index in range(participant_count)],
            video_indices=video[rows] - start,
            participant_indices=participant[rows],
            responses=responses[rows],
            covariates=np.empty((rows.sum(), 0)),
            covariate_names=[],
        )

    design = select_videos(0, video_count)
    comparison = NestedModelComparison(design, create_folds(design, "auto", 0))
    predicted = comparison.predict(FixedCounts(counts[:video_count]), [], LogLinearRegressor())[0]
    bounds = compute_r2_intervals(design, comparison.predict_baselines() | {"model": predicted}).bounds
    model = comparison.fit(-1, counts[:video_count], LogLinearRegressor())
    baseline = comparison.baseline_models[-1]
    new = select_videos(video_count, total_count)
    model_predictions = model.predict(counts[video_count:], new.trial_terms, new.video_indices)
    model_scores = compute_model_scores(
        new, model_predictions * model.loglinear.gains[new.participant_indices]
    )
    baseline_scores = compute_model_scores(
        new, baseline.predict(new.trial_terms) * baseline.gains[new.participant_indices]
    )
    is_covered = []
    for level in ("video_scores", "scores"):
        r2 = getattr(model_scores, level).r2
        for name, expected in (("model", r2), ("gain", r2 - getattr(baseline_scores, level).r2)):
            low, high = bounds[level][name]
            is_covered.append(low <= expected <= high)
    return is_covered
