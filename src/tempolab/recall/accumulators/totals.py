"""Accumulators that give one total for each video and layer, and no event times."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tempolab.errors import require
from tempolab.recall.accumulators.decaying_threshold import ThresholdAccumulator
from tempolab.recall.accumulators.interface import Accumulator, CountStatistics, VideoEvents
from tempolab.recall.traces import Traces


@dataclass(frozen=True, kw_only=True)
class TotalAccumulator(Accumulator):
    """A rule that ignores the bounds. Its records hold the default threshold's settings and bounds."""

    seed: int = 0
    noise_floor: bool = True

    @abstractmethod
    def compute_totals(self, traces: Traces) -> np.ndarray:
        """Returns the totals as (video, layer)."""

    def calibrate(self, traces: Traces, training: np.ndarray | None = None) -> np.ndarray:
        return ThresholdAccumulator().calibrate(traces, training)

    def count_events(self, traces: Traces, bounds: np.ndarray) -> CountStatistics:
        totals = self.compute_totals(traces)
        shape = (len(bounds), *totals.shape)
        return CountStatistics(np.broadcast_to(totals, shape), np.zeros(shape))

    def detect_events(self, traces: Traces, bounds: np.ndarray) -> dict[str, VideoEvents]:
        return {}

    def to_dict(self) -> dict[str, Any]:
        return ThresholdAccumulator().to_dict() | super().to_dict()


class SumAccumulator(TotalAccumulator):
    """The sum of a video's distances."""

    name: ClassVar[str] = "sum"
    sums_distances: ClassVar[bool] = True

    def compute_totals(self, traces: Traces) -> np.ndarray:
        video_distances = self.apply_noise_floor(traces).get_reliable_distances()
        return np.array([distances.sum(0, dtype=float) for distances in video_distances])

    def describe_method(self, layer_names: Sequence[str]) -> str:
        return "Distances were summed."


class StoredAccumulator(TotalAccumulator):
    """The counts published in the archive of Navez (2023)."""

    name: ClassVar[str] = "stored"

    def compute_totals(self, traces: Traces) -> np.ndarray:
        totals = [trace.stored for trace in traces.videos.values() if trace.stored is not None]
        require(
            len(totals) == len(traces.videos),
            "accumulator=stored needs an archive with its videos_accs files.",
        )
        return np.array(totals)

    def describe_method(self, layer_names: Sequence[str]) -> str:
        return "The published counts were used."

    def check_source(self, provenance: Mapping[str, Any], layer_names: Sequence[str]) -> None:
        require(provenance["source"] == "archive", "accumulator=stored needs archive=DIRECTORY.")
