"""Reads the results and failures of the jobs of a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tempolab.errors import UserError, require
from tempolab.records.formats import FAILURE_FORMAT, RESULT_FORMAT
from tempolab.records.results import FAILURE_FILE, RESULT_FILE
from tempolab.records.run_directory import is_archived


@dataclass(frozen=True)
class Run:
    """A finished run's directory, and its result.json in the current format."""

    directory: Path
    result: dict[str, Any]

    @property
    def kind(self) -> str:
        """The type of result: "saliency", "change" or "recall"."""
        if "trials" in self.result:
            return "recall"
        return "change" if "test" in self.result["scores"] else "saliency"


@dataclass(frozen=True)
class Sweep:
    """The finished runs, and the reason why each other job directory has no result."""

    runs: list[Run] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)


def read_sweep(directories: Sequence[Path]) -> Sweep:
    """Returns each run below `directories` once, without those archived in `previous/<timestamp>/`."""
    sweep = Sweep()
    for directory in directories:
        require(
            directory.is_dir(),
            f"There is no directory {directory}. Give the directory of a sweep, such as multirun/DATE/TIME.",
        )
    job_directories = {
        path.parent.resolve(): path.parent
        for directory in directories
        for name in (RESULT_FILE, FAILURE_FILE, "metrics.csv")
        for path in directory.rglob(name)
        if not is_archived(path.relative_to(directory))
    }
    for directory in sorted(job_directories.values(), key=lambda path: (path.parent, path.name.zfill(9))):
        try:
            if (directory / RESULT_FILE).exists():
                sweep.runs.append(Run(directory, RESULT_FORMAT.read_json(directory / RESULT_FILE)))
            elif (directory / FAILURE_FILE).exists():
                failure = FAILURE_FORMAT.read_json(directory / FAILURE_FILE)
                sweep.failures[directory] = f"{' '.join(failure['overrides'])}: {failure['error']}"
            else:
                sweep.failures[directory] = "not finished"
        except UserError as error:
            sweep.failures[directory] = str(error)
    return sweep


def check_runs_exist(sweep: Sweep, directories: Sequence[Path]) -> None:
    """Raises a UserError if `sweep`, which was read from `directories`, has no finished run."""
    require(sweep.runs, f"There is no finished run in {', '.join(map(str, directories))}.")


def flatten_dict(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the leaves of the nested `config` by dotted key, with `prefix` before each key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten_dict(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
