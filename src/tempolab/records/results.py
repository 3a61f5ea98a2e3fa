"""`result.json` for a job that finished, and `failure.json` for one that did not."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from tempolab.records.formats import FAILURE_FORMAT, RESULT_FORMAT

RESULT_FILE = "result.json"
FAILURE_FILE = "failure.json"
PACKAGES = ("tempolab", "torch", "pytorch-lightning", "timm", "av", "numpy", "scikit-learn")


@cache
def describe_environment() -> Mapping[str, str]:
    """Returns the platform, and the versions of Python and of the installed `PACKAGES`."""
    system = {"python": platform.python_version(), "platform": platform.platform()}
    installed = {package: next(iter(distributions(name=package)), None) for package in PACKAGES}
    return system | {package: metadata.version for package, metadata in installed.items() if metadata}


def write_result(directory: Path, config: Mapping[str, Any], content: Mapping[str, Any]) -> None:
    """Writes result.json. It marks the run as finished, so it must be the last output written.

    Arguments:
        directory: The run directory.
        config: The run's config.
        content: The result's `to_dict()`.
    """
    environment = dict(describe_environment())
    RESULT_FORMAT.write_json(
        directory / RESULT_FILE, {"config": dict(config), "environment": environment, **content}
    )


def write_failure(directory: Path, overrides: list[str], message: str) -> None:
    """Writes failure.json, with the job's command-line `overrides` and its error `message`."""
    FAILURE_FORMAT.write_json(directory / FAILURE_FILE, {"overrides": overrides, "error": message})
