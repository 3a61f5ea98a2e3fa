"""The interval and the region of one video that are sampled."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tempolab.video.decoding import ROUNDING_S, InvalidVideoError

MAX_GAZE_EXTRAPOLATION_S = 2.0
MAX_GAZE_DURATION_RATIO = 100  # A table in milliseconds has a ratio of about 1,000.
MIN_GAZE_INSIDE_FRACTION = 0.5


class SelectionError(InvalidVideoError):
    """`trim`, `crop` or `gaze` does not fit one video."""


class Region(NamedTuple):
    """A rectangle in pixels of the upright frame as displayed, from its top left corner."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True, eq=False)
class GazeTrack:
    times: np.ndarray  # (row,): increasing seconds from the first frame of the untrimmed file
    positions: np.ndarray  # (row, 2): x and y in displayed pixels
    window_size: tuple[int, ...]  # (width, height)

    def drop_outside_rows(self, frame_size: tuple[int, int]) -> "GazeTrack":
        """Returns the rows inside the frame. Eye trackers mark lost samples with codes such as -32768."""
        is_inside = ((self.positions >= 0) & (self.positions <= frame_size)).all(axis=1)
        if is_inside.mean() < MIN_GAZE_INSIDE_FRACTION:
            raise SelectionError(
                f"has {1 - is_inside.mean():.0%} of its gaze positions outside its {frame_size[0]}×"
                f"{frame_size[1]} frame. Give x and y in pixels of the video, from its top left corner"
            )
        # Column-major order saves np.interp a copy of each column per sample.
        return replace(
            self, times=self.times[is_inside], positions=np.asfortranarray(self.positions[is_inside])
        )

    def check_coverage(self, start_s: float, stop_s: float) -> None:
        """Raises SelectionError unless the rows span the interval from `start_s` to `stop_s`."""
        starts_late = self.times[0] > start_s + MAX_GAZE_EXTRAPOLATION_S
        ends_early = self.times[-1] < stop_s - MAX_GAZE_EXTRAPOLATION_S
        if starts_late or ends_early or self.times[-1] > MAX_GAZE_DURATION_RATIO * stop_s:
            raise SelectionError(
                f"is sampled from {start_s:g} to {stop_s:g} s, but its gaze rows span {self.times[0]:g} to "
                f"{self.times[-1]:g}. Give time_s in seconds from the first frame of the file"
            )

    def locate_window(self, time_s: float, bounds: Region) -> Region:
        """Returns the window centered on the gaze at `time_s`, shifted to lie inside `bounds`."""
        width, height = self.window_size
        x, y = (float(np.interp(time_s, self.times, column)) for column in self.positions.T)
        left = min(max(x - width / 2, bounds.left), bounds.left + bounds.width - width)
        top = min(max(y - height / 2, bounds.top), bounds.top + bounds.height - height)
        return Region(left, top, width, height)


@dataclass(frozen=True)
class Selection:
    """What determines a video's samples besides the file, the sampling rate and the size."""

    trim_start_s: float = 0.0
    trim_end_s: float = 0.0
    crop: Region | None = None
    gaze: GazeTrack | None = None
    untagged_matrix: str = "auto"

    @property
    def has_region(self) -> bool:
        return self.crop is not None or self.gaze is not None

    @property
    def needs_duration(self) -> bool:
        return bool(self.trim_start_s or self.trim_end_s or self.gaze)

    @property
    def cache_key(self) -> list[object]:
        """JSON values. Gaze enters by this video's rows, so edits to other rows invalidate nothing."""
        gaze_key = None
        if self.gaze:
            rows = np.column_stack([self.gaze.times, self.gaze.positions])
            gaze_key = [hashlib.sha256(rows.tobytes()).hexdigest(), self.gaze.window_size]
        return [float(self.trim_start_s), float(self.trim_end_s), self.crop, gaze_key, self.untagged_matrix]

    def get_stop_time(self, duration_s: float, fps: float) -> float:
        """Returns the end of the trimmed interval in a file of `duration_s`, which must hold two samples."""
        stop_s = duration_s - self.trim_end_s
        if stop_s - self.trim_start_s <= 1 / fps + 2 * ROUNDING_S:
            raise SelectionError(
                f"lasts {duration_s:.2f} s, so trim.start_s={self.trim_start_s:g} and "
                f"trim.end_s={self.trim_end_s:g} leave fewer than two samples at fps={fps:g}"
            )
        return stop_s


class RegionLocator:
    """Applies `crop` and `gaze` to a video whose displayed (width, height) is `frame_size`."""

    def __init__(self, selection: Selection, frame_size: tuple[int, int], stop_s: float) -> None:
        self.frame_size = frame_size
        self.bounds = selection.crop or Region(0, 0, *frame_size)
        left, top, width, height = self.bounds
        if left + width > frame_size[0] or top + height > frame_size[1]:
            raise SelectionError(
                f"is displayed at {frame_size[0]}×{frame_size[1]} pixels, "
                f"so crop=[{left},{top},{width},{height}] extends outside it"
            )
        self.gaze = None
        if selection.gaze:
            window_width, window_height = selection.gaze.window_size
            if window_width > width or window_height > height:
                raise SelectionError(
                    f"has {width}×{height} pixels{' after crop' if selection.crop else ''}, "
                    f"which cannot contain gaze_window=[{window_width},{window_height}]"
                )
            self.gaze = selection.gaze.drop_outside_rows(frame_size)
            self.gaze.check_coverage(selection.trim_start_s, stop_s)

    def locate_region(self, time_s: float) -> Region:
        """Returns the region at `time_s` seconds from the first frame of the file."""
        return self.gaze.locate_window(time_s, self.bounds) if self.gaze else self.bounds

    def slice_pixels(self, pixels: np.ndarray, region: Region) -> np.ndarray:
        """Returns `region` of an upright (height, width, 3) frame at its stored resolution."""
        rows = _scale_interval(region.top, region.height, self.frame_size[1], pixels.shape[0])
        columns = _scale_interval(region.left, region.width, self.frame_size[0], pixels.shape[1])
        return pixels[rows, columns]


def _scale_interval(start: float, length: float, displayed_side: int, stored_side: int) -> slice:
    """The length is rounded separately from the start, so that a moving window keeps its size."""
    scale = stored_side / displayed_side
    stored_length = max(1, round(length * scale))
    stored_start = min(round(start * scale), stored_side - stored_length)
    return slice(stored_start, stored_start + stored_length)
