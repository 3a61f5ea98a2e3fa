"""Change as the distance between raw frames."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from tempolab.recall.extraction.architectures import Architecture
from tempolab.recall.extraction.built_in import WEIGHTS_KEY, BuiltInMeasure
from tempolab.recall.extraction.distances import compute_euclidean_distances
from tempolab.recall.extraction.measure import Measurement, VideoInput
from tempolab.records.cache import Cache


@dataclass
class PixelChange(BuiltInMeasure):
    """The Euclidean distance between the RGB values, scaled to [0, 1], of successive samples."""

    kind: str = "pixels"

    @property
    def is_pixel_baseline(self) -> bool:
        return True

    @property
    def unused_keys(self) -> Mapping[str, str]:
        return {**super().unused_keys, WEIGHTS_KEY: "backbone=pixels has no weights"}

    def get_weights_file(self) -> Path | None:
        return None

    def describe_method(self) -> str:
        return "We took the Euclidean distance between the raw pixels of successive samples."

    def compute_distances(self, video: VideoInput) -> Iterator[Measurement]:
        samples = ((frame, frame[None].astype(np.float32)) for frame in video.frames)
        for (_, earlier), (frame, later) in pairwise(samples):
            distances = compute_euclidean_distances(earlier, later, np)
            yield Measurement(distances.astype(np.float64) / 255, frame)

    def _find_architecture(self, cache: Cache) -> Architecture:
        return Architecture({"pixels": ""})
