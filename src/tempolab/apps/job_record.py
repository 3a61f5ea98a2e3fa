"""`.hydra/job.json`: whether a directory of a sweep holds the same job as the current one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from tempolab.apps.arguments import get_override_key
from tempolab.records.files import to_json_value
from tempolab.records.formats import JOB_FORMAT
from tempolab.records.inputs import compute_fingerprint, list_input_files, match_paths
from tempolab.records.migrations import StoredRecord
from tempolab.records.results import RESULT_FILE
from tempolab.records.run_directory import CONFIG_DIRECTORY
from tempolab.records.sweeps import flatten_dict

JOB_RECORD = Path(CONFIG_DIRECTORY, "job.json")
MISSING = object()


class JobRecord:
    """The settings and input files of the current job. `inputs` maps config keys to paths or patterns."""

    def __init__(self, settings: DictConfig, inputs: Mapping[str, str], sweep_directory: Path) -> None:
        self.config = to_json_value(OmegaConf.to_container(settings, resolve=True, throw_on_missing=True))
        self.unresolved_values = _flatten_unresolved(settings)
        self.inputs = inputs
        self.input_files = {key: list_input_files(source, sweep_directory) for key, source in inputs.items()}
        self.fingerprints = {key: compute_fingerprint(files) for key, files in self.input_files.items()}

    def write(self, directory: Path) -> None:
        """Writes the record into the job's `directory`."""
        content = {"config": self.config, "inputs": self.fingerprints, "superseded_defaults": {}}
        JOB_FORMAT.write_json(directory / JOB_RECORD, content)

    def find_differences(self, directory: Path) -> list[str]:
        """Returns what distinguishes this job from the one recorded in `directory`: nothing if they match."""
        path = directory / JOB_RECORD
        if not path.exists():
            return [f"it has no {JOB_RECORD}"]
        stored = JOB_FORMAT.read_json(path)
        if changed_keys := self._find_changed_settings(stored, path):
            return changed_keys
        return [f"the files of {key}" for key in self._find_changed_inputs(stored, path)]

    def _find_changed_settings(self, stored: StoredRecord, path: Path) -> list[str]:
        """A key that a later release added, or whose default it changed, is no change while it is unset."""
        stored_values = flatten_dict(stored["config"])
        values = flatten_dict(self.config)
        changed_keys = [
            key
            for key in values | stored_values
            if values.get(key, MISSING) != stored_values.get(key, MISSING)
        ]
        if not changed_keys:
            return []
        defaults = _compose_defaults(stored["config"])
        overridden_keys = {
            get_override_key(override) for override in _read_overrides(path.with_name("overrides.yaml"))
        }
        overridden_keys |= {get_override_key(override) for override in HydraConfig.get().overrides.task}

        def is_changed_by_release(key: str) -> bool:
            is_default = key in defaults and defaults[key] == self.unresolved_values.get(key, MISSING)
            if key not in stored_values:
                return is_default
            was_default = stored_values[key] == stored["superseded_defaults"].get(key, MISSING)
            return is_default and was_default and key not in overridden_keys

        return [key for key in changed_keys if not is_changed_by_release(key)]

    def _find_changed_inputs(self, stored: StoredRecord, path: Path) -> list[str]:
        if "format_1_fingerprint" not in stored:
            # The settings match, so a key without a stored fingerprint became an input in a later release.
            return [
                key for key, value in self.fingerprints.items() if stored["inputs"].get(key, value) != value
            ]
        # Format 1 has one fingerprint for all inputs. It omits `**`, linked directories and the encoder's
        # weights, whose files are compared with the time of the record instead.
        sources = [source for key, source in self.inputs.items() if key != "model.encoder_weights"]
        roots = [root for source in sources for root in match_paths(source, recursive=False)]
        covered_files = sorted(file for root in roots for file in [root, *root.rglob("*")] if file.is_file())
        if compute_fingerprint(covered_files) != stored["format_1_fingerprint"]:
            return [" or ".join(self.inputs)]
        recorded_ns = path.stat().st_mtime_ns
        return [
            key
            for key, files in self.input_files.items()
            if any(file.stat().st_mtime_ns > recorded_ns for file in set(files).difference(covered_files))
        ]


def find_superseded_default(sweep_directory: Path, key: str) -> Any:
    """Returns the earlier default of `key` that a finished job of the sweep used, or None."""
    for result_path in sweep_directory.glob(f"*/{RESULT_FILE}"):
        path = result_path.parent / JOB_RECORD
        if path.exists() and (value := JOB_FORMAT.read_json(path)["superseded_defaults"].get(key)):
            return value
    return None


def _compose_defaults(stored_config: Mapping[str, Any]) -> dict[str, Any]:
    """The package's defaults, under the job's built-in options for the groups that `stored_config` has."""
    hydra = HydraConfig.get()
    (package_directory,) = (
        Path(source.path) for source in hydra.runtime.config_sources if source.provider == "main"
    )
    choices = [
        f"{group}={option}"
        for group, option in hydra.runtime.choices.items()
        if group in stored_config and any(package_directory.parent.glob(f"*/{group}/{option}.yaml"))
    ]
    return _flatten_unresolved(compose(hydra.job.config_name, choices))


def _flatten_unresolved(settings: DictConfig) -> dict[str, Any]:
    return flatten_dict(cast(dict[str, Any], OmegaConf.to_container(settings)))


def _read_overrides(path: Path) -> list[str]:
    return cast(list[str], OmegaConf.to_container(OmegaConf.load(path))) if path.exists() else []
