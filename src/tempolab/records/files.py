"""Atomic file writes, and JSON and CSV serialization."""

import csv
import io
import json
import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        # ENOSPC has no filename. A library's OSError subclass, such as PyAV's, may be about another
        # file and have a read-only filename.
        is_builtin = type(error).__module__ == "builtins"
        if is_builtin and error.errno and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Writes `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Writes `text` to `path` atomically, as UTF-8."""
    write_bytes(path, text.encode(errors="replace"))


def to_json_value(value: Any) -> Any:
    """Returns `value` converted recursively to JSON types. NaN and infinity become None."""
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if hasattr(value, "tolist"):
        return to_json_value(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def write_json(path: Path, content: Any) -> None:
    """Writes `to_json_value(content)` to `path` atomically."""
    write_text(path, json.dumps(to_json_value(content), indent=1, ensure_ascii=False) + "\n")


def format_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Returns `rows` as CSV text, with NaN blank and spreadsheet formulas escaped."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_escape_formula(cell) for cell in row] for row in rows)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes `header` and `rows` to `path` atomically, as `format_csv` formats them."""
    write_text(path, format_csv([header]) + format_csv(rows))


def _escape_formula(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
    return "" if cell != cell else cell
