"""The `recall.py` command. Heavy imports are deferred to the job, so that `--help` and errors are fast."""

from omegaconf import DictConfig

from tempolab.apps.arguments import LOGGER_TEXT_KEYS, KeyPatterns
from tempolab.apps.jobs import Job, run_job
from tempolab.apps.launch import launch_app
from tempolab.apps.process import preload_modules

INPUT_KEYS = ("videos", "archive", "trials", "fitted", "gaze", "backbone.weights")
KEYS = KeyPatterns(
    text=(*INPUT_KEYS, "cache_dir", "sheet", "columns.*", "outcome.label", *LOGGER_TEXT_KEYS),
    text_lists=("columns.covariates", "include.*", "exclude.*", "logger.tags"),
    open=("accumulator.thresholds", "accumulator.thresholds.*"),
)


def execute_job(job: Job) -> None:
    """Runs one job, whose directory is locked."""
    preload_modules("tempolab.apps.recall_job")
    from tempolab.apps.recall_job import run_recall_job

    run_recall_job(job)


def run_task(settings: DictConfig) -> None:
    """The task function that Hydra calls for each job."""
    run_job(settings, execute_job, INPUT_KEYS)


def main() -> None:
    launch_app("recall", run_task, KEYS)
