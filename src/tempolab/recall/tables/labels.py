"""Normalizes headings and labels that differ only in case or spacing."""

import re
import unicodedata
from collections import defaultdict

import pandas as pd


def normalize_heading(text: str) -> str:
    """Applies Unicode NFKC normalization and case folding, and collapses whitespace."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_identifier(text: str) -> str:
    """Keeps letters and digits only, so that `Subject ID` equals `subject_id`."""
    return re.sub(r"[\W_]+", "", normalize_heading(text))


def normalize_label(text: str) -> str:
    """Drops case, spaces except between digits, and the `.0` of an integer. `01` and `1` stay distinct."""
    label = re.sub(r"(?<!\d) | (?!\d)", "", normalize_heading(text))
    return re.sub(r"^(\d+)\.0$", r"\1", label)


def split_words(heading: str) -> list[str]:
    """Splits a heading in snake case, camel case or plain words."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def merge_labels(labels: pd.Series) -> tuple[pd.Series, dict[str, list[str]]]:
    """Replaces each label by its most frequent spelling.

    Returns:
        The labels, and all spellings of each label that had several.
    """
    counts = labels.value_counts().to_dict()
    spellings = defaultdict(list)
    for label in sorted(map(str, counts)):
        spellings[normalize_label(label)].append(label)
    merged = {
        max(variants, key=lambda label: (counts[label], label)): variants
        for variants in spellings.values()
        if len(variants) > 1
    }
    replacements = {variant: label for label, variants in merged.items() for variant in variants}
    return labels.map(lambda label: replacements.get(label, label)) if merged else labels, merged
