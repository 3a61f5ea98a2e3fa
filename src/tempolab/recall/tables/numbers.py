"""Parses numbers as spreadsheets write them."""

import math
import re
from collections.abc import Iterable

MISSING_VALUES = frozenset(
    ("", "na", "n/a", "nan", "none", "null", "undefined", "#n/a", "-", "–", ".", "?", "[]", "--")
)
UNGROUPED_NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
GROUPED_NUMBER_PATTERN = re.compile(
    r"[+-]?\d{1,3}(?P<mark>[.,\s'’])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?"
)
AMBIGUOUS_GROUPING_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def is_missing(text: str) -> bool:
    """Returns whether `text` is blank or a missing-value marker such as NA."""
    return text.casefold() in MISSING_VALUES


def parse_number(text: str) -> float | None:
    """Returns the number written with either decimal mark, or None if `text` is not one number."""
    if text.startswith("[") and "," in text:
        return None  # a list, such as the times of several key presses
    text = text.replace("−", "-").removeprefix("[").removesuffix("]")  # PsychoPy writes [1.5]
    if not UNGROUPED_NUMBER_PATTERN.fullmatch(text):
        grouped = GROUPED_NUMBER_PATTERN.fullmatch(text)
        if not grouped:
            return None
        text = text.replace(grouped["mark"], "")
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def find_ambiguous_grouping(texts: Iterable[str]) -> str | None:
    """Returns a value such as 1,234, unless another value shows that its separator is a decimal mark."""
    numbers = [text for text in set(texts) if UNGROUPED_NUMBER_PATTERN.fullmatch(text)]
    for separator in ",.":
        separated_numbers = sorted(text for text in numbers if separator in text)
        if separated_numbers and all(
            AMBIGUOUS_GROUPING_PATTERN.fullmatch(text) for text in separated_numbers
        ):
            return separated_numbers[0]
    return None
