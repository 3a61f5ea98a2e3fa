"""Step times on a GPU against a released checkout, and 16 seeds against one.

python -m benchmarks.gpu RELEASED_CHECKOUT [KEY=VALUE ...]
"""

import csv
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.inputs import PROJECT_ROOT
from benchmarks.sizes import is_tiny, select_size

MODELS = ("res", "mod_res", "deep_res", "deep_res2", "rnn")
BATCHES_PER_EPOCH = 20
SEED_COUNT = 16
RELEASED_EPOCH_COUNT = 10


def run_sweep(checkout: Path, *overrides: str) -> list[list[float]]:
    """Runs train.py of `checkout`, and returns each job's elapsed seconds by epoch."""
    search_path = os.pathsep.join([str(checkout / "src"), os.environ.get("PYTHONPATH", "")])
    with TemporaryDirectory() as directory:
        keys = (f"data.batches_per_epoch={BATCHES_PER_EPOCH}", "data.test_batches=1", *overrides)
        command = [sys.executable, str(checkout / "train.py"), "-m", f"hydra.sweep.dir={directory}", *keys]
        environment = os.environ | {"PYTHONPATH": search_path}
        subprocess.run(command, env=environment, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        paths = sorted(Path(directory).glob("*/metrics.csv"), key=lambda path: path.parent.name)
        tables = [csv.DictReader(path.read_text().splitlines()) for path in paths]
        return [[float(row["elapsed_s"]) for row in table] for table in tables]


def compute_step_ms(elapsed_s: list[float]) -> float:
    """Returns the median milliseconds per step after the first epoch, validation included."""
    durations = [stop - start for start, stop in pairwise(elapsed_s)]
    return 1000 * median(durations) / BATCHES_PER_EPOCH


def main(released_checkout: Path, *overrides: str) -> None:
    """Prints the measurements. `overrides` apply to every command."""
    model_names = select_size(MODELS, MODELS[:1])
    models = f"model={','.join(model_names)}"
    current = run_sweep(PROJECT_ROOT, models, "hydra.launcher.n_jobs=1", *overrides)
    released = run_sweep(released_checkout, models, f"trainer.max_epochs={RELEASED_EPOCH_COUNT}", *overrides)
    seeds = run_sweep(PROJECT_ROOT, "model=res", f"seed=range({select_size(SEED_COUNT, 2)})", *overrides)
    if is_tiny():
        return
    for model, current_s, released_s in zip(MODELS, current, released, strict=True):
        current_ms = compute_step_ms(current_s)
        released_ms = compute_step_ms(released_s)
        ratio = released_ms / current_ms
        print(f"{model}: {current_ms:.3f} ms per step, released {released_ms:.3f} ms, {ratio:.1f}×")
    group_s = max(elapsed_s[-1] for elapsed_s in seeds)
    single_s = current[MODELS.index("res")][-1]
    print(f"{SEED_COUNT} seeds of res: {group_s:.2f} s, one {single_s:.2f} s, {group_s / single_s:.1f}×")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
