"""A comparison of recall runs: by backbone, by network size, by layer depth and by pair of layers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tempolab.recall.extraction.registry import find_measure
from tempolab.recall.outcomes.results import NestedModelResult, Scores
from tempolab.recall.result import RecallResult
from tempolab.records.labels import distinguish_duplicates, group_indices, label_configs
from tempolab.records.sweeps import Run
from tempolab.reports.comparison import PValue, add_comparison_table
from tempolab.reports.page import BLUE, GRAY, Page
from tempolab.reports.recall.scores import HELD_OUT_MSE, draw_layer_pairs, has_layer_pairs
from tempolab.reports.recall.summary import METRIC_LABELS
from tempolab.reports.recall.text import SIMULATED_NOTICE

DATA_PATH_KEYS = ("videos", "archive", "trials")
# Config keys that never appear in a run's label. The regressor's settings appear under `grid`.
UNLABELED_KEYS = (
    *("logger", "cache_dir", "device", "shuffles", "regressor", "frame_cache_gb", "outcome.label"),
    *(f"{group}._target_" for group in ("backbone", "accumulator", "grid", "outcome")),
    *DATA_PATH_KEYS,
)
BASELINE_NAMES = ("mean", "participant", "duration")
BASELINE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class LabeledResult:
    """A run's result, with its label within its dataset and its `backbone.kind` and `regressor.name`."""

    label: str
    backbone: str
    regressor: str
    result: RecallResult


def compare_recall(page: Page, runs: list[Run]) -> None:
    """Adds one table of all `runs` to `page`, and figures that rank the runs of each dataset."""
    datasets = _group_by_dataset(runs)
    is_mixed = len(datasets) > 1
    if any(entry.result.simulated for entries in datasets.values() for entry in entries):
        page.add_paragraph(SIMULATED_NOTICE, "notice")
    if is_mixed:
        page.add_paragraph(
            "The runs differ in their data or responses. Compare scores only within a dataset.", "notice"
        )
    rows: list[dict[str, object]] = []
    for dataset_label, entries in datasets.items():
        dataset_rows = [_create_row(entry) for entry in entries]
        baselines = _find_shared_baselines(_get_analyses(entries))
        dataset_rows += [{"run": label, **scores.to_dict()} for label, scores in baselines.items()]
        rows += [{"data": dataset_label, **row} for row in dataset_rows] if is_mixed else dataset_rows
    add_comparison_table(page, rows)
    for number, (dataset_label, entries) in enumerate(datasets.items(), 1):
        analyses = _get_analyses(entries)
        if not analyses:
            continue
        if is_mixed:
            page.add_heading(f"Data: {dataset_label}")
        figure_prefix = f"data{number}_" if is_mixed else ""
        _add_ranking(page, analyses, figure_prefix)
        _add_error_by_size(page, entries, figure_prefix)
        _add_error_by_layer(page, analyses, figure_prefix)


def _group_by_dataset(runs: Sequence[Run]) -> dict[str, list[LabeledResult]]:
    """Runs share a dataset if they read the same sources and scored the same responses."""
    data_labels = label_configs([""] * len(runs), [_get_data_settings(run) for run in runs], ())
    datasets: dict[str, list[LabeledResult]] = {}
    for data_label, indices in group_indices(data_labels).items():
        digests = [_hash_responses(runs[index]) for index in indices]
        groups = list(group_indices(digests).values())
        for number, positions in enumerate(groups, 1):
            members = [runs[indices[position]] for position in positions]
            name = f"{data_label} responses {number}" if len(groups) > 1 else data_label
            datasets[name.strip() or "default"] = _label_results(members)
    return datasets


def _get_data_settings(run: Run) -> dict[str, Any]:
    config = run.result["config"]
    paths = {key: config[key] and os.path.normpath(config[key]) for key in DATA_PATH_KEYS}
    columns = {role: config["columns"][role] for role in ("response", "unit")}
    return paths | {"sheet": config["sheet"], "columns": columns, "exclude": config["exclude"]}


def _hash_responses(run: Run) -> str:
    """A table may be edited between two runs whose configs are equal."""
    path = run.directory / "predictions.csv"
    if not (run.result["scores"] and path.exists()):
        return ""
    trials = pd.read_csv(path, usecols=["video", "observed_s"], dtype=str)
    return str(pd.util.hash_pandas_object(trials, index=False).sum())


def _label_results(runs: Sequence[Run]) -> list[LabeledResult]:
    configs = [run.result["config"] for run in runs]
    names = [
        f"{config['backbone'].get('name') or config['backbone']['kind']} {config['regressor']['name']}"
        for config in configs
    ]
    configs_with_grid = [config | {"grid": config["regressor"]} for config in configs]
    labels = distinguish_duplicates(label_configs(names, configs_with_grid, UNLABELED_KEYS), runs)
    return [
        LabeledResult(
            label, config["backbone"]["kind"], config["regressor"]["name"], RecallResult.from_dict(run.result)
        )
        for label, config, run in zip(labels, configs, runs, strict=True)
    ]


def _get_analyses(entries: Sequence[LabeledResult]) -> dict[str, NestedModelResult]:
    return {entry.label: entry.result.analysis for entry in entries if entry.result.analysis}


def _create_row(entry: LabeledResult) -> dict[str, object]:
    row: dict[str, object] = {"run": entry.label, "trials": entry.result.trials.used}
    analysis = entry.result.analysis
    if analysis is None:
        return row
    model = analysis.models["model"]
    # The test is of the log-linear model, which the thesis's regressions do not use.
    p_value = None if analysis.follows_thesis else analysis.p_value
    uses_all_layers = analysis.selected_layers == entry.result.layers
    return {
        **row,
        **model.scores.to_dict(),
        "video_r2": model.video_scores.r2,
        "p": "–" if p_value is None else PValue(p_value),
        "layers": "all" if uses_all_layers else " ".join(analysis.selected_layers),
    }


def _find_shared_baselines(analyses: Mapping[str, NestedModelResult]) -> dict[str, Scores]:
    """Returns the scores of the baselines that are equal in all `analyses`, by label."""
    baselines = {}
    for name in BASELINE_NAMES:
        run_scores = [analysis.models[name].scores for analysis in analyses.values()]
        if run_scores and np.ptp([scores.mse for scores in run_scores]) < BASELINE_TOLERANCE:
            baselines[f"baseline: {name}"] = run_scores[0]
    return baselines


def _add_ranking(page: Page, analyses: Mapping[str, NestedModelResult], figure_prefix: str) -> None:
    scores = {label: analysis.models["model"].scores for label, analysis in analyses.items()}
    scores |= _find_shared_baselines(analyses)
    labels = sorted(scores, key=lambda label: -scores[label].mse)
    colors = [BLUE if label in analyses else GRAY for label in labels]
    caption = "Error of every run, and of the baselines in grey."
    with page.add_figure(f"{figure_prefix}by_backbone", caption, 1.2 + 0.24 * len(labels)) as figure:
        panels = figure.subplots(1, len(METRIC_LABELS), sharey=True)
        for axes, (metric, axis_label) in zip(panels, METRIC_LABELS.items(), strict=True):
            axes.scatter([getattr(scores[label], metric) for label in labels], labels, color=colors)
            axes.set_xlabel(axis_label)
            axes.grid(axis="y", linewidth=0.3)


def _add_error_by_size(page: Page, entries: Sequence[LabeledResult], figure_prefix: str) -> None:
    sizes: dict[str, float] = {}  # millions of parameters, by backbone
    points: dict[str, list[tuple[float, float]]] = {}  # (size, MSE), by regressor
    for entry in entries:
        measure = find_measure(entry.backbone)
        if entry.result.analysis and measure and measure.parameter_count:
            sizes[entry.backbone] = measure.parameter_count / 1e6
            error = entry.result.analysis.models["model"].scores.mse
            points.setdefault(entry.regressor, []).append((sizes[entry.backbone], error))
    if not points:
        return
    caption = "Error against the size of the network."
    with page.add_figure(f"{figure_prefix}by_size", caption, 3.2, 6) as figure:
        axes = figure.subplots()
        for regressor, regressor_points in points.items():
            axes.scatter(*np.transpose(regressor_points), label=regressor)
        tick_labels = [f"{backbone} ({size:g})" for backbone, size in sizes.items()]
        axes.set_xticks(list(sizes.values()), tick_labels, rotation=40, ha="right")
        axes.set(xlabel="Millions of parameters", ylabel=HELD_OUT_MSE.label)
        axes.legend()


def _add_error_by_layer(page: Page, analyses: Mapping[str, NestedModelResult], figure_prefix: str) -> None:
    layer_sets = {
        label: analysis.layer_sets for label, analysis in analyses.items() if len(analysis.layer_sets) > 1
    }
    if not layer_sets:
        return
    caption = "Error of each layer alone, from the first layer (0) to the last (1)."
    with page.add_figure(f"{figure_prefix}by_depth", caption) as figure:
        axes = figure.subplots()
        for label, entries in layer_sets.items():
            errors = [entry.scores.mse for entry in entries if len(entry.layers) == 1]
            axes.plot(np.linspace(0, 1, len(errors)), errors, marker="o", markersize=3, label=label)
        axes.set(xlabel="Relative depth", ylabel=HELD_OUT_MSE.label)
        figure.legend(loc="outside right upper")
    labels_with_pairs = [label for label, entries in layer_sets.items() if has_layer_pairs(entries)]
    for number, label in enumerate(labels_with_pairs, 1):
        caption = f"{label}: every pair of layers."
        with page.add_figure(f"{figure_prefix}pairs_{number}", caption, 4.8, 6) as figure:
            draw_layer_pairs(figure, layer_sets[label], HELD_OUT_MSE)
