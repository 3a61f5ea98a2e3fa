"""Reads response tables as experiment software exports them."""

from tempolab.recall.tables.account import TableAccount
from tempolab.recall.tables.columns import Columns
from tempolab.recall.tables.exclusions import find_excluded_videos
from tempolab.recall.tables.files import find_table_files
from tempolab.recall.tables.matching import VideoMatcher
from tempolab.recall.tables.numbers import is_missing, parse_number
from tempolab.recall.tables.reader import read_trials
from tempolab.recall.tables.table import read_columns
from tempolab.recall.tables.trials import Trials

__all__ = [
    "Columns",
    "TableAccount",
    "Trials",
    "VideoMatcher",
    "find_excluded_videos",
    "find_table_files",
    "is_missing",
    "parse_number",
    "read_columns",
    "read_trials",
]
