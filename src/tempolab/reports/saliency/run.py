"""The report of one saliency run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tempolab.records.figures import SavedFigure
from tempolab.reports.page import Page
from tempolab.reports.saliency import plots, summary
from tempolab.saliency.result import SaliencyEvaluation

# Any other dataset, including a subclass, may contain the user's frames.
GENERATED_DATA_TARGET = "tempolab.saliency.data.FadingObjects"


def write_report(
    directory: Path, config: Mapping[str, Any], evaluation: SaliencyEvaluation, history: pd.DataFrame
) -> dict[str, SavedFigure]:
    """Writes report.html and its figures.

    Arguments:
        directory: The run directory.
        config: The run's config.
        evaluation: The scores, example sequences and reservoir spectra.
        history: The metrics by epoch, with the columns of metrics.csv.

    Returns:
        The figures, by name.
    """
    result = evaluation.result
    page = Page(directory, summary.format_title(config))
    page.add_paragraph(summary.describe_result(result), "lead")
    page.add_table(summary.SCORE_HEADER, summary.create_score_rows(result))
    page.add_paragraph(
        "Scores come from sequences that training never saw. pixel_mean is a baseline that classifies each "
        "pixel alone. observer is an upper bound that knows the generator, and applies to generated "
        "rectangles."
    )
    for note in summary.list_notes(result):
        page.add_paragraph(note)
    if history["epoch"].max() > 0:
        with page.add_figure("learning", "Metrics against epoch.", 5.6, shows_user_frames=False) as figure:
            plots.plot_learning_curves(figure, history, result.scores)
    with page.add_figure("iou_by_step", "How soon the object is found.", shows_user_frames=False) as figure:
        plots.plot_iou_by_step(figure, result, summary.get_model_name(config))
    is_generated = config.get("data", {}).get("_target_") == GENERATED_DATA_TARGET
    for split, label in summary.SPLIT_LABELS.items():
        if example := evaluation.examples.get(split):
            caption = f"One sequence, {label}. Black is 0, white is 1."
            with page.add_figure(
                f"frames_{split}", caption, 2.8, shows_user_frames=not is_generated
            ) as figure:
                plots.plot_example(figure, example)
    if result.shifts:
        page.add_heading("Shifts")
        caption = "IoU when one property differs from the training data."
        with page.add_figure("shifts", caption, 6.5, shows_user_frames=False) as figure:
            plots.plot_shifts(figure, result.shifts)
    _add_reservoirs(page, evaluation)
    page.add_settings(config)
    page.save()
    return page.figures


def _add_reservoirs(page: Page, evaluation: SaliencyEvaluation) -> None:
    if evaluation.spectra:
        page.add_heading("Reservoirs")
    for number, spectrum in enumerate(evaluation.spectra, 1):
        caption = f"Reservoir {number}: its recurrent matrix and spectrum."
        with page.add_figure(f"reservoir_{number}", caption, shows_user_frames=False) as figure:
            plots.plot_reservoir(figure, spectrum)
    if evaluation.result.reservoirs:
        page.add_paragraph(
            "Both diagnostics use one input: uniform white noise in ±0.5, fed to each of the reservoir's "
            "n inputs with a gain of 1/√n. The echo state property depends on the input, so it may differ "
            "on the task's frames."
        )
        rows = [
            [number, diagnostics.memory_capacity, diagnostics.echo_gap, diagnostics.echo_state]
            for number, diagnostics in enumerate(evaluation.result.reservoirs, 1)
        ]
        page.add_table(["Reservoir", "Memory capacity", "Gap left between two starts", "Echo state"], rows)
