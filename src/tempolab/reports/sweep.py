"""The comparison of any sweep."""

from collections.abc import Callable
from pathlib import Path

from tempolab.errors import require
from tempolab.progress import print_message
from tempolab.records.sweeps import Run, check_runs_exist, read_sweep
from tempolab.reports.change.comparison import compare_change
from tempolab.reports.page import Page
from tempolab.reports.recall.comparison import compare_recall
from tempolab.reports.saliency.comparison import compare_saliency

COMPARISON_BY_KIND: dict[str, Callable[[Page, list[Run]], None]] = {
    "saliency": compare_saliency,
    "recall": compare_recall,
    "change": compare_change,
}


def write_comparison(directories: list[Path], output_directory: Path | None = None) -> Path:
    """Writes comparison.html, .csv and .tex.

    Arguments:
        directories: Searched at any depth for runs, which must be of one kind.
        output_directory: By default the first of `directories`.

    Returns:
        The path of comparison.html.
    """
    sweep = read_sweep(directories)
    for directory, reason in sweep.failures.items():
        print_message(f"Failed: {directory}: {reason}", error=True)
    check_runs_exist(sweep, directories)
    kinds = sorted({run.kind for run in sweep.runs})
    require(len(kinds) == 1, f"The directories mix {' and '.join(kinds)} runs. Compare one kind at a time.")
    page = Page(output_directory or directories[0], f"Comparison of {len(sweep.runs)} runs")
    for directory, reason in sweep.failures.items():
        page.add_paragraph(f"Left out, job {directory.name}: {reason}", "notice")
    COMPARISON_BY_KIND[kinds[0]](page, sweep.runs)
    return page.save("comparison.html")
