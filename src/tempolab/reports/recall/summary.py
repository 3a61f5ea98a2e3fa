"""A recall result in the terminal and in a notebook. This module imports no matplotlib."""

from tempolab.errors import format_list
from tempolab.progress import print_message
from tempolab.recall.outcomes.results import NestedModelResult
from tempolab.recall.result import RecallResult, StudyPreview
from tempolab.reports.recall.account import Table, print_account, print_outliers, print_videos
from tempolab.reports.recall.methods import describe_exclusions, describe_groups
from tempolab.reports.recall.text import SIMULATED_NOTICE, describe_result
from tempolab.reports.summary import format_summary_html
from tempolab.reports.terminal import print_table

METRIC_LABELS = {
    "mse": "MSE (s²)",
    "mae": "MAE (s)",
    "r2": "R²",
    "max_error": "Max error (s)",
    "explained_variance": "Explained variance",
}
MAX_SUMMARY_ROWS = 20
MAX_SUMMARY_COLUMNS = 5


def format_title(result: RecallResult) -> str:
    """Returns the title of a run's report and notebook summary."""
    title = f"Change and recall: {result.provenance['backbone']}"
    return f"{title} (simulated)" if result.simulated else title


def format_model_label(analysis: NestedModelResult, model_name: str) -> str:
    """Returns the predictor that a model adds. The thesis's models are not nested, so they get no "+"."""
    predictor = "change" if model_name == "model" else model_name
    return predictor if model_name == "mean" or analysis.follows_thesis else f"+ {predictor}"


def tabulate_scores(analysis: NestedModelResult) -> Table:
    """Returns the header and one row per model, smallest model first."""
    rows = [
        [
            format_model_label(analysis, name),
            *(getattr(analysis.models[name].scores, metric) for metric in METRIC_LABELS),
            analysis.models[name].video_scores.r2,
        ]
        for name in analysis.model_names
    ]
    return ["Predictor", *METRIC_LABELS.values(), "R² of video means"], rows


def print_summary(result: RecallResult) -> None:
    """Prints the scores or the first predictions, the outliers and the main result."""
    header, rows = _tabulate_summary(result)
    if rows:
        print_table(header, rows)
    print_outliers(result.outliers)
    for paragraph in _list_summary_paragraphs(result):
        print_message(paragraph)


def format_html(result: RecallResult) -> str:
    """Returns the summary as an escaped HTML fragment."""
    header, rows = _tabulate_summary(result)
    return format_summary_html(format_title(result), _list_summary_paragraphs(result), header, rows)


def print_preview(preview: StudyPreview) -> None:
    """Prints the videos, trials and groups that a run would use."""
    print_videos(preview.videos)
    print_outliers(preview.outliers)
    if preview.account:
        print_account(preview.account)
    excluded_videos = format_list(preview.excluded_videos) or "none"
    print_message(f"{len(preview.videos)} videos. Excluded: {excluded_videos}.")
    print_message(describe_groups(preview.groups, preview.has_frames))


def _tabulate_summary(result: RecallResult) -> Table:
    if result.analysis:
        return tabulate_scores(result.analysis)
    if result.summary:
        return list(result.summary.header), [list(row) for row in result.summary.rows]
    if result.predictions is None:
        return [], []
    predictions = result.predictions.iloc[:MAX_SUMMARY_ROWS, :MAX_SUMMARY_COLUMNS]
    return list(predictions.columns), [list(row) for row in predictions.itertuples(index=False)]


def _list_summary_paragraphs(result: RecallResult) -> list[str]:
    paragraphs = [describe_result(result), *describe_exclusions(result)]
    if result.simulated:
        paragraphs.append(SIMULATED_NOTICE)
    return paragraphs
