"""Errors in user input, and the checks that raise them."""

from collections.abc import Iterable
from difflib import get_close_matches

UNBOUNDED = 1e30
MAX_LISTED_CHOICE_COUNT = 40


class UserError(ValueError):
    """Invalid input. The message has one or two lines, and names the key or file and the remedy."""


def require(condition: object, message: str) -> None:
    """Raises a UserError with `message` unless `condition` is true."""
    if not condition:
        raise UserError(message)


def make_choice_error(key: str, value: object, choices: Iterable[object]) -> UserError:
    """Returns the error for a `value` of `key` that is not in `choices`, with the closest match."""
    names = [str(choice) for choice in choices]
    matches = get_close_matches(str(value), names, n=1)
    hint = f" Did you mean '{matches[0]}'?" if matches else ""
    listed_names = format_list(names, MAX_LISTED_CHOICE_COUNT)
    return UserError(f"Unknown {key} '{value}'.{hint} Choose from: {listed_names}.")


def check_choice(key: str, value: object, choices: Iterable[object]) -> None:
    """Raises a UserError unless `value` is in `choices`."""
    options = list(choices)
    if value not in options:
        raise make_choice_error(key, value, options)


def check_integer(key: str, value: object, minimum: int = 1) -> None:
    """Raises a UserError unless `value` is an integer of at least `minimum`. A boolean is not one."""
    is_valid = isinstance(value, int) and not isinstance(value, bool) and value >= minimum
    require(is_valid, f"{key} must be a whole number of at least {minimum}, not {value!r}.")


def check_number(
    key: str, value: object, minimum: float = 0, maximum: float = UNBOUNDED, *, above: bool = False
) -> None:
    """Raises a UserError unless `value` is in [minimum, maximum], or in (minimum, maximum] if `above`."""
    is_in_range = isinstance(value, int | float) and minimum <= value <= maximum
    is_excluded = above and value == minimum
    bounds = f"above {minimum:g}" if above else f"of at least {minimum:g}"
    if maximum < UNBOUNDED:
        bounds += f" and at most {maximum:g}"
    require(is_in_range and not is_excluded, f"{key} must be a number {bounds}, not {value!r}.")


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Joins the first `max_count` items with commas, and appends the number of the others."""
    names = [str(item) for item in items]
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text
