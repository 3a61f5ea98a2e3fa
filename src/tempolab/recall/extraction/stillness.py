"""Finds the samples that differ from a frozen frame by codec noise alone."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product

import numpy as np
from PIL import Image

GRID_SIDE = 56
# Codec noise grows with local contrast. These bound it in 8-bit levels, per cell of the grid.
FLAT_NOISE = 12
NOISE_PER_CONTRAST = 0.6
MAX_NOISE = 48
MAX_MEAN_SHIFT = 3  # Noise averages out over the frame, and a fade does not.
# A quiet interval of real footage is closer to noise than a whole video is, so its bound is tighter.
INTERVAL_NOISE_FRACTION = 0.5
MIN_INTERVAL_S = 3.0


class StillnessDetector:
    """Observes (size, size, 3) frames on their way to a network.

    Frames are compared with the first of their interval, because slow motion accumulates and noise does not.
    """

    def __init__(self, fps: float) -> None:
        self.fps = fps
        self.is_frozen = True
        self.interval_lengths: list[int] = []

    def observe_frames(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yields `frames` unchanged."""
        first = None
        interval_start = None
        for frame in frames:
            grid = _DownsampledFrame(frame)
            first = first or grid
            self.is_frozen = self.is_frozen and first.is_within_noise(grid, 1.0)
            if interval_start and interval_start.is_within_noise(grid, INTERVAL_NOISE_FRACTION):
                self.interval_lengths[-1] += 1
            else:
                interval_start = grid
                self.interval_lengths.append(1)
            yield frame

    def get_still_mask(self) -> np.ndarray:
        """Returns (sample - 1,): True where the step from the previous sample is noise."""
        lengths = np.array(self.interval_lengths)
        if self.is_frozen:
            return np.ones(lengths.sum() - 1, bool)
        mask = np.repeat((lengths - 1) / self.fps >= MIN_INTERVAL_S, lengths)
        mask[np.cumsum(lengths) - lengths] = False  # The step into an interval is a change.
        return mask[1:]


class _DownsampledFrame:
    def __init__(self, frame: np.ndarray) -> None:
        image = Image.fromarray(frame).resize((GRID_SIDE, GRID_SIDE), Image.Resampling.BOX)
        self.cells = np.asarray(image, np.int16)

    @cached_property
    def noise_bound(self) -> np.ndarray:
        # The range over 5 × 5 cells. Importing SciPy's filter takes longer than a short video does.
        padded = np.pad(self.cells, ((2, 2), (2, 2), (0, 0)), "edge")
        offsets = product(range(5), repeat=2)
        neighbors = np.stack([padded[y : y + GRID_SIDE, x : x + GRID_SIDE] for y, x in offsets])
        contrast = np.ptp(neighbors, axis=0).max(-1, keepdims=True)
        return np.asarray(np.minimum(FLAT_NOISE + NOISE_PER_CONTRAST * contrast, MAX_NOISE))

    def is_within_noise(self, other: "_DownsampledFrame", noise_fraction: float) -> bool:
        differences = other.cells - self.cells
        magnitudes = np.abs(differences)
        if magnitudes.max() > noise_fraction * MAX_NOISE:  # Most footage stops here, without the filter.
            return False
        if abs(differences.mean()) > noise_fraction * MAX_MEAN_SHIFT:
            return False
        return bool((magnitudes <= noise_fraction * self.noise_bound).all())
