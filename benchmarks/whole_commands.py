"""Whole commands, from start to exit, in this checkout and in another one such as an earlier release."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.inputs import PROJECT_ROOT
from benchmarks.sizes import is_tiny, select_size
from tempolab.reports.terminal import print_table

COMMANDS = {
    "closed_form": "fit=closed_form",
    "reservoirs": "-m fit=closed_form model.leak=0.5,0.75,0.95 model.spectral_radius=0.5,0.8,1.0,1.2",
    "ridges": "-m fit=closed_form fit.ridge=0.01,0.03,0.1,0.3,1,3,10,30",
    "seeds": "-m model=deep_res2 trainer.max_epochs=15 seed=0,1,2,3",
}
CONCURRENT_COMMAND = "model=deep_res2 trainer.max_epochs=10"
TINY_COMMAND = "fit=closed_form fit.sequences=8 model.units=8 data.batch_size=4 data.test_batches=1"


def measure_commands(checkout: Path, overrides: str, output_directories: list[Path]) -> float:
    """Starts train.py of `checkout` once per output directory, and returns the seconds until all exit."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    start_time = time.perf_counter()
    processes = []
    for directory in output_directories:
        outputs = (f"hydra.run.dir={directory}", f"hydra.sweep.dir={directory}")
        command = [sys.executable, checkout / "train.py", *overrides.split(), *outputs]
        with directory.with_suffix(".log").open("w") as log:
            processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
    for process, directory in zip(processes, output_directories, strict=True):
        if process.wait():
            sys.exit(directory.with_suffix(".log").read_text())
    return time.perf_counter() - start_time


def list_files(directory: Path) -> set[Path]:
    """Returns the relative path of every file below `directory`."""
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


def read_losses(directory: Path) -> list[float]:
    """Returns the test loss of every job and split."""
    results = (json.loads(path.read_text()) for path in sorted(directory.rglob("result.json")))
    return [scores["loss"] for result in results for scores in result["scores"].values()]


def compare_checkouts(baseline: Path, name: str, directory: Path) -> list[object]:
    """Runs the command `name` in `baseline` and then here. Returns its table row."""
    overrides = select_size(COMMANDS[name], TINY_COMMAND)
    baseline_directory = directory / f"{name}_baseline"
    own_directory = directory / name
    baseline_s = measure_commands(baseline, overrides, [baseline_directory])
    own_s = measure_commands(PROJECT_ROOT, overrides, [own_directory])
    missing_files = list_files(baseline_directory) - list_files(own_directory)
    loss_pairs = zip(read_losses(baseline_directory), read_losses(own_directory), strict=True)
    loss_difference = max(abs(expected - actual) for expected, actual in loss_pairs)
    return [name, baseline_s, own_s, baseline_s / own_s, len(missing_files), f"{loss_difference:.1e}"]


def measure_concurrent_slowdown(directory: Path) -> float:
    """Returns the time of two commands started together, over the time of one."""
    overrides = select_size(CONCURRENT_COMMAND, TINY_COMMAND)
    alone_s = measure_commands(PROJECT_ROOT, overrides, [directory / "alone"])
    return measure_commands(PROJECT_ROOT, overrides, [directory / "first", directory / "second"]) / alone_s


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.whole_commands", description=__doc__)
    parser.add_argument("baseline", type=Path, help="the other checkout")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(COMMANDS)}, concurrent; all by default")
    options = parser.parse_args(arguments)
    names = options.names or [*COMMANDS, "concurrent"]
    with tempfile.TemporaryDirectory() as directory:
        baseline = options.baseline.resolve()
        rows = [compare_checkouts(baseline, name, Path(directory)) for name in names if name != "concurrent"]
        slowdown = measure_concurrent_slowdown(Path(directory)) if "concurrent" in names else None
    if is_tiny():
        return
    header = ("Command", "Baseline (s)", "This checkout (s)", "Ratio", "Missing files", "Loss difference")
    print_table(header, rows)
    if slowdown:
        print(f"Two commands together take {slowdown:.2f} times as long as one.")


if __name__ == "__main__":
    main(sys.argv[1:])
