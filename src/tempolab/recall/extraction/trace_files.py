"""The cache entry of one trace."""

from pathlib import Path

import numpy as np

from tempolab.recall.traces import Trace
from tempolab.records.files import write_atomically
from tempolab.video.stored import CACHE_READ_ERRORS


def compute_sample_times(row_count: int, fps: float) -> np.ndarray:
    """Returns (row_count,): the seconds of the later sample of each pair."""
    return np.arange(1, row_count + 1) / fps


def read_trace(entry: Path, fps: float) -> Trace | None:
    """Returns the trace, sampled at `fps`, in the file `entry`, or None if it is missing or corrupt."""
    try:
        with entry.open("rb") as file, np.load(file) as arrays:
            distances = arrays["distances"]
            jpegs = np.split(arrays["jpegs"], arrays["jpeg_ends"])
            thumbnails = {
                int(row): jpeg.tobytes() for row, jpeg in zip(arrays["jpeg_rows"], jpegs, strict=False)
            }
            times = compute_sample_times(len(distances), fps)
            return Trace(times, distances, float(arrays["duration"]), thumbnails, still=arrays["still"])
    except CACHE_READ_ERRORS:
        return None


def write_trace(entry: Path, trace: Trace) -> None:
    """Writes `trace` to the file `entry` atomically."""
    jpegs = trace.thumbnails.values()
    with write_atomically(entry) as temporary_path, temporary_path.open("wb") as file:
        np.savez(
            file,
            distances=trace.distances,
            still=np.asarray(trace.still),
            duration=trace.duration,
            jpegs=np.frombuffer(b"".join(jpegs), np.uint8),
            jpeg_ends=np.cumsum([len(jpeg) for jpeg in jpegs], dtype=np.int64),
            jpeg_rows=list(trace.thumbnails),
        )
