"""Finds the video files in a directory tree."""

import os
from itertools import islice
from pathlib import Path

import av

from tempolab.errors import require
from tempolab.video.decoding import InvalidVideoError, open_video, read_frames

# A file with one of these suffixes is a video, even if it is invalid. Any other file is probed.
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"}
    | {".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"}
)
NON_VIDEO_FORMATS = ("tty", "image2", "_pipe", "concat", "hls", "dash", "ico", "bin", "adf", "idf")


def find_videos(directory: str | Path, key: str = "videos") -> dict[str, Path]:
    """Returns each video's file by its relative POSIX path, sorted.

    Arguments:
        directory: It is searched recursively. Hidden files and directories are skipped.
        key: The config key that error messages name.
    """
    root = Path(directory)
    require(root.is_dir(), f"{key}: there is no directory {directory}. Give the directory of the videos.")
    videos = {}
    visited_directories = set()
    for parent, directory_names, file_names in os.walk(root, followlinks=True):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited_directories:  # a symbolic link cycle
            directory_names.clear()
            continue
        visited_directories.add(resolved_parent)
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        for path in (Path(parent, name) for name in file_names if not name.startswith(".")):
            if path.suffix.lower() in VIDEO_SUFFIXES or (path.is_file() and _is_decodable_video(path)):
                videos[path.relative_to(root).as_posix()] = path
    require(videos, f"{key}: there is no video in {directory} or its subdirectories.")
    return dict(sorted(videos.items()))


def _is_decodable_video(path: Path) -> bool:
    try:
        with open_video(path) as (container, stream):
            if container.format.name.endswith(NON_VIDEO_FORMATS):
                return False
            return len(list(islice(read_frames(container, stream), 2))) == 2
    except (InvalidVideoError, av.FFmpegError):
        return False
