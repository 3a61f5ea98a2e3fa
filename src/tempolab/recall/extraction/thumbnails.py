"""A bounded number of evenly spaced thumbnails of a video of unknown length, and their storage."""

import io
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from threading import Lock
from typing import IO

import numpy as np
from PIL import Image

MAX_THUMBNAIL_COUNT = 128
THUMBNAIL_HEIGHT = 64
MIN_REDUCED_SIDE = 96
MAX_ASPECT_RATIO = 4


class ThumbnailCollector:
    """Keeps every `stride`-th frame, and doubles `stride` whenever it holds MAX_THUMBNAIL_COUNT."""

    def __init__(self) -> None:
        self.stride = 1
        self._images: dict[int, Image.Image] = {}

    def add_frame(self, row_index: int, frame: np.ndarray) -> None:
        """Offers the (size, size, 3) uint8 `frame` of row `row_index` of the trace."""
        if len(self._images) == MAX_THUMBNAIL_COUNT:
            self.stride *= 2
            self._images = {index: image for index, image in self._images.items() if index % self.stride == 0}
        if row_index % self.stride == 0:
            factor = max(1, len(frame) // MIN_REDUCED_SIDE)
            self._images[row_index] = Image.fromarray(frame).reduce(factor)

    def encode_jpegs(self, aspect_ratio: float) -> dict[int, bytes]:
        """Returns the JPEG of each retained row, with a width of `aspect_ratio` times its height."""
        width = round(THUMBNAIL_HEIGHT * min(max(aspect_ratio, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO))
        jpegs = {}
        for row_index, image in self._images.items():
            buffer = io.BytesIO()
            image.resize((width, THUMBNAIL_HEIGHT), Image.Resampling.BILINEAR).save(buffer, "JPEG")
            jpegs[row_index] = buffer.getvalue()
        return jpegs


class ThumbnailStore:
    """Keeps JPEGs in an anonymous temporary file, so that memory does not grow with the number of videos.

    Unlike a cache entry, the file cannot be deleted while a result refers to it.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = Lock()
        weakref.finalize(self, self._file.close)

    def add_jpegs(self, jpegs: Mapping[int, bytes]) -> Mapping[int, bytes]:
        """Returns a mapping equal to `jpegs` that reads each value from the file on access."""
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            self._file.writelines(jpegs.values())
        offsets = np.cumsum([start, *map(len, jpegs.values())])
        return _StoredJpegs(self, np.array(list(jpegs), int), offsets)

    def read_bytes(self, start: int, stop: int) -> bytes:
        """Returns the bytes of the file from offset `start` up to `stop`."""
        with self._lock:
            self._file.seek(start)
            return self._file.read(stop - start)


class _StoredJpegs(Mapping[int, bytes]):
    def __init__(self, store: ThumbnailStore, row_indices: np.ndarray, offsets: np.ndarray) -> None:
        self._store = store
        self._row_indices = row_indices
        self._offsets = offsets

    def __getitem__(self, row_index: int) -> bytes:
        matches = np.flatnonzero(self._row_indices == row_index)
        if not len(matches):
            raise KeyError(row_index)
        index = matches[0]
        return self._store.read_bytes(int(self._offsets[index]), int(self._offsets[index + 1]))

    def __iter__(self) -> Iterator[int]:
        return map(int, self._row_indices)

    def __len__(self) -> int:
        return len(self._row_indices)

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle or a copy holds the JPEGs themselves."""
        return dict, (list(self.items()),)
