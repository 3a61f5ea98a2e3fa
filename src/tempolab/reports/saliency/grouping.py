"""Groups the saliency runs of a comparison by dataset, model and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from tempolab.records.labels import distinguish_duplicates, group_indices, label_configs
from tempolab.records.sweeps import Run
from tempolab.saliency.result import SaliencyResult, SplitScores

REFERENCE_NAMES = ("observer", "pixel_mean")
IGNORED_MODEL_KEYS = (
    "seed",
    "model.frame_size",
    "fit._target_",  # Format 1 has only fit.name.
    "names",
    "logger",
    "resume",
    "shifts",
    "diagnostics",
    "export_states",
)
# These change how a model is trained, and not the sequences that it is scored on.
IGNORED_DATA_KEYS = ("data.training_batch_size", "data.batches_per_epoch")


@dataclass(frozen=True, eq=False)
class SeedResult:
    """One model or reference under one seed.

    Attributes:
        scores: By split.
        trainable_count: The number of trainable parameters.
        fit_s: The duration of the fit, in seconds.
        history: The metrics, indexed by epoch; None for a fit without epochs.
    """

    scores: Mapping[str, SplitScores]
    trainable_count: int = 0
    fit_s: float = 0.0
    history: pd.DataFrame | None = None


ResultsBySeed = dict[int, SeedResult]
ResultsByModel = dict[str, ResultsBySeed]


def group_runs(runs: Sequence[Run]) -> dict[str, ResultsByModel]:
    """Returns the results by dataset label, model label and seed. The references count as models."""
    configs = [run.result["config"] for run in runs]
    names = [config["names"]["data"] for config in configs]
    data_labels = label_configs(names, [{"data": config["data"]} for config in configs], IGNORED_DATA_KEYS)
    return {
        label: _group_by_model([runs[index] for index in indices])
        for label, indices in sorted(group_indices(data_labels).items())
    }


def _group_by_model(runs: Sequence[Run]) -> ResultsByModel:
    models: ResultsByModel = {}
    references: ResultsByModel = {name: {} for name in REFERENCE_NAMES}
    for run, label in zip(runs, _label_models(runs), strict=True):
        result = SaliencyResult.from_dict(run.result)
        seed = run.result["config"]["seed"]
        models.setdefault(label, {})[seed] = SeedResult(
            result.scores, result.parameters["trainable"], result.fit_s, _read_history(run)
        )
        for name in references.keys() & result.references.keys():
            references[name][seed] = SeedResult(result.references[name])
    return models | {name: seeds for name, seeds in references.items() if seeds and name not in models}


def _label_models(runs: Sequence[Run]) -> list[str]:
    """Runs share a label only if they differ in `seed` alone."""
    configs = [run.result["config"] for run in runs]
    names = [config["names"]["model"] for config in configs]
    # model.seed follows seed by default, and then does not distinguish models.
    for indices in group_indices(names).values():
        if all(configs[index]["model"].get("seed") in (None, configs[index]["seed"]) for index in indices):
            for index in indices:
                configs[index] = configs[index] | {"model": configs[index]["model"] | {"seed": None}}
    return distinguish_duplicates(label_configs(names, configs, IGNORED_MODEL_KEYS), runs)


def _read_history(run: Run) -> pd.DataFrame | None:
    path = run.directory / "metrics.csv"
    if not path.exists():
        return None
    history = pd.read_csv(path, index_col="epoch")
    return history if history.index.max() > 0 else None
