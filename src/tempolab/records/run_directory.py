"""A run's output directory: its lock, the protection of inputs, and the archive of earlier outputs."""

import filecmp
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from tempolab.errors import UserError, require
from tempolab.records.files import write_atomically
from tempolab.records.inputs import match_paths
from tempolab.records.output_files import RECALL_OUTPUTS, TRAIN_OUTPUTS, OutputFile, find_output_files
from tempolab.records.results import FAILURE_FILE

CONFIG_DIRECTORY = ".hydra"
CONFIG_FILES = ("config.yaml", "hydra.yaml", "overrides.yaml", "job.json")
LOCK_FILE = Path(CONFIG_DIRECTORY, "run.lock")
ARCHIVE_DIRECTORY = "previous"
INCOMPLETE_ARCHIVE = "incomplete"
TIMESTAMP_FORMAT = "%Y-%m-%d_%H-%M-%S-%f"
ARCHIVED_PATH = re.compile(rf"(^|/){ARCHIVE_DIRECTORY}/(\d{{4}}-\d\d-\d\d_[\d-]+|{INCOMPLETE_ARCHIVE})/")


def is_archived(relative_path: Path) -> bool:
    """Whether `relative_path` lies below a `previous/<timestamp>/`."""
    return ARCHIVED_PATH.search(relative_path.as_posix()) is not None


@dataclass(frozen=True)
class RunDirectory:
    """The directory `path`, for one run.

    Attributes:
        path: The directory, which exists.
        key: The config key that chose it, for error messages.
        output_files: What this kind of run may write.
        inputs: The run's input files, directories and glob patterns, by config key.
    """

    path: Path
    key: str
    output_files: Sequence[OutputFile]
    inputs: Mapping[str, str]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Holds an exclusive lock on the directory. The OS releases the lock of a killed run."""
        try:
            acquired_lock = FileLock(self.path / LOCK_FILE).acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another run is writing to {self.path}. Wait until it ends, or choose another {self.key}."
            ) from None
        with acquired_lock:
            yield

    def check_conflicts(self) -> None:
        """Refuses a run that would overwrite an input, or any file that tempolab did not write."""
        input_keys = self._resolve_inputs()
        remedy = f"Choose another {self.key}."
        for path, output in find_output_files(self.path, self.output_files).items():
            is_output = output.matches_header(path)
            if key := input_keys.get(path.resolve()):
                require(
                    is_output and output.reusable,
                    f"{key}={self.inputs[key]} reads {path}, which this run would overwrite. {remedy}",
                )
            require(is_output, f"This run would overwrite {path}, which tempolab did not write. {remedy}")

    def has_outputs(self) -> bool:
        """Whether an earlier run left more than the record of its failure, or an interrupted archive."""
        return self._staging_directory.exists() or any(
            path.name != FAILURE_FILE for path in _find_outputs(self.path)
        )

    def archive_outputs(self) -> Path:
        """Moves the earlier run's outputs and config to a new `previous/<timestamp>/`, and returns that.

        An output that is an input of this run is copied and stays. An interrupted archive is completed by the
        next call.
        """
        staging_directory = self._staging_directory
        paths = _find_outputs(self.path) + _find_config_files(self.path)
        input_paths = self._resolve_inputs()
        copied_paths = [path for path in paths if path.resolve() in input_paths]
        for path in copied_paths:  # First, so that a full disk leaves the earlier run complete.
            with write_atomically(staging_directory / path.relative_to(self.path)) as temporary_path:
                shutil.copy2(path, temporary_path)
        for path in paths:
            if path not in copied_paths:
                _move_file(path, staging_directory / path.relative_to(self.path))
        timestamp = datetime.now().astimezone().strftime(TIMESTAMP_FORMAT)
        return staging_directory.rename(staging_directory.with_name(timestamp))

    def has_outputs_since(self, archive: Path) -> bool:
        """Whether this run has written an output since `archive_outputs` returned `archive`."""
        names = [path.relative_to(self.path) for path in _find_outputs(self.path)]
        unchanged_names, _, _ = filecmp.cmpfiles(self.path, archive, names)
        return len(unchanged_names) < len(names)

    def restore_outputs(self, archive: Path) -> None:
        """Reverses the call of `archive_outputs` that returned `archive`."""
        staging_directory = archive.rename(self._staging_directory)
        for path in _find_config_files(self.path):
            path.unlink()
        for path in reversed(_find_outputs(staging_directory) + _find_config_files(staging_directory)):
            _move_file(path, self.path / path.relative_to(staging_directory))
        shutil.rmtree(staging_directory)
        if not any(archive.parent.iterdir()):
            archive.parent.rmdir()

    @property
    def _staging_directory(self) -> Path:
        return self.path / ARCHIVE_DIRECTORY / INCOMPLETE_ARCHIVE

    def _resolve_inputs(self) -> dict[Path, str]:
        return {path.resolve(): key for key, source in self.inputs.items() for path in match_paths(source)}


def _find_outputs(directory: Path) -> list[Path]:
    candidates = find_output_files(directory, (*TRAIN_OUTPUTS, *RECALL_OUTPUTS))
    return [path for path, output in candidates.items() if output.matches_header(path)]


def _find_config_files(directory: Path) -> list[Path]:
    return [path for name in CONFIG_FILES if (path := directory / CONFIG_DIRECTORY / name).exists()]


def _move_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, destination)
