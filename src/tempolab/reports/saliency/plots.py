"""The figures of one saliency run."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from tempolab.reports.page import BLUE, GRAY, RED
from tempolab.reports.rendering import set_margins
from tempolab.reports.saliency.summary import SPLIT_LABELS
from tempolab.saliency.result import ReservoirSpectrum, SaliencyResult, SequenceExample, ShiftScores

LineStyle = dict[str, Any]  # keyword arguments of Axes.plot
SPLIT_COLORS = {"in_sample": BLUE, "out_of_sample": RED}
REFERENCE_STYLES: dict[str, LineStyle] = {
    "observer": {"color": "black", "linestyle": ":"},
    "pixel_mean": {"color": GRAY, "linestyle": "--"},
}
LABEL_PADDING = 3.5  # points
STEP_LABEL_WIDTH = 0.6  # inches
MAX_EXAMPLE_STEP_COUNT = 12
MAX_ANNOTATED_COLUMN_COUNT = 16
MAX_PLOTTED_MATRIX_SIZE = 1_000  # Matplotlib converts the whole image to RGBA before it resamples.


def plot_iou_curve(axes: Axes, iou: Sequence[float], label: str, style: LineStyle) -> None:
    """Plots `iou`, which starts at step 1, against step."""
    axes.plot(np.arange(1, len(iou) + 1), iou, label=label, markersize=3, **style)
    axes.set(xlabel="Step", ylabel="IoU", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def plot_iou_by_step(figure: Figure, result: SaliencyResult, model_name: str) -> None:
    """Plots the IoU of the network and the references against step, with one panel per split."""
    splits = [split for split in SPLIT_LABELS if split in result.scores]
    set_margins(figure, left=0.55, right=0.15, bottom=0.45, top=0.27)
    panels = figure.subplots(1, len(splits), squeeze=False, gridspec_kw={"wspace": 0.16})[0]
    for axes, split in zip(panels, splits, strict=True):
        plot_iou_curve(axes, result.scores[split].iou, model_name, {"color": BLUE, "marker": "o"})
        for name, scores in result.references.items():
            if split in scores:
                plot_iou_curve(axes, scores[split].iou, name, REFERENCE_STYLES[name])
        axes.set_title(SPLIT_LABELS[split].capitalize())
        axes.legend()


def plot_learning_curves(figure: Figure, history: pd.DataFrame, splits: Collection[str]) -> None:
    """Plots the metrics of `splits` against epoch. `history` has the columns of metrics.csv."""
    set_margins(figure, left=0.65, right=0.85, bottom=0.45, top=0.27)
    loss_axes, rate_axes, *iou_axes = figure.subplots(2, 2, gridspec_kw={"wspace": 0.13, "hspace": 0.36}).flat
    step_count = len(history.filter(like="in_sample/iou_").columns)
    color_scale = ScalarMappable(Normalize(1, max(2, step_count)), "viridis")
    for (split, label), axes in zip(SPLIT_LABELS.items(), iou_axes, strict=True):
        if split not in splits or f"{split}/loss" not in history:
            axes.set_visible(False)
            continue
        # An epoch without validation has NaN, which would break the line.
        rows = history.dropna(subset=f"{split}/loss")
        epochs = rows["epoch"]
        marker = "o" if len(rows) == 1 else ""
        style = {"color": SPLIT_COLORS[split], "marker": marker}
        loss_axes.plot(epochs, rows[f"{split}/loss"], label=label, **style)
        for name, linestyle in (("precision", "-"), ("recall", "--")):
            rate_axes.plot(
                epochs, rows[f"{split}/{name}"], linestyle=linestyle, label=f"{name}, {label}", **style
            )
        for step in range(1, step_count + 1):
            color = color_scale.to_rgba(np.array(step))
            axes.plot(epochs, rows[f"{split}/iou_{step}"], color=color, marker=marker)
        axes.set(title=f"IoU {label}", xlabel="Epoch", ylim=(0, 1.03))
    loss_axes.set(title="Loss", xlabel="Epoch", ylim=(0, None))
    rate_axes.set(title="Precision and recall", xlabel="Epoch", ylim=(0, 1.03))
    loss_axes.legend()
    rate_axes.legend(ncols=2, columnspacing=0.8, fontsize=7)
    panel_box = iou_axes[-1].get_position()
    colorbar_axes = figure.add_axes((panel_box.x1 + 0.02, panel_box.y0, 0.012, panel_box.height))
    figure.colorbar(color_scale, colorbar_axes, label="Step", ticks=MaxNLocator(integer=True))


def plot_example(figure: Figure, example: SequenceExample) -> None:
    """Plots the input, target and prediction at evenly spaced steps."""
    step_count, height, width = example.frames.shape
    steps = np.unique(np.linspace(0, step_count - 1, MAX_EXAMPLE_STEP_COUNT).round().astype(int))
    gap = max(1, width // 10)
    tiles = np.stack([example.frames[steps], example.targets[steps], example.predictions[steps]])
    tiles = np.pad(tiles, ((0, 0), (0, 0), (0, gap), (0, gap)), constant_values=np.nan)
    mosaic = tiles.transpose(0, 2, 1, 3).reshape(3 * (height + gap), -1)
    set_margins(figure, left=0.75, right=0.05, bottom=0.25, top=0.05)
    axes = figure.subplots()
    axes.imshow(mosaic, cmap="gray", vmin=0, vmax=1, interpolation="nearest", interpolation_stage="data")
    # Plain text costs a fraction of a tick with a label.
    axes.set_axis_off()
    below_axes = offset_copy(axes.get_xaxis_transform(), figure, y=-LABEL_PADDING, units="points")
    column_width = axes.get_position().width * figure.get_figwidth() / len(steps)
    for column in range(0, len(steps), math.ceil(STEP_LABEL_WIDTH / column_width)):
        center = column * (width + gap) + (width - 1) / 2
        axes.text(center, 0, f"step {steps[column]}", transform=below_axes, ha="center", va="top")
    left_of_axes = offset_copy(axes.get_yaxis_transform(), figure, x=-LABEL_PADDING, units="points")
    for row, label in enumerate(("Input", "Target", "Prediction")):
        center = row * (height + gap) + (height - 1) / 2
        axes.text(0, center, label, transform=left_of_axes, ha="right", va="center")


def plot_shifts(figure: Figure, shifts: Sequence[ShiftScores]) -> None:
    """Plots heatmaps of the network's IoU by step, and of the mean IoU beside the references'."""
    step_axes, mean_axes = figure.subplots(1, 2, width_ratios=(3, 1.3), sharey=True)
    step_count = len(shifts[0].references["pixel_mean"].iou)
    row_labels = [f"{shift.kind}: {shift.shift}" for shift in shifts]
    step_labels = [
        str(step) if step_count <= MAX_ANNOTATED_COLUMN_COUNT or step % 10 == 0 else ""
        for step in range(1, step_count + 1)
    ]
    iou = np.array([shift.model.iou if shift.model else [np.nan] * step_count for shift in shifts])
    _plot_iou_heatmap(step_axes, iou, row_labels, step_labels)
    step_axes.set(xlabel="Step", title="The model's IoU")
    reference_names = ("pixel_mean", "observer")
    score_rows = [[shift.model, *map(shift.references.get, reference_names)] for shift in shifts]
    mean_iou = np.array([[scores.mean_iou if scores else np.nan for scores in row] for row in score_rows])
    image = _plot_iou_heatmap(mean_axes, mean_iou, row_labels, ["model", *reference_names])
    figure.colorbar(image, label="IoU")
    mean_axes.set_title("Mean over steps")
    mean_axes.tick_params("x", labelrotation=30)


def plot_reservoir(figure: Figure, spectrum: ReservoirSpectrum) -> None:
    """Plots a recurrent matrix, and its eigenvalues with the unit circle."""
    set_margins(figure, left=0.6, right=0.3, bottom=0.45, top=0.27)
    weight_axes, spectrum_axes = figure.subplots(1, 2, gridspec_kw={"wspace": 0.3})
    unit_count = len(spectrum.recurrent_weight)
    block = spectrum.recurrent_weight[:MAX_PLOTTED_MATRIX_SIZE, :MAX_PLOTTED_MATRIX_SIZE]
    if len(block) < unit_count:
        weight_axes.set_title(f"The first {len(block):,} of {unit_count:,} units")
    limit = float(np.abs(block).max()) or 1.0
    image = weight_axes.imshow(block, cmap="RdBu_r", vmin=-limit, vmax=limit)
    figure.colorbar(image, label="Weight", ticks=MaxNLocator(4, steps=[1, 2, 5, 10], symmetric=True))
    weight_axes.locator_params(nbins=4, integer=True)
    spectrum_axes.locator_params(nbins=5)
    weight_axes.set(xlabel="From unit", ylabel="To unit")
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    spectrum_axes.plot(circle.real, circle.imag, color=GRAY, linewidth=0.6)
    spectrum_axes.scatter(spectrum.eigenvalues.real, spectrum.eigenvalues.imag, s=4)
    radius = np.abs(spectrum.eigenvalues).max()
    spectrum_axes.set(
        aspect="equal", xlabel="Real part", ylabel="Imaginary part", title=f"Spectral radius {radius:.2f}"
    )


def _plot_iou_heatmap(
    axes: Axes, values: np.ndarray, row_labels: Sequence[str], column_labels: Sequence[str]
) -> AxesImage:
    image = axes.imshow(values, cmap="viridis", vmin=0, vmax=1, aspect="auto")
    axes.set_yticks(range(len(row_labels)), row_labels)
    axes.set_xticks(range(len(column_labels)), column_labels)
    if len(column_labels) <= MAX_ANNOTATED_COLUMN_COUNT:
        for (row, column), value in np.ndenumerate(values):
            text = "n/a" if np.isnan(value) else f"{value:.2f}"
            color = "white" if value < 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=color, size=7)
    return image
