"""The config groups of recall.py that select a class by `_target_`."""

from collections.abc import Mapping
from typing import Any, cast

from tempolab.apps.composition import Composition, set_value
from tempolab.apps.targets import TARGET_KEY, convert_target, get_target, instantiate_target
from tempolab.errors import require
from tempolab.recall.accumulators import ACCUMULATORS
from tempolab.recall.extraction.measure import ChangeMeasure
from tempolab.recall.extraction.registry import create_measure
from tempolab.recall.outcomes.interface import Outcome
from tempolab.recall.regressors import REGRESSORS

DEFAULT_OUTCOME = {TARGET_KEY: "tempolab.recall.outcomes.duration.DurationOutcome", "name": "duration"}
SELECTORS = {"backbone": "kind", "accumulator": "name", "regressor": "name", "outcome": "name"}


def convert_components(values: dict[str, Any]) -> None:
    """Converts each group's keys, in place, to the types in the signature of its `_target_`.

    A built-in option is identified by `backbone.kind` or `name` alone, since a config file or a stored model
    need not have a `_target_`. It is added here.
    """
    values.setdefault("outcome", dict(DEFAULT_OUTCOME))
    for group, selector in SELECTORS.items():
        node = values.get(group)
        require(
            isinstance(node, dict) and node.get(selector), f"The config lacks the key {group}.{selector}."
        )
        require("seed" not in values[group], f"{group}.seed has no effect. Set the top-level key seed.")
    backbone = values["backbone"]
    if TARGET_KEY not in backbone:
        backbone[TARGET_KEY] = _get_import_path(type(create_measure(backbone["kind"])))
    for group in ("backbone", "outcome"):
        values[group] = convert_target(group, values[group], [SELECTORS[group]])
    for group, registry in (("accumulator", ACCUMULATORS), ("regressor", REGRESSORS)):
        node = values[group]
        target = get_target(group, node) if TARGET_KEY in node else None
        component_class = registry.get_class(node)
        if target is not component_class:
            node[TARGET_KEY] = _get_import_path(component_class)
        values[group] = convert_target(group, node, ["name", *registry.list_unused_settings(node)])


def instantiate_measure(backbone: Mapping[str, Any]) -> ChangeMeasure:
    """Returns the unresolved measure of the `backbone` group, which reads no file."""
    return cast(ChangeMeasure, instantiate_target(backbone, ["kind"]))


def instantiate_outcome(outcome: Mapping[str, Any]) -> Outcome:
    """Returns the object of the `outcome` group."""
    return cast(Outcome, instantiate_target(outcome, ["name"]))


def set_defaults(values: dict[str, Any], composition: Composition, defaults: Mapping[str, Any]) -> None:
    """Writes each of `defaults`, by dotted key, into `values`, unless the user set that key."""
    for key, value in defaults.items():
        if not composition.find_explicit_keys(key):
            set_value(values, key, value)


def is_selected_by_user(composition: Composition, group: str) -> bool:
    """Returns whether the user chose the option or the `_target_` of `group`."""
    return group in composition.explicit_groups or f"{group}.{TARGET_KEY}" in composition.explicit_keys


def select_builtin_option(values: dict[str, Any], group: str, option: str) -> None:
    """Switches `group` to a built-in `option`, and keeps its other keys."""
    values[group][SELECTORS[group]] = option
    values[group].pop(TARGET_KEY, None)
    convert_components(values)


def _get_import_path(component_class: type) -> str:
    return f"{component_class.__module__}.{component_class.__qualname__}"
