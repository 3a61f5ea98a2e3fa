"""The report of one DR-TANet run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tempolab.change.result import ChangeEvaluation, PairExample
from tempolab.errors import format_list
from tempolab.records.figures import SavedFigure
from tempolab.reports.change import summary
from tempolab.reports.page import Page


def write_report(
    directory: Path, config: Mapping[str, Any], evaluation: ChangeEvaluation, history: pd.DataFrame
) -> dict[str, SavedFigure]:
    """Writes report.html and its figures.

    Arguments:
        directory: The run directory.
        config: The run's config.
        evaluation: The scores and example pairs.
        history: The metrics by epoch, with the columns of metrics.csv.

    Returns:
        The figures, by name.
    """
    result = evaluation.result
    page = Page(directory, summary.TITLE)
    page.add_paragraph(summary.describe_result(result), "lead")
    if result.generated_pairs:
        page.add_paragraph(summary.GENERATED_PAIRS_NOTICE, "notice")
    page.add_table(summary.SCORE_HEADER, summary.create_score_rows(result))
    page.add_paragraph(f"Held out: {format_list(result.held_out)}.")
    with page.add_figure("pairs", "The first test pairs. White is changed.", 6.2) as figure:
        _plot_examples(figure, evaluation.examples)
    if "train/loss" in history:
        caption = "Metrics on the training pairs, against epoch."
        with page.add_figure("learning", caption, shows_user_frames=False) as figure:
            _plot_learning_curves(figure, history)
    page.add_settings(config)
    page.save()
    return page.figures


def _plot_examples(figure: Figure, examples: Sequence[PairExample]) -> None:
    grid = figure.subplots(4, len(examples), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, example in zip(grid.T, examples, strict=True):
        images = (example.earlier, example.later, example.target, example.prediction)
        for axes, image in zip(column, images, strict=True):
            axes.imshow(image, cmap="gray", vmin=0, vmax=1)
    for axes, label in zip(grid[:, 0], ("Earlier", "Later", "True", "Predicted"), strict=True):
        axes.set_ylabel(label)


def _plot_learning_curves(figure: Figure, history: pd.DataFrame) -> None:
    loss_axes, score_axes = figure.subplots(1, 2)
    loss_axes.plot(history["epoch"], history["train/loss"], marker=".")
    loss_axes.set(xlabel="Epoch", ylabel="Cross-entropy", ylim=(0, None))
    for metric, label in summary.METRIC_LABELS.items():
        score_axes.plot(history["epoch"], history[f"train/{metric}"], marker=".", label=label)
    score_axes.set(xlabel="Epoch", ylim=(0, 1))
    score_axes.legend()
