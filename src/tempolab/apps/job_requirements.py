"""What a job needs from the machine, read from its config before it is validated."""

from typing import Any

from omegaconf import DictConfig, OmegaConf


def list_job_modules(settings: DictConfig) -> list[str]:
    """Returns the slow imports of the job. None of them starts a thread pool or a CUDA context."""
    if "trainer" not in settings:
        return ["tempolab.apps.recall_job"]
    modules = ["tempolab.apps.train_job"]
    if str(_select_value(settings, "data._target_")).startswith("tempolab.saliency."):
        modules += ["tempolab.saliency.task", "tempolab.reports.saliency.run"]
    if _select_value(settings, "fit.name") == "adam":
        modules.append("tempolab.training.fitting")
    return modules


def may_use_gpu(settings: DictConfig) -> bool:
    """Returns whether the job would use a GPU on a machine that has one."""
    if "trainer" in settings:
        return bool(_select_value(settings, "trainer.accelerator") != "cpu")
    return _select_value(settings, "device") != "cpu" and not _select_value(settings, "archive")


def _select_value(settings: DictConfig, key: str) -> Any:
    return OmegaConf.select(settings, key, throw_on_resolution_failure=False)
