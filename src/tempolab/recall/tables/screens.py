"""Handles rows for screens that show no video: instructions, fixation and response prompts."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import PurePosixPath

import pandas as pd

from tempolab.recall.tables.labels import normalize_heading
from tempolab.recall.tables.matching import VideoMatcher, extract_path
from tempolab.recall.tables.numbers import is_missing

IMAGE_OR_AUDIO_PATTERN = re.compile(r"\.(png|jpe?g|gif|bmp|svg|wav|mp3)$")
FILE_EXTENSION_PATTERN = re.compile(r"\w\.[a-z][a-z0-9]{1,3}$")
SCREEN_WORDS = frozenset(("fixation", "blank", "instruction", "instructions", "welcome", "break", "goodbye"))
MIN_TYPO_SIMILARITY = 0.7


def find_screen_texts(texts: Iterable[str], matcher: VideoMatcher) -> set[str]:
    """Returns the cells of the video column that name no video. A mistyped name is not among them."""
    texts = set(texts)
    screen_texts = {text for text in texts if is_missing(text)}
    matched = {text for text in texts - screen_texts if matcher.match(text)}
    stems = [_get_stem(video) for video in matcher.videos]
    has_extensions = bool(matched) and all(
        FILE_EXTENSION_PATTERN.search(extract_path(text).lower()) for text in matched
    )
    # Without extensions, only its length distinguishes a sentence from the title of a missing video.
    min_word_count = 2 if has_extensions else max((len(stem.split()) for stem in stems), default=1) + 3
    for text in texts - screen_texts - matched:
        name = normalize_heading(extract_path(text))
        is_markup = bool(re.search(r"</?[a-z][^<>]*>", name)) or (name.startswith("<") and name.endswith(">"))
        if is_markup or IMAGE_OR_AUDIO_PATTERN.search(name) or name == "end of file":
            screen_texts.add(text)
        elif not FILE_EXTENSION_PATTERN.search(name):
            is_prose = len(name.split()) >= min_word_count or (
                " " in name and name.endswith((".", "?", "!", ":"))
            )
            is_screen = is_prose or name in SCREEN_WORDS or not any(map(str.isalnum, name))
            if is_screen and not get_close_matches(_get_stem(name), stems, 1, MIN_TYPO_SIMILARITY):
                screen_texts.add(text)
    return screen_texts


def attach_later_responses(cells: pd.DataFrame, has_video: pd.Series, is_response: pd.Series) -> pd.DataFrame:
    """Copies each video to the later row that holds its response, as jsPsych needs.

    Only row offsets that hold a response after most videos count, which leaves out breaks and end screens.

    Arguments:
        cells: Rows in file order.
        has_video: A mask of the rows that name a video.
        is_response: A mask of the rows that hold a response and pass the row filters.

    Returns:
        `cells` with `video_index`, the index of the row that each video was copied from, or -1.
        Blank cells of a response row take the values of its video's row.
    """
    indices = cells.index.to_series()
    participants = (
        cells["participant"].mask(cells["participant"] == "").groupby(cells["file"]).ffill().fillna("")
    )
    video_indices = indices.where(has_video).groupby([cells["file"], participants]).ffill()
    offsets = (indices - video_indices)[is_response & ~has_video]
    counts = offsets.value_counts()
    targets = offsets.index[offsets.isin(counts.index[counts > has_video.sum() / 2])]
    sources = video_indices[targets].astype(int)
    cells = cells.assign(video_index=sources.reindex(cells.index, fill_value=-1))
    for name in cells.columns.drop(["row", "is_inferred", "video_index"]):
        is_replaced = (cells.loc[targets, name] == "") | (name == "video")
        cells.loc[targets[is_replaced.to_numpy()], name] = cells.loc[sources[is_replaced], name].to_numpy()
    return cells


def _get_stem(name: str) -> str:
    return PurePosixPath(normalize_heading(name).replace("\\", "/")).stem
