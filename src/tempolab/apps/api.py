"""What `train_model` and `analyze_recall` share: config composition from Python, and saving."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from hydra.version import VersionBase, setbase
from omegaconf import OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from tempolab.apps.arguments import KeyPatterns, get_override_prefix
from tempolab.apps.composition import Composition, build_composition, flatten_config, get_value
from tempolab.apps.launch import CONFIG_VARIABLE, convert_hydra_error, get_config_directory
from tempolab.errors import UserError, check_integer, require
from tempolab.progress import set_environment_variable
from tempolab.records.files import write_text
from tempolab.records.output_files import OutputFile
from tempolab.records.results import FAILURE_FILE
from tempolab.records.run_directory import CONFIG_DIRECTORY, RunDirectory

CONFIG_NAME = "config"


def merge_arguments(overrides: Mapping[str, object] | None, **arguments: object) -> dict[str, object]:
    """Returns `overrides` by dotted key, with the `arguments` that are not None."""
    require(
        overrides is None or isinstance(overrides, Mapping),
        f"overrides must be a mapping such as {{'seed': 1}}, not {overrides!r}.",
    )
    merged = flatten_config(overrides or {})
    given = {key: value for key, value in arguments.items() if value is not None}
    for key in given:
        require(key not in merged, f"{key} is given both as an argument and in overrides. Remove one.")
    return given | merged


def compose_config(
    app: str, keys: KeyPatterns, overrides: Mapping[str, object], config_dir: str | Path | None = None
) -> Composition:
    """Composes a config as the command does, and leaves Hydra's global state as it was.

    Arguments:
        app: "train" or "recall".
        keys: The key patterns of that command.
        overrides: Values by dotted key or group name. A nested mapping stands for its dotted keys.
        config_dir: A directory of additional config files, as `--config-dir` takes.
    """
    arguments = [_format_override(key, value, keys) for key, value in flatten_config(overrides).items()]
    try:
        with _isolate_hydra():
            composition = _compose_arguments(app, arguments, config_dir)
    except UserError:
        raise
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise convert_hydra_error(error) from None
    check_integer("seed", composition.values["seed"], 0)
    return composition


@contextmanager
def extend_import_path(config_dir: str | Path | None) -> Iterator[None]:
    """Makes the modules in `config_dir` importable for the duration of the block."""
    if config_dir is None:
        yield
        return
    entry = str(Path(config_dir).expanduser().absolute())
    sys.path.append(entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


@contextmanager
def open_output_directory(
    directory: str | Path,
    output_files: Sequence[OutputFile],
    composition: Composition,
    input_keys: Iterable[str],
) -> Iterator[Path]:
    """Locks `directory` and archives an earlier run's outputs, by the rules of the commands.

    Arguments:
        directory: The output directory, which is created if it does not exist.
        output_files: The files that the block may write.
        composition: The config of the run, which is written to `.hydra/`.
        input_keys: The keys whose values are paths that must not be overwritten.

    Yields:
        The absolute path of `directory`.
    """
    path = Path(directory).expanduser().absolute()
    require(path.is_dir() or not path.exists(), f"{path} is a file. Choose another directory.")
    path.mkdir(parents=True, exist_ok=True)
    values = {key: get_value(composition.values, key) for key in input_keys}
    inputs = {key: value for key, value in values.items() if isinstance(value, str)}
    run_directory = RunDirectory(path, "directory", output_files, inputs)
    with run_directory.lock():
        run_directory.check_conflicts()
        archive = run_directory.archive_outputs() if run_directory.has_outputs() else None
        try:
            (path / FAILURE_FILE).unlink(missing_ok=True)
            for name, text in composition.config_files.items():
                write_text(path / CONFIG_DIRECTORY / name, text)
            yield path
        except Exception:
            if archive and not run_directory.has_outputs_since(archive):
                run_directory.restore_outputs(archive)
            raise


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Sets the version and the environment variable that the config files assume, and restores both."""
    previous_version = VersionBase.instance().getbase()
    setbase("1.3")
    try:
        with set_environment_variable(CONFIG_VARIABLE, str(get_config_directory())):
            yield
    finally:
        VersionBase.instance().version_base = previous_version


def _compose_arguments(app: str, arguments: list[str], config_dir: str | Path | None) -> Composition:
    """Uses a loader of its own, since `hydra.initialize` fails inside a caller's Hydra application."""
    search_path = create_config_search_path(str(get_config_directory() / app))
    if config_dir is not None:
        directory = Path(config_dir).expanduser().absolute()
        require(directory.is_dir(), f"config_dir={config_dir} is not a directory.")
        search_path.prepend("command-line", f"file://{directory}", SearchPathQuery(provider="schema"))
    loader = ConfigLoaderImpl(search_path)
    settings = loader.load_configuration(CONFIG_NAME, arguments, RunMode.RUN, from_shell=False)
    require(
        settings.hydra.mode != RunMode.MULTIRUN,
        "This experiment is a sweep, and the Python API runs one job. Use the command, or loop over calls.",
    )
    choices = dict(settings.hydra.runtime.choices)
    sources = settings.hydra.runtime.config_sources
    directories = [Path(source.path) for source in sources if source.schema == "file"]
    with open_dict(settings):
        del settings["hydra"]
    composition = build_composition(loader, app, settings, CONFIG_NAME, arguments, choices, directories)
    config_files = {
        "config.yaml": OmegaConf.to_yaml(settings),
        "overrides.yaml": OmegaConf.to_yaml(arguments),
    }
    return replace(composition, config_files=config_files)


def _format_override(key: str, value: object, keys: KeyPatterns) -> str:
    name = key.lstrip("+")
    require(
        not re.match(r"hydra\b", name),
        f"{name} has no effect in the Python API. Remove it; save(directory) chooses the output directory.",
    )
    require(re.fullmatch(r"[\w./@-]+", name), f"overrides has the invalid key {key!r}.")
    prefix = get_override_prefix(name, key.removesuffix(name), keys)
    return f"{prefix}{name}={_format_value(name, value)}"


def _format_value(key: str, value: object) -> str:
    """Returns `value` in Hydra's override grammar. A string is always quoted, and so never a sweep."""
    if hasattr(value, "tolist"):  # NumPy, pandas and torch
        value = value.tolist()
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return repr(value).lower()
    if isinstance(value, str | PathLike):
        text = str(fspath(value))
        if text.startswith("~/"):
            text = str(Path(text).expanduser())
        return QuotedString(text, Quote.single).with_quotes()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{name}:{_format_value(key, item)}" for name, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return "[" + ",".join(_format_value(key, item) for item in value) + "]"
    raise UserError(f"{key} must be a number, string, path, list or None, not {type(value).__name__}.")
