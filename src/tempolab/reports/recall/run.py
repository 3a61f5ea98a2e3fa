"""The report of one recall run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tempolab.recall.result import GroupSummary, RecallResult
from tempolab.records.figures import SavedFigure
from tempolab.reports.page import Page
from tempolab.reports.recall.account import OUTLIER_COLUMNS, add_account, select_columns
from tempolab.reports.recall.methods import describe_groups, describe_methods
from tempolab.reports.recall.scores import add_layers_and_controls, add_scores
from tempolab.reports.recall.summary import format_title
from tempolab.reports.recall.text import SIMULATED_NOTICE, describe_result
from tempolab.reports.recall.videos import add_videos

CONDITION_COLUMNS = {
    "condition": "Condition",
    "videos": "Videos",
    "trials": "Trials",
    "count": "Mean count",
    "response_s": "Mean response (s)",
    "compression_rate": "Mean of per-trial duration / response",
}


def write_report(
    output_directory: Path, config: Mapping[str, Any], result: RecallResult
) -> dict[str, SavedFigure]:
    """Writes report.html and figures/.

    Arguments:
        output_directory: The run's directory.
        config: The settings to list.
        result: A computed result, with its event counts and predictions.

    Returns:
        The saved figures, by name.
    """
    page = Page(output_directory, format_title(result))
    if result.simulated:
        page.add_paragraph(SIMULATED_NOTICE, "notice")
    page.add_paragraph(describe_result(result), "lead")
    _add_outcome(page, result)
    _add_inputs(page, result)
    if result.event_counts:
        selected_layers = result.analysis.selected_layers if result.analysis else ()
        layers = selected_layers or result.layers
        add_videos(page, result.event_counts, layers[len(layers) // 2], result.description.thumbnail_caption)
    page.add_settings(config)
    page.add_heading("Methods")
    page.add_paragraph(describe_methods(result))
    page.save()
    return page.figures


def _add_outcome(page: Page, result: RecallResult) -> None:
    description = result.description
    if result.analysis and result.predictions is not None:
        add_scores(page, result.analysis, result.predictions, description.outcome_label)
        add_layers_and_controls(page, result.analysis, result.layers, description.selects_one_layer)
    elif result.summary:
        page.add_heading("Scores")
        page.add_table(result.summary.header, result.summary.rows)
    elif result.predictions is not None:
        _add_predictions(page, result.predictions, description.outcome_label)
    if result.conditions:
        page.add_heading("Counts and compression")
        page.add_table(*select_columns(CONDITION_COLUMNS, result.conditions))


def _add_predictions(page: Page, predictions: pd.DataFrame, outcome_label: str) -> None:
    page.add_heading("Predictions")
    page.add_paragraph(
        f"The {outcome_label} of an average participant. low_s and high_s bound a video's mean with 95 % "
        "probability, and the trial columns one new person's response. Extrapolated videos lie outside the "
        "fitted durations."
    )
    page.add_table(list(predictions.columns), predictions.itertuples(index=False))


def _add_inputs(page: Page, result: RecallResult) -> None:
    if result.account:
        add_account(page, result.account)
    if result.groups:
        _add_groups(page, result.groups, result.description.has_frames)
    if result.outliers:
        page.add_heading("Outlying responses")
        page.add_paragraph(result.outlier_rule or "")
        page.add_table(*select_columns(OUTLIER_COLUMNS, result.outliers))


def _add_groups(page: Page, groups: GroupSummary, has_frames: bool) -> None:
    page.add_heading("Groups of videos")
    page.add_paragraph(describe_groups(groups, has_frames))
    rows = [
        [label, len(names), ", ".join(names)]
        for label, names in groups.members.items()
        if groups.column or len(names) > 1
    ]
    if rows:
        page.add_table(("Group", "Videos", "Names"), rows, "Videos in each group" if groups.column else "")
