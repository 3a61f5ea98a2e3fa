"""Which part of each video is measured: `trim`, `crop` and `gaze`, and the matrix for untagged video."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tempolab.errors import check_choice, check_number, require
from tempolab.recall.extraction.gaze import GazeTable
from tempolab.video.color import UNTAGGED_MATRICES
from tempolab.video.selection import Region, Selection

DEFAULT_GAZE_WINDOW = (400, 400)  # Roseboom et al. (2019)


@dataclass(frozen=True)
class Preprocessing:
    """Applies to every video of a study. Pixels are those of the upright frame, as a player displays it.

    Attributes:
        trim_start_s, trim_end_s: Seconds removed from each end.
        crop: A fixed region, (left, top, width, height) in pixels.
        gaze: Path of a table with the columns `video`, `time_s`, `x` and `y`.
        gaze_window: (width, height) in pixels of the region centered on the gaze, or one number for a square.
        untagged_matrix: The YUV matrix of a video that declares none: "auto", "bt601" or "bt709".
    """

    trim_start_s: float = 0.0
    trim_end_s: float = 0.0
    crop: Sequence[int] | None = None
    gaze: str | Path | None = None
    gaze_window: int | Sequence[int] = DEFAULT_GAZE_WINDOW
    untagged_matrix: str = "auto"

    def __post_init__(self) -> None:
        check_number("trim.start_s", self.trim_start_s)
        check_number("trim.end_s", self.trim_end_s)
        check_choice("untagged_matrix", self.untagged_matrix, UNTAGGED_MATRICES)
        if self.crop is not None:
            require(
                _has_integers(self.crop, minimums=(0, 0, 1, 1)),
                f"crop must be [left,top,width,height] in whole pixels, of positive size, not {self.crop}.",
            )
            object.__setattr__(self, "crop", tuple(self.crop))
        require(
            _has_integers(self.gaze_window_size, minimums=(1, 1)),
            f"gaze_window must be one side or [width,height] in whole pixels, not {self.gaze_window}.",
        )
        object.__setattr__(self, "gaze_window", self.gaze_window_size)

    @property
    def gaze_window_size(self) -> tuple[int, ...]:
        """`gaze_window` as (width, height)."""
        if isinstance(self.gaze_window, Sequence):
            return tuple(self.gaze_window)
        return (self.gaze_window, self.gaze_window)

    @property
    def shared_selection(self) -> Selection:
        """The settings that are equal for all videos: everything but `gaze`."""
        crop = None if self.crop is None else Region(*self.crop)
        return Selection(self.trim_start_s, self.trim_end_s, crop, untagged_matrix=self.untagged_matrix)

    def read_gaze_table(self, video_names: Iterable[str]) -> GazeTable | None:
        """Returns the rows of `gaze` matched to `video_names`, or None without `gaze`."""
        return None if self.gaze is None else GazeTable(Path(self.gaze), video_names)

    def get_selection(self, video_name: str, gaze_table: GazeTable | None) -> Selection:
        """Returns one video's selection. Raises SelectionError if its gaze rows are unusable."""
        if gaze_table is None:
            return self.shared_selection
        return replace(self.shared_selection, gaze=gaze_table.get_track(video_name, self.gaze_window_size))

    @classmethod
    def from_provenance(cls, provenance: Mapping[str, Any]) -> "Preprocessing":
        """Returns the settings recorded by `to_provenance`. `gaze` is None: a table belongs to its videos."""
        return cls(
            trim_start_s=provenance.get("trim.start_s", 0.0),
            trim_end_s=provenance.get("trim.end_s", 0.0),
            crop=provenance.get("crop"),
            gaze_window=provenance.get("gaze_window") or DEFAULT_GAZE_WINDOW,
            untagged_matrix=provenance.get("untagged_matrix", "auto"),
        )

    def to_provenance(self) -> dict[str, Any]:
        """Returns JSON values by config key. `gaze_window` is None without `gaze`."""
        return {
            "trim.start_s": float(self.trim_start_s),
            "trim.end_s": float(self.trim_end_s),
            "crop": None if self.crop is None else list(self.crop),
            "gaze_window": None if self.gaze is None else list(self.gaze_window_size),
            "untagged_matrix": self.untagged_matrix,
        }

    def describe_method(self) -> str:
        """Returns the sentences of the methods text, or "" if whole videos are measured."""
        return describe_preprocessing(self.to_provenance())


def describe_preprocessing(provenance: Mapping[str, Any]) -> str:
    """Returns the methods text for the provenance of any traces, or "" if whole videos were measured."""
    sentences = []
    removed_ends = [
        f"{label} {provenance[key]:g} s"
        for label, key in (("first", "trim.start_s"), ("last", "trim.end_s"))
        if provenance.get(key)
    ]
    if removed_ends:
        sentences.append(
            f"The {' and the '.join(removed_ends)} of each video were removed, "
            "and durations are those of the remainder."
        )
    if provenance.get("crop"):
        left, top, width, height = provenance["crop"]
        sentences.append(
            f"Frames were cropped to {width} × {height} pixels, "
            f"{left} pixels from the left edge and {top} from the top."
        )
    if provenance.get("gaze_window"):
        width, height = provenance["gaze_window"]
        sentences.append(
            f"Each sample was a window of {width} × {height} pixels centered on the recorded gaze position, "
            "which was interpolated linearly across missing values. "
            "A window that crossed an edge of the frame was shifted inside it."
        )
    return " ".join(sentences)


def _has_integers(values: object, minimums: Sequence[int]) -> bool:
    if not isinstance(values, Sequence) or len(values) != len(minimums):
        return False
    return all(
        type(value) is int and value >= minimum for value, minimum in zip(values, minimums, strict=True)
    )
