"""Labels that distinguish the runs of a comparison."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tempolab.records.sweeps import Run, flatten_dict


def label_configs(
    names: Sequence[str], configs: Sequence[dict[str, Any]], ignored_keys: Sequence[str]
) -> list[str]:
    """Returns each name with the keys that distinguish its config from the others of that name.

    Two labels are equal only if the configs are, apart from `ignored_keys` and the keys below them.
    """
    prefixes = tuple(f"{key}." for key in ignored_keys)
    flat_configs = [
        {key: str(value) for key, value in flatten_dict(config).items() if not f"{key}.".startswith(prefixes)}
        for config in configs
    ]
    # Keys that only some configs have, such as those of one fit method, are added only where still needed.
    labels = _append_differing_keys(names, flat_configs, missing_value=None)
    return _append_differing_keys(labels, flat_configs, missing_value="None")


def distinguish_duplicates(labels: Sequence[str], runs: Sequence[Run]) -> list[str]:
    """Appends a directory to the labels under which a seed occurs twice.

    It is the sweep's directory where that suffices, so that each sweep's seeds keep a common label.
    """
    distinct_labels = list(labels)
    for label, indices in group_indices(labels).items():
        seeds = [runs[index].result["config"]["seed"] for index in indices]
        if len(set(seeds)) == len(seeds):
            continue
        directories = [runs[index].directory.resolve() for index in indices]
        parents = [directory.parent for directory in directories]
        if len(set(seeds)) > 1 and len(set(zip(parents, seeds, strict=True))) == len(seeds):
            directories = parents
        root = Path(os.path.commonpath(directories))
        for index, directory in zip(indices, directories, strict=True):
            distinct_labels[index] = f"{label} ({directory.relative_to(root).as_posix()})"
    return distinct_labels


def group_indices(labels: Sequence[str]) -> dict[str, list[int]]:
    """Returns the indices at which each label occurs, in order of first occurrence."""
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        groups[label].append(index)
    return groups


def _append_differing_keys(
    labels: Sequence[str], flat_configs: Sequence[Mapping[str, str]], missing_value: str | None
) -> list[str]:
    """A config without a key counts as having `missing_value`, or not at all if that is None."""
    extended_labels = list(labels)
    for indices in group_indices(labels).values():
        for key in dict.fromkeys(key for index in indices for key in flat_configs[index]):
            values = {index: flat_configs[index].get(key, missing_value) for index in indices}
            if len(set(values.values()) - {None}) < 2:
                continue
            for index, value in values.items():
                if value is not None and value != missing_value:
                    extended_labels[index] += f" {key.removesuffix('.name')}={value}"
    return extended_labels
