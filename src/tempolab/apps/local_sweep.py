"""The default launcher of `-m`, which runs the jobs on every core of this machine."""

import gc
import pickle
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, configure_log, filter_overrides, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from tempolab.apps.arguments import get_override_key
from tempolab.apps.job_requirements import list_job_modules, may_use_gpu
from tempolab.apps.jobs import FAILURE_MESSAGE, is_distributed
from tempolab.apps.process import preload_modules
from tempolab.apps.resources import count_workers, has_gpu, read_available_memory
from tempolab.apps.worker import Worker, WorkItem
from tempolab.apps.worker_pool import WorkerPool
from tempolab.errors import check_integer
from tempolab.progress import print_message
from tempolab.runtime import get_thread_count

READOUT_KEYS = ("fit.ridge",)  # Jobs that differ only in these share their normal equations.
KILLED_MESSAGE = (
    "The job's process was killed or crashed, also with no other job running. "
    "If it ran out of memory, reduce its batch size or model size."
)


@dataclass(frozen=True)
class ComposedJob:
    """A job's config, pickled and compressed so that a long sweep holds little memory, and its needs."""

    config: bytes
    modules: list[str]
    may_use_gpu: bool
    is_distributed: bool


@dataclass(frozen=True)
class JobRunner:
    """Runs a job through Hydra, in the launching process or in a worker."""

    hydra_context: HydraContext
    task_function: TaskFunction
    singleton_state: Any  # A spawned worker starts without it.

    def __call__(self, item: WorkItem) -> JobReturn:
        if not GlobalHydra.instance().is_initialized():
            Singleton.set_state(self.singleton_state)
        config = load_job_config(item)
        result = run_job(
            self.task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.hydra_context
        )
        # The sweeper keeps every result until the sweep ends.
        result.cfg = None
        result.hydra_cfg = None
        gc.collect()  # A Trainer is a reference cycle that holds the job's tensors.
        return result


class LocalSweep:
    """The implementation of `hydra/launcher=local`. `n_jobs` is None for the automatic worker count."""

    def __init__(
        self, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig, n_jobs: int | None
    ) -> None:
        if n_jobs is not None:
            check_integer("hydra.launcher.n_jobs", n_jobs)
        self.n_jobs = n_jobs
        # A fork is unsafe once torch has started its thread pool or CUDA, and with macOS's system libraries.
        self.can_fork = sys.platform == "linux" and "torch" not in sys.modules
        self.composed_jobs: dict[tuple[str, ...], ComposedJob] = {}
        self.config = config
        self.hydra_context = hydra_context
        self.task_function = task_function
        # The sweeper composes every job to validate it. Recording those configs saves a second composition.
        self.load_config = hydra_context.config_loader.load_sweep_config
        vars(hydra_context.config_loader)["load_sweep_config"] = self._load_and_record_config

    def run_jobs(self, job_overrides: Sequence[Sequence[str]], first_index: int) -> list[JobReturn]:
        """Runs one batch of the sweeper, whose jobs are numbered from `first_index`."""
        vars(self.hydra_context.config_loader).pop("load_sweep_config", None)
        setup_globals()
        configure_log(self.config.hydra.hydra_logging, self.config.hydra.verbose)
        jobs = [self._compose_job(overrides) for overrides in job_overrides]
        self.composed_jobs.clear()
        items = [
            _create_item(first_index + index, overrides, jobs[index])
            for index, overrides in enumerate(job_overrides)
        ]
        runner = JobRunner(self.hydra_context, self.task_function, Singleton.get_state())
        worker_count = self._count_workers(jobs)
        print_message(f"Launching {len(jobs)} jobs, {worker_count} at a time")
        if worker_count == 1:
            self.can_fork = False
            if self.n_jobs is None and len(items) > 1 and self._may_use_device_loop(items):
                from tempolab.apps.side_by_side import fit_side_by_side  # imports torch

                fit_side_by_side(map(load_job_config, items))
            return [_run_in_process(runner, item) for item in items]
        if self.can_fork:
            preload_modules(*dict.fromkeys(name for job in jobs for name in job.modules))
        results = self._run_in_workers(runner, items, worker_count)
        return [results[item.index] for item in items]

    def _load_and_record_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = self.load_config(master_config, sweep_overrides)
        self.composed_jobs[tuple(sweep_overrides)] = ComposedJob(
            zlib.compress(pickle.dumps(config)),
            list_job_modules(config),
            may_use_gpu(config),
            is_distributed(config),
        )
        return config

    def _compose_job(self, overrides: Sequence[str]) -> ComposedJob:
        if tuple(overrides) not in self.composed_jobs:
            self._load_and_record_config(self.config, list(overrides))
        return self.composed_jobs[tuple(overrides)]

    def _may_use_device_loop(self, items: Sequence[WorkItem]) -> bool:
        values = ("device", "auto") if has_gpu() else ("device",)
        return any(
            OmegaConf.select(load_job_config(item), "fit.batches", throw_on_resolution_failure=False)
            in values
            for item in items
        )

    def _count_workers(self, jobs: Sequence[ComposedJob]) -> int:
        if self.n_jobs is not None:
            return min(self.n_jobs, len(jobs))
        if any(job.is_distributed for job in jobs) or (any(job.may_use_gpu for job in jobs) and has_gpu()):
            return 1
        return count_workers(len(jobs), get_thread_count(), read_available_memory())

    def _run_in_workers(
        self, runner: JobRunner, items: Sequence[WorkItem], worker_count: int
    ) -> dict[int, JobReturn]:
        """A job whose worker is killed runs again alone, since the others may have taken its memory."""
        thread_count = max(1, get_thread_count() // worker_count)
        create_worker = partial(Worker, runner, thread_count, "fork" if self.can_fork else "spawn")
        pool = WorkerPool(create_worker, worker_count)
        pool.run_items(items)
        results = pool.results
        for item in pool.killed_items:
            print_message(f"The process of job #{item.index} was killed. Running it again alone.", error=True)
            retry_pool = WorkerPool(create_worker, 1)
            retry_pool.run_items([item])
            results[item.index] = retry_pool.results.get(item.index) or _record_killed_job(runner, item)
        return results


def load_job_config(item: WorkItem) -> DictConfig:
    """Returns the job's composed config, with its `hydra` node and its job number."""
    config: DictConfig = pickle.loads(zlib.decompress(item.payload))
    with open_dict(config):
        config.hydra.job.id = item.index
        config.hydra.job.num = item.index
    return config


def _create_item(index: int, overrides: Sequence[str], job: ComposedJob) -> WorkItem:
    shared_overrides = [override for override in overrides if get_override_key(override) not in READOUT_KEYS]
    return WorkItem(index, " ".join(filter_overrides(overrides)), " ".join(shared_overrides), job.config)


def _run_in_process(runner: JobRunner, item: WorkItem) -> JobReturn:
    print_message(f"#{item.index} : {item.label}")
    return runner(item)


def _record_killed_job(runner: JobRunner, item: WorkItem) -> JobReturn:
    token = FAILURE_MESSAGE.set(KILLED_MESSAGE)
    try:
        return _run_in_process(runner, item)
    finally:
        FAILURE_MESSAGE.reset(token)
