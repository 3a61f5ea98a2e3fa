"""Refuses a setting that the job would not use."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from tempolab.apps.composition import (
    OVERRIDE_GROUPS,
    SELECTOR_KEYS,
    Composition,
    flatten_config,
    get_value,
    has_prefix,
)
from tempolab.apps.validation import LoggerConfig, Schema
from tempolab.errors import require
from tempolab.progress import print_message

# Like 0 and false for a key, these disable the step that a group configures.
DISABLING_OPTIONS = (None, "none")


@dataclass(frozen=True)
class UnusedKeys:
    """Keys that have no effect on a job.

    Attributes:
        prefixes: The keys, or the groups that contain them.
        reason: The end of the sentence "KEY has no effect: ...".
        deciding_keys: The keys and groups whose values make it so.
    """

    prefixes: tuple[str, ...]
    reason: str
    deciding_keys: tuple[str, ...]


def check_unused_keys(
    composition: Composition, config: Schema, rules: Iterable[UnusedKeys]
) -> dict[str, str]:
    """Raises a UserError for an explicit, non-default value that one of `rules` covers.

    Returns:
        The reason for each such key that is accepted because the sweep varies a deciding key, so that
        other jobs can use it.
    """
    # Validation converts values such as "off", but drops the keys of other fit methods.
    values = flatten_config(composition.values) | flatten_config(config.to_dict())
    skipped: dict[str, str] = {}
    for rule in rules:
        deciding_keys = (*rule.deciding_keys, *OVERRIDE_GROUPS)
        is_swept = any(has_prefix(key, deciding_keys) for key in composition.swept_keys)
        for key, setting in _find_changed_settings(composition, values, rule.prefixes).items():
            require(is_swept, f"{setting} has no effect: {rule.reason}. Remove it.")
            skipped[key] = rule.reason
    return skipped


def list_unused_logger_keys(logger: LoggerConfig) -> Iterator[UnusedKeys]:
    """Yields the keys of `logger` that have no effect."""
    if logger.name != "wandb":
        keys = tuple(f"logger.{name}" for name in LoggerConfig.model_fields)
        yield UnusedKeys(keys, "it needs logger=wandb", ("logger",))


def omit_skipped_keys(config: Mapping[str, Any], skipped_keys: Mapping[str, str]) -> dict[str, Any]:
    """Reports each result of `check_unused_keys`, and returns a copy of `config` without it.

    A group as a whole stays in the copy, since it identifies the job.
    """
    result = deepcopy(dict(config))
    for key, reason in skipped_keys.items():
        print_message(f"This job does not use {key}: {reason}.")
        parent_key, _, name = key.rpartition(".")
        parent = get_value(result, parent_key) if parent_key else result
        if isinstance(parent, dict) and key not in SELECTOR_KEYS:
            parent.pop(name, None)
    return result


def _find_changed_settings(
    composition: Composition, values: Mapping[str, Any], prefixes: tuple[str, ...]
) -> dict[str, str]:
    """Returns "key=value" by key. A value that disables a step, such as 0 or false, always holds."""
    settings = {}
    for group, name in SELECTOR_KEYS.items():
        option = get_value(composition.values, f"{group}.{name}")
        is_default = option == composition.default_choices.get(group)
        if group in prefixes and not is_default and option not in DISABLING_OPTIONS:
            settings[group] = f"{group}={option}"
    selectors = {f"{group}.{name}" for group, name in SELECTOR_KEYS.items()}
    for key in composition.find_explicit_keys(*prefixes):
        value = values.get(key)
        if value and value != composition.defaults.get(key) and key not in selectors:
            settings[key] = f"{key}={value}"
    return settings
