"""Starts Hydra, and converts errors into a short message and an exit status."""

import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from tempolab.apps.arguments import KeyPatterns, rewrite_arguments
from tempolab.apps.jobs import JobFailedError
from tempolab.apps.process import configure_process
from tempolab.apps.submitit_local import limit_concurrency, restore_visible_gpus
from tempolab.errors import UserError, make_choice_error
from tempolab.progress import enable_progress, print_message
from tempolab.records.files import write_text

CONFIG_VARIABLE = "TEMPOLAB_CONF"  # The search path of each primary config reads it.


def get_config_directory() -> Path:
    """Returns `conf/`, which is inside the installed package or at the root of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


class SweepSetup(Callback):
    """Runs in the launching process, before a sweep's first job."""

    directory: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        SweepSetup.directory = Path(config.hydra.sweep.dir)
        print_message(f"Sweep directory: {SweepSetup.directory}")
        limit_concurrency(config.hydra)


@dataclass(frozen=True)
class Invocation:
    """What a job needs from the launching process. A launcher pickles it to the job's process."""

    identifier: str
    visible_gpus: str | None

    def wrap_task(self, task: Callable[[DictConfig], None]) -> Callable[[DictConfig], None]:
        """Returns `task`, changed so that a failed job leaves a marker file and its sweep continues."""

        @wraps(task)
        def run_task(settings: DictConfig) -> None:
            hydra_config = HydraConfig.get()
            restore_visible_gpus(hydra_config.launcher, self.visible_gpus)
            try:
                task(settings)
            except JobFailedError:
                if hydra_config.mode != RunMode.MULTIRUN:
                    sys.exit(1)
                # Not in the job's directory, which may belong to another run.
                sweep_directory = Path(hydra_config.runtime.cwd, hydra_config.sweep.dir)
                marker = sweep_directory / f".failed-{self.identifier}-{hydra_config.job.num}"
                write_text(marker, hydra_config.runtime.output_dir)

        return run_task

    def collect_failed_jobs(self, sweep_directory: Path) -> list[str]:
        """Returns the directories of the failed jobs, and deletes their marker files."""
        directories = []
        for marker in list(sweep_directory.glob(f".failed-{self.identifier}-*")):
            directories.append(marker.read_text(encoding="utf-8"))
            marker.unlink()
        return sorted(directories)


@contextmanager
def report_errors() -> Iterator[None]:
    """Runs a command with progress enabled. A UserError, an OSError or Ctrl-C ends it with a message."""
    with enable_progress():
        try:
            yield
        except (UserError, OSError) as error:
            print_message(f"Error: {error}", error=True)
            sys.exit(1)
        except KeyboardInterrupt:
            print_message("Stopped. Finished epochs and videos are kept.", error=True)
            sys.exit(130)


def launch_app(app: str, task: Callable[[DictConfig], None], keys: KeyPatterns) -> None:
    """Calls `task` for each job of the command line in `sys.argv`. `app` is "train" or "recall"."""
    configure_process()
    sys.argv[1:] = rewrite_arguments(_add_launcher_presets(sys.argv[1:]), keys)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, where it would print its own advice.
    os.environ[CONFIG_VARIABLE] = str(get_config_directory())
    invocation = Invocation(uuid.uuid4().hex, os.environ.get("CUDA_VISIBLE_DEVICES"))
    decorate = hydra.main(
        config_path=str(get_config_directory() / app), config_name="config", version_base="1.3"
    )
    SweepSetup.directory = None
    with report_errors():
        try:
            decorate(invocation.wrap_task(task))()
        except (HydraException, OmegaConfBaseException) as error:
            raise convert_hydra_error(error) from error
        if SweepSetup.directory and (failed_jobs := invocation.collect_failed_jobs(SweepSetup.directory)):
            print_message(f"Failed jobs: {', '.join(failed_jobs)}", error=True)
            sys.exit(1)


def _add_launcher_presets(arguments: list[str]) -> list[str]:
    """Appends the packaged preset to each argument that selects a launcher."""
    presets = {
        f"hydra/launcher={path.stem}": path.stem
        for path in get_config_directory().glob("shared/hydra/preset/*.yaml")
    }
    extended = []
    for argument in arguments:
        extended += [argument, f"+hydra/preset={presets[argument]}"] if argument in presets else [argument]
    return extended


def convert_hydra_error(error: Exception) -> UserError:
    """Returns the UserError for an error of Hydra or OmegaConf, with the valid keys or options."""
    message = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return make_choice_error(group, option, error.options)
    key = re.match(r"Could not override '([^']+)'", message)
    node = getattr(error.__cause__, "parent_node", None)
    if key and isinstance(node, DictConfig):
        prefix = node._get_full_key("")
        groups = [] if prefix else ["experiment"]
        siblings = [f"{prefix}.{name!s}".lstrip(".") for name in [*node.keys(), *groups]]
        return make_choice_error(
            "key", key[1], [name for name in siblings if not name.endswith(("_", "hydra"))]
        )
    return UserError(" ".join(message.splitlines()[:2]))
