"""The row filters `include.rows` and `exclude.rows`."""

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from tempolab.errors import make_choice_error, require
from tempolab.recall.tables.labels import normalize_heading, normalize_label

FILTER_PREFIX = "filter "


@dataclass(frozen=True)
class RowFilter:
    """Selects rows in which every column has one of its values."""

    key: str
    values: dict[str, list[str]]  # by column name

    @classmethod
    def parse(cls, key: str, expressions: Sequence[str]) -> "RowFilter":
        """Parses `COLUMN=VALUE` strings. An empty value selects blank cells."""
        names: dict[str, str] = {}
        values = defaultdict(list)
        for expression in [expressions] if isinstance(expressions, str) else expressions:
            column, separator, value = str(expression).partition("=")
            require(separator and column.strip(), f"{key} takes COLUMN=VALUE, not '{expression}'.")
            values[names.setdefault(normalize_heading(column), column.strip())].append(value.strip())
        return cls(key, dict(values))

    def check_values(self, cells: pd.DataFrame) -> None:
        """Raises UserError for a value that no row has, which is most likely mistyped."""
        for column, values in self.values.items():
            choices = sorted(cells[FILTER_PREFIX + column].unique())
            labels = set(map(normalize_label, choices))
            for value in values:
                if normalize_label(value) not in labels:
                    raise make_choice_error(f"value of {column} in {self.key}:", value, filter(None, choices))

    def match_rows(self, cells: pd.DataFrame) -> pd.Series:
        """Returns a boolean mask, which is all true for an empty filter."""
        mask = pd.Series(True, index=cells.index)
        for column, values in self.values.items():
            labels = set(map(normalize_label, values))
            texts = cells[FILTER_PREFIX + column]
            mask &= texts.isin([text for text in texts.unique() if normalize_label(text) in labels])
        return mask

    def format_override(self, column: str, value: str) -> str:
        """Returns this filter with one more condition, as a shell argument."""
        expressions = [f"{name}={text}" for name, texts in self.values.items() for text in texts]
        expressions.append(f"{column}={value}")
        argument = json.dumps(expressions, ensure_ascii=False) if self.values else expressions[0]
        return f"{self.key}={shlex.quote(argument)}"
