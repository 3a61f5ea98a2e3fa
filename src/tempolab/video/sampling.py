"""Sample k is the frame on screen k / fps seconds after the first frame, or after `trim.start_s`."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from av.video import VideoFrame
from PIL import Image

from tempolab.video.color import FrameConverter
from tempolab.video.decoding import (
    MAX_SAMPLE_COUNT,
    ROUNDING_S,
    InvalidVideoError,
    decode_video,
    open_video,
    read_duration,
)
from tempolab.video.selection import RegionLocator, Selection
from tempolab.video.workers import check_cancellation

FORMAT = 2  # part of every cache key: increment it when the samples of a file change


class Samples:
    """Iterates over the samples of a video, each an upright (size, size, 3) uint8 RGB array.

    After iteration, `duration` is the seconds after trimming and `aspect_ratio` is that of the region.

    Arguments:
        path: The video file.
        fps: Samples per second.
        size: The side of a sample in pixels.
        selection: The interval and region. By default, the whole video.
    """

    def __init__(self, path: Path, fps: float, size: int, selection: Selection | None = None) -> None:
        self.path = path
        self.fps = fps
        self.size = size
        self.selection = selection or Selection()
        self.duration = 0.0
        self.aspect_ratio = 1.0

    def __iter__(self) -> Iterator[np.ndarray]:
        start_s = self.selection.trim_start_s
        stop_s = math.inf
        if self.selection.needs_duration:
            stop_s = self.selection.get_stop_time(read_duration(self.path), self.fps)
        renderer = None
        sample_count = 0
        for frame, until_s in self._iterate_displayed_frames(stop_s):
            renderer = renderer or _FrameRenderer(self.path, frame, self.selection, self.size, stop_s)
            self.aspect_ratio = renderer.aspect_ratio
            if (until_s - start_s) * self.fps > MAX_SAMPLE_COUNT + 1:
                raise InvalidVideoError(
                    f"would give more than {MAX_SAMPLE_COUNT:,} samples. Lower fps, or split the video"
                )
            while (time_s := start_s + sample_count / self.fps) + ROUNDING_S < until_s:
                check_cancellation()
                sample_count += 1
                yield renderer.render_sample(frame, time_s)
        if sample_count < 2:
            raise InvalidVideoError(
                f"lasts {self.duration:.2f} s, which is under two samples at fps={self.fps:g}"
            )

    def _iterate_displayed_frames(self, stop_s: float) -> Iterator[tuple[VideoFrame, float]]:
        """Yields each frame that starts before `stop_s`, with the time at which it leaves the screen."""
        start_s = self.selection.trim_start_s
        current = None
        for following in decode_video(self.path, self.fps, start_s):
            if following.start >= stop_s - ROUNDING_S and self.selection.trim_end_s:
                break
            if current:
                yield current.frame, following.start
            current = following
        if current:
            end_s = stop_s if self.selection.trim_end_s else current.end
            self.duration = round(end_s - start_s, 4)
            yield current.frame, end_s - ROUNDING_S


class _FrameRenderer:
    """Converts the decoded frames of one video to samples. Its first frame sets the displayed geometry."""

    def __init__(
        self, path: Path, first_frame: VideoFrame, selection: Selection, size: int, stop_s: float
    ) -> None:
        self.size = size
        self.converter = FrameConverter(selection.untagged_matrix)
        self.matrix = _read_display_matrix(first_frame)
        self.locator = None
        width = first_frame.width
        height = first_frame.height
        if selection.has_region:
            with open_video(path) as (_, stream):
                width = round(width * (stream.sample_aspect_ratio or 1))
        frame_size = (width, height) if self.matrix[0, 0] else (height, width)
        self.aspect_ratio = frame_size[0] / frame_size[1]
        if selection.has_region:
            self.locator = RegionLocator(selection, frame_size, stop_s)
            region = self.locator.locate_region(0.0)
            self.aspect_ratio = region.width / region.height
        self._converted: tuple[VideoFrame, np.ndarray] | None = None

    def render_sample(self, frame: VideoFrame, time_s: float) -> np.ndarray:
        """Returns (size, size, 3) for `frame`, with the gaze position at `time_s`."""
        if self.locator is None:
            return self._convert_frame(frame, self.size, self.size)
        # Slicing before resizing keeps the pixels outside the region out of the filter's support.
        pixels = self._convert_frame(frame, frame.width, frame.height)
        image = Image.fromarray(self.locator.slice_pixels(pixels, self.locator.locate_region(time_s)))
        return np.array(image.resize((self.size, self.size), Image.Resampling.BILINEAR))

    def _convert_frame(self, frame: VideoFrame, width: int, height: int) -> np.ndarray:
        """A frame that spans several samples is converted once."""
        if self._converted is None or self._converted[0] is not frame:
            pixels = self.converter.convert_frame(frame, width, height)
            self._converted = (frame, _apply_display_matrix(pixels, self.matrix))
        return self._converted[1]


def _read_display_matrix(frame: VideoFrame) -> np.ndarray:
    """The rotation and mirroring that a player applies, to the nearest quarter turn."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2)
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]
    keeps_axes = abs(matrix[0, 0]) >= abs(matrix[0, 1])
    return np.sign(matrix) * (np.eye(2) if keeps_axes else 1 - np.eye(2))


def _apply_display_matrix(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    column_step, row_step = (int(sign) or 1 for sign in matrix.sum(0))
    if not matrix[0, 0]:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(pixels[::row_step, ::column_step])
