"""Finds a table's header, and extracts named columns as text."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from tempolab.errors import UserError, format_list, make_choice_error, require
from tempolab.recall.tables.delimited import read_delimited
from tempolab.recall.tables.files import WORKBOOK_SUFFIXES, find_table_files
from tempolab.recall.tables.labels import normalize_heading, normalize_identifier
from tempolab.recall.tables.sheets import NoTableError, Row, Sheet, convert_data_frame, format_cell
from tempolab.recall.tables.workbooks import read_workbook

MAX_HEADER_SEARCH_ROW_COUNT = 1_000
DITTO_MARKS = frozenset('"〃”“')
QUALTRICS_IMPORT_ID_PATTERN = re.compile(r"""\{\s*["']ImportId["']""")


@dataclass(frozen=True)
class Table:
    """A sheet with a known header. Each read parses it again, so unused columns occupy no memory."""

    name: str
    header: list[str]
    sheet: Sheet
    header_index: int

    def find_column(self, name: str) -> int | None:
        """Returns the index of a column in any case and spacing. An exact match takes precedence."""
        heading = normalize_heading(name)
        indices = [index for index, cell in enumerate(self.header) if normalize_heading(cell) == heading]
        indices = [index for index in indices if self.header[index] == name] or indices
        require(
            len(indices) < 2, f"{self.name} has {len(indices)} columns named '{name}'. Rename all but one."
        )
        return indices[0] if indices else None

    def read_columns(self, names: Iterable[str]) -> tuple[list[int], dict[str, list[str]]]:
        """Returns the numbers of the data rows, and the cells of each of `names` that the table has."""
        indices = {name: index for name in names if (index := self.find_column(name)) is not None}
        selected_indices = list(indices.values())
        headings = [self.header[index] for index in selected_indices]
        row_numbers = []
        cells = []
        for row_number, row in self._iterate_data_rows():
            selected = [format_cell(row[index]) for index in selected_indices]
            if selected != headings and (any(selected) or _count_nonblank_cells(row)):
                row_numbers.append(row_number)
                cells.extend(selected)
        columns = {name: cells[offset :: len(indices)] for offset, name in enumerate(indices)}
        return row_numbers, {name: _resolve_ditto_marks(column) for name, column in columns.items()}

    def read_rows(self, row_numbers: Collection[int]) -> pd.DataFrame:
        """Returns every named column of the given rows, indexed by row number."""
        indices = {name: index for index, name in enumerate(self.header) if name}
        last_row_number = max(row_numbers)
        rows = {}
        for row_number, row in self._iterate_data_rows():
            if row_number in row_numbers:
                rows[row_number] = [format_cell(row[index]) for index in indices.values()]
            if row_number == last_row_number:
                break
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=list(indices), dtype=object)

    def _iterate_data_rows(self) -> Iterator[tuple[int, Row]]:
        column_count = len(self.header)
        rows = islice(
            enumerate(self.sheet.iterate_rows(), self.sheet.first_row_number), self.header_index + 1, None
        )
        try:
            first_rows = list(islice(rows, 2))
            extra_count = self._count_extra_headers([row for _, row in first_rows])
            for row_number, row in chain(first_rows[extra_count:], rows):
                if len(row) < column_count:
                    yield row_number, [*row, *[""] * (column_count - len(row))]
                elif len(row) > column_count and _count_nonblank_cells(row[column_count:]):
                    raise UserError(
                        f"{self.name}, row {row_number} has more cells than the header. "
                        "Quote cells that contain the delimiter."
                    )
                else:
                    yield row_number, row
        except csv.Error as error:
            raise UserError(
                f"{self.name} has a quote that is never closed, or is misplaced ({error})."
            ) from error

    def _count_extra_headers(self, rows: Sequence[Row]) -> int:
        """Qualtrics writes a row of question texts under the header, and in CSV a row of import IDs."""
        for count, row in enumerate(rows, 1):
            if any(QUALTRICS_IMPORT_ID_PATTERN.match(format_cell(cell)) for cell in row):
                return count
        pairs = zip(self.header, map(format_cell, rows[0] if rows else ()), strict=False)
        repeated = [name for name, cell in pairs if normalize_identifier(cell) == normalize_identifier(name)]
        return 1 if sum(name[:1].isalpha() for name in repeated) >= 2 else 0


def open_table(
    source: Path | pd.DataFrame, key: str, required: Mapping[str, str], sheet: str | None = None
) -> Table:
    """Returns the table whose header is the first row with every required column.

    Arguments:
        source: A file or a DataFrame.
        key: The config key of `source`, for error messages.
        required: Column names, by the config key that sets each.
        sheet: The worksheet's title. It is needed only if several have the columns.
    """
    sheets: Iterable[Sheet]
    name = source.name if isinstance(source, Path) else "the DataFrame"
    if not isinstance(source, Path):
        sheets = [convert_data_frame(source)]
    elif source.suffix.lower() in WORKBOOK_SUFFIXES:
        sheets = read_workbook(source, key, sheet)
    else:
        sheets = read_delimited(source, key)
    expected = set(map(normalize_heading, required.values()))
    tables: dict[str, Table] = {}
    closest_header: list[str] = []
    best_score = (0, 0)
    for candidate in sheets:
        if candidate.title in tables:
            break  # the same text with another delimiter
        for index, header in enumerate(_iterate_header_candidates(candidate)):
            score = (
                len(expected.intersection(map(normalize_heading, header))),
                _count_nonblank_cells(header),
            )
            if score[0] == len(expected):
                tables[candidate.title] = Table(name, header, candidate, index)
                break
            if score > best_score:
                best_score = score
                closest_header = header
    if not tables:
        raise make_missing_column_error(name, required, closest_header)
    require(
        len(tables) == 1,
        f"Several sheets of {name} hold the columns. Set sheet to one of: {format_list(tables)}.",
    )
    return next(iter(tables.values()))


def read_columns(
    path: Path, key: str, names: Sequence[str], optional_names: Sequence[str] = ()
) -> tuple[list[int], dict[str, list[str]]]:
    """Reads any table with the parsing rules of a response table. Errors name the config key `key`.

    Returns:
        The row numbers, and the cells as text of `names` and of the `optional_names` that exist.
    """
    find_table_files(path, key)  # checks existence and size
    table = open_table(path, key, {f"{key} ({name})": name for name in names})
    return table.read_columns([*names, *optional_names])


def make_missing_column_error(name: str, required: Mapping[str, str], header: Sequence[str]) -> NoTableError:
    """Returns the error for the first of `required` that `header` lacks."""
    headings = set(map(normalize_heading, header))
    key = next(key for key, column in required.items() if normalize_heading(column) not in headings)
    error = make_choice_error(f"column in {name} for {key}:", required[key], filter(None, header))
    return NoTableError(str(error), f"no column '{required[key]}'", header)


def _iterate_header_candidates(sheet: Sheet) -> Iterator[list[str]]:
    try:
        for row in islice(sheet.iterate_rows(), MAX_HEADER_SEARCH_ROW_COUNT):
            yield [format_cell(cell) for cell in row]
    except csv.Error:
        return  # Quoted cells do not parse with the wrong delimiter.


def _resolve_ditto_marks(cells: list[str]) -> list[str]:
    if not DITTO_MARKS.isdisjoint(cells):
        for index in range(1, len(cells)):
            if cells[index] in DITTO_MARKS:
                cells[index] = cells[index - 1]
    return cells


def _count_nonblank_cells(cells: Row) -> int:
    return sum(bool(format_cell(cell)) for cell in cells)
