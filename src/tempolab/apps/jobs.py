"""One job of a run or sweep: its directory, its config, and the record of how it ended."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tempolab.apps.arguments import get_override_key
from tempolab.apps.job_record import JobRecord
from tempolab.errors import UserError, check_integer, format_list, require
from tempolab.progress import enable_progress, print_message
from tempolab.records.files import write_text
from tempolab.records.output_files import RECALL_OUTPUTS, TRAIN_OUTPUTS
from tempolab.records.results import FAILURE_FILE, RESULT_FILE, write_failure
from tempolab.records.run_directory import CONFIG_DIRECTORY, RunDirectory

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
# While this is set, a job fails with it instead of running: its process was killed, and recorded nothing.
FAILURE_MESSAGE: ContextVar[str | None] = ContextVar("failure_message", default=None)


class JobFailedError(Exception):
    """The job has already reported its error. `launch` sets the exit status, and continues a sweep."""


@dataclass
class Job:
    """The state of one Hydra job. `sweep` is the directory of its sweep, or None in a single run."""

    settings: DictConfig
    directory: Path
    overrides: list[str]
    choices: dict[str, str]
    config_directories: list[Path]
    sweep: Path | None
    run_directory: RunDirectory
    config_files: dict[str, str]  # the text of each file in .hydra/
    number: int = 0
    continued: bool = False  # the directory holds an earlier attempt of the same sweep job
    is_secondary_rank: bool = False  # a DDP process that leaves the directory to rank 0
    owns_directory: bool = False  # the directory is locked, and holds no other run's outputs
    record: JobRecord | None = None
    archive: Path | None = None  # the directory of the earlier run's outputs

    @property
    def group(self) -> str | None:
        return "_".join(self.sweep.parts[-2:]) if self.sweep else None

    def prepare_output_directory(self) -> None:
        """Archives an earlier run's outputs. Call it after validation, before the first output is written."""
        if self.owns_directory or self.is_secondary_rank:
            return
        self.archive = self.run_directory.archive_outputs()
        print_message(f"Moved the earlier run's outputs to {self.archive}")
        _take_ownership(self)


def run_job(settings: DictConfig, run: Callable[[Job], None], input_keys: Iterable[str]) -> None:
    """Calls `run` with the directory locked. `input_keys` are the keys whose values are paths to read.

    Raises:
        JobFailedError: For any error, after reporting it.
    """
    job = create_job(settings, input_keys)
    with enable_progress(), ExitStack() as lock_stack:  # A launcher's worker starts here.
        try:
            if not job.is_secondary_rank:
                lock_stack.enter_context(job.run_directory.lock())
            inspect_directory(job)
            check_integer("seed", settings.seed, 0)
            if job.continued and (job.directory / RESULT_FILE).exists():
                print_message(f"Already finished: {job.directory}")
            elif failure_message := FAILURE_MESSAGE.get():
                raise UserError(failure_message)
            else:
                run(job)
        except KeyboardInterrupt as interrupt:
            # Lightning exits with status 1 on Ctrl-C. Any other exit during training is a launcher's, and
            # submitit requeues a job only if its status reaches it.
            if isinstance(interrupt.__context__, SystemExit) and interrupt.__context__.code != 1:
                raise interrupt.__context__ from None
            raise
        except Exception as error:
            message = _describe_error(error)
            print_message(f"Error: {message}", error=True)
            if job.owns_directory:
                _record_failure(job, message)
            raise JobFailedError from None


def create_job(settings: DictConfig, input_keys: Iterable[str]) -> Job:
    hydra = HydraConfig.get()
    sources = [source for source in hydra.runtime.config_sources if source.schema == "file"]
    for source in sources:
        if source.provider == "command-line" and source.path not in sys.path:
            sys.path.append(source.path)
    is_sweep = hydra.mode == RunMode.MULTIRUN
    output_directory = Path(hydra.runtime.output_dir)
    values = {key: OmegaConf.select(settings, key, throw_on_resolution_failure=False) for key in input_keys}
    directory = RunDirectory(
        output_directory,
        "hydra.sweep.dir" if is_sweep else "hydra.run.dir",
        TRAIN_OUTPUTS if "trainer" in settings else RECALL_OUTPUTS,
        {key: value for key, value in values.items() if isinstance(value, str)},
    )
    return Job(
        settings,
        output_directory,
        list(hydra.overrides.task),
        dict(hydra.runtime.choices),
        [Path(source.path) for source in sources],
        Path(hydra.runtime.cwd, hydra.sweep.dir).resolve() if is_sweep else None,
        directory,
        _serialize_config(settings),
        number=int(hydra.job.num) if is_sweep else 0,
        is_secondary_rank=_is_secondary_rank(settings),
    )


def _serialize_config(settings: DictConfig) -> dict[str, str]:
    """The files that Hydra would write before the job starts, and so over an earlier run's."""
    hydra = HydraConfig.get()
    if hydra.output_subdir or "hydra.output_subdir" in map(get_override_key, hydra.overrides.hydra):
        return {}
    return {
        "config.yaml": OmegaConf.to_yaml(settings),
        "hydra.yaml": OmegaConf.to_yaml(HydraConfig.instance().cfg),
        "overrides.yaml": OmegaConf.to_yaml(hydra.overrides.task),
    }


def is_distributed(settings: DictConfig) -> bool:
    """Returns whether the `trainer` keys of a job may select several processes."""
    single_process = {"devices": 1, "num_nodes": 1, "strategy": "auto"}
    return any(
        OmegaConf.select(settings, f"trainer.{key}", default=value, throw_on_resolution_failure=False)
        != value
        for key, value in single_process.items()
    )


def _is_secondary_rank(settings: DictConfig) -> bool:
    """srun and torchrun start the command once per rank. Spawned ranks never enter `run_job`."""
    return is_distributed(settings) and any(os.environ.get(name, "0") != "0" for name in RANK_VARIABLES)


def inspect_directory(job: Job) -> None:
    """Refuses a job that must not write here. A sweep never replaces another job's outputs."""
    has_outputs = job.run_directory.has_outputs()
    is_finished_sweep_job = job.sweep and has_outputs and (job.directory / RESULT_FILE).exists()
    if not is_finished_sweep_job:  # That one writes nothing, so its files may have been edited.
        job.run_directory.check_conflicts()
    if not has_outputs and not job.is_secondary_rank:
        _take_ownership(job)
    if not job.sweep:
        return
    job.record = JobRecord(job.settings, job.run_directory.inputs, job.sweep)
    if job.owns_directory:
        job.record.write(job.directory)
    elif (job.directory / RESULT_FILE).exists() or any(job.directory.glob("checkpoints/*.ckpt")):
        differences = job.record.find_differences(job.directory)
        require(
            not differences,
            f"{job.directory} holds a job with other settings or input files "
            f"({format_list(differences, 4)}). "
            "Choose another hydra.sweep.dir.",
        )
        job.continued = True
        if not job.is_secondary_rank:
            job.owns_directory = True
            (job.directory / FAILURE_FILE).unlink(missing_ok=True)


def _take_ownership(job: Job) -> None:
    job.owns_directory = True
    (job.directory / FAILURE_FILE).unlink(missing_ok=True)
    for name, text in job.config_files.items():
        write_text(job.directory / CONFIG_DIRECTORY / name, text)
    if job.record:
        job.record.write(job.directory)


def _describe_error(error: Exception) -> str:
    """Also prints the traceback of an error that is not the user's."""
    message = str(error).strip()
    if isinstance(error, OmegaConfBaseException):
        return message.splitlines()[0]
    # A spawned rank's error arrives as the text of its traceback.
    if cause := message.partition("tempolab.errors.UserError: ")[2]:
        return cause
    if not isinstance(error, UserError | OSError):
        traceback.print_exception(error)
    return message


def _record_failure(job: Job, message: str) -> None:
    try:
        if job.archive and not job.run_directory.has_outputs_since(job.archive):
            job.run_directory.restore_outputs(job.archive)
            print_message(f"This run wrote no output, so the earlier run is back in {job.directory}")
        else:
            write_failure(job.directory, job.overrides, message)
    except OSError:  # With nowhere to record it, the failure must stop the sweep.
        sys.exit(1)
