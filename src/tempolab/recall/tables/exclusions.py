"""Applies `exclude.videos` and `exclude.participants`."""

from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from tempolab.errors import format_list, make_choice_error, require
from tempolab.recall.tables.labels import normalize_label
from tempolab.recall.tables.matching import VideoMatcher, matches_pattern


def find_excluded_videos(videos: Iterable[str], patterns: Sequence[str]) -> dict[str, list[str]]:
    """Returns the videos that each name or glob pattern matches."""
    matcher = VideoMatcher(videos)
    return {
        pattern: [video for video in matcher.videos if matches_pattern(video, pattern)]
        or list(filter(None, [matcher.match(pattern)]))
        for pattern in patterns
    }


def match_included_videos(
    names: Collection[str], matcher: VideoMatcher, patterns: Sequence[str]
) -> dict[str, str]:
    """Returns the video for each name that is not excluded. Raises UserError if one has no video."""
    videos_by_pattern = find_excluded_videos(matcher.videos, patterns)
    excluded = {video for videos in videos_by_pattern.values() for video in videos}
    matches = {name: matcher.match(name) for name in sorted(names)}
    unmatched = [name for name, video in matches.items() if video is None]
    for pattern, videos in videos_by_pattern.items():
        pattern_matcher = VideoMatcher([pattern])
        selected = [
            name for name in unmatched if matches_pattern(name, pattern) or pattern_matcher.match(name)
        ]
        if not videos and not selected:
            raise make_choice_error("video in exclude.videos:", pattern, [*unmatched, *matcher.videos])
        excluded.update(selected)
    missing = [name for name in unmatched if name not in excluded]
    require(
        not missing,
        f"Trials name videos that were not found: {format_list(missing, 40)}. "
        "Add them, or list them in exclude.videos.",
    )
    return {name: video for name, video in matches.items() if video and video not in excluded}


def match_excluded_participants(
    participants: pd.Series, known_labels: Collection[str], excluded: Sequence[str]
) -> pd.Series:
    """Returns a mask of the `participants` that are excluded, in any case and spacing."""
    known = set(map(normalize_label, known_labels))
    for label in excluded:
        if normalize_label(label) not in known:
            raise make_choice_error("participant in exclude.participants:", label, sorted(known_labels))
    labels = set(map(normalize_label, excluded))
    return participants.isin([label for label in participants.unique() if normalize_label(label) in labels])
