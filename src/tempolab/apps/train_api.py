"""`tempolab.train_model`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from tempolab.apps.api import compose_config, extend_import_path, merge_arguments, open_output_directory
from tempolab.apps.composition import Composition, has_prefix
from tempolab.apps.train import INPUT_KEYS, KEYS
from tempolab.apps.train_outputs import format_summary, print_summary, write_outputs
from tempolab.apps.train_setup import TrainingSetup, prepare_training
from tempolab.errors import require
from tempolab.progress import enable_progress
from tempolab.records.files import to_json_value
from tempolab.records.output_files import TRAIN_OUTPUTS
from tempolab.records.results import write_result
from tempolab.records.tracking import start_tracking
from tempolab.training.interfaces import Result
from tempolab.training.runner import TrainingRun, run_training


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """A trained and scored network, held in memory until `save`."""

    _composition: Composition
    _setup: TrainingSetup
    _run: TrainingRun

    @property
    def scores(self) -> dict[str, dict[str, Any]]:
        """The scores by split and name, as in `result.json`: `scores["in_sample"]["mean_iou"]`."""
        return dict(to_json_value(self._run.result.to_dict()["scores"]))

    @property
    def history(self) -> pd.DataFrame:
        """The rows of `metrics.csv`: one per epoch, or a single one for a fit without epochs."""
        return self._run.history.copy()

    @property
    def network(self) -> nn.Module:
        """The trained network, in evaluation mode."""
        return self._run.network

    @property
    def result(self) -> Result:
        """The typed result, which also has the reference scores, shifts and diagnostics."""
        return self._run.result

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the validated config, as in `result.json`."""
        return dict(to_json_value(dict(self._setup.settings.config)))

    def save(self, directory: str | Path) -> Path:
        """Writes the files and the report that train.py writes. With `logger=wandb`, also logs a W&B run.

        Arguments:
            directory: The output directory. An earlier run in it moves to `previous/<timestamp>/`.

        Returns:
            The path of `report.html`.
        """
        config = self.config
        logger = self._setup.config.logger.model_dump(mode="json")
        with (
            open_output_directory(directory, TRAIN_OUTPUTS, self._composition, INPUT_KEYS) as path,
            start_tracking(logger, path, config) as tracker,
        ):
            for _, row in self._run.history.iterrows():
                tracker.log_metrics(row.dropna().to_dict())
            write_outputs(self._setup.task, self._run, config, path, tracker)
            write_result(path, config, self._run.result.to_dict())
        return path / "report.html"

    def __repr__(self) -> str:
        config = self._setup.config
        names = config.names
        return f"TrainedModel(model={names['model']!r}, data={names['data']!r}, fit={config.fit['name']!r})"

    def _repr_html_(self) -> str:
        return format_summary(self._setup.task, self._run, self.config)


def train_model(
    model: str | nn.Module | None = None,
    data: str | None = None,
    overrides: Mapping[str, object] | None = None,
    *,
    config_dir: str | Path | None = None,
    progress: bool = False,
) -> TrainedModel:
    """Trains and scores a network as train.py does, without writing an output file.

    Arguments:
        model: An option of the `model` group, or a module, which is trained in place. A saliency network
            maps frames of (batch, step, height, width) to masks of the same shape.
        data: An option of the `data` group.
        overrides: Any key or group of train.py, such as `{"fit": "closed_form", "model.units": 200}`.
        config_dir: A directory of additional config files and modules, as `--config-dir` takes.
        progress: Whether to display progress bars and the score table.

    Raises:
        UserError: For an invalid setting, or one that has no effect on the run.
    """
    values = merge_arguments(overrides, model=model, data=data)
    network = values.get("model")
    if isinstance(network, nn.Module):
        del values["model"]
        for key in values:
            require(
                not has_prefix(key.lstrip("+"), ["model"]),
                f"{key} has no effect: model is an nn.Module that is already built. Remove it.",
            )
    else:
        require(
            network is None or isinstance(network, str),
            f"model must be the name of a model or an nn.Module instance, not {network!r}.",
        )
        network = None

    def compose_with_frame_size(frame_size: list[int]) -> Composition:
        return compose_config("train", KEYS, values | {"data.frame_size": frame_size}, config_dir)

    composition = compose_config("train", KEYS, values, config_dir)
    with enable_progress(progress), extend_import_path(config_dir), torch.random.fork_rng(devices=[]):
        setup = prepare_training(composition, compose_with_frame_size, network)
        run = run_training(setup.network, setup.task, setup.method, setup.settings)
        if run is None:  # Under torchrun or srun, only rank 0 continues after training.
            raise SystemExit(0)
        print_summary(setup.task, run)
    return TrainedModel(composition, setup, run)
