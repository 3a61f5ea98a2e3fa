"""Rewrites command-line arguments for Hydra's override grammar."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

OVERRIDE_PATTERN = re.compile(r"(\+*)([\w./@-]+)=(.*)", re.DOTALL)
LIST_ITEM_PATTERN = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,]+)""")
DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
LOGGER_TEXT_KEYS = ("logger.project", "logger.entity", "logger.group", "logger.run_name")


@dataclass(frozen=True)
class KeyPatterns:
    """Glob patterns for the keys whose overrides are rewritten.

    Attributes:
        text: Keys whose value is a string, which is quoted.
        text_lists: Keys whose value is a string or a list of strings.
        open: Keys that their receiver validates, so that adding one needs no `+`.
        extendable: Keys that may be added with `+`.
    """

    text: tuple[str, ...] = ()
    text_lists: tuple[str, ...] = ()
    open: tuple[str, ...] = ()
    extendable: tuple[str, ...] = ()


def rewrite_arguments(arguments: list[str], keys: KeyPatterns) -> list[str]:
    """Returns `arguments` with text values quoted and `+` prefixes normalized."""
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    return [_rewrite_argument(argument, keys, is_sweep) for argument in arguments]


def get_override_prefix(key: str, prefix: str, keys: KeyPatterns) -> str:
    """Returns the `+` prefix that Hydra receives for `key`, where the user wrote `prefix`."""
    if _matches_any(key, keys.open):
        return "++"
    # With a +, Hydra would accept any typo.
    return prefix if _matches_any(key, (*keys.extendable, "hydra*")) else ""


def get_override_key(override: str) -> str:
    """Returns the key of an override such as `+model.bias=false`."""
    return override.lstrip("+~").partition("=")[0]


def _rewrite_argument(argument: str, keys: KeyPatterns, is_sweep: bool) -> str:
    match = OVERRIDE_PATTERN.fullmatch(argument)
    if not match or argument.startswith("-"):
        return argument
    prefix, key, value = match.groups()
    prefix = get_override_prefix(key, prefix, keys)
    if (
        value != "null"
        and _matches_any(key, keys.text_lists)
        and value.startswith("[")
        and value.endswith("]")
    ):
        lists = re.split(r"\]\s*,\s*\[", value[1:-1]) if is_sweep else [value[1:-1]]
        value = ",".join(f"[{_quote_items(items)}]" for items in lists)
    elif _matches_any(key, (*keys.text, *keys.text_lists, *DIRECTORY_KEYS)):
        has_multiple_values = (
            is_sweep and key not in DIRECTORY_KEYS and "${" not in value and not Path(value[:255]).exists()
        )
        value = _quote_items(value) if has_multiple_values else _quote_text(value)
    return f"{prefix}{key}={value}"


def _matches_any(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _quote_items(items: str) -> str:
    return ",".join(_quote_text(item.strip()) for item in LIST_ITEM_PATTERN.findall(items))


def _quote_text(value: str) -> str:
    if value == "null" or (len(value) > 1 and value[0] == value[-1] and value[0] in "'\""):
        return value
    is_home_relative = value.startswith(("~/", "~\\"))
    return QuotedString(
        str(Path(value).expanduser()) if is_home_relative else value, Quote.single
    ).with_quotes()
