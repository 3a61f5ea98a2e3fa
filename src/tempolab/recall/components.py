"""Selects and builds an accumulator or a regressor from its config, or from a stored model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from tempolab.errors import UserError, check_choice, require


class NamedComponent(Protocol):
    """A class whose constructor arguments are config keys, and are kept as attributes."""

    name: ClassVar[str]


ComponentT = TypeVar("ComponentT", bound=NamedComponent)


def get_settings(component: NamedComponent) -> dict[str, Any]:
    """Returns the constructor arguments of `component`."""
    return {key: getattr(component, key) for key in signature(type(component)).parameters}


@dataclass(frozen=True)
class ComponentRegistry(Generic[ComponentT]):
    """The classes of one config group.

    Attributes:
        group: The config group, such as "regressor".
        builtin_classes: The classes that the key `name` selects.
        common_settings: Keys that a config of any class may hold, as after `accumulator.name=sum`.
    """

    group: str
    builtin_classes: Sequence[type[ComponentT]]
    common_settings: Sequence[str]

    def get_class(self, config: Mapping[str, Any]) -> type[ComponentT]:
        """Returns the class of an external `_target_`, and otherwise the built-in class of `name`."""
        target = config.get("_target_")
        if target is None:
            return self._get_builtin_class(config.get("name"))
        target_class = self._import_class(target)
        name = config.get("name", target_class.name)
        if target_class in self.builtin_classes:
            return self._get_builtin_class(name)
        require(
            name == target_class.name,
            f"{self.group}.name={name} differs from the name '{target_class.name}' of {target}. "
            "Use the same name in both.",
        )
        return target_class

    def list_unused_settings(self, config: Mapping[str, Any]) -> list[str]:
        """Returns the common settings that the class of `config` does not accept."""
        parameters = signature(self.get_class(config)).parameters
        return [key for key in self.common_settings if key not in parameters]

    def build(self, config: Mapping[str, Any], **shared: object) -> ComponentT:
        """Builds the class of `config`. `shared` holds top-level keys, passed if the class accepts them."""
        return self.instantiate_class(self.get_class(config), {**shared, **config})

    def instantiate_class(self, component_class: type[ComponentT], config: Mapping[str, Any]) -> ComponentT:
        """Calls `component_class` with the keys of `config` that it accepts. Refuses unknown keys."""
        parameters = signature(component_class).parameters
        for key in config:
            if key not in ("name", "_target_", *self.common_settings):
                check_choice(f"key of {self.group}", key, parameters)
        return component_class(**{key: value for key, value in config.items() if key in parameters})

    def get_external_target(self, component_class: type[ComponentT]) -> str | None:
        """Returns the import path of `component_class`, or None if it is built in."""
        if component_class in self.builtin_classes:
            return None
        return f"{component_class.__module__}.{component_class.__qualname__}"

    def find_stored_class(
        self, name: str, stored_target: str | None, allowed_targets: Iterable[str]
    ) -> type[ComponentT]:
        """Returns the class that a stored file names.

        Only `allowed_targets` are imported. `stored_target` is compared with them, and is never imported.
        """
        if stored_target is None:
            return self._get_builtin_class(name)
        for target in allowed_targets:
            target_class = self._import_class(target)
            if self.get_external_target(target_class) == stored_target:
                return target_class
        raise UserError(
            f"The model uses the {self.group} {stored_target}, which no config file of this run names. "
            f"Select its config file, as in {self.group}={name}."
        )

    def _get_builtin_class(self, name: object) -> type[ComponentT]:
        classes = {builtin_class.name: builtin_class for builtin_class in self.builtin_classes}
        check_choice(self.group, name, classes)
        return classes[str(name)]

    def _import_class(self, target: str) -> type[ComponentT]:
        try:
            target_class: type[ComponentT] = resolve_name(str(target))
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"Cannot import {self.group}._target_={target}: {error}. Check the path and PYTHONPATH."
            ) from error
        require(
            isinstance(target_class, type) and isinstance(getattr(target_class, "name", None), str),
            f"{self.group}._target_={target} must be a class with a `name` attribute.",
        )
        return target_class
