"""The interface of an accumulator, and the types that it returns."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from tempolab.recall.components import get_settings
from tempolab.recall.traces import Traces


@dataclass(frozen=True)
class CountStatistics:
    """The mean and the standard deviation of counts over noise draws, each (fold, video, layer)."""

    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class VideoEvents:
    """The events of one video.

    Attributes:
        times_s: (sample,) the time of each sample.
        is_event: (sample, layer) booleans.
        thresholds: (sample, layer), NaN at skipped samples. None for a rule without a threshold.
    """

    times_s: np.ndarray
    is_event: np.ndarray
    thresholds: np.ndarray | None = None

    def get_event_times(self, layer_index: int) -> np.ndarray:
        """Returns the times in seconds of one layer's events."""
        event_times: np.ndarray = self.times_s[self.is_event[:, layer_index]]
        return event_times


@dataclass(frozen=True)
class SensitivityVariant:
    """An accumulator whose setting `key` is changed to `value`."""

    key: str
    value: float | tuple[float, float]
    accumulator: "Accumulator"


class Accumulator(Protocol):
    """Converts distances to a count for each video and layer. A subclass inherits the defaults below.

    Attributes:
        name: The value of `accumulator.name`.
        has_threshold: Whether the calibrated bounds affect the counts.
        sums_distances: Whether counts have the unit of the distances, which differs between layers.
        uses_softmax: Whether the layer `output` is taken after the softmax.
        required_backbone: The only backbone that the rule is defined for, if any.
        required_fps: The only sampling rate that the rule is defined for, if any.
        noise_floor: Whether samples that differ by codec noise alone count as no change.
        seed: The seed of any noise.
    """

    name: ClassVar[str]
    has_threshold: ClassVar[bool] = False
    sums_distances: ClassVar[bool] = False
    uses_softmax: ClassVar[bool] = False
    required_backbone: ClassVar[str | None] = None
    required_fps: ClassVar[int | None] = None
    noise_floor: bool = True
    seed: int = 0

    @abstractmethod
    def calibrate(self, traces: Traces, training: np.ndarray | None = None) -> np.ndarray:
        """Returns the lower and upper bounds of each layer, as (fold, 2, layer).

        Arguments:
            traces: The traces of all videos.
            training: (fold, video) mask of the videos to calibrate on. None is one fold of all videos.
        """

    @abstractmethod
    def count_events(self, traces: Traces, bounds: np.ndarray) -> CountStatistics:
        """Counts the events of every video under each fold of `bounds`, which is (fold, 2, layer)."""

    @abstractmethod
    def detect_events(self, traces: Traces, bounds: np.ndarray) -> dict[str, VideoEvents]:
        """Returns the events by video name under `bounds`, (2, layer). Empty for a rule without events."""

    @abstractmethod
    def describe_method(self, layer_names: Sequence[str]) -> str:
        """Returns the sentences of the methods text for a run on `layer_names`."""

    def check_source(self, provenance: Mapping[str, Any], layer_names: Sequence[str]) -> None:
        """Raises a UserError if the rule cannot count traces with this provenance and these layers."""
        return None

    def list_sensitivity_variants(self) -> list[SensitivityVariant]:
        """Returns the settings that the sensitivity analysis compares with this one."""
        return []

    def remove_fixed_bounds(self) -> "Accumulator":
        """Returns the rule with every bound calibrated, since fixed bounds apply to one network only."""
        return self

    def apply_noise_floor(self, traces: Traces) -> Traces:
        """Returns the traces to count. Calibration reads the originals, so other videos are unaffected."""
        return traces.zero_still_samples() if self.noise_floor else traces

    def to_dict(self) -> dict[str, Any]:
        """Returns the name and the settings, as result.json and model.json store them."""
        return {"name": self.name, **get_settings(self)}
