"""`train.py`. Slow imports are deferred to the job, so that `--help` and key errors return at once."""

from omegaconf import DictConfig

from tempolab.apps.arguments import LOGGER_TEXT_KEYS, KeyPatterns
from tempolab.apps.jobs import Job, run_job
from tempolab.apps.launch import launch_app
from tempolab.apps.process import preload_modules

INPUT_KEYS = (
    "resume",
    "weights",
    "data.root",
    "data.in_sample",
    "data.out_of_sample",
    "model.encoder_weights",
)
KEYS = KeyPatterns(
    text=(*INPUT_KEYS, *LOGGER_TEXT_KEYS),
    text_lists=("logger.tags",),
    open=("trainer.*", "fit.*"),
    extendable=("model.*",),
)


def execute_job(job: Job) -> None:
    """Imports the training code, and runs `job`."""
    preload_modules("tempolab.apps.train_job")
    from tempolab.apps.train_job import run_train_job

    run_train_job(job)


def run_task(settings: DictConfig) -> None:
    """Runs one job for Hydra."""
    run_job(settings, execute_job, INPUT_KEYS)


def main() -> None:
    """Runs the command line in `sys.argv`."""
    launch_app("train", run_task, KEYS)
