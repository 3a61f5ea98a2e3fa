"""A run's metrics by epoch and its latest checkpoint, on disk or in memory."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from tempolab.records.files import format_csv, write_bytes
from tempolab.records.tracking import Tracker
from tempolab.training.checkpoints import (
    LAST_CHECKPOINT,
    Checkpoint,
    deserialize_checkpoint,
    read_checkpoint,
    serialize_checkpoint,
)

METRICS_FILE = Path("metrics.csv")


@dataclass(frozen=True)
class RunSinks:
    """The optional destinations of a run's progress.

    Attributes:
        directory: Receives the checkpoint and metrics.csv after each epoch.
        tracker: Receives the metrics of each complete epoch.
    """

    directory: Path | None = None
    tracker: Tracker | None = None


@dataclass
class TrainingHistory:
    """Records a fit in progress.

    Attributes:
        config: The config to store in the checkpoint.
        run_id: The ID to store in the checkpoint.
        tracker: Receives the metrics of each complete epoch.
        directory: The run directory. If it is None, the files are kept in `unsaved_files`.
        fit_s: The duration of the fit so far, in seconds.
        metrics_csv: The text of metrics.csv.
        notices: Messages for the user.
        unsaved_files: File contents by relative path.
        has_checkpoint: Whether this run has saved a checkpoint.
    """

    config: Mapping[str, Any]
    run_id: str
    tracker: Tracker
    directory: Path | None = None
    fit_s: float = 0.0
    metrics_csv: str = ""
    notices: list[str] = field(default_factory=list)
    unsaved_files: dict[Path, bytes] = field(default_factory=dict, repr=False)
    has_checkpoint: bool = False

    @property
    def row_count(self) -> int:
        """The number of epochs in metrics.csv."""
        return len(self.metrics_csv.splitlines()[1:])

    def add_epoch(self, row: Mapping[str, float], *, complete: bool = True) -> None:
        """Appends a row of metrics, or replaces the last row if it has the same epoch.

        Arguments:
            row: Values by column, starting with `epoch` and `elapsed_s`. A missing column is left blank.
            complete: Whether the epoch finished. The tracker cannot replace a row, so it gets only these.
        """
        lines = self.metrics_csv.splitlines(keepends=True) or [format_csv([list(row)])]
        if lines[-1].startswith(f"{row['epoch']},"):
            lines.pop()
        columns = next(csv.reader(lines))
        new_columns = [name for name in row if name not in columns]
        earlier_rows = _append_columns(lines, new_columns) if new_columns else "".join(lines)
        self.metrics_csv = earlier_rows + format_csv([[row.get(name, "") for name in columns + new_columns]])
        if complete:
            self.tracker.log_metrics(row)

    def to_data_frame(self) -> pd.DataFrame:
        """Returns the rows of metrics.csv."""
        return pd.read_csv(io.StringIO(self.metrics_csv))

    def save_metrics(self) -> None:
        """Saves metrics.csv."""
        self._save_file(METRICS_FILE, self.metrics_csv.encode())

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Saves `checkpoint` as the latest one, with the config, the metrics, `fit_s` and the run ID."""
        metadata = {
            "config": dict(self.config),
            "history": self.metrics_csv,
            "fit_s": self.fit_s,
            "run_id": self.run_id,
        }
        self._save_file(LAST_CHECKPOINT, serialize_checkpoint(checkpoint | metadata))
        self.has_checkpoint = True

    def load_checkpoint(self) -> Checkpoint:
        """Returns the latest checkpoint, which a spawned process may have saved, and restores from it."""
        if self.directory is None:
            checkpoint = deserialize_checkpoint(io.BytesIO(self.unsaved_files[LAST_CHECKPOINT]))
        else:
            checkpoint = read_checkpoint(self.directory / LAST_CHECKPOINT)
        self.restore_metrics(checkpoint)
        self.has_checkpoint = True
        return checkpoint

    def restore_metrics(self, checkpoint: Checkpoint) -> None:
        """Takes the metrics and `fit_s` from `checkpoint`."""
        self.metrics_csv = _complete_header(checkpoint["history"])
        self.fit_s = checkpoint["fit_s"]

    @contextmanager
    def use_temporary_directory(self) -> Iterator[None]:
        """Gives an in-memory history a directory, and moves its files into memory on exit."""
        with TemporaryDirectory() as name:
            directory = Path(name)
            self.directory = directory
            try:
                yield
            finally:
                self.directory = None
            for path in directory.rglob("*"):
                if path.is_file():
                    self.unsaved_files[path.relative_to(directory)] = path.read_bytes()

    def _save_file(self, relative_path: Path, content: bytes) -> None:
        if self.directory is None:
            self.unsaved_files[relative_path] = content
        else:
            write_bytes(self.directory / relative_path, content)


def _append_columns(lines: list[str], new_columns: list[str]) -> str:
    header, *rows = csv.reader(lines)
    header += new_columns
    padded_rows = [row + [""] * (len(header) - len(row)) for row in rows]
    return format_csv([header, *padded_rows])


def _complete_header(metrics_csv: str) -> str:
    """Format 1 omits the validation columns from the header if the first epoch had no validation."""
    lines = metrics_csv.splitlines(keepends=True)
    rows = list(csv.reader(lines))
    if all(len(row) <= len(rows[0]) for row in rows):
        return metrics_csv
    training_columns = [name for name in rows[0] if name.startswith("in_sample/")]
    return _append_columns(lines, [name.replace("in_sample", "out_of_sample") for name in training_columns])
