"""Saves the tables and the model of a recall result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tempolab.errors import require
from tempolab.recall.events import COUNT_COLUMNS, EVENT_COLUMNS, TRACE_COLUMNS
from tempolab.recall.fitted import save_fitted_model
from tempolab.recall.result import RecallResult
from tempolab.records.files import write_csv

MODEL_FILE = "model.json"
PREDICTIONS_FILE = "predictions.csv"
# Written or removed by every run. A run with fitted= keeps the model.json that it reads.
OUTPUT_NAMES = ("traces.csv", "accumulators.csv", "events.csv", PREDICTIONS_FILE, MODEL_FILE, "report.html")
MODEL_CONFIG_KEYS = ("backbone", "fps", "seed")


def check_inputs_preserved(output_directory: Path, input_paths: Iterable[Path]) -> None:
    """Raises a UserError if an output would replace one of `input_paths`."""
    output_paths = {(output_directory / name).resolve() for name in OUTPUT_NAMES}
    for path in input_paths:
        require(
            path.resolve() not in output_paths,
            f"The input {path} would be overwritten by an output. "
            "Rename it, or choose another output directory (hydra.run.dir).",
        )


def save_tables(output_directory: Path, result: RecallResult) -> None:
    """Writes the CSV files. An earlier predictions.csv is removed if `result` has no predictions."""
    counts = result.get_event_counts()
    predictions_path = output_directory / PREDICTIONS_FILE
    predictions_path.unlink(missing_ok=True)
    write_csv(output_directory / "traces.csv", TRACE_COLUMNS, counts.iterate_trace_rows())
    write_csv(output_directory / "accumulators.csv", COUNT_COLUMNS, counts.iterate_count_rows())
    write_csv(output_directory / "events.csv", EVENT_COLUMNS, counts.iterate_event_rows())
    if result.predictions is not None:
        rows = result.predictions.itertuples(index=False)
        write_csv(predictions_path, list(result.predictions.columns), rows)


def save_model(output_directory: Path, result: RecallResult, config: Mapping[str, Any]) -> None:
    """Writes model.json with the `MODEL_CONFIG_KEYS` of `config`, or removes it if `result` has no model."""
    path = output_directory / MODEL_FILE
    if result.model is None:
        path.unlink(missing_ok=True)
    else:
        model_config = {key: config.get(key) for key in MODEL_CONFIG_KEYS}
        save_fitted_model(path, replace(result.model, config=model_config))
