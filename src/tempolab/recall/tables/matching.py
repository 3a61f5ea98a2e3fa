"""Matches the cells of a table to video names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from tempolab.errors import format_list, require
from tempolab.video.discovery import VIDEO_SUFFIXES

ONE_ITEM_LIST_PATTERN = re.compile(r"""\[\s*(["'])(.*)\1\s*\]""")  # how jsPsych writes a stimulus
VIDEO_ELEMENT_PATTERN = re.compile(r"""<video\b.*?\bsrc=(["'])(.*?)\1""", re.DOTALL)


class VideoMatcher:
    """Matches names despite a path prefix, case, Unicode form, or a missing extension or dots."""

    def __init__(self, videos: Iterable[str]) -> None:
        self.videos = list(videos)
        self.directories = {part.casefold() for video in self.videos for part in _split_path(video)[:-1]}
        self.suffixes = VIDEO_SUFFIXES | {PurePosixPath(video).suffix.lower() for video in self.videos}
        self.index: dict[tuple[int, str], list[str]] = defaultdict(list)
        for video in self.videos:
            for subpath in _list_subpaths(_split_path(video)):
                for spelling in enumerate(self._list_spellings(subpath)):
                    self.index[spelling].append(video)

    def match(self, name: str) -> str | None:
        """Returns the video that matches the longest trailing part of `name` most exactly, or None."""
        parts = _split_path(extract_path(name))
        for start, subpath in enumerate(_list_subpaths(parts)):
            for spelling in enumerate(self._list_spellings(subpath)):
                candidates = self.index.get(spelling, [])
                exact = [video for video in candidates if len(_split_path(video)) == len(parts) - start]
                candidates = exact if len(exact) == 1 else candidates
                require(
                    len(candidates) < 2,
                    f"'{name}' matches several videos: {format_list(candidates)}. Use its full path.",
                )
                if candidates:
                    return candidates[0]
            if start == len(parts) - 2 and parts[start].casefold() in self.directories:
                break  # It names a known subdirectory, so a file in another one is not a match.
        return None

    def _list_spellings(self, path: str) -> list[str]:
        casefolded = unicodedata.normalize("NFKC", path).casefold()
        suffix = PurePosixPath(casefolded).suffix
        stem = casefolded.removesuffix(suffix) if suffix in self.suffixes else casefolded
        return [path, casefolded, stem, stem.replace(".", "")]


def extract_path(cell: str) -> str:
    """Returns the path inside a one-item list or an HTML video element, and otherwise `cell`."""
    match = ONE_ITEM_LIST_PATTERN.fullmatch(cell) or VIDEO_ELEMENT_PATTERN.search(cell)
    return match[2] if match else cell


def matches_pattern(name: str, pattern: str) -> bool:
    """Returns whether `name` equals or matches the glob `pattern`, with either path separator."""
    name = "/".join(_split_path(name))
    pattern = "/".join(_split_path(pattern))
    return name == pattern or fnmatchcase(name, pattern)


def _split_path(name: str) -> list[str]:
    return [part for part in re.split(r"[\\/]+", unicodedata.normalize("NFC", name)) if part not in ("", ".")]


def _list_subpaths(parts: list[str]) -> list[str]:
    return ["/".join(parts[start:]) for start in range(len(parts))]
