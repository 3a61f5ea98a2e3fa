"""What a study read from its response tables, and which trials it uses."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import pandas as pd

from tempolab.recall.tables import TableAccount, Trials


@dataclass(frozen=True)
class VideoAccount:
    """The trials used for one video. `median_response_s` is None without any."""

    video: str
    trial_count: int
    median_response_s: float | None
    group: str | None


@dataclass(frozen=True)
class ResponseRange:
    """The smallest, median and largest response used."""

    minimum_s: float
    median_s: float
    maximum_s: float

    @classmethod
    def from_responses(cls, responses: pd.Series) -> Self:
        return cls(float(responses.min()), float(responses.median()), float(responses.max()))


@dataclass(frozen=True)
class StudyAccount:
    """The input of an analysis, as `dry_run=true`, the report and result.json show it.

    Attributes:
        tables: The files, columns and merged labels.
        include_rows: The `COLUMN=VALUE` filters that select rows.
        exclude_rows: The `COLUMN=VALUE` filters that remove rows.
        row_count: The rows read.
        trial_count: The rows used as trials, which excludes outliers.
        skipped_rows: The count of the other rows, by reason.
        trials_per_participant: Trial counts by label. The label is empty without a participant column.
        videos: Every video that is not excluded, also one without trials.
        repeat_count: Trials beyond the first of one participant on one video.
        max_presentation_count: The most trials of one participant on one video.
        responses: The range of the responses used.
    """

    tables: TableAccount
    include_rows: tuple[str, ...]
    exclude_rows: tuple[str, ...]
    row_count: int
    trial_count: int
    skipped_rows: Mapping[str, int]
    trials_per_participant: Mapping[str, int]
    videos: tuple[VideoAccount, ...]
    repeat_count: int
    max_presentation_count: int
    responses: ResponseRange

    @classmethod
    def from_trials(
        cls,
        trials: Trials,
        video_names: Sequence[str],
        groups: Mapping[str, str] | None,
        include_rows: Sequence[str] = (),
        exclude_rows: Sequence[str] = (),
    ) -> Self:
        """Summarizes `trials`, after the outlier rule. `groups` has the group label by video name."""
        rows = trials.rows
        video_counts = rows["video"].value_counts().to_dict()
        medians = rows.groupby("video")["response"].median().to_dict()
        participant_counts = rows.groupby("participant").size()
        presentation_counts = rows.groupby(["participant", "video"]).size()
        return cls(
            tables=trials.account,
            include_rows=tuple(include_rows),
            exclude_rows=tuple(exclude_rows),
            row_count=trials.read,
            trial_count=len(rows),
            skipped_rows=dict(trials.skipped),
            trials_per_participant={str(label): int(count) for label, count in participant_counts.items()},
            videos=tuple(
                VideoAccount(name, video_counts.get(name, 0), medians.get(name), (groups or {}).get(name))
                for name in video_names
            ),
            repeat_count=len(rows) - len(presentation_counts),
            max_presentation_count=int(presentation_counts.max()),
            responses=ResponseRange.from_responses(rows["response"]),
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the `account` entry of result.json."""
        return asdict(self) | {"tables": self.tables.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the `account` entry of result.json."""
        typed_entries = {
            "tables": TableAccount(**stored["tables"]),
            "include_rows": tuple(stored["include_rows"]),
            "exclude_rows": tuple(stored["exclude_rows"]),
            "videos": tuple(VideoAccount(**video) for video in stored["videos"]),
            "responses": ResponseRange(**stored["responses"]),
        }
        return cls(**{**stored, **typed_entries})
