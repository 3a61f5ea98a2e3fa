"""The files behind a run's input keys, and a fingerprint that changes when they do."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from glob import glob
from pathlib import Path


def match_paths(source: str, *, recursive: bool = True) -> list[Path]:
    """Returns `source` if it exists, and otherwise the paths that match it as a glob pattern."""
    if os.path.exists(source):  # noqa: PTH110 - Path.exists raises for a name that is too long
        return [Path(source)]
    return [Path(name) for name in glob(source, recursive=recursive)]  # noqa: PTH207


def list_input_files(source: str, output_directory: Path) -> list[Path]:
    """Returns the files of `source`, sorted. A directory is searched, except for `output_directory`."""
    files: set[Path] = set()
    for path in match_paths(source):
        files.update(_walk_directory(path, output_directory.resolve()) if path.is_dir() else [path])
    return sorted(file for file in files if file.is_file())


def compute_fingerprint(files: Iterable[Path]) -> str:
    """Returns a digest of the paths, sizes and modification times of `files`."""
    entries = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(entries).encode()).hexdigest()


def _walk_directory(root: Path, excluded_directory: Path) -> Iterator[Path]:
    """Follows symbolic links and skips hidden entries, as the search for videos does."""
    visited = {excluded_directory} - {root.resolve()}
    for parent, directory_names, file_names in os.walk(root, followlinks=True):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited:
            directory_names.clear()
            continue
        visited.add(resolved_parent)
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        yield from (Path(parent, name) for name in file_names if not name.startswith("."))
