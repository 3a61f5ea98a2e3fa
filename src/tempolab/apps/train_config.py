"""The schema of train.py, and how `weights=` and `resume=` combine with a checkpoint's config."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

from pydantic import StrictInt

from tempolab.apps.applicability import UnusedKeys, list_unused_logger_keys
from tempolab.apps.composition import Composition, get_value, has_prefix
from tempolab.apps.targets import (
    TARGET_KEY,
    check_stored_targets,
    convert_target,
    get_target,
    is_builtin_target,
)
from tempolab.apps.validation import (
    LoggerConfig,
    Schema,
    convert_arguments,
    convert_value,
    get_parameter_types,
)
from tempolab.errors import require
from tempolab.saliency.data.stimuli import Split
from tempolab.saliency.networks.network import Network
from tempolab.saliency.networks.reservoir import ReservoirConfig
from tempolab.training.interfaces import GENERAL_TRAINER_KEYS, EvaluationOptions, FitMethod, Task
from tempolab.training.options import TrainerOptions

MUTABLE_ON_RESUME = ("trainer", "logger", "shifts", "diagnostics", "export_states", "resume", "data.root")
# Arguments of the built-in models that only determine the initial weights.
INITIALIZATION_KEYS = (
    *("seed", "matrix", "spectral_radius", "sparsity", "input_scaling", "bias_scaling"),
    *("cross_weight", "forward_share", "backward_share", "encoder_weights"),
)


class RunConfig(Schema):
    """The keys of train.py. Each mapping is checked against the signature that receives it."""

    seed: StrictInt
    resume: str | None
    weights: str | None
    shifts: bool = False
    diagnostics: bool = False
    export_states: bool = False
    trainer: Mapping[str, Any]
    logger: LoggerConfig
    fit: Mapping[str, Any]
    data: Mapping[str, Any]
    model: Mapping[str, Any]
    names: Mapping[str, str]  # the selected options of `model` and `data`


@dataclass(frozen=True)
class ConfigResolver:
    """Creates the validated config of a run.

    Attributes:
        composition: The composed config.
        network_class: The class of a network that the caller built, which replaces the `model` group.
    """

    composition: Composition
    network_class: type | None = None

    def create_config(self, weights_config: Mapping[str, Any] | None = None) -> RunConfig:
        """Returns the config of a new run. `weights_config` is stored in the checkpoint of `weights=`."""
        values = self.composition.copy_values()
        choices = self.composition.choices
        values["names"] = {group: choices.get(group) or "custom" for group in ("model", "data")}
        if weights_config is not None and self.network_class is None:
            self._apply_stored_model(values, weights_config)
        return self._validate_config(values)

    def restore_config(self, checkpoint_config: Mapping[str, Any]) -> RunConfig:
        """Returns a checkpoint's config as it was stored."""
        stored = {key: value for key, value in checkpoint_config.items() if key in RunConfig.model_fields}
        if self.network_class is not None:
            stored["model"] = {}
        check_stored_targets(stored, self.composition, "The checkpoint")
        return self._validate_config(deepcopy(stored))

    def create_resumed_config(self, checkpoint_config: Mapping[str, Any]) -> RunConfig:
        """Applies the explicit keys to a checkpoint's config, and refuses those that would change its run."""
        composition = self.composition
        stored = self.restore_config(checkpoint_config).to_dict()
        stored_choices = stored["names"] | {"fit": stored["fit"]["name"]}
        choices = {**composition.choices, "fit": self._get_fit_name(composition.values["fit"])}
        for group in sorted(composition.explicit_groups & set(stored_choices)):
            _check_unchanged(group, choices[group], stored_choices[group])
        values = deepcopy(stored)
        if "logger" in composition.explicit_groups and values["logger"]["name"] != choices["logger"]:
            values["logger"] = composition.copy_values()["logger"]
        composition.apply_explicit_values(values, *composition.values)
        config = self._validate_config(values)
        values = config.to_dict()
        for key in sorted(composition.explicit_keys):
            if not has_prefix(key, MUTABLE_ON_RESUME):
                _check_unchanged(key, get_value(values, key), get_value(stored, key))
        return config

    def _apply_stored_model(self, values: dict[str, Any], weights_config: Mapping[str, Any]) -> None:
        composition = self.composition
        stored_model = deepcopy(weights_config["model"])
        stored_name = weights_config["names"]["model"]
        if "model" not in composition.explicit_groups or values["names"]["model"] == stored_name:
            check_stored_targets(stored_model, composition, "The checkpoint")
            values["model"] = dict(stored_model)
            values["names"]["model"] = stored_name
            if "frame_size" in values["model"] and values["data"].get("frame_size"):
                values["model"]["frame_size"] = values["data"]["frame_size"]
            composition.apply_explicit_values(values, "model")
        model = values["model"]
        if not is_builtin_target(model):
            return
        for name in set(INITIALIZATION_KEYS) & set(model):
            stored_value = stored_model.get(name, model[name])
            require(
                f"model.{name}" not in composition.explicit_keys or model[name] == stored_value,
                f"model.{name}={model[name]} only determines initial weights, and weights= "
                f"replaces them with those made with {stored_value}. Remove one of the two keys.",
            )
            model[name] = stored_value

    def _validate_config(self, values: dict[str, Any]) -> RunConfig:
        for group in ("fit", "model", "data", "trainer"):
            require(isinstance(values.get(group), dict), f"{group} must be a mapping of keys.")
        values.pop("fit_defaults", None)  # Only the interpolations in a fit's file read it.
        converted = {
            "fit": self._convert_fit(values["fit"]),
            "model": self._convert_model(values["model"]),
            "data": _convert_data(values["data"]),
            "trainer": _convert_trainer(values["trainer"]),
        }
        if self.network_class is not None:
            converted["names"] = values["names"] | {"model": self.network_class.__name__}
        require(
            converted["data"].get("seed", values["seed"]) == values["seed"],
            "data.seed has no effect: the data take the run's seed. Set seed= instead.",
        )
        frame_size = converted["data"].get("frame_size")
        model_frame_size = converted["model"].get("frame_size", frame_size)
        require(
            "model.frame_size" not in self.composition.explicit_keys
            or frame_size in (None, model_frame_size),
            f"model.frame_size={model_frame_size} differs from data.frame_size={frame_size}. Remove it.",
        )
        return RunConfig.from_dict(
            self.composition.omit_variables(values, RunConfig.model_fields) | converted
        )

    def _convert_model(self, model: dict[str, Any]) -> dict[str, Any]:
        if self.network_class is None:
            option_types = get_parameter_types(ReservoirConfig) | get_parameter_types(Network)
            return convert_target("model", model, (), option_types if is_builtin_target(model) else None)
        explicit_keys = self.composition.find_explicit_keys("model")
        require(
            not explicit_keys and "model" not in self.composition.explicit_groups,
            "A config file sets model, but model is an nn.Module that is already built. Remove one of them.",
        )
        return {TARGET_KEY: f"{self.network_class.__module__}.{self.network_class.__qualname__}"}

    def _get_fit_name(self, fit: Mapping[str, Any]) -> str:
        return str(fit.get("name", self.composition.choices.get("fit")))

    def _convert_fit(self, fit: dict[str, Any]) -> dict[str, Any]:
        """Omits the keys that belong to other options, which `list_unused_keys` reports."""
        options = self.composition.read_options("fit")
        name = self._get_fit_name(fit)
        # A user's file may select an existing method by its name alone.
        target = fit.get(TARGET_KEY, options.get(name, {}).get(TARGET_KEY))
        node = {"name": name, TARGET_KEY: target}
        accepted_keys = {*node, *options.get(name, {}), *get_parameter_types(get_target("fit", node))}
        foreign_keys = {key for option in options.values() for key in option} - accepted_keys
        arguments = {key: value for key, value in fit.items() if key not in foreign_keys}
        return convert_target("fit", node | arguments, ("name",))


def list_unused_keys(
    composition: Composition, config: RunConfig, task: Task, method: FitMethod, is_trainable: bool
) -> Iterator[UnusedKeys]:
    """Yields the keys that have no effect on the run.

    Arguments:
        is_trainable: Whether the network has trainable parameters.
    """
    fit_name = config.fit["name"]
    foreign_keys = tuple(f"fit.{name}" for name in composition.values["fit"] if name not in config.fit)
    yield UnusedKeys(foreign_keys, f"fit={fit_name} has no such key", ("fit",))
    yield from list_unused_logger_keys(config.logger)
    output_keys = tuple(key.name for key in fields(EvaluationOptions) if key.name not in task.output_keys)
    yield UnusedKeys(output_keys, f"the {task.name} task has no such output", ("model", "data"))

    training_keys = [f"trainer.{name}" for name in config.trainer if name not in GENERAL_TRAINER_KEYS]
    devices = config.trainer.get("devices")
    if isinstance(devices, list) and len(devices) == 1:  # selects the GPU that scores
        training_keys.remove("trainer.devices")
    if is_builtin_target(config.model):
        training_keys.append("model.dropout")
    training_keys.append("data.training_batch_size")
    if is_trainable:
        reason = f"fit={fit_name} does not use it"
        training_keys = [key for key in training_keys if not has_prefix(key, method.used_keys)]
    else:
        reason = f"model={config.names['model']} has no trainable parameters"
        yield UnusedKeys(("fit",), reason, ("model",))
    yield UnusedKeys(tuple(training_keys), reason, ("fit", "model", "resume"))


def _check_unchanged(key: str, value: object, stored_value: object) -> None:
    require(
        value == stored_value,
        f"resume= continues a run with {key}={stored_value}, not {value}. "
        "To change it, start a new run with weights=.",
    )


def _convert_data(data: dict[str, Any]) -> dict[str, Any]:
    values = dict(data)
    for name in ("in_sample", "out_of_sample"):
        if isinstance(values.get(name), dict) and is_builtin_target(data):
            values[name] = convert_arguments(f"data.{name}", values[name], get_parameter_types(Split))
    converted = convert_target("data", values)
    for name in ("root", "in_sample", "out_of_sample"):  # so that the run resumes from any directory
        if isinstance(converted.get(name), str):
            converted[name] = str(Path(converted[name]).absolute())
    return converted


def _convert_trainer(trainer: dict[str, Any]) -> dict[str, Any]:
    """Converts the boolean arguments. `training` validates the names and the other values."""
    converted = dict(trainer)
    for name, annotation in get_parameter_types(TrainerOptions).items():
        value = trainer.get(name)
        # trainer.deterministic also takes "warn".
        if value not in (None, "warn") and bool in (annotation, *get_args(annotation)):
            converted[name] = convert_value(f"trainer.{name}", value, bool)
    return converted
