"""Each video's distances, events and counts under one calibration."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tempolab.recall.accumulators import Accumulator
from tempolab.recall.traces import Traces

TRACE_COLUMNS = ("video", "time_s", "layer", "distance")
COUNT_COLUMNS = ("video", "layer", "count", "count_sd")
EVENT_COLUMNS = (*TRACE_COLUMNS, "threshold")
TIME_DECIMALS = 4

Row = tuple[str | float | None, ...]


@dataclass(frozen=True)
class VideoTimeline:
    """One video's trace, with the thresholds and events of the first draw of the noise.

    Attributes:
        name: The video's name.
        times: (sample,) seconds.
        distances: (sample, layer).
        thresholds: (sample, layer), or None for an accumulator without a threshold.
        events: (sample, layer) mask of the counted changes, or None for an accumulator without events.
        thumbnails: JPEG images by sample index.
        unreliable_start: The number of leading samples that are not distances between frames.
        still: (sample,) mask of the distances that the noise floor leaves uncounted.
    """

    name: str
    times: np.ndarray
    distances: np.ndarray
    thresholds: np.ndarray | None
    events: np.ndarray | None
    thumbnails: Mapping[int, bytes]
    unreliable_start: int
    still: np.ndarray | None = None


@dataclass(frozen=True)
class EventCounts:
    """Every video's timeline, with the (video, layer) mean and SD of its counts over draws."""

    layers: tuple[str, ...]
    videos: tuple[VideoTimeline, ...]
    counts: np.ndarray
    deviations: np.ndarray

    @classmethod
    def from_traces(cls, traces: Traces, accumulator: Accumulator, bounds: np.ndarray) -> Self:
        """Counts the events in `traces`. `bounds` is (2, layer): T_min and T_max."""
        statistics = accumulator.count_events(traces, bounds[None])
        events_by_video = accumulator.detect_events(traces, bounds)
        timelines = []
        for name, trace in traces.videos.items():
            events = events_by_video.get(name)
            timeline = VideoTimeline(
                name=name,
                times=trace.times,
                distances=trace.distances,
                thresholds=None if events is None else events.thresholds,
                events=None if events is None else events.is_event,
                thumbnails=trace.thumbnails,
                unreliable_start=traces.unreliable_start,
                still=trace.still if accumulator.noise_floor else None,
            )
            timelines.append(timeline)
        return cls(tuple(traces.layers), tuple(timelines), statistics.mean[0], statistics.std[0])

    def iterate_trace_rows(self) -> Iterator[Row]:
        """Yields the `TRACE_COLUMNS` of each sample and layer."""
        for video in self.videos:
            for time, distances in zip(video.times.tolist(), video.distances, strict=True):
                time_s = round(time, TIME_DECIMALS)
                for layer, distance in zip(self.layers, distances, strict=True):
                    yield video.name, time_s, layer, distance

    def iterate_count_rows(self) -> Iterator[Row]:
        """Yields the `COUNT_COLUMNS` of each video and layer."""
        for row, video in enumerate(self.videos):
            for column, layer in enumerate(self.layers):
                yield video.name, layer, self.counts[row, column], self.deviations[row, column]

    def iterate_event_rows(self) -> Iterator[Row]:
        """Yields the `EVENT_COLUMNS` of each event."""
        for video in self.videos:
            if video.events is None:
                continue
            for sample, column in np.argwhere(video.events):
                time_s = round(float(video.times[sample]), TIME_DECIMALS)
                threshold = None if video.thresholds is None else video.thresholds[sample, column]
                yield video.name, time_s, self.layers[column], video.distances[sample, column], threshold

    def tabulate_traces(self) -> pd.DataFrame:
        return pd.DataFrame(self.iterate_trace_rows(), columns=list(TRACE_COLUMNS))

    def tabulate_counts(self) -> pd.DataFrame:
        return pd.DataFrame(self.iterate_count_rows(), columns=list(COUNT_COLUMNS))

    def tabulate_events(self) -> pd.DataFrame:
        return pd.DataFrame(self.iterate_event_rows(), columns=list(EVENT_COLUMNS))
