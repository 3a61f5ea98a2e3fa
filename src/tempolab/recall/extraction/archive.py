"""Reads the traces that Navez (2023) published."""

import io
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tempolab.errors import UserError, make_choice_error, require
from tempolab.recall.extraction.measure import ArchiveLayout
from tempolab.recall.extraction.registry import MEASURE_CLASSES, create_measure
from tempolab.recall.traces import Trace, Traces

DURATION_IN_NAME = re.compile(r"\.(\d+)\.[BH]\.")
MIN_TRACE_LENGTH = 3


class RestrictedUnpickler(pickle.Unpickler):
    """Allows NumPy scalars and no other class, so that loading a file executes no code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return _NumericDtype
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return _decode_scalar
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and only plain numbers are read")


class _NumericDtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds values of type {code}, and only plain numbers are read")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _decode_scalar(scalar_type: _NumericDtype, content: bytes) -> object:
    return np.frombuffer(content, scalar_type.dtype)[0].item()


def list_archived_backbones(directory: str | Path) -> list[str]:
    """Returns each `backbone.kind` whose traces are in `directory`. Raises a UserError if there is none."""
    return list(_find_layouts(directory))


def read_archive(directory: str | Path, kind: str) -> Traces:
    """Returns the traces and stored counts of the backbone `kind` from the archive in `directory`."""
    layouts = _find_layouts(directory)
    if kind not in layouts:
        raise make_choice_error("backbone for this archive:", kind, list(layouts))
    layout = layouts[kind]
    series = _read_pickle(Path(directory), layout.traces_pattern)
    counts = _read_pickle(Path(directory), layout.counts_pattern)
    try:
        if layout.is_cumulative:
            (layer,) = create_measure(kind).layer_names
            series = {name: {layer: np.diff(sums, prepend=0)} for name, sums in series.items()}
            counts = {name: {layer: total} for name, total in counts.items()}
        layers = list(next(iter(series.values())))
        videos = {}
        for name in sorted(series):
            distances = np.array([series[name][layer] for layer in layers], float).T
            stored_counts = np.array([counts[name][layer] for layer in layers], float) if counts else None
            require(
                len(distances) >= MIN_TRACE_LENGTH and np.isfinite(distances).all(),
                f"archive: the trace of {name} is unusable.",
            )
            duration_match = DURATION_IN_NAME.search(name)
            duration = float(duration_match[1] if duration_match else len(distances))
            videos[name] = Trace(np.empty(0), distances, duration, stored=stored_counts)
    except (TypeError, KeyError, AttributeError, StopIteration) as error:
        raise UserError(
            f"archive: the files for {kind} in {directory} are not in the published form."
        ) from error
    traces = Traces(videos, layers, {"source": "archive", "backbone": kind}, layout.unreliable_start)
    set_durations(traces, {name: trace.duration for name, trace in videos.items()})
    return traces


def set_durations(traces: Traces, durations: Mapping[str, float]) -> None:
    """Sets the duration in seconds, and the sample times, of each video in `durations`.

    An archive holds every 30th frame at an unknown frame rate, so its times follow from the duration.
    """
    first_sample_index = 0 if traces.unreliable_start else 1
    for name, duration in durations.items():
        trace = traces.videos[name]
        sample_count = len(trace.distances)
        trace.duration = duration
        trace.times = (np.arange(sample_count) + first_sample_index) * duration / sample_count


def _find_layouts(directory: str | Path) -> dict[str, ArchiveLayout]:
    require(Path(directory).is_dir(), f"archive: there is no directory {directory}.")
    layouts = {}
    for kind in MEASURE_CLASSES:
        layout = create_measure(kind).archive_layout
        if layout and _find_files(Path(directory), layout.traces_pattern):
            layouts[kind] = layout
    require(layouts, f"archive: {directory} holds no traces, such as videos_l2_64_resnet18.p.")
    return layouts


def _find_files(directory: Path, pattern: str) -> list[Path]:
    """The `*` of `pattern` is the number of videos. A clone also has `videos_accs_histories_64_*.p`."""
    name_pattern = re.compile(re.escape(pattern).replace(r"\*", r"\d+"))
    paths = sorted(path for path in directory.rglob(pattern) if name_pattern.fullmatch(path.name))
    return [path for path in paths if path.parent == directory] or paths


def _read_pickle(directory: Path, pattern: str) -> Any:
    paths = _find_files(directory, pattern)
    require(len(paths) < 2, f"archive: several files fit {pattern}: {', '.join(map(str, paths))}. Keep one.")
    try:
        return RestrictedUnpickler(io.BytesIO(paths[0].read_bytes())).load() if paths else {}
    except Exception as error:  # A corrupt pickle raises many exception types.
        raise UserError(f"archive: cannot read {paths[0]}: {error}") from error
