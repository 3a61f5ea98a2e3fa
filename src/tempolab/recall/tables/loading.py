"""Loads the cells that the analysis needs from every file into one DataFrame."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from os.path import commonpath
from pathlib import Path, PurePath

import pandas as pd

from tempolab.errors import require
from tempolab.recall.tables.account import TableAccount
from tempolab.recall.tables.columns import COVARIATE_PREFIX, Columns
from tempolab.recall.tables.files import find_table_files
from tempolab.recall.tables.filters import FILTER_PREFIX, RowFilter
from tempolab.recall.tables.labels import normalize_heading, normalize_identifier
from tempolab.recall.tables.numbers import is_missing
from tempolab.recall.tables.participants import (
    FROM_DIRECTORY,
    FROM_FILE,
    find_bids_subject,
    find_participant_columns,
)
from tempolab.recall.tables.sheets import NoTableError
from tempolab.recall.tables.table import Table, make_missing_column_error, open_table

DATA_FRAME_NAME = "DataFrame"
REPETITION_PREFIX = "repetition "
REPETITION_NAMES = frozenset(("block", "session", "run", "day", "visit", "repetition", "viewing"))


@dataclass(frozen=True)
class LoadedTables:
    """Tables by relative path, and their cells as text.

    `cells` has a column for each role, filter column and repetition column. It also has `file`, `row`,
    and `is_inferred`, which is true where the participant is provisionally the file's name.
    """

    tables: dict[str, Table]
    cells: pd.DataFrame
    account: TableAccount


def load_tables(
    source: str | Path | pd.DataFrame,
    columns: Columns,
    sheet: str | None,
    include: RowFilter,
    exclude: RowFilter,
) -> LoadedTables:
    """Reads every file of `source` that holds trials, and records why each other file was skipped."""
    names = columns.get_names_by_role()
    if columns.participant in (Columns.participant, FROM_FILE, FROM_DIRECTORY):
        del names["participant"]
    required = {
        f"the {role}" if role.startswith(COVARIATE_PREFIX) else f"columns.{role}": name
        for role, name in names.items()
    }
    required |= {f"{include.key} ({name})": name for name in include.values}
    sources = _list_sources(source)
    tables, files_skipped = _open_tables(sources, required, sheet)
    for name in exclude.values:
        if all(table.find_column(name) is None for table in tables.values()):
            table = next(iter(tables.values()))
            raise make_missing_column_error(table.name, {exclude.key: name}, table.header)
    filter_names = {FILTER_PREFIX + name: name for name in [*include.values, *exclude.values]}
    frames = {}
    role_sources: dict[str, dict[str, None]] = defaultdict(dict)
    for file, table in tables.items():
        cells, headings = _read_cells(table, names, filter_names, columns)
        if cells.empty:
            files_skipped[file] = "no rows"
            continue
        cells["file"] = file
        cells["is_inferred"] = False
        if "participant" not in cells:
            label, headings["participant"] = _infer_participant(file, sources[file], columns, len(tables))
            cells["participant"] = label
            cells["is_inferred"] = headings["participant"] == "file name" and columns.participant != FROM_FILE
        for role, heading in headings.items():
            role_sources[role][heading] = None
        frames[file] = cells
    require(frames, f"trials: {next(iter(tables))} has a header, but no rows.")
    account = TableAccount(
        files_read={file: len(frame) for file, frame in frames.items()},
        files_skipped=files_skipped,
        columns={
            role: ", ".join(role_sources[role]) for role in dict.fromkeys(["video", "participant", *names])
        },
    )
    cells = pd.concat(frames.values(), ignore_index=True)
    for name in cells.columns:
        if name.startswith((FILTER_PREFIX, REPETITION_PREFIX)):
            cells[name] = cells[name].where(cells[name].notna(), "")
    return LoadedTables({file: tables[file] for file in frames}, cells, account)


def _list_sources(source: str | Path | pd.DataFrame) -> Mapping[str, Path | pd.DataFrame]:
    if isinstance(source, pd.DataFrame):
        return {DATA_FRAME_NAME: source}
    paths = find_table_files(source)
    root = commonpath([path.parent for path in paths])
    return {path.relative_to(root).as_posix(): path for path in paths}


def _open_tables(
    sources: Mapping[str, Path | pd.DataFrame], required: Mapping[str, str], sheet: str | None
) -> tuple[dict[str, Table], dict[str, str]]:
    tables = {}
    errors = {}
    for file, source in sources.items():
        try:
            tables[file] = open_table(source, "trials", required, sheet)
        except NoTableError as error:
            errors[file] = error
    if not tables:
        expected = set(map(normalize_heading, required.values()))
        raise max(
            errors.values(),
            key=lambda candidate: len(expected.intersection(map(normalize_heading, candidate.header))),
        )
    reference = set(map(normalize_heading, next(iter(tables.values())).header))
    essential_headings = {normalize_heading(required[key]) for key in ("columns.video", "columns.response")}
    for file_error in errors.values():
        if _appears_to_hold_trials(
            set(map(normalize_heading, file_error.header)), reference, essential_headings
        ):
            raise file_error
    return tables, {file: file_error.reason for file, file_error in errors.items()}


def _appears_to_hold_trials(header: set[str], reference: set[str], essential_headings: set[str]) -> bool:
    """Returns whether a file lacks only a secondary column, or has renamed one. Skipping it loses trials."""
    missing = essential_headings - header
    if len(missing) != 1:
        return not missing
    extra = header - reference
    is_renamed = reference - header == missing and len(extra) == 1 and len(header) > 2
    return is_renamed or bool(get_close_matches(missing.pop(), extra, cutoff=0.85))


def _read_cells(
    table: Table, names: Mapping[str, str], filter_names: Mapping[str, str], columns: Columns
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Returns the table's cells, and the heading of each role."""
    candidates = []
    if columns.participant == Columns.participant:
        candidates = find_participant_columns(table.header, [columns.video, columns.response])
    repetition_names = {
        REPETITION_PREFIX + normalize_identifier(name): name
        for name in table.header
        if normalize_identifier(name) in REPETITION_NAMES and table.header.count(name) == 1
    }
    row_numbers, texts = table.read_columns(
        [*names.values(), *filter_names.values(), *repetition_names.values(), *candidates]
    )
    roles = dict(names)
    for name in candidates:
        if not all(map(is_missing, texts[name])):
            roles["participant"] = name
            break
    selected = {**roles, **filter_names, **repetition_names}
    cells = pd.DataFrame({key: texts[name] for key, name in selected.items() if name in texts}, dtype=object)
    cells["row"] = row_numbers
    return cells, {role: table.header[table.find_column(name) or 0] for role, name in roles.items()}


def _infer_participant(
    file: str, source: Path | pd.DataFrame, columns: Columns, file_count: int
) -> tuple[str, str]:
    """Returns the participant of a file without a participant column, and the source of that label."""
    if not isinstance(source, Path):
        require(
            columns.participant not in (FROM_FILE, FROM_DIRECTORY),
            f"columns.participant={columns.participant} needs files, but trials is a DataFrame.",
        )
    elif columns.participant == FROM_DIRECTORY:
        return PurePath(file).parent.as_posix(), "directory name"
    elif columns.participant is not None:
        if columns.participant != FROM_FILE and (subject := find_bids_subject(PurePath(file))):
            return subject, "BIDS entity sub"
        if file_count > 1 or columns.participant == FROM_FILE:
            return PurePath(file).with_suffix("").as_posix(), "file name"
    return "", "none (one participant)"
