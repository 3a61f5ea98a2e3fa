"""The files that a run writes, and how to distinguish them from a user's files of the same names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

HEADER_BYTES = 512
JSON_HEADER = rb'\{\s*"format": \d'
REPORT_HEADER = rb"<!doctype html>.*default-src 'none'; img-src data:"
FIGURE_HEADER = rb"\x89PNG.*Matplotlib|%PDF-1.4\s+%\xac\xdc"


@dataclass(frozen=True)
class OutputFile:
    """`pattern` is a glob below the run directory, and `header` a regular expression for the first bytes.

    A `reusable` file may be an input of the run that replaces it, as under `resume=` or `fitted=`.
    """

    pattern: str
    header: bytes
    reusable: bool = False

    def matches_header(self, path: Path) -> bool:
        """Returns whether the first bytes of `path` match `header`."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return re.match(self.header, file.read(HEADER_BYTES), re.DOTALL) is not None


def _list_figure_files(*names: str) -> list[OutputFile]:
    return [
        OutputFile(f"figures/{name}.{suffix}", FIGURE_HEADER) for name in names for suffix in ("png", "pdf")
    ]


# Files are archived in this order, so an interruption never leaves a result without its other files.
COMMON_OUTPUTS = (
    OutputFile("result.json", JSON_HEADER),
    OutputFile("report.html", REPORT_HEADER),
    OutputFile("failure.json", JSON_HEADER),
    *_list_figure_files("pairs"),
)
TRAIN_OUTPUTS = (
    *COMMON_OUTPUTS,
    *_list_figure_files("learning", "iou_by_step", "frames_*_sample", "shifts", "reservoir_[0-9]*"),
    OutputFile("states_*_sample.npz", rb"PK.*frames\.npy"),
    OutputFile("fit-profile*.txt", rb"FIT Profiler Report|\Z"),
    OutputFile("metrics.csv", rb"epoch,elapsed_s,|\Z"),
    OutputFile("checkpoints/last.ckpt", rb"PK.*\x06\x00\x00\x00format", reusable=True),
)
RECALL_OUTPUTS = (
    *COMMON_OUTPUTS,
    *_list_figure_files("ladder", "predicted", "layers", "sensitivity", "shuffle", "trace"),
    OutputFile("traces.csv", rb"video,time_s,layer,distance"),
    OutputFile("events.csv", rb"video,time_s,layer,distance"),
    OutputFile("accumulators.csv", rb"video,layer,count"),
    OutputFile("predictions.csv", rb"video,[^\n]*predicted_s"),
    OutputFile("model.json", JSON_HEADER, reusable=True),
)


def find_output_files(directory: Path, output_files: Iterable[OutputFile]) -> dict[Path, OutputFile]:
    """Returns each path in `directory` that has the name of one of `output_files`, in their order."""
    return {path: output for output in output_files for path in sorted(directory.glob(output.pattern))}
