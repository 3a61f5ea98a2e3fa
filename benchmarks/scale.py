"""Time and peak memory of the commands, at a usual size and at ten times that. Takes names of cases."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.commands import CommandResult, run_command
from benchmarks.inputs import write_looped_videos
from benchmarks.sizes import is_tiny, select_size
from tempolab.records.files import write_csv
from tempolab.reports.terminal import print_table

SMALL_FRAME_SIZE = (160, 90)
TRIALS_PER_PARTICIPANT = 30


def run_training(*overrides: str) -> CommandResult:
    schedule = ("trainer.max_epochs=1", "data.batches_per_epoch=5", "data.test_batches=1")
    return run_command("train", *schedule, *select_size((), ("data.batch_size=4",)), *overrides)


def run_extraction(directory: Path, duration_s: int, size: tuple[int, int]) -> CommandResult:
    videos = write_looped_videos(directory, duration_s, size=size)
    return run_command("recall", f"videos={videos}", f"cache_dir={directory / 'cache'}")


def run_simulated_study(directory: Path, video_count: int, trial_count: int) -> CommandResult:
    videos = write_looped_videos(directory, select_size(30, 3), video_count, SMALL_FRAME_SIZE)
    rng = np.random.default_rng(0)
    rows = (
        (trial % video_count, trial // TRIALS_PER_PARTICIPANT, rng.lognormal(2, 0.5))
        for trial in range(trial_count)
    )
    write_csv(directory / "trials.csv", ("video", "participant", "response"), rows)
    inputs = (f"videos={videos}", f"trials={directory}/trials.csv", f"cache_dir={directory / 'cache'}")
    # The videos are copies, which would form one group.
    return run_command("recall", *inputs, "backbone=pixels", "backbone.image_size=32", "infer_groups=false")


# By name: the full sizes, the tiny size, and the command for a size.
CASES: dict[str, tuple[tuple[int, ...], int, Callable[[Path, int], CommandResult]]] = {
    "frame_side": ((10, 32), 6, lambda _, side: run_training(f"data.frame_size=[{side},{side}]")),
    "steps": ((10, 100), 3, lambda _, count: run_training(f"data.steps={count}")),
    "units": ((400, 4000), 8, lambda _, count: run_training(f"model.units={count}")),
    "epochs": ((10, 100), 2, lambda _, count: run_training(f"trainer.max_epochs={count}")),
    "seconds": ((60, 600, 3600), 2, lambda directory, length: run_extraction(directory, length, (320, 180))),
    "lines": (
        (720, 2160),
        90,
        lambda directory, lines: run_extraction(directory, 5, (lines * 16 // 9, lines)),
    ),
    "videos": ((64, 640), 6, lambda directory, count: run_simulated_study(directory, count, 18 * count)),
    "trials": (
        (1000, 10_000, 100_000),
        60,
        lambda directory, count: run_simulated_study(directory, select_size(64, 6), count),
    ),
}


def main(case_names: list[str]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        run_extraction(Path(directory), 3, SMALL_FRAME_SIZE)  # exports the network, as a first run does
        for name in case_names or CASES:
            full_sizes, tiny_size, run_case = CASES[name]
            for size in select_size(full_sizes, (tiny_size,)):
                command = run_case(Path(directory), size)
                timing = command.results[0]["timing"]
                parts = ", ".join(f"{key} {value:.2f}" for key, value in timing.items() if value)
                rows.append((name, size, parts, f"{command.wall_s:.1f}", round(command.peak_mb)))
                print(f"Ran {name} at {size}.", flush=True)
    if not is_tiny():
        print_table(("Case", "Size", "Timed parts (s)", "Whole command (s)", "Peak MB"), rows)


if __name__ == "__main__":
    main(sys.argv[1:])
