"""Trials that have been checked and matched to videos."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from tempolab.errors import format_list, require
from tempolab.recall.tables.account import TableAccount


@dataclass
class Trials:
    """The trials of a study.

    Attributes:
        rows: Video, participant and response, and any of group, duration and condition.
        covariates: Numeric columns. A categorical covariate has an indicator for each level but the first.
        read: The number of rows in the tables.
        skipped: The number of unused rows, by reason.
        account: The files, columns and labels that were used.
    """

    rows: pd.DataFrame
    covariates: pd.DataFrame
    read: int
    skipped: dict[str, int] = field(default_factory=dict)
    account: TableAccount = field(default_factory=TableAccount)

    def get_video_values(self, role: str) -> dict[str, Any]:
        """Returns each video's value of the column `role`. Raises UserError if its trials disagree."""
        values = self.rows.groupby("video")[role]
        differing = values.nunique() > 1
        require(
            not differing.any(),
            f"columns.{role} differs between trials of {format_list(differing.index[differing])}.",
        )
        return dict(values.first().to_dict())
