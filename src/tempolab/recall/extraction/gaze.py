"""The table of gaze positions: `video`, `time_s`, `x` and `y`, for one viewer per video."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tempolab.errors import UserError, format_list, require
from tempolab.recall.tables import VideoMatcher, is_missing, parse_number, read_columns
from tempolab.video.selection import GazeTrack, SelectionError

NUMERIC_COLUMNS = ("time_s", "x", "y")
VIEWER_COLUMNS = ("participant", "subject", "viewer")
MAX_NORMALIZED_COORDINATE = 2.0


class GazeTable:
    """Reads `path` and assigns its rows to `video_names`. Rows of other videos are not used."""

    def __init__(self, path: Path, video_names: Iterable[str]) -> None:
        require(path.is_file(), f"gaze: there is no file at {path}. Give a table of video, time_s, x and y.")
        self.path = path
        self._row_numbers, self._columns = read_columns(
            path, "gaze", ("video", *NUMERIC_COLUMNS), VIEWER_COLUMNS
        )
        matcher = VideoMatcher(video_names)
        matches = {label: matcher.match(label) for label in dict.fromkeys(self._columns["video"])}
        self._row_indices: dict[str | None, list[int]] = defaultdict(list)
        for index, label in enumerate(self._columns["video"]):
            self._row_indices[matches[label]].append(index)
        self._parsed_rows: dict[str, np.ndarray] = {}

    def get_track(self, video_name: str, window_size: tuple[int, ...]) -> GazeTrack:
        """Returns a video's rows without missing values. Raises SelectionError if they are unusable."""
        if video_name not in self._parsed_rows:
            self._parsed_rows[video_name] = self._parse_rows(self._row_indices[video_name])
        rows = self._parsed_rows[video_name]
        return GazeTrack(rows[:, 0], rows[:, 1:], window_size)

    def _parse_rows(self, indices: Sequence[int]) -> np.ndarray:
        """Returns (row, 3): time_s, x and y."""
        self._check_single_viewer(indices)
        rows: np.ndarray = np.column_stack([self._parse_column(name, indices) for name in NUMERIC_COLUMNS])
        # Several eye trackers write (0, 0) during a blink.
        is_valid = np.isfinite(rows).all(axis=1) & (rows[:, 1:] != 0).any(axis=1)
        if not is_valid.any():
            raise SelectionError(f"has no gaze positions in {self.path.name}")
        rows = rows[is_valid]
        steps = np.diff(rows, axis=0)
        is_unordered = (steps[:, 0] <= 0) & steps.any(axis=1)
        if is_unordered.any():
            index = np.asarray(indices)[is_valid][is_unordered.argmax() + 1]
            raise SelectionError(
                f"has a time_s that does not increase at row {self._row_numbers[index]} of {self.path.name}. "
                "Keep one viewing per video, in time order"
            )
        if np.median(np.abs(rows[:, 1:]).max(axis=1)) <= MAX_NORMALIZED_COORDINATE:
            raise SelectionError(
                f"has normalized gaze positions in {self.path.name}. "
                "Give x and y in pixels of the video, from its top left corner"
            )
        return np.asarray(rows)

    def _check_single_viewer(self, indices: Sequence[int]) -> None:
        for name in VIEWER_COLUMNS:
            if name in self._columns:
                viewers = sorted({self._columns[name][index].casefold() for index in indices} - {""})
                if len(viewers) > 1:
                    raise SelectionError(
                        f"has gaze rows of several viewers in {self.path.name} ({name}: "
                        f"{format_list(viewers, 3)}). Keep one viewer per video"
                    )

    def _parse_column(self, name: str, indices: Sequence[int]) -> np.ndarray:
        """Returns (row,), with NaN for a missing value."""
        values = np.full(len(indices), np.nan)
        for position, index in enumerate(indices):
            text = self._columns[name][index]
            number = parse_number(text)
            if number is not None:
                values[position] = number
            elif not is_missing(text):
                raise UserError(
                    f"gaze: {self.path.name}, row {self._row_numbers[index]} has {name}='{text}', "
                    "which is not a number. Leave the cell empty for a missing value."
                )
        return values
