"""Type checks of config values, against a pydantic model or the signature that receives them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Annotated, Any, Literal, Self, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from tempolab.errors import UserError, make_choice_error


def _wrap_in_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


# One name or a list of them. A number is taken as its text.
Names = Annotated[tuple[str, ...], BeforeValidator(_wrap_in_list)]


class Schema(BaseModel):
    """An immutable, validated part of a config."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, ser_json_inf_nan="constants"
    )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validates `values`. Raises a UserError that names the first invalid key, under `prefix`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _describe_error(error, values, prefix) from None

    def to_dict(self) -> dict[str, Any]:
        """Returns a copy as plain values, without the keys that the input lacked."""
        return self.model_dump(mode="json", exclude_unset=True)


class LoggerConfig(Schema):
    name: Literal["csv", "wandb"]
    project: str | None = "tempolab"
    entity: str | None = None
    group: str | None = None
    tags: Names = ()
    mode: str | None = None
    run_name: str | None = None
    upload_frames: bool = False


def get_parameter_types(receiver: Callable[..., Any]) -> dict[str, Any]:
    """Returns the annotation of each named parameter of a function or a class's constructor."""
    is_plain_class = inspect.isclass(receiver) and not is_dataclass(receiver)
    try:
        hints = get_type_hints(receiver.__init__ if is_plain_class else receiver)
    except (NameError, TypeError):  # A user's annotations may exist only under TYPE_CHECKING.
        hints = {}
    types: dict[str, Any] = {}
    for name, parameter in inspect.signature(receiver).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            types[name] = hints.get(name, bool if isinstance(parameter.default, bool) else Any)
    return types


def convert_arguments(prefix: str, values: Any, types: Mapping[str, Any]) -> dict[str, Any]:
    """Converts each of `values` to its type in `types`, and refuses a key that has none."""
    if not isinstance(values, Mapping):
        raise UserError(f"{prefix} must be a mapping of keys, not {values!r}.")
    for name in values:
        if name not in types:
            raise make_choice_error("key", f"{prefix}.{name}", [f"{prefix}.{known}" for known in types])
    return {name: convert_value(f"{prefix}.{name}", value, types[name]) for name, value in values.items()}


def convert_value(key: str, value: Any, annotation: Any) -> Any:
    """Returns `value` as a plain value of type `annotation`, so that "off" becomes False."""
    try:
        adapter = TypeAdapter(tuple[annotation], config=ConfigDict(coerce_numbers_to_str=True))
    except PydanticUserError:  # No config value has this type, so its receiver converts it.
        return value
    try:
        converted = adapter.validate_python([value])
    except ValidationError as error:
        if _is_single_item(adapter, value):
            return value
        raise _describe_error(error, value, key) from None
    if isinstance(value, bool) and not isinstance(converted[0], bool):
        raise UserError(f"{key} must be a number, not {str(value).lower()}.")
    return value if converted[0] == value else adapter.dump_python(converted, mode="json")[0]


def _is_single_item(adapter: TypeAdapter[Any], value: Any) -> bool:
    """Whether `value` is a number given for a sequence of them, as in `model.units=50`."""
    if type(value) not in (int, float):
        return False
    try:
        adapter.validate_python([[value]])
    except ValidationError:
        return False
    return True


def _describe_error(error: ValidationError, values: Any, prefix: str) -> UserError:
    details = error.errors()
    key, value = _locate_error(details[0]["loc"], values, prefix)
    if details[0]["type"] == "extra_forbidden":
        return UserError(f"Unknown key '{key}'. Remove it; --help lists the keys.")
    if details[0]["type"] == "missing" and isinstance(value, Mapping):
        return UserError(f"The config lacks the key {key}.{details[0]['loc'][-1]}.".replace(" .", " "))
    # A union reports one error for each of its members.
    messages = [detail["msg"] for detail in details if _locate_error(detail["loc"], values, prefix)[0] == key]
    expected = dict.fromkeys(_describe_type(message) for message in messages)
    return UserError(f"{key} must be {' or '.join(expected)}, not {value!r}.")


def _describe_type(message: str) -> str:
    if "boolean" in message:
        return "true or false"
    if "Sequence" in message or "tuple" in message:
        return "a list"
    return message.removeprefix("Input should be ").partition(", unable")[0].partition(", got")[0]


def _locate_error(location: tuple[int | str, ...], value: Any, key: str) -> tuple[str, Any]:
    """Returns the dotted key and the value at `location`, skipping list indices and union members."""
    for name in location:
        if isinstance(value, Mapping) and name in value:
            key = f"{key}.{name}".removeprefix(".")
            value = value[name]
    return key, value
