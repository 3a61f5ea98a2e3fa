"""From a composed config to the objects of a training run, for train.py and `train_model`."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tempolab.apps.applicability import check_unused_keys, omit_skipped_keys
from tempolab.apps.composition import Composition
from tempolab.apps.targets import instantiate_target
from tempolab.apps.train_config import ConfigResolver, RunConfig, list_unused_keys
from tempolab.saliency.networks.limits import disable_size_limits
from tempolab.training.checkpoints import load_weights, read_checkpoint
from tempolab.training.interfaces import EvaluationOptions, FitMethod, RunSettings, Task
from tempolab.training.methods import NoFit
from tempolab.training.options import parse_trainer_options
from tempolab.training.parameters import count_parameters
from tempolab.training.runner import check_run, create_task

SIZE_KEYS = ("_target_", "frame_size", "units", "filters", "kernels", "delays")
SCORING_TRAINER_KEYS = ("accelerator", "devices", "max_epochs", "max_steps", "max_time")


@dataclass(frozen=True)
class TrainingSetup:
    """A validated run. `settings.config` is the config that its outputs record."""

    config: RunConfig
    network: nn.Module
    task: Task
    method: FitMethod
    settings: RunSettings


def prepare_training(
    composition: Composition,
    compose_with_frame_size: Callable[[list[int]], Composition],
    network: nn.Module | None = None,
    job_checkpoint: Path | None = None,
) -> TrainingSetup:
    """Validates the config and builds its objects, without writing a file.

    Arguments:
        composition: The composed config.
        compose_with_frame_size: Composes it again with the `data.frame_size` that the data files have.
        network: A network to use instead of the config's `model`.
        job_checkpoint: The checkpoint of an interrupted attempt of the same sweep job.

    Raises:
        UserError: For any setting that the run cannot apply.
    """
    resume_path = job_checkpoint or composition.values["resume"]
    checkpoint_path = resume_path or composition.values["weights"]
    checkpoint = read_checkpoint(str(checkpoint_path)) if checkpoint_path else {}
    network_class = None if network is None else type(network)
    resolver = ConfigResolver(composition, network_class)
    if job_checkpoint:
        config = resolver.restore_config(checkpoint["config"])
    elif resume_path:
        config = resolver.create_resumed_config(checkpoint["config"])
    else:
        config = resolver.create_config(checkpoint.get("config"))
    data = instantiate_target(config.data, seed=config.seed)
    if not resume_path and "frame_size" in config.data and config.data["frame_size"] is None:
        composition = compose_with_frame_size(list(data.frame_size))
        config = ConfigResolver(composition, network_class).create_config(checkpoint.get("config"))
    torch.manual_seed(config.seed)
    if network is None:
        network = _build_network(config, checkpoint)
    if checkpoint:
        load_weights(network, checkpoint)

    method: FitMethod = instantiate_target(config.fit, ("name",))
    options = EvaluationOptions(**{key.name: getattr(config, key.name) for key in fields(EvaluationOptions)})
    task = create_task(data, options)
    is_trainable = count_parameters(network)["trainable"] > 0
    rules = list_unused_keys(composition, config, task, method, is_trainable)
    recorded_config = omit_skipped_keys(config.to_dict(), check_unused_keys(composition, config, rules))

    trainer = recorded_config["trainer"]
    # A fit without epochs is complete once it has a checkpoint, so resuming it only scores.
    is_fitted = bool(resume_path) and "optimizer_states" not in checkpoint
    if is_fitted:
        method = NoFit()
        trainer = {key: value for key, value in trainer.items() if key in SCORING_TRAINER_KEYS}
    settings = RunSettings(
        trainer=parse_trainer_options(trainer),
        seed=config.seed,
        config=recorded_config,
        run_id=checkpoint["run_id"] if resume_path else None,
        resume=None if is_fitted else resume_path,
        is_pretrained=bool(checkpoint),
        previous_fit_s=checkpoint["fit_s"] if is_fitted else 0.0,
    )
    check_run(network, task, method, settings)
    return TrainingSetup(config, network, task, method, settings)


def _build_network(config: RunConfig, checkpoint: Mapping[str, Any]) -> nn.Module:
    """Builds `config.model`. If `checkpoint` is not empty, its weights will replace the initial ones."""
    arguments = {}
    has_stored_size = False
    if checkpoint:
        stored_model = checkpoint["config"]["model"]
        has_stored_size = all(config.model.get(key) == stored_model.get(key) for key in SIZE_KEYS)
        if "encoder_weights" in config.model:  # avoids a download
            arguments["encoder_weights"] = "random"
    with disable_size_limits() if has_stored_size else nullcontext():
        network: nn.Module = instantiate_target(config.model, (), **arguments)
    return network
