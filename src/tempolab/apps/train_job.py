"""One job of train.py."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf

from tempolab.apps.composition import Composition, read_composition
from tempolab.apps.job_requirements import list_job_modules
from tempolab.apps.jobs import Job
from tempolab.apps.process import preload_modules
from tempolab.apps.train_outputs import print_summary, write_outputs
from tempolab.apps.train_setup import prepare_training
from tempolab.progress import print_message
from tempolab.records.results import write_result
from tempolab.records.tracking import start_tracking
from tempolab.runtime import disable_malloc_trim
from tempolab.training.checkpoints import LAST_CHECKPOINT, read_checkpoint
from tempolab.training.history import RunSinks
from tempolab.training.runner import run_training


def run_train_job(job: Job) -> None:
    """Trains and scores the network of `job`, and writes its outputs to the job's directory."""

    def compose_with_frame_size(frame_size: list[int]) -> Composition:
        settings = OmegaConf.merge(job.settings, {"data": {"frame_size": frame_size}})
        return read_composition(replace(job, settings=cast(DictConfig, settings)), "train")

    composition = read_composition(job, "train")
    setup = prepare_training(composition, compose_with_frame_size, job_checkpoint=find_job_checkpoint(job))
    job.prepare_output_directory()
    preload_modules(*list_job_modules(job.settings))
    disable_malloc_trim()
    settings = replace(setup.settings, initialize_process=disable_malloc_trim)
    config = dict(settings.config)
    logger = {"name": "csv"} if job.is_secondary_rank else setup.config.logger.model_dump(mode="json")
    with start_tracking(logger, job.directory, config, job.group, settings.run_id) as tracker:
        run = run_training(
            setup.network, setup.task, setup.method, settings, RunSinks(job.directory, tracker)
        )
        if run is None:  # a secondary rank
            return
        print_summary(setup.task, run)
        write_outputs(setup.task, run, config, job.directory, tracker)
        write_result(job.directory, config, run.result.to_dict())
        print_message(f"Report: {job.directory / 'report.html'}")


def find_job_checkpoint(job: Job) -> Path | None:
    """Returns the checkpoint that an interrupted attempt of the same sweep job wrote."""
    path = job.directory / LAST_CHECKPOINT
    if job.continued and path.exists() and "optimizer_states" in read_checkpoint(path):
        return path
    return None
