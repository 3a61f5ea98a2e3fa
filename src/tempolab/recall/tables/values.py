"""Converts the text of numeric columns and covariates."""

from collections.abc import Sequence
from functools import cache
from pathlib import PurePath

import pandas as pd

from tempolab.errors import UserError, require
from tempolab.recall.tables.columns import COVARIATE_PREFIX
from tempolab.recall.tables.numbers import is_missing, parse_number

MAX_LEVEL_COUNT = 100
MISSING_CODES = frozenset((-9999, -999, -99, 999, 9999))
MIN_CODE_RATIO = 5  # of a code's magnitude to the largest other value


def format_location(row: pd.Series) -> str:
    """Returns the file name and row number of a row of cells, for an error message."""
    return f"{PurePath(row['file']).name}, row {row['row']}"


def parse_numbers(cells: pd.DataFrame, role: str) -> pd.Series:
    """Returns a column as floats. Raises UserError with the first row that is not a number."""
    numbers = cells[role].map(cache(parse_number)).astype(float)
    if numbers.isna().any():
        row = cells[numbers.isna()].iloc[0]
        is_list = row[role].startswith("[") and "," in row[role]
        cause = "is a list of several values. Keep one" if is_list else "is not a number. Correct it"
        raise UserError(f"{format_location(row)}: the {role} '{row[role]}' {cause}, or write NA.")
    return numbers


def find_missing_covariates(texts: pd.Series) -> pd.Series:
    """Returns a mask of blank cells, and of codes such as -999 that lie far from every other value."""
    numbers = {text: parse_number(text) for text in texts.unique()}
    magnitudes = [
        abs(number) for number in numbers.values() if number is not None and number not in MISSING_CODES
    ]
    min_code_magnitude = MIN_CODE_RATIO * max(magnitudes, default=0)
    codes = [
        text
        for text, number in numbers.items()
        if number in MISSING_CODES and abs(number or 0) > min_code_magnitude
    ]
    return texts.isin([*codes, *filter(is_missing, numbers)])


def is_numeric(texts: pd.Series) -> bool:
    """Returns whether most distinct values of `texts` are numbers."""
    levels = texts.unique()
    return sum(parse_number(level) is not None for level in levels) > len(levels) / 2


def encode_covariates(cells: pd.DataFrame, roles: Sequence[str]) -> pd.DataFrame:
    """Returns numeric covariates as they are, and an indicator for each later level of the magnitudes."""
    columns = {}
    for role in roles:
        name = role.removeprefix(COVARIATE_PREFIX)
        if is_numeric(cells[role]):
            columns[name] = parse_numbers(cells, role)
            continue
        levels = sorted(set(cells[role]))
        require(
            len(levels) <= MAX_LEVEL_COUNT, f"The covariate {name} has more than {MAX_LEVEL_COUNT} levels."
        )
        columns |= {f"{name}={level}": (cells[role] == level).astype(float) for level in levels[1:]}
    return pd.DataFrame(columns, index=cells.index)
