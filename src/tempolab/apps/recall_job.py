"""From a composed config to a recall study and its saved result, for the command and the Python API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tempolab.apps.applicability import check_unused_keys, omit_skipped_keys
from tempolab.apps.composition import Composition, read_composition
from tempolab.apps.job_record import find_superseded_default
from tempolab.apps.jobs import Job
from tempolab.apps.recall_components import instantiate_measure, instantiate_outcome
from tempolab.apps.recall_config import create_config, list_unused_keys
from tempolab.apps.recall_fitted import read_fitted_model
from tempolab.apps.recall_schema import RecallConfig
from tempolab.apps.validation import LoggerConfig
from tempolab.errors import UserError, require
from tempolab.progress import print_message
from tempolab.recall.accumulators import ACCUMULATORS
from tempolab.recall.demo import create_demo_study
from tempolab.recall.extraction.archive import list_archived_backbones
from tempolab.recall.extraction.extractor import Extractor
from tempolab.recall.fitted import FittedRecallModel
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.regressors import REGRESSORS
from tempolab.recall.result import RecallResult
from tempolab.recall.sources import Archive, Folder, TraceSource
from tempolab.recall.study import Study
from tempolab.recall.tables import Columns
from tempolab.records.cache import Cache
from tempolab.records.results import write_result
from tempolab.records.tracking import start_tracking
from tempolab.reports.recall.summary import print_summary
from tempolab.runtime import disable_malloc_trim

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class RecallSettings:
    """A validated config.

    Attributes:
        config: The settings, with the implied defaults.
        fitted: The model that `fitted=` names.
        skipped_keys: The reason for each key that only other jobs of the sweep use.
    """

    config: RecallConfig
    fitted: FittedRecallModel | None
    skipped_keys: Mapping[str, str]


def run_recall_job(job: Job) -> None:
    """Runs one job of the command: a dry run, a shard of the extraction, or a whole study."""
    composition = read_composition(job, "recall")
    sweep_matrix = find_superseded_default(job.sweep, "untagged_matrix") if job.sweep else None
    settings = validate_settings(composition, sweep_matrix)
    config = settings.config
    if config.untagged_matrix == sweep_matrix:
        print_message(f"Using untagged_matrix={sweep_matrix}, as the finished jobs of this sweep did.")
    thesis = composition.choices.get("thesis")
    if thesis and config.backbone["kind"] not in list_archived_backbones(str(config.archive)):
        print_message(f"Skipped {thesis}: the archive holds no {config.backbone['kind']}.")
        return
    disable_malloc_trim()
    study = build_study(config, settings.fitted)
    if config.dry_run:
        study.show_matches()
    elif config.shards != 1:
        _extract_shard(study, config.shard, config.shards)
    else:
        recorded_config = omit_skipped_keys(config.to_dict(), settings.skipped_keys)
        job.prepare_output_directory()
        result = save_run(study, study.compute_result, job.directory, recorded_config, job.group)
        print_summary(result)
        print_message(f"Report: {job.directory / REPORT_FILE}")


def validate_settings(composition: Composition, sweep_matrix: str | None = None) -> RecallSettings:
    """Returns the validated settings, or raises a UserError for a key that is invalid or has no effect."""
    fitted = read_fitted_model(composition)
    config = create_config(composition, fitted, sweep_matrix)
    skipped_keys = check_unused_keys(composition, config, list_unused_keys(config))
    require(
        config.archive or not composition.choices.get("thesis"),
        "The thesis's experiments need archive=DIRECTORY, with its published files.",
    )
    return RecallSettings(config, fitted, skipped_keys)


def build_study(
    config: RecallConfig, fitted: FittedRecallModel | None = None, trials: pd.DataFrame | None = None
) -> Study:
    """Builds the study that `config` describes. Without videos or an archive, it is the simulated demo.

    Arguments:
        config: The validated settings.
        fitted: The model that `config.fitted` names.
        trials: A table that replaces the files of `config.trials`.
    """
    cache = Cache(config.cache_dir)
    video_directory: str | Path | None = config.videos
    table: str | Path | pd.DataFrame | None = config.trials if trials is None else trials
    is_demo = config.videos is None and config.archive is None
    if is_demo:
        require(
            not config.trials,
            "trials= needs the videos that it names: add videos=DIRECTORY or archive=DIRECTORY.",
        )
        video_directory, demo_table = create_demo_study(cache)
        table = None if fitted else demo_table
    return Study(
        _build_source(config, video_directory, cache),
        _build_analysis_config(config),
        layers=config.layers,
        table=table,
        columns=Columns(**config.columns),
        sheet=config.sheet,
        exclude_videos=config.exclude.videos,
        exclude_participants=config.exclude.participants,
        controls=None if config.controls == "auto" else config.controls,
        fitted=fitted,
        simulated=is_demo,
        infer_groups=config.infer_groups,
        include_rows=config.include.rows,
        exclude_rows=config.exclude.rows,
        outcome=instantiate_outcome(config.outcome),
    )


def save_run(
    study: Study,
    get_result: Callable[[], RecallResult],
    output_directory: Path,
    config: dict[str, Any],
    group: str | None = None,
) -> RecallResult:
    """Writes a run's files, with result.json last, and logs the run to the configured tracker.

    Arguments:
        study: The study that the result belongs to.
        get_result: Called once the tracker has started, so that a failed login precedes a long computation.
        output_directory: A locked directory without another run's outputs.
        config: The settings to record.
        group: The tracker's group of runs.

    Returns:
        The value of `get_result`.
    """
    logger = LoggerConfig.from_dict(config["logger"]).model_dump(mode="json")
    with start_tracking(logger, output_directory, config, group) as tracker:
        result = get_result()
        figures = study.save_result(result, output_directory, config)
        content = result.to_dict()
        # The account names every file and participant, so it stays local.
        tracker.log_summary({key: value for key, value in content.items() if key != "account"}, figures)
    write_result(output_directory, config, content)
    return result


def _build_source(config: RecallConfig, video_directory: str | Path | None, cache: Cache) -> TraceSource:
    if config.archive is not None:
        return Archive(config.archive, config.backbone["kind"])
    measure = instantiate_measure(config.backbone).resolve(cache, config.seed)
    if not video_directory:
        raise UserError("videos= is empty. Give the directory that holds the videos.")
    preprocessing = config.create_preprocessing()
    extractor = Extractor(
        measure, cache, config.fps, config.device, config.frame_cache_gb, preprocessing=preprocessing
    )
    return Folder(video_directory, extractor)


def _build_analysis_config(config: RecallConfig) -> AnalysisConfig:
    return AnalysisConfig(
        ACCUMULATORS.build(config.accumulator, seed=config.seed),
        REGRESSORS.build(config.regressor),
        protocol=config.protocol,
        layer_sets=str(config.layers) if config.layers in ("each", "pairs") else "all",
        permutations=config.permutations,
        shuffles=config.shuffles,
        sensitivity=config.sensitivity,
        seed=config.seed,
        outlier_threshold=config.outlier_threshold,
    )


def _extract_shard(study: Study, shard_index: int, shard_count: int) -> None:
    names = study.names[shard_index::shard_count]
    study.source.load_traces(names)
    print_message(
        f"Cached {len(names)} of {len(study.names)} videos. After the last shard, run again without shards."
    )
