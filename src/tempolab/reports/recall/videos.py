"""Each video's distance, threshold and count over time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tempolab.recall.events import EventCounts, VideoTimeline
from tempolab.reports.page import BLUE, GREEN, RED, Page, make_data_url

MAX_POINT_COUNT = 500
MAX_THUMBNAIL_COUNT = 8
MAX_PANEL_COUNT = 12
PANEL_COLUMN_COUNT = 4
EXPANDED_VIDEO_COUNT = 3
# The viewBox of a panel in page.html.
SVG_WIDTH = 1000
SVG_HEIGHT = 100


@dataclass(frozen=True)
class PlotSeries:
    """One layer of one video, downsampled. Each array has the shape (point,)."""

    times: np.ndarray
    distances: np.ndarray
    thresholds: np.ndarray | None
    cumulative_counts: np.ndarray


def add_videos(page: Page, event_counts: EventCounts, shown_layer: str, thumbnail_caption: str) -> None:
    """Adds a figure of the first video's layers, `shown_layer` of every video, and the table of counts."""
    videos = event_counts.videos
    layers = event_counts.layers
    page.add_heading("Change over time")
    layer_indices = np.unique(np.linspace(0, len(layers) - 1, MAX_PANEL_COUNT).round().astype(int))
    row_count = math.ceil(len(layer_indices) / PANEL_COLUMN_COUNT)
    has_threshold = videos[0].thresholds is not None
    legend = "distance (blue), threshold (red) and count" if has_threshold else "distance (blue) and its sum"
    caption = f"{videos[0].name}: {legend} (green, right axis) in each layer."
    with page.add_figure("trace", caption, 0.6 + 1.7 * row_count, shows_user_frames=False) as figure:
        _draw_layers(figure, videos[0], layers, layer_indices.tolist(), row_count)
    noise_note = ", for the first draw of the noise" if has_threshold else ""
    page.add_paragraph(
        f"Below is the trace '{shown_layer}' of every video{noise_note}. traces.csv holds all layers."
    )
    if still_count := sum(int(video.still.sum()) for video in videos if video.still is not None):
        page.add_paragraph(
            f"Samples left uncounted, as their frames differ by codec noise alone: {still_count}."
        )
    if thumbnail_caption and videos[0].thumbnails:
        page.add_paragraph(thumbnail_caption)
    for index, video in enumerate(videos):
        _add_video(page, video, layers.index(shown_layer), is_expanded=index < EXPANDED_VIDEO_COUNT)
    rows = [[video.name, *counts] for video, counts in zip(videos, event_counts.counts, strict=True)]
    page.add_table(["Video", *layers], rows, "All counts")


def _compute_cumulative_counts(video: VideoTimeline, layer_index: int) -> np.ndarray:
    if video.events is not None:
        return video.events[:, layer_index].cumsum()[video.unreliable_start :]
    distances = video.distances[:, layer_index]
    if video.still is not None:
        distances = np.where(video.still, 0, distances)
    return distances[video.unreliable_start :].cumsum()


def _downsample_layer(video: VideoTimeline, layer_index: int) -> PlotSeries:
    """Keeps the maximum distance of each bin, so that no peak is lost."""
    reliable = slice(video.unreliable_start, None)
    times = video.times[reliable]
    bin_starts = np.unique(np.linspace(0, len(times), MAX_POINT_COUNT, endpoint=False).astype(int))
    bin_ends = np.append(bin_starts[1:], len(times)) - 1
    return PlotSeries(
        times=times[bin_ends],
        distances=np.maximum.reduceat(video.distances[reliable, layer_index], bin_starts),
        thresholds=None if video.thresholds is None else video.thresholds[reliable, layer_index][bin_ends],
        cumulative_counts=_compute_cumulative_counts(video, layer_index)[bin_ends],
    )


def _draw_layers(
    figure: Figure, video: VideoTimeline, layers: Sequence[str], layer_indices: Sequence[int], row_count: int
) -> None:
    column_count = min(PANEL_COLUMN_COUNT, len(layer_indices))
    for position, layer_index in enumerate(layer_indices, 1):
        axes = figure.add_subplot(row_count, column_count, position)
        series = _downsample_layer(video, layer_index)
        axes.plot(series.times, series.distances, color=BLUE, linewidth=1)
        if series.thresholds is not None:
            axes.plot(series.times, series.thresholds, color=RED, linewidth=1)
        axes.set(title=layers[layer_index], ylim=(0, None))
        _draw_cumulative_counts(axes, series)
    figure.supxlabel("Time (s)", size=9)


def _draw_cumulative_counts(axes: Axes, series: PlotSeries) -> None:
    total = series.cumulative_counts[-1]
    scale = total / axes.get_ylim()[1] or 1
    count_axis = axes.secondary_yaxis(
        "right",
        functions=(lambda height: np.asarray(height) * scale, lambda count: np.asarray(count) / scale),
    )
    axes.step(series.times, series.cumulative_counts / scale, color=GREEN, where="post", linewidth=1)
    # Rounding can put a tick at exactly `total` outside the axis.
    count_axis.set_ticks([0, 0.999 * total], ["0", f"{total:.4g}"])
    count_axis.tick_params(colors=GREEN)


def _add_video(page: Page, video: VideoTimeline, layer_index: int, is_expanded: bool) -> None:
    series = _downsample_layer(video, layer_index)
    curves = {BLUE: series.distances}
    legend = "Distance (blue)"
    if series.thresholds is not None:
        curves[RED] = series.thresholds
        legend += " and threshold (red)"
    maximum = max(np.nanmax(values) for values in curves.values())
    distance_panel = {
        "label": f"{legend}, 0 to {maximum:.3g}, over {series.times[-1]:.0f} s",
        "lines": [(color, _format_points(series.times, values, maximum)) for color, values in curves.items()],
    }
    total = series.cumulative_counts[-1]
    step_heights = np.append(0, np.repeat(series.cumulative_counts, 2)[:-1])
    count_panel = {
        "label": f"{'Sum' if video.events is None else 'Count'}, rising to {total:.4g}",
        "lines": [(GREEN, _format_points(np.repeat(series.times, 2), step_heights, total))],
    }
    thumbnails = [
        (f"{video.times[sample]:.4g} s", make_data_url(video.thumbnails[sample], "jpeg"))
        for sample in _select_thumbnail_samples(video, layer_index)
    ]
    page.add_block(
        "video",
        name=video.name,
        open=is_expanded,
        panels=[distance_panel, count_panel],
        thumbnails=thumbnails,
    )


def _select_thumbnail_samples(video: VideoTimeline, layer_index: int) -> list[int]:
    """Returns the counted samples with the largest distances, in order of time."""
    samples = [
        sample for sample in video.thumbnails if video.events is None or video.events[sample, layer_index]
    ]
    samples.sort(key=lambda sample: -video.distances[sample, layer_index])
    return sorted(samples[:MAX_THUMBNAIL_COUNT])


def _format_points(times: np.ndarray, values: np.ndarray, maximum: float) -> str:
    """Returns the `points` attribute of an SVG polyline."""
    x_values = SVG_WIDTH * times / times[-1]
    y_values = SVG_HEIGHT - SVG_HEIGHT * np.maximum(values, 0) / (maximum or 1)
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(x_values.tolist(), y_values.tolist(), strict=True))
