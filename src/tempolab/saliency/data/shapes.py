"""Object masks, and their positions in a frame."""

import math
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tempolab.errors import require

MAX_TRIANGLE_COUNT = 256


def create_rectangles(height: int, width: int) -> list[np.ndarray]:
    """Returns the one (height, width) mask that fills the bounding box."""
    return [np.ones((height, width), bool)]


def create_triangles(height: int, width: int) -> list[np.ndarray]:
    """Returns (height, width) masks of triangles with one vertex in a corner and two on the far sides."""
    rows, columns = np.indices((height, width))
    vertices = list(product(range(height), range(max(1, width - 1))))
    stride = math.ceil(4 * len(vertices) / MAX_TRIANGLE_COUNT)  # Each triangle has four reflections.
    masks = []
    for row, column in vertices[::stride]:
        corners = [(0, 0), (height - 1, column), (row, width - 1), (0, 0)]
        half_planes = [
            (y1 - y0) * (columns - x0) - (x1 - x0) * (rows - y0) >= 0
            for (y0, x0), (y1, x1) in pairwise(corners)
        ]
        mask = np.all(half_planes, axis=0)
        masks += [mask, mask[::-1], mask[:, ::-1], mask[::-1, ::-1]]
    return masks


SHAPES = {"rectangle": create_rectangles, "triangle": create_triangles}
POSITION_PARITIES = {"all": (0, 1), "even": (0,), "odd": (1,)}


class Placements:
    """Every (object, position) that fits in a frame.

    Arguments:
        frame_size: (height, width).
        shape: A key of `SHAPES`.
        size: The (height, width) of the object's bounding box.
        rotate: Whether to include the transposed objects.
        positions: "all", or the parity of the top-left corner's row + column: "even" or "odd".
    """

    def __init__(
        self, frame_size: tuple[int, int], shape: str, size: tuple[int, int], rotate: bool, positions: str
    ) -> None:
        height, width = frame_size
        masks = SHAPES[shape](*size)
        if rotate and (size[0] != size[1] or shape != "rectangle"):
            masks += [mask.T for mask in masks]
        masks = [mask for mask in masks if mask.shape[0] <= height and mask.shape[1] <= width]
        # Each object starts at the center of a canvas of twice the frame size. A placement is a window on it.
        self._canvas = np.zeros((len(masks), 2 * height, 2 * width), np.float32)
        window_indices = []
        for index, mask in enumerate(masks):
            self._canvas[index, height : height + mask.shape[0], width : width + mask.shape[1]] = mask
            top, left = np.indices((height - mask.shape[0] + 1, width - mask.shape[1] + 1)).reshape(2, -1)
            is_allowed = np.isin((top + left) % 2, POSITION_PARITIES[positions])
            windows = np.stack([np.full_like(top, index), height - top, width - left])
            window_indices.append(windows[:, is_allowed])
        self._frame_size = frame_size
        self._window_indices = np.concatenate(window_indices, 1)
        require(
            len(self),
            f"positions={positions} leaves no position for the object. Use all, or a larger data.frame_size.",
        )

    def __len__(self) -> int:
        return int(self._window_indices.shape[1])

    def get_masks(self, indices: np.ndarray) -> np.ndarray:
        """Returns the float32 (index, height, width) masks of the placements `indices`."""
        windows = sliding_window_view(self._canvas, self._frame_size, axis=(1, 2))
        return np.asarray(windows[tuple(self._window_indices[:, indices])])
