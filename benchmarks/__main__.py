"""Runs each suite several times, one side after the other, and prints the ratios with their range."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.inputs import DATA_DIRECTORY
from benchmarks.sizes import is_tiny, select_size
from benchmarks.suites import SUITES, SUITES_REQUIRING_DATA, Measurement
from tempolab.reports.terminal import print_table


def summarize_rounds(rounds: list[Measurement]) -> list[str]:
    """Returns the table row for the measurements of one workload and peer."""
    first = rounds[0]
    ratios = [measurement.peer_cost / measurement.own_cost for measurement in rounds]
    return [
        first.workload,
        first.peer,
        f"{median(measurement.peer_cost for measurement in rounds):.4g} {first.unit}",
        f"{median(measurement.own_cost for measurement in rounds):.4g} {first.unit}",
        f"{median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default"
    )
    parser.add_argument("--rounds", type=int, default=select_size(3, 1))
    arguments = parser.parse_args()
    if unknown_names := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown_names)}")
    measurements = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.suites or SUITES:
            if name in SUITES_REQUIRING_DATA and not DATA_DIRECTORY.exists():
                print(f"Skipped {name}: it needs the footage and the archive in {DATA_DIRECTORY}.")
                continue
            for _ in range(arguments.rounds):
                for measurement in SUITES[name](Path(directory)):
                    measurements[measurement.workload, measurement.peer].append(measurement)
                    print(f"Ran {measurement.workload} beside {measurement.peer}.", flush=True)
    if not is_tiny():
        header = ("Workload", "Peer", "Peer's cost", "tempolab's cost", "Ratio (range)")
        print_table(header, map(summarize_rounds, measurements.values()))


if __name__ == "__main__":
    main()
