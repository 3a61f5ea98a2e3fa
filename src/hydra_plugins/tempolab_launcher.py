"""Registers tempolab's launcher, since Hydra accepts a plugin only from this namespace package.

Every Hydra application in the environment imports this module, so it imports tempolab only on use.
"""

from collections.abc import Sequence

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class LocalLauncher(Launcher):
    """Runs `n_jobs` jobs at a time, or by default as many as the cores and the memory allow."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from tempolab.apps.local_sweep import LocalSweep

        self.sweep = LocalSweep(hydra_context, task_function, config, self.n_jobs)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self.sweep.run_jobs(job_overrides, initial_job_idx)
