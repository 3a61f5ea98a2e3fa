"""Converts the response column to numbers."""

from collections.abc import Mapping
from typing import Protocol

import pandas as pd

from tempolab.errors import UserError
from tempolab.recall.tables.columns import SECONDS_PER_UNIT, Columns
from tempolab.recall.tables.numbers import find_ambiguous_grouping
from tempolab.recall.tables.values import parse_numbers


class ResponseParser(Protocol):
    """Defines which responses are valid, and their unit."""

    def parse_responses(
        self, cells: pd.DataFrame, columns: Columns
    ) -> tuple[pd.Series, Mapping[str, pd.Series]]:
        """Returns the parsed values of `cells["response"]`, and masks of rows to skip by reason."""


class DurationParser:
    """Reads positive durations in `columns.unit`, and converts them to seconds."""

    def parse_responses(
        self, cells: pd.DataFrame, columns: Columns
    ) -> tuple[pd.Series, Mapping[str, pd.Series]]:
        if columns.unit == "ms" and (text := find_ambiguous_grouping(cells["response"])):
            raise UserError(
                f"The separator in the response '{text}' may group thousands. Save it without grouping."
            )
        seconds = parse_numbers(cells, "response") * SECONDS_PER_UNIT[columns.unit]
        return seconds, {"zero or negative response": seconds <= 0}
