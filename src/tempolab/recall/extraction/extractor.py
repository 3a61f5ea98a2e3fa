"""Extracts the traces of videos with a change measure, and caches them."""

import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tempolab.errors import UserError, check_number, format_list, require
from tempolab.recall.extraction.gaze import GazeTable
from tempolab.recall.extraction.measure import ChangeMeasure, VideoInput
from tempolab.recall.extraction.preprocessing import Preprocessing
from tempolab.recall.extraction.stillness import StillnessDetector
from tempolab.recall.extraction.thumbnails import ThumbnailCollector, ThumbnailStore
from tempolab.recall.extraction.trace_files import compute_sample_times, read_trace, write_trace
from tempolab.recall.traces import Trace, Traces
from tempolab.records.cache import Cache
from tempolab.records.files import to_json_value
from tempolab.video import sampling
from tempolab.video.decoding import InvalidVideoError
from tempolab.video.pool import VideoResults, claim_entries, map_videos
from tempolab.video.selection import Selection, SelectionError
from tempolab.video.stored import StoredSamples
from tempolab.video.workers import call_in_main_thread, consume_in_main_thread

FORMAT = 1  # part of the cache key: increment it when the distances between given frames change
MAX_FPS = 1000
MAX_QUEUE_BYTES = 32 * 2**20  # of the samples of one video that wait for a measure that is not thread-safe


@dataclass
class Extractor:
    """Samples videos and applies a change measure to them.

    Attributes:
        backbone: A resolved measure, such as the result of `choose_backbone`.
        cache: Holds traces, sampled frames and exported networks.
        fps: Samples per second.
        device: "auto", "cpu" or a GPU, such as "cuda:1".
        frame_cache_gb: The size limit of the cached frames.
        timing: Accumulates the seconds spent on extraction and on loading the measure.
        preprocessing: The interval and region of each video that are sampled.
    """

    backbone: ChangeMeasure
    cache: Cache
    fps: float = 1.0
    device: str = "auto"
    frame_cache_gb: float = 4.0
    timing: dict[str, float] = field(default_factory=lambda: {"extract_s": 0.0, "setup_s": 0.0})
    preprocessing: Preprocessing = field(default_factory=Preprocessing)

    def __post_init__(self) -> None:
        check_number("fps", self.fps, 0, MAX_FPS, above=True)
        check_number("frame_cache_gb", self.frame_cache_gb)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The JSON values that determine a trace, besides the video."""
        provenance = {
            "source": "videos",
            "fps": float(self.fps),
            "format": [sampling.FORMAT, FORMAT],
            **self.preprocessing.to_provenance(),
            # A stored model compares this with JSON, in which a tuple has become a list.
            **to_json_value(self.backbone.get_cache_key()),
        }
        provenance.setdefault("backbone", self.backbone.kind)
        provenance.setdefault("image_size", self.backbone.frame_size)
        return provenance

    @property
    def column_names(self) -> list[str]:
        """The layer of each column of a trace's distances."""
        softmax_layer = self.backbone.softmax_layer
        return [*self.backbone.layer_names, *([softmax_layer] if softmax_layer else [])]

    def extract_traces(self, videos: Mapping[str, Path], gaze_table: GazeTable | None = None) -> Traces:
        """Returns the traces of `videos`. Every valid video is cached before invalid ones raise a UserError.

        Arguments:
            videos: The file of each video name.
            gaze_table: The rows of `preprocessing.gaze`, if the caller has already read them.
        """
        gaze_table = gaze_table or self.preprocessing.read_gaze_table(videos)
        get_selection = partial(self.preprocessing.get_selection, gaze_table=gaze_table)
        results = self._load_traces(videos, get_selection, f"Extracting {self.backbone.kind} traces")
        if results.errors:
            raise UserError(
                f"Cannot decode these videos: {'; '.join(results.format_errors())}. "
                "Replace them, or list them in exclude.videos."
            )
        return Traces(results.values, self.column_names, self.provenance)

    def extract_trace(self, path: Path, selection: Selection | None = None) -> Trace:
        """Returns the trace of one file. `selection` defaults to `preprocessing` for its file name."""
        if selection is None:
            gaze_table = self.preprocessing.read_gaze_table([path.name])
            selection = self.preprocessing.get_selection(path.name, gaze_table)
        results = self._load_traces({path.name: path}, lambda _: selection)
        if results.errors:
            raise results.errors[path.name]
        return results.values[path.name]

    def check_preprocessing(self, videos: Mapping[str, Path], gaze_table: GazeTable | None) -> None:
        """Raises a UserError that names the videos that `trim`, `crop` or `gaze` does not fit."""

        def decode_first_sample(name: str) -> None:
            path = videos[name]
            selection = self.preprocessing.get_selection(name, gaze_table)
            is_restricted = selection.has_region or selection.needs_duration
            if is_restricted and path.is_file() and not self._get_cache_entry(path, selection).exists():
                next(iter(sampling.Samples(path, self.fps, self.backbone.frame_size, selection)))

        # `extract_traces` reports the other errors, after caching the valid videos.
        all_errors = map_videos(decode_first_sample, videos).errors
        errors = [
            f"{name} {error}" for name, error in all_errors.items() if isinstance(error, SelectionError)
        ]
        require(
            not errors,
            f"Change trim, crop or gaze, or list these videos in exclude.videos: {format_list(errors, 3)}.",
        )

    @cached_property
    def _loaded_measure(self) -> ChangeMeasure:
        start_time = time.perf_counter()
        measure = self.backbone.load(self.device, self.cache)
        self.timing["setup_s"] += time.perf_counter() - start_time
        return measure

    def _get_cache_entry(self, path: Path, selection: Selection) -> Path:
        key = (self.provenance, self.cache.compute_content_digest(path), selection.cache_key)
        return self.cache.get_entry_path("traces", ".npz", *key)

    def _load_traces(
        self,
        videos: Mapping[str, Path],
        get_selection: Callable[[str], Selection],
        description: str | None = None,
    ) -> VideoResults[Trace]:
        """Reads the cached traces, and computes each other one unless a concurrent job does so first."""
        _ = self.provenance  # An unusable backbone is reported before any video is.
        thumbnail_store = ThumbnailStore()

        def store_thumbnails(trace: Trace) -> Trace:
            return replace(trace, thumbnails=thumbnail_store.add_jpegs(trace.thumbnails))

        def read_cached_trace(name: str) -> Trace | None:
            selection = get_selection(name)
            if not videos[name].is_file():
                raise InvalidVideoError("is a broken symbolic link")
            trace = read_trace(self._get_cache_entry(videos[name], selection), self.fps)
            return store_thumbnails(trace) if trace else None

        def compute_and_cache_trace(name: str) -> Trace:
            path = videos[name]
            selection = get_selection(name)
            entry = self._get_cache_entry(path, selection)
            with claim_entries(self.cache, entry):
                if cached_trace := read_cached_trace(name):
                    return cached_trace
                measure = call_in_main_thread(load_measure)
                samples = StoredSamples(
                    path, self.fps, measure.frame_size, self.cache, self.frame_cache_gb * 1e9, selection
                )
                with claim_entries(self.cache, *samples.list_missing_entries()):
                    trace = self._compute_trace(measure, samples)
                write_trace(entry, trace)
            return store_thumbnails(trace)

        @cache
        def load_measure() -> ChangeMeasure:
            measure = self._loaded_measure
            # Spinning BLAS threads would slow the network.
            stack.enter_context(threadpool_limits(limits=1, user_api="blas"))
            stack.callback(self._add_extraction_time, time.perf_counter())
            return measure

        with ExitStack() as stack:
            return map_videos(
                compute_and_cache_trace,
                videos,
                description,
                read_cached_trace,
                has_serial_consumer=not self.backbone.is_thread_safe,
            )

    def _add_extraction_time(self, start_time: float) -> None:
        self.timing["extract_s"] += time.perf_counter() - start_time

    def _compute_trace(self, measure: ChangeMeasure, samples: StoredSamples) -> Trace:
        path = samples.path
        stillness = StillnessDetector(self.fps)
        thumbnails = ThumbnailCollector()
        values = array("f")

        def measure_frames(frames: Iterator[np.ndarray]) -> None:
            measurements = measure.compute_distances(VideoInput(path, self.fps, samples.selection, frames))
            for row_index, measurement in enumerate(measurements):
                values.extend(measurement.distances)
                if measurement.frame is not None:
                    thumbnails.add_frame(row_index, measurement.frame)

        with closing(iter(samples)) as decoded_frames:
            frames = stillness.observe_frames(decoded_frames)
            if measure.is_thread_safe:
                measure_frames(frames)
            else:
                consume_in_main_thread(
                    measure_frames, frames, max(1, MAX_QUEUE_BYTES // (3 * samples.size**2))
                )
            deque(
                frames, maxlen=0
            )  # The duration and the still mask need the frames that a measure left unread.
        still_mask = stillness.get_still_mask()
        row_count = len(still_mask)
        column_count = len(self.column_names)
        require(
            len(values) == row_count * column_count,
            f"backbone={measure.kind} gave {len(values)} distances for {path.name}. compute_distances must "
            f"yield {column_count} for each of the {row_count} samples after the first.",
        )
        distances = np.array(values).reshape(row_count, column_count)
        require(
            np.isfinite(distances).all(),
            f"The backbone's activations on {path.name} are not finite. Check backbone.weights.",
        )
        times = compute_sample_times(row_count, self.fps)
        jpegs = thumbnails.encode_jpegs(samples.aspect_ratio)
        return Trace(times, distances, float(samples.duration), jpegs, still=still_mask)
