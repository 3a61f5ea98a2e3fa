"""The table of a comparison, for a page, the terminal, a spreadsheet and LaTeX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from tempolab.records.files import write_csv, write_text
from tempolab.reports.formatting import format_p_value
from tempolab.reports.page import Page
from tempolab.reports.terminal import format_cell, print_table

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "–": "--",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
    }
)
Row = Mapping[str, object]


@dataclass(frozen=True)
class Estimate:
    """A mean, and the half-width of its 95 % confidence interval (Student's t). Both may be arrays."""

    mean: Any
    margin: Any

    @classmethod
    def from_samples(cls, samples: ArrayLike) -> Self:
        """Averages over the first axis of `samples`. The margin of a single sample is NaN."""
        array = np.array(samples, float)
        sample_count = len(array)
        mean = array.mean(0)
        if sample_count < 2:
            return cls(mean, mean * np.nan)
        critical_value = stdtrit(sample_count - 1, 0.975)
        return cls(mean, critical_value * array.std(0, ddof=1) / np.sqrt(sample_count))

    def __str__(self) -> str:
        if np.isnan(self.margin):
            return f"{self.mean:.3f}"
        return f"{self.mean:.3f} ± {self.margin:.3f}"


@dataclass(frozen=True)
class PValue:
    """A cell that is displayed in APA form, and saved to CSV as a number."""

    value: float

    def __str__(self) -> str:
        return format_p_value(self.value)


class ComparisonTable:
    """A table whose columns are the keys of `rows`, in order of first occurrence.

    Attributes:
        header: The column names.
        cells: One list per row, with None for a missing key.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self.header, self.cells = _align_columns(rows)

    def save(self, directory: Path, name: str) -> None:
        """Writes `name`.csv, in which an `Estimate` is two columns, and `name`.tex to `directory`."""
        numeric_rows = [_convert_to_numbers(row) for row in self._rows]
        write_csv(directory / f"{name}.csv", *_align_columns(numeric_rows))
        alignment = "ll" + "r" * (len(self.header) - 2)
        lines = [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\hline",
            _format_latex_row(self.header),
            r"\hline",
            *map(_format_latex_row, self.cells),
            r"\hline",
            r"\end{tabular}",
        ]
        write_text(directory / f"{name}.tex", "\n".join(lines) + "\n")


def add_comparison_table(
    page: Page, rows: Sequence[Row], name: str = "comparison", summary: str = ""
) -> ComparisonTable:
    """Appends a table of `rows` to `page`, and saves it beside the page as `name`.csv and `name`.tex.

    A table with a `summary` is collapsed under that text. Any other is also printed.
    """
    table = ComparisonTable(rows)
    if not summary:
        print_table(table.header, table.cells)
    table.save(page.directory, name)
    page.add_table(table.header, table.cells, summary)
    return table


def _align_columns(rows: Sequence[Row]) -> tuple[list[str], list[list[object]]]:
    header = list(dict.fromkeys(key for row in rows for key in row))
    return header, [[row.get(key) for key in header] for row in rows]


def _convert_to_numbers(row: Row) -> Row:
    numbers: dict[str, object] = {}
    for key, cell in row.items():
        if isinstance(cell, Estimate):
            numbers[key] = cell.mean
            numbers[f"{key}_margin"] = cell.margin
        else:
            numbers[key] = cell.value if isinstance(cell, PValue) else cell
    return numbers


def _format_latex_row(row: Sequence[object]) -> str:
    return " & ".join(format_cell(cell).translate(LATEX_ESCAPES) for cell in row) + r" \\"
