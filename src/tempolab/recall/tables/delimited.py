"""Parses delimited text."""

import csv
import io
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path

import charset_normalizer

from tempolab.errors import require
from tempolab.recall.tables import sheets
from tempolab.recall.tables.files import MAX_BYTE_COUNT
from tempolab.recall.tables.sheets import NoTableError, Sheet

DELIMITERS = ",;\t|"
SAMPLE_CHARACTER_COUNT = 20_000
EPRIME_LOG_PREFIX = "*** Header Start ***"


def read_delimited(path: Path, key: str) -> list[Sheet]:
    """Returns the file as parsed with each delimiter, most frequent first. The header decides among them."""
    text = _decode_text(path, key)
    csv.field_size_limit(MAX_BYTE_COUNT)
    delimiters = sorted(DELIMITERS, key=text[:SAMPLE_CHARACTER_COUNT].count, reverse=True)
    if max(text.count("\n"), text.count("\r")) >= sheets.MAX_ROW_COUNT:
        # A quoted cell may span lines, so the line count is only an upper bound.
        records = csv.reader(io.StringIO(text, newline=""), delimiter=delimiters[0])
        sheets.check_row_count(path.name, sum(1 for _ in islice(records, sheets.MAX_ROW_COUNT + 1)))
    return [Sheet("", partial(_parse_rows, text, delimiter)) for delimiter in delimiters]


def _decode_text(path: Path, key: str) -> str:
    decoded = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "utf_16_le", "cp1252"], threshold=1
    ).best()
    text = "\0" if decoded is None else str(decoded)
    if path.suffix.lower().startswith(".edat") or text.lstrip().startswith(EPRIME_LOG_PREFIX):
        raise NoTableError(
            f"{key}: {path.name} is a raw E-Prime log; export it with E-DataAid as tab-delimited text.",
            "a raw E-Prime log; export it with E-DataAid",
        )
    require("\0" not in text, f"{key}: {path.name} is damaged or not text. Save it as CSV or .xlsx.")
    if not text.strip():
        raise NoTableError(f"{key}: {path.name} is empty.", "empty")
    return text


def _parse_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """Yields records by RFC 4180, except that a literal quote does not join rows. Raises csv.Error."""
    column_count = 0
    record_end = 0

    def iterate_lines() -> Iterator[str]:
        lines = chain(io.StringIO(text, newline=""), [""])
        for index, (line, next_line) in enumerate(pairwise(lines)):
            if index == record_end and '"' in line:
                yield _escape_literal_quotes(line, next_line, delimiter, column_count)
            else:
                yield line

    reader = csv.reader(iterate_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        column_count = max(column_count, len(row))
        record_end = reader.line_num
        yield row


def _escape_literal_quotes(line: str, next_line: str, delimiter: str, column_count: int) -> str:
    """Escapes ditto marks, and unclosed quotes in tab-delimited text, on a line that is a complete row."""
    if line.count(delimiter) != column_count - 1:
        return line
    is_last_row = not next_line or (not next_line.strip() and line.rstrip().endswith(delimiter + '"'))
    if line.count('"') % 2 == 1 and not is_last_row and next_line.count(delimiter) < column_count - 1:
        return line  # The quote opens a cell that continues on the next line.
    cells = [cell.strip() for cell in line.split(delimiter)]
    for index, cell in enumerate(cells):
        is_unclosed = delimiter == "\t" and cell.startswith('"') and not cell.endswith('"')
        if cell == '"' or is_unclosed:
            cells[index] = '"' + cell.replace('"', '""') + '"'
    return delimiter.join(cells) + "\n"
