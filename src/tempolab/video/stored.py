"""Samples cached on disk, so that the backbones of a sweep decode each video once."""

import json
import os
import zipfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

import numpy as np

from tempolab.records.cache import Cache
from tempolab.records.files import write_atomically
from tempolab.video.decoding import InvalidVideoError
from tempolab.video.sampling import FORMAT, Samples
from tempolab.video.selection import Selection
from tempolab.video.workers import check_cancellation

MAX_ENTRY_FRACTION = 0.125  # of the cache's size limit
# What reading a missing or corrupt .zip or .npz entry raises.
CACHE_READ_ERRORS = (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile)


class _AbortedWriteError(Exception):
    """Discards a partly written cache entry."""


class StoredSamples(Samples):
    """`Samples` that are read from `cache`, or decoded and written to it.

    The least recently used entries are evicted once the cached frames exceed `max_cache_bytes`.
    """

    def __init__(
        self,
        path: Path,
        fps: float,
        size: int,
        cache: Cache,
        max_cache_bytes: float,
        selection: Selection | None = None,
    ) -> None:
        super().__init__(path, fps, size, selection)
        self.cache = cache
        self.max_cache_bytes = max_cache_bytes
        key = (FORMAT, cache.compute_content_digest(path), float(fps), size, self.selection.cache_key)
        self.entry = cache.get_entry_path("frames", ".zip", *key)

    def list_missing_entries(self) -> list[Path]:
        """Returns the cache entries that iteration would write, for `claim_entries`."""
        return [self.entry] if self.max_cache_bytes and not self.entry.exists() else []

    def __iter__(self) -> Generator[np.ndarray, None, None]:
        yielded_count = 0
        with suppress(*CACHE_READ_ERRORS):
            for frame in self._read_cached_frames():
                yielded_count += 1
                yield frame
            return
        try:
            yield from islice(self._decode_and_cache_frames(), yielded_count, None)
        except OSError as error:
            raise InvalidVideoError(f"cannot be read ({error})") from error

    def _read_cached_frames(self) -> Iterator[np.ndarray]:
        with zipfile.ZipFile(self.entry) as archive:
            os.utime(self.entry)
            frame_count, self.duration, self.aspect_ratio = json.loads(archive.read("about"))
            for index in range(frame_count):
                check_cancellation()
                yield np.frombuffer(archive.read(str(index)), np.uint8).reshape(self.size, self.size, 3)

    def _decode_and_cache_frames(self) -> Iterator[np.ndarray]:
        frames = super().__iter__()
        decoding_error = None
        # A full disk disables only the caching.
        with suppress(_AbortedWriteError, OSError):
            with write_atomically(self.entry) as path, zipfile.ZipFile(path, "w") as archive:
                for index in count():
                    try:
                        frame = next(frames)
                    except StopIteration:
                        archive.writestr("about", json.dumps([index, self.duration, self.aspect_ratio]))
                        break
                    except Exception as error:  # Raised below, where no failed write can suppress it.
                        decoding_error = error
                        raise _AbortedWriteError from error
                    yield frame
                    if (index + 1) * frame.nbytes > MAX_ENTRY_FRACTION * self.max_cache_bytes:
                        raise _AbortedWriteError
                    archive.writestr(str(index), frame.tobytes())
            self.cache.evict_entries("frames", self.max_cache_bytes)
        if decoding_error:
            raise decoding_error
        yield from frames
