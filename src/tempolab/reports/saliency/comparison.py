"""The comparison of saliency runs, with intervals and paired differences over seeds."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations, cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from tempolab.records.sweeps import Run
from tempolab.reports.comparison import Estimate, Row, add_comparison_table
from tempolab.reports.page import COLORS, Page
from tempolab.reports.saliency.grouping import ResultsByModel, ResultsBySeed, group_runs
from tempolab.reports.saliency.plots import REFERENCE_STYLES, LineStyle, plot_iou_curve
from tempolab.reports.saliency.summary import SPLIT_LABELS

# column → (split, field of SplitScores)
SCORE_COLUMNS = {
    "loss_in": ("in_sample", "loss"),
    "loss_out": ("out_of_sample", "loss"),
    "iou_in": ("in_sample", "mean_iou"),
    "iou_out": ("out_of_sample", "mean_iou"),
}
TRADE_OFF_LABELS = {
    "loss_out": "Loss out of sample",
    "fit_s": "Time to fit (s)",
    "trainable": "Trainable parameters",
}
Styles = Mapping[str, LineStyle]


def compare_saliency(page: Page, runs: Sequence[Run]) -> None:
    """Adds one table of all `runs` to `page`, figures for each dataset, and the paired differences."""
    datasets = group_runs(runs)
    rows = [
        _create_row(data_label, label, seeds)
        for data_label, models in datasets.items()
        for label, seeds in models.items()
    ]
    page.add_paragraph(_describe_table(list(datasets.values())))
    add_comparison_table(page, rows)
    styles = _assign_styles([label for models in datasets.values() for label in models])
    for number, (data_label, models) in enumerate(datasets.items(), 1):
        page.add_heading(f"Data: {data_label}")
        prefix = data_label if re.fullmatch(r"\w+", data_label) else f"data{number}"
        has_intervals = any(len(seeds) > 1 for seeds in models.values())
        interval_note = ", with 95 % intervals where there are several seeds" if has_intervals else ""
        with page.add_figure(f"{prefix}_iou_by_step", f"IoU by step{interval_note}.", 3.6) as figure:
            _plot_iou_by_step(figure, models, styles)
        if any(map(_list_histories, models.values())):
            mean_note = ", averaged over seeds" if has_intervals else ""
            with page.add_figure(f"{prefix}_learning", f"Loss against epoch{mean_note}.", 3.6) as figure:
                _plot_learning_curves(figure, models, styles)
        caption = "Loss in sample against loss out of sample, time to fit and parameter count."
        with page.add_figure(f"{prefix}_trade_offs", caption, 3.6) as figure:
            _plot_trade_offs(figure, [row for row in rows if row["data"] == data_label], styles)
    paired_rows = [row for label, models in datasets.items() for row in _create_paired_rows(label, models)]
    if paired_rows:
        page.add_heading("Paired differences")
        page.add_paragraph(
            "The first model minus the second, on the seeds that both have. "
            "Under one seed, they see the same sequences."
        )
        add_comparison_table(page, paired_rows, "paired", summary="Every pair")


def _describe_table(datasets: Sequence[ResultsByModel]) -> str:
    has_intervals = any(len(seeds) > 1 for models in datasets for seeds in models.values())
    sentences = [
        "Means over seeds, ± half a 95 % interval where there are several seeds."
        if has_intervals
        else "Each row has one seed, so there are no intervals.",
        "iou is the mean over steps; in and out are in and out of sample.",
    ]
    roles = {"pixel_mean": "a baseline", "observer": "an upper bound"}
    labels = {label for models in datasets for label in models}
    if references := [f"{name} is {role}" for name, role in roles.items() if name in labels]:
        sentences.append(f"{' and '.join(references)}, scored on the same sequences.")
    return " ".join(sentences)


def _assign_styles(labels: Sequence[str]) -> Styles:
    model_labels = dict.fromkeys(label for label in labels if label not in REFERENCE_STYLES)
    styles = [{"color": color, "marker": marker} for marker in "os^D" for color in COLORS]
    return dict(zip(model_labels, cycle(styles))) | REFERENCE_STYLES


def _get_scores_by_seed(seeds: ResultsBySeed, column: str) -> dict[int, float]:
    split, name = SCORE_COLUMNS[column]
    return {
        seed: getattr(result.scores[split], name) for seed, result in seeds.items() if split in result.scores
    }


def _list_histories(seeds: ResultsBySeed) -> list[pd.DataFrame]:
    return [result.history for result in seeds.values() if result.history is not None]


def _create_row(data_label: str, model_label: str, seeds: ResultsBySeed) -> Row:
    results = list(seeds.values())
    row: dict[str, object] = {
        "data": data_label,
        "model": model_label,
        "seeds": len(seeds),
        "epochs": max(map(len, _list_histories(seeds)), default=0),
        "trainable": results[0].trainable_count,
        "fit_s": float(np.mean([result.fit_s for result in results])),
    }
    for column in SCORE_COLUMNS:
        if scores := _get_scores_by_seed(seeds, column):
            row[column] = Estimate.from_samples(list(scores.values()))
    return row


def _create_paired_rows(data_label: str, models: ResultsByModel) -> list[Row]:
    rows: list[Row] = []
    for first, second in combinations(models, 2):
        seed_count = len(models[first].keys() & models[second].keys())
        if not seed_count:
            continue
        row: dict[str, object] = {"data": data_label, "first": first, "second": second, "seeds": seed_count}
        for column in SCORE_COLUMNS:
            first_scores = _get_scores_by_seed(models[first], column)
            second_scores = _get_scores_by_seed(models[second], column)
            if common_seeds := sorted(first_scores.keys() & second_scores.keys()):
                differences = [first_scores[seed] - second_scores[seed] for seed in common_seeds]
                row[column] = Estimate.from_samples(differences)
        rows.append(row)
    return rows


def _add_legend(figure: Figure) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")


def _plot_iou_by_step(figure: Figure, models: ResultsByModel, styles: Styles) -> None:
    for axes, (split, title) in zip(figure.subplots(1, 2, sharey=True), SPLIT_LABELS.items(), strict=True):
        for label, seeds in models.items():
            if curves := [result.scores[split].iou for result in seeds.values() if split in result.scores]:
                iou = Estimate.from_samples(curves)
                plot_iou_curve(axes, iou.mean, label, styles[label])
                axes.fill_between(
                    np.arange(1, len(iou.mean) + 1),
                    iou.mean - iou.margin,
                    iou.mean + iou.margin,
                    color=styles[label]["color"],
                    alpha=0.15,
                    linewidth=0,
                )
        axes.set(title=title.capitalize(), visible=bool(axes.lines))
    _add_legend(figure)


def _plot_learning_curves(figure: Figure, models: ResultsByModel, styles: Styles) -> None:
    mean_histories = {
        label: pd.concat(histories).groupby("epoch").mean()
        for label, seeds in models.items()
        if (histories := _list_histories(seeds))
    }
    for axes, (split, title) in zip(figure.subplots(1, 2), SPLIT_LABELS.items(), strict=True):
        for label, history in mean_histories.items():
            if f"{split}/loss" in history:
                loss = history[f"{split}/loss"]
                axes.plot(loss, label=label, linewidth=1.2, markersize=3, markevery=[-1], **styles[label])
        axes.set(
            title=title.capitalize(), xlabel="Epoch", ylabel="Loss", ylim=(0, None), visible=bool(axes.lines)
        )
    _add_legend(figure)


def _plot_trade_offs(figure: Figure, rows: Sequence[Row], styles: Styles) -> None:
    all_axes = figure.subplots(1, 3, sharey=True)
    for axes, (column, axis_label) in zip(all_axes, TRADE_OFF_LABELS.items(), strict=True):
        for row in rows:
            label = str(row["model"])
            loss = row.get("loss_in")
            if not isinstance(loss, Estimate):
                continue
            if label in REFERENCE_STYLES:
                axes.axhline(loss.mean, label=label, linewidth=1, **styles[label])
            elif cell := row.get(column):
                x = cell if isinstance(cell, Estimate) else Estimate(cell, np.nan)
                axes.errorbar(
                    x.mean, loss.mean, loss.margin, x.margin, label=label, linestyle="", **styles[label]
                )
        axes.set_xlabel(axis_label)
        if column != "loss_out" and axes.containers:
            _set_log_x_axis(axes)
    all_axes[0].set_ylabel("Loss in sample")
    _add_legend(figure)


def _set_log_x_axis(axes: Axes) -> None:
    """Extends the limits to whole decades, so that at least two ticks have labels."""
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(lambda x, _: EngFormatter(sep="")(x) if x >= 1 else f"{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    lower, upper = np.log10(axes.get_xlim())
    axes.set_xlim(10 ** np.floor(lower), 10 ** np.ceil(upper))
