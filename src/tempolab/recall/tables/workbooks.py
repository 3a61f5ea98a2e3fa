"""Reads the worksheets of a workbook."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook

from tempolab.errors import UserError, check_choice
from tempolab.recall.tables.sheets import Sheet, check_row_count

ERROR_CELL_PATTERN = re.compile(
    rb'<(?:\w+:)?c (?=[^>]*\bt="e")[^>]*\br="([A-Z]+)(\d+)"[^>]*(?<!/)>.*?<(?:\w+:)?v>([^<]*)<', re.DOTALL
)


def read_workbook(path: Path, key: str, title: str | None) -> Iterator[Sheet]:
    """Yields the worksheet named `title`, or every worksheet."""
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            if title is not None:
                check_choice("sheet", title, workbook.sheet_names)
            for name in workbook.sheet_names if title is None else [title]:
                worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                check_row_count(path.name, worksheet.total_height + 1)
                rows = worksheet.to_python(skip_empty_area=False)
                for row_index, column_index, code in _find_error_cells(path, name):
                    rows[row_index][column_index] = code
                yield Sheet(name, rows.__iter__)
    except CalamineError as error:
        raise UserError(f"{key}: {path.name} is not a readable workbook ({error}).") from error


def _find_error_cells(path: Path, title: str) -> Iterator[tuple[int, int, str]]:
    """Yields the row index, column index and code of cells such as #DIV/0!, which calamine reads as blank."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        content = archive.read(_find_worksheet_member(archive, title))
    if b't="e"' not in content:
        return
    for letters, row_number, code in ERROR_CELL_PATTERN.findall(content):
        column_number = 0
        for letter in letters:
            column_number = 26 * column_number + letter - ord("A") + 1
        yield int(row_number) - 1, column_number - 1, code.decode()


def _find_worksheet_member(archive: ZipFile, title: str) -> str:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = next(node for node in workbook.iterfind(".//{*}sheet") if node.get("name") == title)
    identifier = next(value for name, value in sheet.items() if name.endswith("}id"))
    target = next(node.attrib["Target"] for node in relationships if node.get("Id") == identifier)
    return target[1:] if target.startswith("/") else f"xl/{target}"
