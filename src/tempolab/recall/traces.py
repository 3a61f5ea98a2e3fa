"""Traces: the distance between successive samples of a video, for each layer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tempolab.errors import check_choice, require


@dataclass
class Trace:
    """The distances of one video.

    Attributes:
        times: (sample,) seconds of the later sample of each pair.
        distances: (sample, layer)
        duration: The video's length in seconds, after trimming.
        thumbnails: JPEGs, by row of `distances`.
        stored: (layer,) event counts from an archive.
        still: (sample,) True where the frames differ by codec noise alone.
    """

    times: np.ndarray
    distances: np.ndarray
    duration: float
    thumbnails: Mapping[int, bytes] = field(default_factory=dict)
    stored: np.ndarray | None = None
    still: np.ndarray | None = None


@dataclass
class Traces:
    """The traces of several videos.

    Attributes:
        videos: The trace of each video name.
        layers: The layer of each column of the distances.
        provenance: The JSON values that determine the distances. Traces are comparable only if it is equal.
        unreliable_start: The number of leading values that are not distances between frames.
    """

    videos: dict[str, Trace]
    layers: list[str]
    provenance: dict[str, Any]
    unreliable_start: int = 0

    def select_videos(self, names: Iterable[str]) -> "Traces":
        """Returns the traces of the videos `names`, in that order."""
        return replace(self, videos={name: self.videos[name] for name in names})

    def select_layers(self, layers: Sequence[str]) -> "Traces":
        """Returns the columns of `layers`, in that order."""
        columns = [self.layers.index(layer) for layer in choose_layers(layers, self.layers)]
        videos = {
            name: replace(
                trace,
                distances=trace.distances[:, columns],
                stored=None if trace.stored is None else trace.stored[columns],
            )
            for name, trace in self.videos.items()
        }
        return replace(self, videos=videos, layers=[self.layers[column] for column in columns])

    def swap_layers(self, first: str, second: str) -> "Traces":
        """Returns a copy in which the layers `first` and `second` have each other's name."""
        new_names = {first: second, second: first}
        return replace(self, layers=[new_names.get(layer, layer) for layer in self.layers])

    def zero_still_samples(self) -> "Traces":
        """Returns a copy whose distances are 0 at still samples."""
        videos = dict(self.videos)
        for name, trace in self.videos.items():
            if trace.still is not None and trace.still.any():
                videos[name] = replace(trace, distances=np.where(trace.still[:, None], 0, trace.distances))
        return replace(self, videos=videos)

    def get_reliable_distances(self) -> list[np.ndarray]:
        """Returns each video's (sample, layer) distances without the first `unreliable_start` rows."""
        return [trace.distances[self.unreliable_start :] for trace in self.videos.values()]


def choose_layers(choice: str | Sequence[str], available: Sequence[str]) -> list[str]:
    """Returns the layers that the `layers` value `choice` selects. A name must be in `available`."""
    if choice in ("all", "each", "pairs"):
        return list(available)
    selected_layers = [str(name) for name in choice] if isinstance(choice, list | tuple) else [str(choice)]
    require(selected_layers, f"layers is empty. Choose from: all, {', '.join(available)}.")
    for name in selected_layers:
        check_choice("layer", name, available)
    return list(dict.fromkeys(selected_layers))
