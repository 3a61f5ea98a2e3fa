"""Distinguishes repeated_rows trials from several event rows of one trial."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pandas as pd

from tempolab.errors import UserError, format_list
from tempolab.recall.tables.filters import FILTER_PREFIX, RowFilter
from tempolab.recall.tables.labels import (
    normalize_heading,
    normalize_identifier,
    normalize_label,
    split_words,
)
from tempolab.recall.tables.loading import REPETITION_NAMES
from tempolab.recall.tables.numbers import parse_number
from tempolab.recall.tables.table import Table

# Columns that state the type of a row, most specific first.
EVENT_COLUMN_NAMES = (
    *("zonetype", "responsetype", "eventtype", "trialcode", "trialtype", "zonename", "objectname"),
    *("componentname", "screenname", "screen", "screennumber", "screenid", "sender", "routine", "event"),
    *("eventname", "rowtype", "type", "task", "phase", "trialpart", "display", "question", "measure"),
)
EVENT_VALUE_PATTERN = re.compile(r"fixation|instruction|practice|training|feedback", re.IGNORECASE)
RESPONSE_VALUE_PATTERN = re.compile(r"respon|replay|recall|reproduc|estimat", re.IGNORECASE)
COUNTER_WORDS = REPETITION_NAMES | {"blocks", "trial", "trials", "rep", "repeat", "index"}
MAX_LEVEL_COUNT = 30
MAX_EVENT_VALUE_LENGTH = 30
MIN_MEDIAN_RATIO = 3.0  # between row types; repeats of one measure differ far less
MAX_SAMPLE_GROUP_COUNT = 500


@dataclass(frozen=True)
class EventColumn:
    """A column whose values distinguish the row types of one trial."""

    name: str
    levels: list[str]  # in descending likelihood of marking the response
    rank: tuple[int, int]  # lower is better: rows left unresolved, then the index in EVENT_COLUMN_NAMES


def check_event_rows(
    cells: pd.DataFrame, tables: Mapping[str, Table], role_names: Collection[str], include: RowFilter
) -> None:
    """Raises UserError if a participant's rows for one video are of several types.

    Arguments:
        cells: The rows with a video and a response.
        tables: By file, to read the other columns.
        role_names: Columns that have a role, and so do not mark events.
        include: Rows that it explicitly lists as alternatives are accepted as repeats.
    """
    keys = ["file", "participant", "video", *(FILTER_PREFIX + name for name in include.values)]
    keys += [name for name in cells.columns if name == "condition"]
    repeated_rows = cells[cells.duplicated(keys, keep=False)]
    if repeated_rows.empty:
        return
    groups = repeated_rows.groupby(keys, sort=False).ngroup()
    # The largest groups show every row type.
    sample = repeated_rows[groups.isin(groups.value_counts().index[:MAX_SAMPLE_GROUP_COUNT])]
    all_columns = pd.concat(
        tables[str(file)].read_rows(set(rows["row"])).loc[rows["row"]].set_axis(rows.index)
        for file, rows in sample.groupby("file")
    )
    sample = sample.assign(group_index=groups, number=sample["response"].map(parse_number).astype(float))
    is_attached = "video_index" in sample and (sample["video_index"] >= 0).any()
    has_several_responses = (
        is_attached and sample["video_index"][sample["video_index"] >= 0].duplicated().any()
    )
    ignored_headings = set(map(normalize_heading, [*role_names, *include.values]))
    candidates = [
        candidate
        for name in all_columns.columns
        if normalize_heading(name) not in ignored_headings
        and (
            candidate := _inspect_column(
                name, all_columns[name].loc[sample.index], sample, has_several_responses
            )
        )
    ]
    if candidates:
        column = min(candidates, key=lambda candidate: candidate.rank)
        raise UserError(
            f"trials: a participant has several rows for one video, which differ in '{column.name}' "
            f"({format_list([level or 'blank' for level in column.levels], 6)}). Keep the responses, as with "
            f"{include.format_override(column.name, column.levels[0])} or, if every row is a trial, set "
            f"columns.condition={shlex.quote(column.name)}"
        )
    if has_several_responses and not include.values:
        raise UserError(
            f"trials: several rows with a response follow each video in {sample['file'].iloc[0]}. "
            "Add a column that marks the response rows, and select them with include.rows=COLUMN=VALUE."
        )


def _inspect_column(
    name: str, texts: pd.Series, sample: pd.DataFrame, is_ambiguous: bool
) -> EventColumn | None:
    """Returns the column if its name, its values or the responses at each value show row types."""
    texts = texts.where(texts.notna(), "")
    if not 1 < texts.nunique() <= MAX_LEVEL_COUNT:
        return None
    levels = texts.map({text: normalize_label(text) for text in texts.unique()})
    groups = sample["group_index"]
    pair_count = len(set(zip(groups, levels, strict=True)))
    if pair_count == groups.nunique():
        return None  # constant within every group
    group_counts = groups.groupby(levels).nunique()
    recurring_levels = group_counts.index[group_counts >= max(2, groups.nunique() / 2)]
    medians = sample["number"].groupby(levels).median().fillna(0).abs()
    identifier = normalize_identifier(name)
    has_different_scales = (
        len(recurring_levels) > 1
        and COUNTER_WORDS.isdisjoint(split_words(name))
        and medians[recurring_levels].max() > MIN_MEDIAN_RATIO * medians[recurring_levels].min()
    )
    has_event_values = any(
        EVENT_VALUE_PATTERN.search(level) and len(level) < MAX_EVENT_VALUE_LENGTH for level in medians.index
    )
    is_event = identifier in EVENT_COLUMN_NAMES or has_event_values or has_different_scales
    if not is_event and not (is_ambiguous and len(recurring_levels) > 1):
        return None
    spellings = texts.groupby(levels).first()
    sorted_levels = sorted(
        medians.index,
        key=lambda level: (
            not EVENT_VALUE_PATTERN.search(level),
            bool(RESPONSE_VALUE_PATTERN.search(level)),
            medians[level],
        ),
        reverse=True,
    )
    priority = (
        EVENT_COLUMN_NAMES.index(identifier) if identifier in EVENT_COLUMN_NAMES else len(EVENT_COLUMN_NAMES)
    )
    # A named column takes precedence over one that only correlates with the row type, such as an onset.
    unresolved_count = (
        len(sample) - pair_count if identifier in EVENT_COLUMN_NAMES else 2 * len(sample) - pair_count
    )
    return EventColumn(name, [spellings[level] for level in sorted_levels], (unresolved_count, priority))
