"""The tables and figures of a nested model comparison."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tempolab.recall.outcomes.results import (
    LayerSetScores,
    ModelScores,
    NestedModelResult,
    SensitivityScores,
    ShuffleTest,
)
from tempolab.reports.page import BLUE, GRAY, RED, Page
from tempolab.reports.recall.summary import METRIC_LABELS, format_model_label, tabulate_scores
from tempolab.reports.recall.text import describe_layers, describe_missing_intervals

# The title of each field of ModelScores.
LEVEL_TITLES = {"scores": "Single trials", "video_scores": "Video means"}
SETTING_LABELS = {"tau": "τ", "alpha": "α", "percentiles": "Percentiles"}
MAX_SCATTER_POINTS = 5_000
BASELINE_COLOR = "#bbbbbb"


@dataclass(frozen=True)
class PlottedMetric:
    """An axis label, the function that reads the metric, and a colormap in which better is brighter."""

    label: str
    get_value: Callable[[ModelScores], float]
    colormap: str


VIDEO_R2 = PlottedMetric("R² of video means", lambda model: model.video_scores.r2, "viridis")
HELD_OUT_MSE = PlottedMetric("Held-out MSE (s²)", lambda model: model.scores.mse, "viridis_r")


def add_scores(
    page: Page, analysis: NestedModelResult, predictions: pd.DataFrame, outcome_label: str
) -> None:
    """Adds each model's held-out scores, and a plot of `predictions` (the rows of predictions.csv)."""
    page.add_heading("Prediction of held-out videos")
    page.add_table(*tabulate_scores(analysis))
    with page.add_figure("ladder", _describe_r2_figure(analysis), 2.6, shows_user_frames=False) as figure:
        _draw_nested_r2(figure, analysis)
    caption = f"Predicted against observed {outcome_label}, for held-out videos."
    with page.add_figure("predicted", caption, 3.8, shows_user_frames=False) as figure:
        _draw_predictions(figure, predictions)
    rows = [[METRIC_LABELS[name], spread.mean, spread.sd] for name, spread in analysis.validation.items()]
    page.add_table(("Metric", "Mean", "Standard deviation"), rows, "Spread over folds")


def add_layers_and_controls(
    page: Page, analysis: NestedModelResult, layers: Sequence[str], selects_one_layer: bool
) -> None:
    """Adds the scores of layer sets, controls, other accumulator settings and the shuffle test."""
    page.add_heading("Layers and controls")
    page.add_paragraph(describe_layers(analysis, layers, selects_one_layer))
    metric = HELD_OUT_MSE if analysis.follows_thesis else VIDEO_R2
    _add_single_layers(page, analysis, metric)
    if analysis.controls:
        rows = [[name, model.scores.r2, model.video_scores.r2] for name, model in analysis.controls.items()]
        page.add_table(("Control", "R²", "R² of video means"), rows)
    if has_layer_pairs(analysis.layer_sets):
        caption = "Every pair of layers; single layers lie on the diagonal."
        with page.add_figure("pairs", caption, 4.8, 6, shows_user_frames=False) as figure:
            draw_layer_pairs(figure, analysis.layer_sets, metric)
    if analysis.sensitivity:
        caption = "The result under other settings of the accumulator."
        with page.add_figure("sensitivity", caption, 2.8, shows_user_frames=False) as figure:
            _draw_sensitivity(figure, analysis, analysis.sensitivity)
    if analysis.shuffle_test:
        _add_shuffle_test(page, analysis.shuffle_test)


def has_layer_pairs(layer_sets: Sequence[LayerSetScores]) -> bool:
    return any(len(layer_set.layers) == 2 for layer_set in layer_sets)


def draw_layer_pairs(figure: Figure, layer_sets: Sequence[LayerSetScores], metric: PlottedMetric) -> None:
    """Draws `metric` as a symmetric (layer, layer) matrix, with single layers on the diagonal."""
    layers = list(dict.fromkeys(layer for layer_set in layer_sets for layer in layer_set.layers))
    matrix = np.full((len(layers), len(layers)), np.nan)
    for layer_set in layer_sets:
        row = layers.index(layer_set.layers[0])
        column = layers.index(layer_set.layers[-1])
        matrix[[row, column], [column, row]] = metric.get_value(layer_set)
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap=metric.colormap)
    axes.set_xticks(range(len(layers)), layers, rotation=60, ha="right")
    axes.set_yticks(range(len(layers)), layers)
    figure.colorbar(image, label=metric.label)


def _describe_r2_figure(analysis: NestedModelResult) -> str:
    if analysis.intervals and analysis.inference:
        caption = f"R² on held-out videos, with 95% CIs over {analysis.inference.interval_unit}."
    else:
        caption = f"R² on held-out videos. {describe_missing_intervals(analysis)}"
    if analysis.noise_ceiling:
        return f"{caption} The noise ceiling, from split halves, is {analysis.noise_ceiling:.3f}."
    return f"{caption} These trials give no noise ceiling."


def _draw_nested_r2(figure: Figure, analysis: NestedModelResult) -> None:
    names = analysis.model_names
    panels = figure.subplots(1, len(LEVEL_TITLES), sharey=True)
    for axes, (level, title) in zip(panels, LEVEL_TITLES.items(), strict=True):
        for row, name in enumerate(names):
            r2 = getattr(analysis.models[name], level).r2
            axes.barh(row, r2, color=BLUE if name == "model" else BASELINE_COLOR)
            if analysis.intervals:
                axes.plot(analysis.intervals[level][name], [row, row], color="black", linewidth=1)
        axes.set_yticks(range(len(names)), [format_model_label(analysis, name) for name in names])
        axes.set(title=title, xlabel="R²", xlim=(max(-1, axes.get_xlim()[0]), 1))
    video_axes = panels[-1]
    video_axes.invert_yaxis()
    if analysis.noise_ceiling:
        video_axes.axvline(analysis.noise_ceiling, color=RED, linestyle="--", label="noise ceiling")
        video_axes.legend()


def _draw_predictions(figure: Figure, predictions: pd.DataFrame) -> None:
    columns = ["observed_s", "predicted_s"]
    stride = math.ceil(len(predictions) / MAX_SCATTER_POINTS)
    tables = (predictions[columns].iloc[::stride], predictions.groupby("video")[columns].mean())
    marker_sizes = (6, 16)
    panels = zip(figure.subplots(1, 2), LEVEL_TITLES.values(), tables, marker_sizes, strict=True)
    for axes, title, rows, marker_size in panels:
        axes.scatter(rows["observed_s"], rows["predicted_s"], s=marker_size, alpha=0.6, linewidths=0)
        axes.axline((0, 0), slope=1, color=GRAY, linewidth=0.8)
        limits = (0, 1.05 * rows.max(axis=None))
        axes.set(
            title=title, xlabel="Observed (s)", ylabel="Predicted (s)", xlim=limits, ylim=limits, aspect=1
        )


def _add_single_layers(page: Page, analysis: NestedModelResult, metric: PlottedMetric) -> None:
    layers = {entry.layers[0]: entry for entry in analysis.layer_sets if len(entry.layers) == 1}
    controls = {f"control: {name}": model for name, model in (analysis.controls or {}).items()}
    models = {**layers, **controls}
    if not models:
        return
    caption = "Each layer alone, and each control."
    with page.add_figure("layers", caption, 1.3 + 0.2 * len(models), 6, shows_user_frames=False) as figure:
        axes = figure.subplots()
        colors = [BLUE if name in layers else GRAY for name in models]
        axes.scatter([metric.get_value(model) for model in models.values()], list(models), color=colors)
        _draw_reference_lines(axes.axvline, analysis, metric)
        axes.set(xlabel=metric.label, ylim=(len(models) - 0.5, -0.5))
        figure.legend(loc="outside upper center", ncols=2)


def _draw_reference_lines(
    draw_line: Callable[..., object], analysis: NestedModelResult, metric: PlottedMetric
) -> None:
    baseline_value = metric.get_value(analysis.models[analysis.baseline_name])
    draw_line(baseline_value, color=GRAY, linestyle="--", linewidth=1, label="without change")
    draw_line(metric.get_value(analysis.models["model"]), color=BLUE, linewidth=1, label="this run's model")


def _draw_sensitivity(
    figure: Figure, analysis: NestedModelResult, variants: Sequence[SensitivityScores]
) -> None:
    keys = list(dict.fromkeys(variant.key for variant in variants))
    panels: list[Axes] = list(figure.subplots(1, len(keys), sharey=True, squeeze=False)[0])
    for axes, key in zip(panels, keys, strict=True):
        key_variants = [variant for variant in variants if variant.key == key]
        labels = ["–".join(f"{number:g}" for number in np.ravel(variant.value)) for variant in key_variants]
        axes.scatter(labels, [VIDEO_R2.get_value(variant) for variant in key_variants])
        _draw_reference_lines(axes.axhline, analysis, VIDEO_R2)
        axes.set_xlabel(SETTING_LABELS.get(key, key))
    panels[0].set_ylabel(VIDEO_R2.label)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)


def _add_shuffle_test(page: Page, test: ShuffleTest) -> None:
    caption = (
        f"The thesis's shuffle test (Kolmogorov–Smirnov {test.statistic:.3f}). "
        "Its splits share videos, so it is for replication only."
    )
    with page.add_figure("shuffle", caption, 2.8, 6, shows_user_frames=False) as figure:
        axes = figure.subplots()
        axes.hist([test.real, test.shuffled], 30, histtype="step", label=["real", "shuffled"])
        axes.set(xlabel="MSE (s²)", ylabel="Splits")
        axes.legend()
