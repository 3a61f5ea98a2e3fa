"""The interface of a change measure: what turns one video into distances between successive samples."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tempolab.errors import UserError
from tempolab.records.cache import Cache
from tempolab.video.selection import Selection

__all__ = ["ArchiveLayout", "ChangeMeasure", "Measurement", "VideoInput"]

DEFAULT_FRAME_SIZE = 224


@dataclass(frozen=True)
class VideoInput:
    """One video, as a measure receives it.

    Attributes:
        path: The file, for a measure that reads more than its frames.
        fps: Samples per second.
        selection: The interval and region that are sampled.
        frames: The samples, each (frame_size, frame_size, 3) uint8 RGB. They can be iterated once.
    """

    path: Path
    fps: float
    selection: Selection
    frames: Iterator[np.ndarray]


class Measurement(NamedTuple):
    """The change from the previous sample to one sample.

    Attributes:
        distances: (layer,)
        frame: The (size, size, 3) uint8 image for this sample's thumbnail, or None for no thumbnail.
    """

    distances: np.ndarray
    frame: np.ndarray | None = None


@dataclass(frozen=True)
class ArchiveLayout:
    """How the published archive stores the traces of a measure.

    Attributes:
        traces_pattern: The file name of the traces, with `*` for the number of videos.
        counts_pattern: The file name of the event counts, likewise.
        is_cumulative: Whether each video has one cumulative sum, instead of distances for each layer.
        unreliable_start: The number of leading values that are not distances between frames.
    """

    traces_pattern: str
    counts_pattern: str
    is_cumulative: bool = False
    unreliable_start: int = 0


class ChangeMeasure(Protocol):
    """Computes distances between the successive samples of a video.

    A subclass sets `kind`, implements the four abstract members and inherits the rest. Its constructor takes
    the keys of its `backbone` config. Heavy imports belong in `load`, which a cached run never calls.
    """

    kind: str

    @property
    @abstractmethod
    def layer_names(self) -> list[str]:
        """The name of each distance in a `Measurement`."""

    @abstractmethod
    def get_cache_key(self) -> dict[str, Any]:
        """Returns, as JSON values, every setting that changes a distance. It joins the traces' provenance."""

    @abstractmethod
    def describe_method(self) -> str:
        """Returns the sentences for the methods text."""

    @abstractmethod
    def compute_distances(self, video: VideoInput) -> Iterator[Measurement]:
        """Yields one measurement for each sample of `video` after the first."""

    def resolve(self, cache: Cache, seed: int) -> "ChangeMeasure":
        """Validates the settings, and returns a measure whose layers and frame size are known.

        Arguments:
            cache: Holds whatever is slow to determine.
            seed: The seed of random weights.
        """
        return self

    def load(self, device: str, cache: Cache) -> "ChangeMeasure":
        """Returns a measure that is ready for `compute_distances`. Called once, before the first cache miss.

        Arguments:
            device: The value of the `device` key.
            cache: Holds exported models.
        """
        return self

    def create_random_control(self) -> "ChangeMeasure":
        """Returns the measure with random weights, for `controls=[random]`."""
        raise UserError(f"backbone={self.kind} has no weights to randomize. Remove random from controls.")

    @property
    def frame_size(self) -> int:
        """The side in pixels of the samples that it receives."""
        return DEFAULT_FRAME_SIZE

    @property
    def is_network(self) -> bool:
        """Whether a neural network computes the distances."""
        return False

    @property
    def is_thread_safe(self) -> bool:
        """Whether `compute_distances` may run for several videos at once, each in its own thread.

        Otherwise it runs for one video at a time, in the thread that called `load`.
        """
        return False

    @property
    def is_pixel_baseline(self) -> bool:
        """Whether it equals the `pixels` control, which is then omitted by default."""
        return False

    @property
    def parameter_count(self) -> int | None:
        """The published number of parameters, for comparisons by network size."""
        return None

    @property
    def softmax_layer(self) -> str | None:
        """The name of a last distance, after those of `layer_names`, between softmax outputs."""
        return None

    @property
    def thumbnail_note(self) -> str:
        """The report's explanation of what the measure draws on thumbnails."""
        return ""

    @property
    def archive_layout(self) -> ArchiveLayout | None:
        """Its files in the published archive."""
        return None

    @property
    def unused_keys(self) -> Mapping[str, str]:
        """The reason for each config key that the constructor accepts but that has no effect."""
        return {}

    @property
    def default_accumulator(self) -> str | None:
        """The `accumulator` option that replaces the default one."""
        return None

    @property
    def default_svr_grid(self) -> Mapping[str, float | list[float]] | None:
        """The `C`, `epsilon` and `gamma` that replace the defaults of `regressor=svr`."""
        return None
