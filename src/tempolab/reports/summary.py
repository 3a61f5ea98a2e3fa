"""A result's summary for a notebook. This module imports no matplotlib."""

from collections.abc import Iterable, Sequence

from tempolab.reports.templating import render_template
from tempolab.reports.terminal import format_cell


def format_summary_html(
    title: str, paragraphs: Sequence[str], header: Sequence[str], rows: Iterable[Sequence[object]]
) -> str:
    """Returns an escaped HTML fragment for `_repr_html_`. Without `rows`, it has no table."""
    cells = [[format_cell(value) for value in row] for row in rows]
    return render_template("summary.html", title=title, paragraphs=paragraphs, header=header, rows=cells)
