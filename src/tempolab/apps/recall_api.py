"""`tempolab.analyze_recall`: recall.py as a function."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tempolab.apps.api import compose_config, extend_import_path, merge_arguments, open_output_directory
from tempolab.apps.composition import Composition
from tempolab.apps.recall import INPUT_KEYS, KEYS
from tempolab.apps.recall_job import REPORT_FILE, build_study, save_run, validate_settings
from tempolab.apps.recall_schema import RecallConfig
from tempolab.errors import require
from tempolab.recall.result import RecallResult
from tempolab.recall.study import Study
from tempolab.records.output_files import RECALL_OUTPUTS
from tempolab.reports.recall.summary import format_html, format_title
from tempolab.reports.recall.text import describe_result

# The recorded value of `trials` for a table that has no file.
DATA_FRAME_LABEL = "<DataFrame>"


@dataclass(frozen=True, eq=False, repr=False)
class RecallAnalysis:
    """A computed recall study. It displays its summary in a notebook.

    Attributes:
        result: The typed result.
        config: The validated settings.
    """

    result: RecallResult
    config: RecallConfig
    _study: Study
    _composition: Composition

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """Held-out scores of single trials, by model and metric. Empty if no model was validated."""
        return self.result.scores

    @property
    def video_scores(self) -> dict[str, dict[str, float]]:
        """Held-out scores of video means, by model and metric."""
        return self.result.video_scores

    @property
    def traces(self) -> pd.DataFrame:
        """The rows of traces.csv: video, time_s, layer and distance."""
        return self.result.traces

    @property
    def counts(self) -> pd.DataFrame:
        """The rows of accumulators.csv: video, layer, count and count_sd."""
        return self.result.counts

    @property
    def predictions(self) -> pd.DataFrame | None:
        """A copy of the rows of predictions.csv, or None if nothing was predicted."""
        return None if self.result.predictions is None else self.result.predictions.copy()

    def save(self, directory: str | Path) -> Path:
        """Writes the files of recall.py, and logs the run to W&B under `logger=wandb`.

        Arguments:
            directory: The output directory. An earlier run in it is moved to `previous/`.

        Returns:
            The path of report.html.
        """
        with open_output_directory(directory, RECALL_OUTPUTS, self._composition, INPUT_KEYS) as path:
            save_run(self._study, lambda: self.result, path, self.config.to_dict())
        return path / REPORT_FILE

    def __repr__(self) -> str:
        return f"{format_title(self.result)}\n{describe_result(self.result)}"

    def _repr_html_(self) -> str:
        return format_html(self.result)


def analyze_recall(
    videos: str | Path | None = None,
    trials: str | Path | pd.DataFrame | None = None,
    overrides: Mapping[str, object] | None = None,
    *,
    config_dir: str | Path | None = None,
) -> RecallAnalysis:
    """Computes what recall.py computes. It prints nothing and writes only to the cache.

    Arguments:
        videos: The directory of videos. With no `archive` in `overrides` either, the simulated demo study.
        trials: A table with one row per trial, or its file, directory or glob pattern. Without it, the
            analysis stops at the counts.
        overrides: Values of the command's keys and groups, such as `{"backbone": "pixels", "fps": 2}`.
        config_dir: A directory of additional config files and modules, as `--config-dir` takes.

    Raises:
        UserError: For an invalid input, or a key that has no effect.
    """
    values = merge_arguments(overrides, videos=videos, trials=trials)
    table = values.get("trials")
    data_frame = table if isinstance(table, pd.DataFrame) else None
    if data_frame is not None:
        values["trials"] = DATA_FRAME_LABEL
    composition = compose_config("recall", KEYS, values, config_dir)
    with extend_import_path(config_dir):
        settings = validate_settings(composition)
        _check_command_only_keys(settings.config)
        require(
            data_frame is None or settings.config.sheet is None,
            "sheet has no effect: trials is a DataFrame. Remove it.",
        )
        study = build_study(settings.config, settings.fitted, data_frame)
        return RecallAnalysis(study.compute_result(), settings.config, study, composition)


def _check_command_only_keys(config: RecallConfig) -> None:
    """Under these keys the command produces no result."""
    require(
        not config.dry_run,
        "dry_run=true is not available in the Python API. Remove it; result.account lists the trials.",
    )
    require(
        config.shards == 1,
        f"shards={config.shards} is not available in the Python API. Remove it, or use recall.py.",
    )
