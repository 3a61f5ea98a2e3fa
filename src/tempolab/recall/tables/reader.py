"""Decides which rows of the response tables are trials."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from tempolab.errors import UserError, format_list, require
from tempolab.recall.tables.columns import COVARIATE_PREFIX, Columns
from tempolab.recall.tables.duplicates import find_duplicates
from tempolab.recall.tables.events import check_event_rows
from tempolab.recall.tables.exclusions import match_excluded_participants, match_included_videos
from tempolab.recall.tables.filters import RowFilter
from tempolab.recall.tables.labels import merge_labels
from tempolab.recall.tables.loading import load_tables
from tempolab.recall.tables.matching import VideoMatcher
from tempolab.recall.tables.numbers import is_missing, parse_number
from tempolab.recall.tables.participants import group_file_names
from tempolab.recall.tables.responses import DurationParser, ResponseParser
from tempolab.recall.tables.screens import attach_later_responses, find_screen_texts
from tempolab.recall.tables.trials import Trials
from tempolab.recall.tables.values import (
    encode_covariates,
    find_missing_covariates,
    format_location,
    is_numeric,
    parse_numbers,
)

LABEL_ROLES = ("participant", "group", "condition")


def read_trials(
    source: str | Path | pd.DataFrame,
    videos: Iterable[str],
    columns: Columns | None = None,
    sheet: str | None = None,
    exclude_videos: Sequence[str] = (),
    exclude_participants: Sequence[str] = (),
    include_rows: Sequence[str] = (),
    exclude_rows: Sequence[str] = (),
    *,
    outcome: ResponseParser | None = None,
) -> Trials:
    """Reads response tables, and matches their trials to videos.

    Arguments:
        source: A file, a directory, a glob pattern or a DataFrame.
        videos: The names of the available videos.
        columns: The column of each role.
        sheet: The worksheet's title, if several have the columns.
        exclude_videos: Names or glob patterns.
        exclude_participants: Labels, in any case and spacing.
        include_rows: `COLUMN=VALUE` strings. One value of every named column must match.
        exclude_rows: The same form. The rows that match are skipped.
        outcome: Parses the responses. By default they are positive durations.

    Returns:
        The trials in an order that does not depend on the table's, with every other row counted by reason.
    """
    reader = TrialReader(
        source,
        VideoMatcher(videos),
        columns or Columns(),
        sheet,
        RowFilter.parse("include.rows", include_rows),
        RowFilter.parse("exclude.rows", exclude_rows),
    )
    reader.select_video_rows()
    reader.skip_duplicates()
    reader.select_participants(exclude_participants)
    reader.select_responses(exclude_videos, outcome or DurationParser())
    return reader.build_trials()


class TrialReader:
    """Holds the remaining rows, and the count of skipped ones, between the steps of `read_trials`."""

    def __init__(
        self,
        source: str | Path | pd.DataFrame,
        matcher: VideoMatcher,
        columns: Columns,
        sheet: str | None,
        include: RowFilter,
        exclude: RowFilter,
    ) -> None:
        self.loaded = load_tables(source, columns, sheet, include, exclude)
        self.matcher = matcher
        self.columns = columns
        self.include = include
        self.exclude = exclude
        self.cells = self.loaded.cells
        self.covariates = [role for role in self.cells.columns if role.startswith(COVARIATE_PREFIX)]
        self.skipped: dict[str, int] = {}
        self.role_sources = dict(self.loaded.account.columns)

    def select_video_rows(self) -> None:
        """Applies the row filters, and skips the rows that name no video."""
        self.include.check_values(self.cells)
        self.exclude.check_values(self.cells)
        screen_texts = find_screen_texts(self.cells["video"].unique(), self.matcher)
        has_video = ~self.cells["video"].isin(screen_texts)
        if not has_video.all():
            self._attach_responses(has_video)
        self._skip_rows("not in include.rows", ~self.include.match_rows(self.cells))
        self._skip_rows("in exclude.rows", self._match_excluded_rows())
        self._skip_rows("no video named", self.cells["video"].isin(screen_texts))

    def skip_duplicates(self) -> None:
        """Skips the rows that are copies of the rows of another file."""
        if len(self.loaded.tables) > 1:
            videos = self.cells["video"].map(cache(lambda name: self.matcher.match(name) or name))
            responses = self.cells["response"].map(cache(parse_number)).astype(float)
            self._skip_rows("duplicate of another file", find_duplicates(self.cells, videos, responses))

    def select_participants(self, excluded: Sequence[str]) -> None:
        """Assigns each file without a participant column to a participant, and skips `excluded`."""
        participants = self.cells["participant"]
        is_inferred = self.cells["is_inferred"] & self._find_rows_with_response()
        labels = group_file_names(participants[is_inferred].unique())
        if labels:
            self.cells = self.cells.assign(participant=participants.map(lambda name: labels.get(name, name)))
        known_labels = {*self.loaded.cells["participant"].unique(), *labels.values()}
        known_labels -= {"", *(labels.keys() - labels.values())}
        is_excluded = match_excluded_participants(self.cells["participant"], known_labels, excluded)
        self._skip_rows("excluded participant", is_excluded)

    def select_responses(self, excluded_videos: Sequence[str], parser: ResponseParser) -> None:
        """Keeps the rows with a valid response to an included video, and converts it with `parser`."""
        self._skip_rows("no response", ~self._find_rows_with_response())
        matches = match_included_videos(set(self.cells["video"].unique()), self.matcher, excluded_videos)
        self._skip_rows("excluded video", ~self.cells["video"].isin(matches))
        self.cells = self.cells.assign(video=self.cells["video"].map(matches))
        names = self.columns.get_names_by_role()
        if "video_index" in self.cells:
            del names["video"]  # The prompts in that column can distinguish the rows after a video.
        check_event_rows(self.cells, self.loaded.tables, names.values(), self.include)
        responses, skip_masks = parser.parse_responses(self.cells, self.columns)
        self.cells = self.cells.assign(response=responses)
        for reason, mask in skip_masks.items():
            self._skip_rows(reason, mask.loc[self.cells.index])
        for role in self.covariates:
            self._skip_rows("no value for a covariate", find_missing_covariates(self.cells[role]))

    def build_trials(self) -> Trials:
        """Merges label spellings, and returns the remaining rows in sorted order."""
        row_count = len(self.loaded.cells)
        require(
            len(self.cells),
            f"trials: none of the {row_count} rows can be used ({format_list(self.skipped)}).",
        )
        cells = self.cells.copy()
        merged_labels = {}
        label_roles = [role for role in LABEL_ROLES if role in cells]
        for role in [*label_roles, *(role for role in self.covariates if not is_numeric(cells[role]))]:
            is_blank = cells[role] == ""
            if is_blank.any() and not is_blank.all():
                location = format_location(cells[is_blank].iloc[0])
                raise UserError(f"{location} has no {role}. Fill it in, or set columns.{role}=null.")
            cells[role], spellings = merge_labels(cells[role])
            if spellings:
                merged_labels[role] = spellings
        if "duration" in cells:
            cells["duration"] = parse_numbers(cells, "duration")
            require((cells["duration"] > 0).all(), "columns.duration must hold positive numbers of seconds.")
        # A fixed order makes every result independent of the table's.
        cells = cells.sort_values(["video", "participant", "response", *self.covariates]).reset_index(
            drop=True
        )
        roles = ("participant", "video", "response", "group", "duration", "condition")
        return Trials(
            rows=cells[[role for role in roles if role in cells]].copy(),
            covariates=encode_covariates(cells, self.covariates),
            read=row_count,
            skipped=self.skipped,
            account=replace(self.loaded.account, columns=self.role_sources, merged_labels=merged_labels),
        )

    def _attach_responses(self, has_video: pd.Series) -> None:
        """Takes responses from later rows if the videos' own rows do not hold them."""
        has_response = self._find_rows_with_response()
        is_selected = self.include.match_rows(self.cells) & ~self._match_excluded_rows()
        is_jspsych = all("trial_type" in table.header for table in self.loaded.tables.values())
        has_sparse_responses = is_jspsych and has_response[has_video].mean() < 0.5
        if (has_video & has_response & is_selected).any() and not has_sparse_responses:
            return
        # A filter on a column that only the video's row fills cannot be evaluated before the copy.
        is_response = has_response & is_selected
        if not (is_response & ~has_video).any():
            is_response = has_response
        self.cells = attach_later_responses(self.cells, has_video, is_response)
        sources = self.cells["video_index"][self.cells["video_index"] >= 0]
        if len(sources):
            self.role_sources["response"] += " (on a row after the video)"
            self._skip_rows(
                "response on a later row", self.cells.index.to_series().isin(sources) & ~has_response
            )

    def _find_rows_with_response(self) -> pd.Series:
        responses = self.cells["response"]
        return ~responses.isin(list(filter(is_missing, responses.unique())))

    def _match_excluded_rows(self) -> pd.Series:
        if not self.exclude.values:
            return pd.Series(False, index=self.cells.index)
        return self.exclude.match_rows(self.cells)

    def _skip_rows(self, reason: str, mask: pd.Series) -> None:
        if mask.any():
            self.skipped[reason] = self.skipped.get(reason, 0) + int(mask.sum())
            self.cells = self.cells[~mask]
