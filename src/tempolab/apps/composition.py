"""A composed config, and which of its keys the user set on the command line or in a YAML file."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tempolab.apps.jobs import Job
from tempolab.apps.launch import get_config_directory
from tempolab.errors import format_list, require

# Groups whose files are sets of overrides, even when they ship with the package.
OVERRIDE_GROUPS = ("experiment", "thesis")
# The key of a group that identifies the selected option.
SELECTOR_KEYS = {
    "fit": "name",
    "logger": "name",
    "regressor": "name",
    "accumulator": "name",
    "backbone": "kind",
    "outcome": "name",
}


@dataclass(frozen=True)
class Composition:
    """The input of validation.

    Attributes:
        values: The resolved config as nested plain values.
        defaults: The value of each dotted key in the packaged files.
        explicit_keys: Dotted keys set on the command line or in a YAML file of the user's.
        explicit_groups: Groups whose option was selected in either of those ways.
        choices: The selected option of each group.
        config_directories: The search path, in order of precedence.
        swept_keys: Keys and groups that vary between the jobs of a sweep.
        interpolated_keys: Top-level keys that a `${...}` interpolation refers to.
        default_choices: The option of each group in the packaged primary config.
        config_files: The text of each file that `save` of the Python API writes to `.hydra/`.
    """

    values: Mapping[str, Any]
    defaults: Mapping[str, Any]
    explicit_keys: frozenset[str]
    explicit_groups: frozenset[str]
    choices: Mapping[str, str]
    config_directories: tuple[Path, ...]
    swept_keys: frozenset[str] = frozenset()
    interpolated_keys: frozenset[str] = frozenset()
    default_choices: Mapping[str, str | None] = field(default_factory=dict)
    config_files: Mapping[str, str] = field(default_factory=dict)

    def omit_variables(self, config: Mapping[str, Any], schema_keys: Container[str]) -> dict[str, Any]:
        """Returns `config` without the user's own top-level keys that an interpolation reads."""
        variables = {key for key in self.interpolated_keys if key not in schema_keys}
        return {key: value for key, value in config.items() if key not in variables}

    def copy_values(self) -> dict[str, Any]:
        """Returns a deep copy of `values`."""
        return deepcopy(dict(self.values))

    def read_options(self, group: str) -> dict[str, dict[str, Any]]:
        """Returns the unresolved values in each file of `group` on the search path, by option name."""
        directories = reversed(self.config_directories)
        paths = [path for directory in directories for path in directory.glob(f"{group}/*.yaml")]
        return {path.stem: _read_config_file(path)[0] for path in paths}

    def find_explicit_keys(self, *prefixes: str) -> list[str]:
        """Returns the explicit keys that equal one of `prefixes` or are nested in one."""
        return sorted(key for key in self.explicit_keys if has_prefix(key, prefixes))

    def apply_explicit_values(self, config: dict[str, Any], *prefixes: str) -> None:
        """Writes the explicit values under `prefixes` into `config`."""
        for key in self.find_explicit_keys(*prefixes):
            set_value(config, key, get_value(self.values, key))


def has_prefix(key: str, prefixes: Iterable[str]) -> bool:
    """Returns whether the dotted `key` equals one of `prefixes` or is nested in one."""
    return any(f"{key}.".startswith(f"{prefix}.") for prefix in prefixes)


def get_value(config: Mapping[str, Any], key: str) -> Any:
    """Returns the value of a dotted key, or None if it is absent."""
    if key in config:  # A layer name in accumulator.thresholds may contain dots.
        return config[key]
    name, _, remainder = key.partition(".")
    child = config.get(name)
    return get_value(child, remainder) if isinstance(child, Mapping) else None


def set_value(config: dict[str, Any], key: str, value: Any) -> None:
    """Sets a dotted key to a copy of `value`, and creates its missing parents."""
    *parents, name = key.split(".")
    for parent in parents:
        if not isinstance(config.get(parent), dict):
            config[parent] = {}
        config = config[parent]
    config[name] = deepcopy(value)


def flatten_config(node: Any, prefix: str = "") -> dict[str, Any]:
    """Returns the leaves of nested mappings by dotted key. A list is one leaf."""
    if not isinstance(node, Mapping):
        return {prefix: node}
    leaves: dict[str, Any] = {}
    for name, child in node.items():
        leaves |= flatten_config(child, f"{prefix}.{name}".removeprefix("."))
    return leaves


def read_composition(job: Job, app: str) -> Composition:
    """Describes the config of the running Hydra job. `app` is "train" or "recall"."""
    config_name = HydraConfig.get().job.config_name
    swept_keys = _read_swept_keys(job.sweep) if job.sweep else frozenset[str]()
    loader = GlobalHydra.instance().config_loader()
    return build_composition(
        loader, app, job.settings, config_name, job.overrides, job.choices, job.config_directories, swept_keys
    )


def build_composition(
    loader: ConfigLoader,
    app: str,
    settings: DictConfig,
    config_name: str | None,
    overrides: Sequence[str],
    choices: Mapping[str, str],
    config_directories: Sequence[Path],
    swept_keys: frozenset[str] = frozenset(),
) -> Composition:
    """Traces each key of `settings`, which `loader` composed from `overrides`, to its source."""
    values = cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True, throw_on_missing=True))
    defaults_list = loader.compute_defaults_list(config_name, list(overrides), RunMode.RUN)
    packaged, default_choices = _read_config_file(get_config_directory() / app / "config.yaml")
    defaults = flatten_config(packaged)
    sources: dict[str, str] = {}  # explicit key -> the group of the file that set it last
    groups = {override.key_or_group for override in OverridesParser.create().parse_overrides(list(overrides))}
    groups -= {override.key_or_group for override in defaults_list.config_overrides}
    for entry in defaults_list.defaults:
        config_path = Path(str(entry.config_path).removesuffix(".yaml") + ".yaml")
        candidates = (directory / config_path for directory in config_directories)
        path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if path is None or config_path.parts[0] == "hydra":
            continue
        content, file_choices = _read_config_file(path)
        leaves = flatten_config(content, entry.package or "")
        if _holds_defaults(path, config_path, entry.primary):
            defaults |= leaves
            sources = {key: source for key, source in sources.items() if key not in leaves}
        else:
            sources |= dict.fromkeys(leaves, config_path.parent.name)
            groups.update(file_choices)
    for override in defaults_list.config_overrides:
        sources |= dict.fromkeys(flatten_config(override.value(), override.key_or_group), "")

    # A user's own primary config may predate some top-level keys.
    merged = deepcopy(packaged | dict(values))
    selected = dict(choices)
    for group, name in SELECTOR_KEYS.items():
        key = f"{group}.{name}"
        option = get_value(values, key)
        if sources.get(key, group) == group or group not in choices:
            continue
        groups.add(group)
        if option != choices[group]:  # `fit.name=none` means `fit=none`, with that option's defaults.
            merged[group] = _load_option(loader, config_name, group, option)
            selected[group] = option
    composition = Composition(
        values, defaults, frozenset(sources), frozenset(), selected, tuple(config_directories)
    )
    composition.apply_explicit_values(merged, *(key for key in selected if selected[key] != choices[key]))
    return replace(
        composition,
        values=merged,
        explicit_groups=frozenset(groups & set(choices)),
        swept_keys=swept_keys,
        default_choices=default_choices,
        interpolated_keys=frozenset(re.findall(r"\$\{(\w+)", OmegaConf.to_yaml(settings))),
    )


def _holds_defaults(path: Path, config_path: Path, is_primary: bool) -> bool:
    if not path.resolve().is_relative_to(get_config_directory()):
        return False
    return config_path.stem == "config" if is_primary else config_path.parts[0] not in OVERRIDE_GROUPS


def _read_config_file(path: Path) -> tuple[dict[str, Any], dict[str, str | None]]:
    """Returns the file's unresolved values, and the option of each group in its defaults list."""
    content = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path)))
    if not isinstance(content, dict):
        return {}, {}
    content.pop("hydra", None)
    entries = [entry for entry in content.pop("defaults", []) if isinstance(entry, dict)]
    return content, {key.split()[-1].lstrip("/"): entry[key] for entry in entries for key in entry}


def _load_option(loader: ConfigLoader, config_name: str | None, group: str, option: object) -> Any:
    options = ["csv", "wandb"] if group == "logger" else loader.get_group_options(group)
    hint = " To name a W&B run, set logger.run_name." if group == "logger" else ""
    require(
        option in options,
        f"{group}.{SELECTOR_KEYS[group]}={option} is not an option of {group}. "
        f"Choose {group}= from: {format_list(options)}.{hint}",
    )
    config = loader.load_configuration(config_name, [f"{group}={option}"], RunMode.RUN)
    return OmegaConf.to_container(config[group], resolve=True)


def _read_swept_keys(sweep_directory: Path) -> frozenset[str]:
    """Reads the sweep's own overrides, since a job receives only one value of each."""
    path = sweep_directory / "multirun.yaml"
    if not path.exists():  # Writing it is up to the sweeper.
        return frozenset()
    hydra = cast(dict[str, Any], OmegaConf.to_container(cast(DictConfig, OmegaConf.load(path)).hydra))
    parameters = [f"{key}={value}" for key, value in (hydra["sweeper"].get("params") or {}).items()]
    overrides = OverridesParser.create().parse_overrides([*parameters, *hydra["overrides"]["task"]])
    is_swept = {override.key_or_group: override.is_sweep_override() for override in overrides}
    return frozenset(key for key in is_swept if is_swept[key])
