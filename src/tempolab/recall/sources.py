"""The sources of a study's traces: a directory of videos, or the published archive."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from tempolab.errors import UserError, check_choice
from tempolab.recall.extraction.archive import read_archive, set_durations
from tempolab.recall.extraction.extractor import Extractor
from tempolab.recall.extraction.gaze import GazeTable
from tempolab.recall.extraction.grouping import infer_groups, merge_duplicate_traces
from tempolab.recall.extraction.measure import ChangeMeasure
from tempolab.recall.extraction.pixels import PixelChange
from tempolab.recall.extraction.video_properties import describe_color_conversion, read_trimmed_durations
from tempolab.recall.traces import Traces
from tempolab.video.discovery import find_videos

__all__ = ["CONTROLS", "Archive", "Folder", "TraceSource"]


def _create_pixel_control(extractor: Extractor) -> ChangeMeasure:
    return PixelChange(image_size=extractor.backbone.frame_size).resolve(extractor.cache, seed=0)


# The measure of each control. `sum` differs from the run only in its accumulator.
_CONTROL_FACTORIES: dict[str, Callable[[Extractor], ChangeMeasure]] = {
    "sum": lambda extractor: extractor.backbone,
    "pixels": _create_pixel_control,
    "random": lambda extractor: extractor.backbone.create_random_control(),
}
CONTROLS = tuple(_CONTROL_FACTORIES)


class TraceSource(Protocol):
    """Supplies the traces of named videos. The defaults suit a source that has traces but no frames.

    Attributes:
        names: The name of every video.
        layers: The layers that a study can select.
        timing: The seconds spent so far, as `extract_s` and `setup_s`.
    """

    names: list[str]
    layers: list[str]
    timing: dict[str, float]

    @property
    @abstractmethod
    def provenance(self) -> dict[str, Any]:
        """The JSON values that determine the traces, as result.json and model.json store them."""

    @abstractmethod
    def load_traces(self, names: Sequence[str], durations: Mapping[str, float] | None = None) -> Traces:
        """Returns the traces of the videos `names`, with all their layers.

        `durations` are the seconds stated in the response table, for a source that cannot measure them.
        """

    @abstractmethod
    def describe_method(self, video_count: int, layers: Sequence[str]) -> str:
        """Returns the methods text for the traces of `video_count` videos in `layers`."""

    @property
    def default_controls(self) -> tuple[str, ...]:
        """The controls of `controls=auto`."""
        return ("sum",)

    @property
    def has_frames(self) -> bool:
        """Whether it reads the videos themselves."""
        return False

    @property
    def has_stored_counts(self) -> bool:
        """Whether it supports `accumulator=stored`."""
        return False

    @property
    def is_network(self) -> bool:
        """Whether a neural network computed the distances."""
        return False

    @property
    def softmax_layer(self) -> str | None:
        """A layer of the traces, absent from `layers`, with the distances between softmax outputs."""
        return None

    @property
    def thumbnail_note(self) -> str:
        """The report's explanation of what is drawn on thumbnails."""
        return ""

    @property
    def input_tables(self) -> list[str | Path]:
        """The tables that it reads, which a run must not overwrite."""
        return []

    def load_control_traces(self, control: str, names: Sequence[str]) -> Traces:
        """Returns the traces of `control`, one of CONTROLS, for the videos `names`, with all their layers."""
        raise UserError(f"The control '{control}' needs videos, and this run has none. Use controls=[sum].")

    def infer_groups(self, names: Sequence[str], known_groups: Mapping[str, str] | None) -> dict[str, str]:
        """Returns the group label of each video in `names`, given the labels of the group column."""
        return merge_duplicate_traces(self.load_traces(names), known_groups)

    def read_durations(
        self, names: Sequence[str], durations: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        """Returns the seconds of each trace that `load_traces` would return, without running a network."""
        return {name: trace.duration for name, trace in self.load_traces(names, durations).videos.items()}

    def describe_preprocessing(self, names: Sequence[str]) -> str:
        """Returns the methods text on color conversion, trimming and cropping of the videos `names`."""
        return ""


class Folder(TraceSource):
    """The videos in `directory` and its subdirectories, whose traces `extractor` computes."""

    def __init__(self, directory: str | Path, extractor: Extractor) -> None:
        self.paths = find_videos(directory)
        self.extractor = extractor
        self.names = list(self.paths)
        self.layers = extractor.backbone.layer_names
        self.timing = extractor.timing

    @property
    def provenance(self) -> dict[str, Any]:
        return self.extractor.provenance

    @property
    def default_controls(self) -> tuple[str, ...]:
        return ("sum",) if self.extractor.backbone.is_pixel_baseline else ("sum", "pixels")

    @property
    def has_frames(self) -> bool:
        return True

    @property
    def is_network(self) -> bool:
        return self.extractor.backbone.is_network

    @property
    def softmax_layer(self) -> str | None:
        return self.extractor.backbone.softmax_layer

    @property
    def thumbnail_note(self) -> str:
        return self.extractor.backbone.thumbnail_note

    @property
    def input_tables(self) -> list[str | Path]:
        gaze = self.extractor.preprocessing.gaze
        return [gaze] if gaze else []

    @cached_property
    def gaze_table(self) -> GazeTable | None:
        """Matched against all videos, so that an excluded video's rows cannot match a similar name."""
        return self.extractor.preprocessing.read_gaze_table(self.names)

    def check_preprocessing(self, names: Sequence[str]) -> None:
        """Raises a UserError if `trim`, `crop` or `gaze` does not fit a video in `names`."""
        self.extractor.check_preprocessing(self._select_paths(names), self.gaze_table)

    def load_traces(self, names: Sequence[str], durations: Mapping[str, float] | None = None) -> Traces:
        return self.extractor.extract_traces(self._select_paths(names), self.gaze_table)

    def load_control_traces(self, control: str, names: Sequence[str]) -> Traces:
        check_choice("control", control, CONTROLS)
        extractor = replace(self.extractor, backbone=_CONTROL_FACTORIES[control](self.extractor))
        return extractor.extract_traces(self._select_paths(names), self.gaze_table)

    def infer_groups(self, names: Sequence[str], known_groups: Mapping[str, str] | None) -> dict[str, str]:
        self.check_preprocessing(names)
        extractor = self.extractor
        return infer_groups(
            self._select_paths(names),
            extractor.cache,
            known_groups,
            extractor.fps,
            extractor.backbone.frame_size,
            extractor.frame_cache_gb,
            extractor.preprocessing.shared_selection,  # Copies of a video are one group whatever their gaze.
        )

    def read_durations(
        self, names: Sequence[str], durations: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        self.check_preprocessing(names)
        return read_trimmed_durations(self._select_paths(names), self.extractor.preprocessing)

    def describe_method(self, video_count: int, layers: Sequence[str]) -> str:
        measure = self.extractor.backbone
        return (
            f"{video_count} videos were sampled at {self.extractor.fps:g} Hz and resized to "
            f"{measure.frame_size} pixels square. {measure.describe_method().removesuffix('.')} "
            f"(layers: {', '.join(layers)})."
        )

    def describe_preprocessing(self, names: Sequence[str]) -> str:
        preprocessing = self.extractor.preprocessing
        paths = self._select_paths(names).values()
        sentences = describe_color_conversion(paths, preprocessing.untagged_matrix)
        return " ".join([*sentences, preprocessing.describe_method()]).strip()

    def _select_paths(self, names: Sequence[str]) -> dict[str, Path]:
        return {name: self.paths[name] for name in names}


class Archive(TraceSource):
    """The traces of the backbone `kind` that Navez (2023) published, read from `directory`."""

    def __init__(self, directory: str | Path, kind: str) -> None:
        self.kind = kind
        self._traces = read_archive(directory, kind)
        self.names = list(self._traces.videos)
        self.layers = self._traces.layers
        self.timing = {"extract_s": 0.0, "setup_s": 0.0}

    @property
    def provenance(self) -> dict[str, Any]:
        return self._traces.provenance

    @property
    def has_stored_counts(self) -> bool:
        return True

    @property
    def is_network(self) -> bool:
        return True

    def load_traces(self, names: Sequence[str], durations: Mapping[str, float] | None = None) -> Traces:
        set_durations(self._traces, durations or {})
        return self._traces.select_videos(names)

    def describe_method(self, video_count: int, layers: Sequence[str]) -> str:
        return f"Traces of {self.kind} ({', '.join(layers)}) for {video_count} videos came from Navez (2023)."
