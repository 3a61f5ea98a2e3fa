"""Corrections for submitit's local executor, which starts every job at once and hides the GPUs."""

import os

from omegaconf import DictConfig


def limit_concurrency(hydra_config: DictConfig) -> None:
    """Has the sweeper launch as many jobs at a time as the cores hold, unless `max_batch_size` is set."""
    launcher = hydra_config.launcher
    if _is_local_launcher(launcher) and hydra_config.sweeper.get("max_batch_size", 0) is None:
        from tempolab.runtime import get_thread_count  # joblib is slow to import

        cores_per_job = (launcher.cpus_per_task or 1) * launcher.tasks_per_node
        hydra_config.sweeper.max_batch_size = max(1, get_thread_count() // cores_per_job)


def restore_visible_gpus(launcher: DictConfig, visible_gpus: str | None) -> None:
    """Gives a job the GPUs of the launching process, or the first `gpus_per_node` of them.

    `visible_gpus` is that process's CUDA_VISIBLE_DEVICES, or None where it is unset.
    """
    if not _is_local_launcher(launcher):
        return
    if visible_gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible_gpus.split(",")[: launcher.gpus_per_node])
    elif launcher.gpus_per_node is None:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)


def _is_local_launcher(launcher: DictConfig) -> bool:
    return str(launcher._target_).endswith("submitit_launcher.LocalLauncher")
