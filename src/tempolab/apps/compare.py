"""`tempolab-compare`."""

import argparse
from pathlib import Path

from tempolab.apps.launch import report_errors
from tempolab.progress import print_message


def main() -> None:
    """Writes the comparison of the runs below the directories in `sys.argv`."""
    parser = argparse.ArgumentParser(
        "tempolab-compare", description="Turns a sweep into a table and a report."
    )
    parser.add_argument(
        "directories", nargs="+", type=Path, metavar="DIRECTORY", help="searched for runs, at any depth"
    )
    parser.add_argument("--out", type=Path, help="the output directory; the first DIRECTORY by default")
    arguments = parser.parse_args()
    with report_errors():
        from tempolab.reports.sweep import write_comparison

        print_message(f"Report: {write_comparison(arguments.directories, arguments.out)}")
