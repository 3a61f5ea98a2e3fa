"""Unparsed rows of cells, the common form of delimited text, worksheets and DataFrames."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from tempolab.errors import UserError, require

MAX_ROW_COUNT = 2_000_000
Row = Sequence[object]


class NoTableError(UserError):
    """A file does not hold the requested table. Among several files, it is skipped for `reason`."""

    def __init__(self, message: str, reason: str = "", header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.reason = reason
        self.header = header


@dataclass(frozen=True)
class Sheet:
    """Rows that `iterate_rows` can read repeatedly. Error messages count from `first_row_number`."""

    title: str
    iterate_rows: Callable[[], Iterable[Row]]
    first_row_number: int = 1


def convert_data_frame(frame: pd.DataFrame) -> Sheet:
    """Returns a sheet whose row numbers are `iloc` indices. Named index levels become columns."""
    check_row_count("The DataFrame", len(frame))
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    rows = [list(frame.columns), *frame.astype(object).where(frame.notna(), "").to_numpy().tolist()]
    return Sheet("", lambda: rows, first_row_number=-1)


def check_row_count(name: str, row_count: int) -> None:
    """Raises UserError if the table `name` has more than MAX_ROW_COUNT rows."""
    require(
        row_count <= MAX_ROW_COUNT,
        f"{name} has more than {MAX_ROW_COUNT:,} rows, which is the limit. Keep only the trial rows.",
    )


def format_cell(cell: object) -> str:
    """Returns a cell as stripped text. A workbook stores participant 7 as 7.0, which becomes "7"."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
