"""Finished runs as a DataFrame."""

import warnings
from pathlib import Path

import pandas as pd

from tempolab.errors import format_list
from tempolab.records.sweeps import Run, check_runs_exist, flatten_dict, read_sweep

RESULT_KEYS = ("scores", "video_scores", "p_value", "parameters", "timing")


def load_runs(directory: str | Path, *other_directories: str | Path) -> pd.DataFrame:
    """Reads every finished run at any depth below the directories.

    Arguments:
        directory: The directory of a sweep or of a single run.
        other_directories: Further directories to search.

    Returns:
        One row per run, in job order. The columns are `directory`, the dotted config keys (`model.units`),
        and the dotted result keys under `scores`, `video_scores`, `p_value`, `parameters` and `timing`
        (`scores.in_sample.loss`). A key that a run lacks is NaN.

    Raises:
        UserError: If a directory does not exist, or none has a finished run.

    Warns:
        UserWarning: With the jobs that failed, are unfinished or have an unreadable result.
    """
    directories = [Path(path).expanduser() for path in (directory, *other_directories)]
    sweep = read_sweep(directories)
    if sweep.failures:
        reasons = [f"{path} ({reason})" for path, reason in sweep.failures.items()]
        warnings.warn(f"Skipped jobs without a result: {format_list(reasons, 4)}", stacklevel=2)
    check_runs_exist(sweep, directories)
    return pd.DataFrame([_create_row(run) for run in sweep.runs])


def _create_row(run: Run) -> dict[str, object]:
    results = {key: run.result[key] for key in RESULT_KEYS if run.result.get(key) is not None}
    return {"directory": str(run.directory), **flatten_dict(run.result["config"]), **flatten_dict(results)}
