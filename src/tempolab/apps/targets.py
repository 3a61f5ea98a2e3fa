"""Config nodes with a `_target_`: import, type conversion and instantiation."""

import inspect
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from tempolab.apps.composition import Composition
from tempolab.apps.launch import get_config_directory
from tempolab.apps.validation import convert_value, get_parameter_types
from tempolab.errors import UserError, make_choice_error, require

TARGET_KEY = "_target_"
HYDRA_KEYS = (TARGET_KEY, "_args_", "_convert_", "_partial_", "_recursive_")


def get_target(prefix: str, node: Mapping[str, Any]) -> Callable[..., Any]:
    """Imports the class or function that `node` names. `prefix` is the node's key, for error messages."""
    path = node.get(TARGET_KEY)
    require(isinstance(path, str), f"{prefix} needs a _target_, the import path of a class.")
    try:
        target = get_object(str(path))
    except (ImportError, ValueError) as error:
        detail = str(error.__cause__ or error).splitlines()[0]
        raise UserError(f"{prefix}._target_: cannot import {path}: {detail}") from error
    require(callable(target), f"{prefix}._target_={path} is not a class or function.")
    return cast(Callable[..., Any], target)


def convert_target(
    prefix: str,
    node: Mapping[str, Any],
    ignored_keys: Container[str] = (),
    extra_types: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns `node` with each value converted to its type in the target's signature.

    Arguments:
        prefix: The node's key, for error messages.
        node: A mapping with a `_target_`. Nested ones are converted too.
        ignored_keys: Keys that the target need not accept, such as `name`.
        extra_types: The types of keys that the target takes as `**options`.

    Raises:
        UserError: For a value of another type, or a key that the target does not accept.
    """
    target = get_target(prefix, node)
    parameters = inspect.signature(target).parameters.values()
    accepts_any_key = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    types = get_parameter_types(target)
    if accepts_any_key and extra_types:
        types = {**extra_types, **types}
    is_builtin = is_builtin_target(node)
    converted: dict[str, Any] = {}
    for name, value in node.items():
        key = f"{prefix}.{name}"
        if not (name in types or name in HYDRA_KEYS or name in ignored_keys or accepts_any_key):
            raise make_choice_error("key", key, [f"{prefix}.{parameter}" for parameter in types])
        if isinstance(value, Mapping) and TARGET_KEY in value:
            converted[name] = convert_target(key, value)
        elif value is None and (name == "frame_size" or not is_builtin):
            converted[name] = None  # The data decide frame_size, and a user's annotation may omit None.
        elif any(find_targets(value)):
            converted[name] = value
        else:
            converted[name] = convert_value(key, value, types.get(name, Any))
    return converted


def instantiate_target(node: Mapping[str, Any], ignored_keys: Container[str] = (), **arguments: Any) -> Any:
    """Calls the target with the keys of `node` and with `arguments`, which take precedence.

    A key in `ignored_keys` is passed only if the target's signature names it.
    """
    parameters = inspect.signature(get_target(node[TARGET_KEY], node)).parameters
    values = {key: value for key, value in node.items() if key in parameters or key not in ignored_keys}
    try:
        # Hydra would convert a dataclass among `arguments` into a config node.
        return instantiate(values, _convert_="all", _partial_=True)(**arguments)
    except (UserError, OSError):
        raise
    except Exception as error:  # A user's constructor can raise any type.
        cause = (error.__cause__ or error) if isinstance(error, InstantiationException) else error
        if isinstance(cause, UserError):
            raise cause from None
        detail = str(cause).partition("\n")[0] or type(cause).__name__
        raise UserError(f"Cannot build {node[TARGET_KEY]}: {detail}") from error


def is_builtin_target(node: Mapping[str, Any]) -> bool:
    """Returns whether the target of `node` is one that a packaged config file names."""
    return str(node.get(TARGET_KEY)) in _read_packaged_targets()


def check_stored_targets(config: Mapping[str, Any], composition: Composition, source: str) -> None:
    """Refuses a stored config that would import code that no YAML file on the search path names.

    Arguments:
        source: The subject of the error message, such as "The checkpoint".
    """
    paths = [path for directory in composition.config_directories for path in _list_yaml_files(directory)]
    allowed_targets = _read_targets(paths)
    for target in find_targets(config):
        require(target in allowed_targets, f"{source} needs {target}. Give the --config-dir that defines it.")
    require("${" not in repr(config), f"{source} has a config with a ${{...}} interpolation.")


def find_targets(node: Any) -> Iterator[str]:
    """Yields each `_target_` in nested mappings and lists."""
    if isinstance(node, Mapping) and TARGET_KEY in node:
        yield str(node[TARGET_KEY])
    if isinstance(node, Mapping | list | tuple):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from find_targets(child)


@cache
def _read_packaged_targets() -> frozenset[str]:
    return _read_targets(get_config_directory().rglob("*.yaml"))


def _read_targets(paths: Iterable[Path]) -> frozenset[str]:
    texts = [path.read_text(encoding="utf-8") for path in paths]
    return frozenset(name for text in texts for name in re.findall(r"_target_:\s*['\"]?([\w.]+)", text))


def _list_yaml_files(directory: Path) -> list[Path]:
    return [*directory.glob("*.yaml"), *directory.glob("*/*.yaml")]
