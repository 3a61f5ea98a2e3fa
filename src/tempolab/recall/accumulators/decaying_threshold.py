"""The decaying, noisy threshold of Roseboom et al. (2019), and its variants."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from tempolab.errors import UserError, check_choice, check_integer, check_number, require
from tempolab.recall.accumulators.interface import (
    Accumulator,
    CountStatistics,
    SensitivityVariant,
    VideoEvents,
)
from tempolab.recall.traces import Trace, Traces

CLOCK_HZ = 30
MAX_BLOCK_VALUE_COUNT = 200_000  # thresholds simulated together, sized to fit the CPU cache
SENSITIVITY_FACTORS = (0.25, 0.5, 2, 4)
SENSITIVITY_PERCENTILES = ((10, 50), (10, 90), (25, 75), (40, 60), (50, 90))


@dataclass(frozen=True, kw_only=True)
class ThresholdAccumulator(Accumulator):
    """Counts an event whenever a distance reaches a threshold T, which then resets to T_max.

    On each tick of a 30 Hz clock, D ticks after the last reset,

        T ← T − R / τ · exp(−D / τ) + N(0, R / α), where R = T_max − T_min.

    Every video gets the same noise draws, so its count depends on no other video.

    Attributes:
        tau: The decay time constant τ, in ticks.
        alpha: The ratio α of R to the noise's standard deviation.
        percentiles: The percentiles of distance whose means over videos are T_min and T_max.
        thresholds: Fixed [T_min, T_max] by layer name, in place of the calibrated bounds.
        draws: The number of noise draws that a count is averaged over.
    """

    name: ClassVar[str] = "threshold"
    has_threshold: ClassVar[bool] = True
    rule_description: ClassVar[str] = "a decaying, noisy threshold on a 30 Hz clock (Roseboom et al., 2019)"

    tau: float = 100.0
    alpha: float = 50.0
    percentiles: Sequence[float] = (25.0, 75.0)
    thresholds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    draws: int = 32
    seed: int = 0
    noise_floor: bool = True

    def __post_init__(self) -> None:
        check_number("accumulator.tau", self.tau, above=True)
        check_number("accumulator.alpha", self.alpha, above=True)
        check_integer("accumulator.draws", self.draws)
        _check_range("accumulator.percentiles", self.percentiles, 100)
        require(isinstance(self.thresholds, Mapping), "accumulator.thresholds must be like {layer2:[10,40]}.")
        for layer, bounds in self.thresholds.items():
            _check_range(f"accumulator.thresholds.{layer}", bounds, 1e30)

    def check_source(self, provenance: Mapping[str, Any], layer_names: Sequence[str]) -> None:
        for layer in self.thresholds:
            check_choice("layer in accumulator.thresholds:", layer, layer_names)

    def calibrate(self, traces: Traces, training: np.ndarray | None = None) -> np.ndarray:
        if training is None:
            training = np.ones((1, len(traces.videos)))
        video_percentiles = np.array(
            [
                np.percentile(distances, self.percentiles, axis=0)
                for distances in traces.get_reliable_distances()
            ]
        )
        video_weights = training / training.sum(1, keepdims=True)
        bounds: np.ndarray = np.einsum("fv,vbl->fbl", video_weights, video_percentiles)
        for layer_index, layer in enumerate(traces.layers):
            if layer in self.thresholds:
                bounds[:, :, layer_index] = self.thresholds[layer]
        return bounds

    def count_events(self, traces: Traces, bounds: np.ndarray) -> CountStatistics:
        traces = self.apply_noise_floor(traces)
        video_count = len(traces.videos)
        layer_count = len(traces.layers)
        mean = np.empty((len(bounds), video_count, layer_count))
        std = np.empty_like(mean)
        inverse_order = np.argsort(_sort_by_descending_length(traces))
        block_size = max(1, MAX_BLOCK_VALUE_COUNT // (video_count * layer_count * self.draws))
        for start in range(0, len(bounds), block_size):
            folds = slice(start, start + block_size)
            counts = np.zeros((video_count, self.draws, len(bounds[folds]), layer_count), np.float32)
            for _, _, is_event in self._simulate_thresholds(traces, bounds[folds], self.draws):
                counts[: len(is_event)] += is_event
            draw_counts = counts[inverse_order].transpose(2, 0, 3, 1)
            mean[folds] = draw_counts.mean(-1, dtype=float)
            std[folds] = draw_counts.std(-1, dtype=float)
        return CountStatistics(mean, std)

    def detect_events(self, traces: Traces, bounds: np.ndarray) -> dict[str, VideoEvents]:
        """Returns the events and thresholds of the first noise draw, by video name."""
        traces = self.apply_noise_floor(traces)
        order = _sort_by_descending_length(traces)
        lengths = np.array([len(trace.distances) for trace in traces.videos.values()])
        starts = np.cumsum(lengths) - lengths
        thresholds = np.full((lengths.sum(), len(traces.layers)), np.nan, np.float32)
        event_mask = np.zeros(thresholds.shape, bool)
        for sample_index, threshold, is_event in self._simulate_thresholds(traces, bounds[None], 1):
            rows = starts[order[: len(is_event)]] + sample_index
            thresholds[rows] = threshold[:, 0, 0]
            event_mask[rows] = is_event[:, 0, 0]
        return {
            name: VideoEvents(trace.times, event_mask[start:stop], thresholds[start:stop])
            for (name, trace), start, stop in zip(
                traces.videos.items(), starts, starts + lengths, strict=True
            )
        }

    def describe_method(self, layer_names: Sequence[str]) -> str:
        sentences = [
            f"A change was counted when a distance reached {self.rule_description}, with τ = {self.tau:g} "
            f"and α = {self.alpha:g}, averaged over {self.draws} draws of the noise."
        ]
        if set(layer_names) - set(self.thresholds):
            low, high = self.percentiles
            sentences.append(
                f"Its bounds were the mean over videos of percentiles {low:g} and {high:g} of distance."
            )
        if self.thresholds:
            sentences.append(f"Bounds were fixed for {', '.join(self.thresholds)}.")
        return " ".join(sentences)

    def list_sensitivity_variants(self) -> list[SensitivityVariant]:
        taus = [self.tau * factor for factor in SENSITIVITY_FACTORS]
        alphas = [self.alpha * factor for factor in SENSITIVITY_FACTORS]
        pairs = [pair for pair in SENSITIVITY_PERCENTILES if pair != tuple(self.percentiles)]
        return [
            *(SensitivityVariant("tau", tau, replace(self, tau=tau)) for tau in taus),
            *(SensitivityVariant("alpha", alpha, replace(self, alpha=alpha)) for alpha in alphas),
            *(SensitivityVariant("percentiles", pair, replace(self, percentiles=pair)) for pair in pairs),
        ]

    def remove_fixed_bounds(self) -> Accumulator:
        return replace(self, thresholds={})

    def _get_first_sample_index(self, traces: Traces) -> int:
        return traces.unreliable_start

    def _count_ticks(self, videos: Sequence[Trace]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the number of updates of T, and the advance of D, before each sample of `videos`."""
        tick_counts = np.concatenate(
            [np.diff(np.floor(trace.times * CLOCK_HZ + 1e-6), prepend=0) for trace in videos]
        )
        return tick_counts, tick_counts

    def _compute_step_coefficients(self, videos: Sequence[Trace]) -> np.ndarray:
        """Returns (3, sample): the drop of T / R just after a reset, its decay factor, and the noise's SD.

        The ticks between samples form one step: their drops are a geometric sum, and their noise one draw.
        """
        update_counts, tick_counts = self._count_ticks(videos)
        initial_drops = np.expm1(-update_counts / self.tau) / np.expm1(-1 / self.tau) / self.tau
        decay_factors = np.exp(-tick_counts / self.tau)
        noise_scales = np.sqrt(update_counts) / self.alpha
        return np.stack([initial_drops, decay_factors, noise_scales], dtype=np.float32)

    def _draw_noise(self, sample_count: int, draw_count: int) -> np.ndarray:
        """Returns standard normal values as (sample, draw, 1, 1)."""
        rngs = [np.random.default_rng([self.seed, draw_index]) for draw_index in range(draw_count)]
        noise = np.stack([rng.standard_normal(sample_count) for rng in rngs], 1)
        return noise.astype(np.float32)[:, :, None, None]

    def _simulate_thresholds(
        self, traces: Traces, bounds: np.ndarray, draw_count: int
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields each sample's index, T, and whether T was reached.

        The arrays are (video, draw, fold, layer), over the videos that have this sample, longest first.
        """
        unsorted_videos = list(traces.videos.values())
        videos = [unsorted_videos[index] for index in _sort_by_descending_length(traces)]
        lengths = np.array([len(trace.distances) for trace in videos])
        starts = np.cumsum(lengths) - lengths
        active_counts = np.searchsorted(-lengths, -np.arange(lengths[0]))
        distances = np.concatenate([trace.distances for trace in videos], dtype=np.float32)
        distances[distances == 0] = -np.inf  # A zero distance is never an event, even if T is negative.
        coefficients = self._compute_step_coefficients(videos)
        noise = self._draw_noise(lengths[0], draw_count)
        upper_bound = bounds[:, 1].astype(np.float32)
        bound_range = (bounds[:, 1] - bounds[:, 0]).astype(np.float32)
        state_shape = (len(videos), draw_count, *bound_range.shape)
        normalized_drop = np.zeros(state_shape, np.float32)  # (T_max − T) / R
        decay_fraction = np.zeros(state_shape, np.float32)  # 1 − exp(−D / τ)
        for sample_index in range(self._get_first_sample_index(traces), lengths[0]):
            rows = starts[: active_counts[sample_index]] + sample_index
            initial_drop, decay_factor, noise_scale = coefficients[:, rows, None, None, None]
            normalized_drop = normalized_drop[: len(rows)]
            decay_fraction = decay_fraction[: len(rows)]
            normalized_drop -= initial_drop * decay_fraction
            normalized_drop += initial_drop - noise_scale * noise[sample_index]
            threshold = upper_bound - bound_range * normalized_drop
            is_event = distances[rows, None, None] >= threshold
            yield sample_index, threshold, is_event
            decay_fraction *= decay_factor
            decay_fraction += 1 - decay_factor
            # A multiplication resets the state without the branches of a masked assignment.
            retention = (~is_event).astype(np.float32)
            decay_fraction *= retention
            normalized_drop *= retention


class Navez2023Accumulator(ThresholdAccumulator):
    """The thesis's variant: T is updated once per sample, while D advances by 30 ticks."""

    name: ClassVar[str] = "navez2023"
    rule_description: ClassVar[str] = "a noisy threshold updated once per sample, as in Navez (2023)"

    def _get_first_sample_index(self, traces: Traces) -> int:
        return 0

    def _count_ticks(self, videos: Sequence[Trace]) -> tuple[np.ndarray, np.ndarray]:
        sample_count = sum(len(trace.distances) for trace in videos)
        return np.ones(sample_count), np.full(sample_count, CLOCK_HZ)


class Roseboom2019Accumulator(ThresholdAccumulator):
    """The published setup: AlexNet at 30 Hz, with `output` after the softmax. Its config has the bounds."""

    name: ClassVar[str] = "roseboom2019"
    rule_description: ClassVar[str] = (
        "the decaying, noisy threshold of Roseboom et al. (2019), with their fixed bounds"
    )
    uses_softmax: ClassVar[bool] = True
    required_backbone: ClassVar[str | None] = "alexnet"
    required_fps: ClassVar[int | None] = CLOCK_HZ

    def check_source(self, provenance: Mapping[str, Any], layer_names: Sequence[str]) -> None:
        super().check_source(provenance, layer_names)
        require(
            provenance["backbone"] == self.required_backbone and provenance.get("fps") == self.required_fps,
            f"accumulator={self.name} needs videos, "
            f"with backbone={self.required_backbone} and fps={self.required_fps}.",
        )


def _sort_by_descending_length(traces: Traces) -> np.ndarray:
    """Returns the indices of the videos, longest first."""
    return np.argsort([-len(trace.distances) for trace in traces.videos.values()], kind="stable")


def _check_range(key: str, bounds: object, maximum: float) -> None:
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise UserError(f"{key} must be [low,high], not {bounds!r}.")
    check_number(f"The lower bound of {key}", bounds[0], 0, maximum)
    check_number(f"The upper bound of {key}", bounds[1], bounds[0], maximum)
