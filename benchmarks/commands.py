"""Runs tempolab's commands and the peers, each in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.inputs import PROJECT_ROOT
from benchmarks.sizes import is_tiny

# A child starts with its parent's peak memory, so a small process stands in between.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class CommandResult:
    """The content of each job's result.json, and the whole command's wall time and peak memory."""

    results: list[dict[str, Any]]
    wall_s: float
    peak_mb: float

    def sum_timing(self, key: str) -> float:
        """Returns the sum of `timing[key]` over the jobs, in seconds."""
        return sum(result["timing"][key] for result in self.results)


def run_command(app: str, *overrides: object) -> CommandResult:
    """Runs `app` ("train" or "recall") with `overrides`, into a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [*map(str, overrides), f"hydra.run.dir={directory}", f"hydra.sweep.dir={directory}"]
        start_time = time.perf_counter()
        if is_tiny():
            _get_shared_executor("tempolab").submit(_call_app, app, arguments).result()
            peak_mb = 0.0
        else:
            peak_mb = _run_script(PROJECT_ROOT / f"{app}.py", arguments)
        wall_s = time.perf_counter() - start_time
        results = [json.loads(path.read_text()) for path in sorted(Path(directory).rglob("result.json"))]
    return CommandResult(results, wall_s, peak_mb)


def run_peer(module: str, function: str, *arguments: object) -> Any:
    """Returns the result of `function(*arguments)` from `benchmarks.peers.<module>`."""
    if is_tiny():
        return _get_shared_executor(module).submit(_call_peer, module, function, arguments).result()
    with _create_executor() as executor:
        return executor.submit(_call_peer, module, function, arguments).result()


def _run_script(path: Path, arguments: list[str]) -> float:
    """Returns the peak memory in megabytes."""
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, sys.executable, str(path), *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return int(process.stdout.split()[-1]) / 1024


def _create_executor() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


@cache
def _get_shared_executor(name: str) -> ProcessPoolExecutor:
    """Imports take nearly all of a tiny run, so it keeps one process per `name`."""
    return _create_executor()


def _call_app(app: str, arguments: list[str]) -> None:
    sys.argv = [app, *arguments]
    with redirect_stdout(StringIO()):
        import_module(f"tempolab.apps.{app}").main()


def _call_peer(module: str, function: str, arguments: tuple[object, ...]) -> Any:
    return getattr(import_module(f"benchmarks.peers.{module}"), function)(*arguments)
