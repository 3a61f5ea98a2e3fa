"""Finds the table files that a path or glob pattern names."""

import glob
from pathlib import Path

from tempolab.errors import require

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".iqdat", *WORKBOOK_SUFFIXES)
MAX_BYTE_COUNT = 500_000_000


def find_table_files(source: str | Path, key: str = "trials") -> list[Path]:
    """Returns one file, the tables under a directory, or the matches of a pattern. Errors name `key`."""
    path = Path(source)
    if path.is_dir():
        candidates = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in TABLE_SUFFIXES
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
    elif path.exists():
        candidates = [path]
    else:
        candidates = [Path(name) for name in glob.glob(str(source), recursive=True)]  # noqa: PTH207
    files = sorted(file for file in candidates if file.is_file() and not file.name.startswith((".", "~$")))
    require(
        files, f"{key}: there is no table at {source}. Give a CSV or Excel file, a directory or a pattern."
    )
    byte_count = sum(file.stat().st_size for file in files)
    require(byte_count <= MAX_BYTE_COUNT, f"{key}: tables may total at most 500 MB.")
    return files
