"""A change measure: `recall.py --config-dir examples/extensions backbone=histogram`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tempolab.recall.extraction.measure import ChangeMeasure, Measurement, VideoInput


@dataclass
class HistogramChange(ChangeMeasure):
    """The total variation distance between the histograms of each color channel."""

    kind: str = "histogram"
    bin_count: int = 16

    @property
    def layer_names(self) -> list[str]:
        return ["red", "green", "blue"]

    def get_cache_key(self) -> dict[str, object]:
        return {"backbone": self.kind, "bin_count": self.bin_count}

    def describe_method(self) -> str:
        return f"We compared the {self.bin_count}-bin color histograms of successive samples."

    def compute_distances(self, video: VideoInput) -> Iterator[Measurement]:
        for earlier, later in pairwise(map(self._compute_histograms, video.frames)):
            yield Measurement(np.abs(later - earlier).sum(axis=1) / 2)

    def _compute_histograms(self, frame: np.ndarray) -> np.ndarray:
        """Returns the (channel, bin) fractions of the pixels of a (height, width, 3) frame."""
        channels = frame.reshape(-1, 3).T
        counts = [np.histogram(channel, self.bin_count, (0, 256))[0] for channel in channels]
        return np.array(counts) / channels.shape[1]
