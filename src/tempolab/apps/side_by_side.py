"""Fits a sweep's jobs side by side on one device, before the launcher runs them.

Each fit leaves a finished checkpoint, from which its job only scores and reports. A job whose fit is skipped
or fails here trains by itself, and reports its own error.
"""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from copy import deepcopy
from itertools import islice
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict, read_write

from tempolab.apps.composition import read_composition
from tempolab.apps.jobs import Job, create_job, inspect_directory
from tempolab.apps.train import INPUT_KEYS
from tempolab.apps.train_job import find_job_checkpoint
from tempolab.apps.train_setup import prepare_training
from tempolab.records.results import RESULT_FILE
from tempolab.records.tracking import Tracker
from tempolab.training.checkpoints import LAST_CHECKPOINT
from tempolab.training.device_loop import DeviceFit, run_fits
from tempolab.training.history import TrainingHistory
from tempolab.training.interfaces import FitContext
from tempolab.training.methods import Adam
from tempolab.training.options import UNLIMITED
from tempolab.training.parameters import count_parameters

MAX_CONCURRENT_FIT_COUNT = 16  # bounds memory, and stays within PyTorch's pool of 32 streams


def fit_side_by_side(configs: Iterable[DictConfig]) -> None:
    """Fits the jobs that use the device loop. `configs` have their `hydra` node and job number."""
    remaining_configs = iter(configs)
    while group := list(islice(remaining_configs, MAX_CONCURRENT_FIT_COUNT)):
        with ExitStack() as stack:
            stack.callback(setattr, HydraConfig.instance(), "cfg", HydraConfig.instance().cfg)
            fits = []
            for config in group:
                with suppress(Exception):
                    if fit := _create_fit(_create_sweep_job(config), stack):
                        fits.append(fit)
            if fits:
                with suppress(RuntimeError):  # The group may exceed the device's memory.
                    run_fits(fits)


def _create_sweep_job(config: DictConfig) -> Job:
    """Creates the job as Hydra's `run_job` would."""
    HydraConfig.instance().set_config(config)
    directory = Path(str(config.hydra.sweep.dir), str(config.hydra.sweep.subdir))
    with read_write(config.hydra), open_dict(config.hydra):
        config.hydra.runtime.output_dir = str(directory.resolve())
    HydraConfig.instance().set_config(config)
    settings = deepcopy(config)
    with open_dict(settings):
        del settings["hydra"]
    return create_job(settings, INPUT_KEYS)


def _create_fit(job: Job, lock_stack: ExitStack) -> DeviceFit | None:
    """Returns None for a job that must train by itself. The job's lock is added to `lock_stack`."""
    has_checkpoint = (job.directory / LAST_CHECKPOINT).exists()
    if (job.directory / RESULT_FILE).exists() or (job.run_directory.has_outputs() and not has_checkpoint):
        return None
    if HydraConfig.get().job.chdir:  # Relative paths would resolve differently here.
        return None
    lock_stack.enter_context(job.run_directory.lock())
    if has_checkpoint:
        inspect_directory(job)
    composition = read_composition(job, "train")
    setup = prepare_training(composition, lambda _: composition, job_checkpoint=find_job_checkpoint(job))
    settings = setup.settings
    # A resumed job would restart max_time, report max_steps as reached, and send no epoch to W&B.
    is_resumable = settings.trainer.max_time is None and settings.trainer.max_steps == UNLIMITED
    if not (
        is_resumable
        and setup.config.logger.name == "csv"
        and isinstance(setup.method, Adam)
        and count_parameters(setup.network)["trainable"]
        and setup.method.uses_device_loop(setup.network, setup.task, settings)
    ):
        return None
    if not has_checkpoint:
        inspect_directory(job)
    tracker = Tracker()
    history = TrainingHistory(settings.config, settings.run_id or tracker.run_id, tracker, job.directory)
    return setup.method.create_device_fit(setup.network, FitContext(setup.task, settings, history))
