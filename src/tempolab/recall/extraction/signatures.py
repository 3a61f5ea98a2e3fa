"""A small summary of a video's appearance, computed without a network and cached."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tempolab.records.cache import Cache
from tempolab.records.files import write_atomically
from tempolab.video import sampling
from tempolab.video.pool import claim_entries, map_videos
from tempolab.video.selection import Selection
from tempolab.video.stored import CACHE_READ_ERRORS, StoredSamples

FORMAT = 1  # part of the cache key: increment it when the signature of a video changes
HISTOGRAM_SIDE = 32
HISTOGRAM_BINS = (4, 32, 32)  # luma, blue - luma, red - luma
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
MAX_BLACK_LUMA = 8


@dataclass(frozen=True)
class Signature:
    duration: float
    histogram: np.ndarray  # pixel count per color bin, over all samples
    mean_frame: np.ndarray  # (16 * 16 * 3,)
    key_frames: np.ndarray  # (frame, 16 * 16 * 3): samples 0, 1, 2, 4, 8, ...


def load_signatures(
    paths: Mapping[str, Path],
    cache: Cache,
    fps: float,
    image_size: int,
    frame_cache_gb: float,
    selection: Selection,
) -> dict[str, Signature]:
    """Returns the signature of each valid video: cached, or from the samples that the frame cache shares."""

    def get_entry(name: str) -> Path:
        digest = cache.compute_content_digest(paths[name])
        key = (FORMAT, sampling.FORMAT, digest, float(fps), image_size, selection.cache_key)
        return cache.get_entry_path("signatures", ".npz", *key)

    def compute_and_cache_signature(name: str) -> Signature:
        entry = get_entry(name)
        samples = StoredSamples(paths[name], fps, image_size, cache, frame_cache_gb * 1e9, selection)
        with claim_entries(cache, entry, *samples.list_missing_entries()):
            if cached_signature := _read_signature(entry):
                return cached_signature
            signature = _compute_signature(samples)
            with write_atomically(entry) as temporary_path, temporary_path.open("wb") as output:
                np.savez_compressed(output, **asdict(signature))
        return signature

    files = {name: path for name, path in paths.items() if path.is_file()}
    return map_videos(
        compute_and_cache_signature, files, "Comparing videos", lambda name: _read_signature(get_entry(name))
    ).values


def _read_signature(entry: Path) -> Signature | None:
    with suppress(*CACHE_READ_ERRORS), entry.open("rb") as file, np.load(file) as stored:
        return Signature(
            float(stored["duration"]), stored["histogram"], stored["mean_frame"], stored["key_frames"]
        )
    return None


def _compute_signature(samples: StoredSamples) -> Signature:
    histogram = np.zeros(HISTOGRAM_BINS)
    frame_sum = np.zeros(3 * (HISTOGRAM_SIDE // 2) ** 2)
    key_frames = []
    sample_count = 0
    for index, frame in enumerate(samples):
        image = Image.fromarray(frame).resize((HISTOGRAM_SIDE, HISTOGRAM_SIDE), Image.Resampling.BOX)
        histogram += _count_colors(np.asarray(image).reshape(-1, 3))
        thumbnail = np.asarray(image.reduce(2), np.int16).ravel()
        frame_sum += thumbnail
        sample_count += 1
        if index.bit_count() <= 1:
            key_frames.append(thumbnail)
    return Signature(samples.duration, histogram.ravel(), frame_sum / sample_count, np.array(key_frames))


def _count_colors(pixels: np.ndarray) -> np.ndarray:
    luma = pixels @ LUMA_WEIGHTS
    colors = np.column_stack([luma, pixels[:, 2] - luma, pixels[:, 0] - luma])
    # Unrelated films share their black bars. Rounding keeps exact gray in one bin.
    visible = colors[luma > MAX_BLACK_LUMA].round(6)
    return np.histogramdd(visible, HISTOGRAM_BINS, [(0, 256), (-128, 128), (-128, 128)])[0]
