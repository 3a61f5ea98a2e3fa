"""Validation of the config of recall.py: implied defaults, and keys that have no effect."""

from collections.abc import Iterator
from typing import Any

from tempolab.apps.applicability import UnusedKeys, list_unused_logger_keys
from tempolab.apps.composition import Composition
from tempolab.apps.recall_components import (
    convert_components,
    instantiate_measure,
    instantiate_outcome,
    is_selected_by_user,
    select_builtin_option,
    set_defaults,
)
from tempolab.apps.recall_fitted import apply_fitted_model, check_fitted_preprocessing
from tempolab.apps.recall_schema import PREPROCESSING_FIELDS, RecallConfig
from tempolab.apps.validation import convert_arguments, get_parameter_types
from tempolab.errors import check_integer, require
from tempolab.recall.accumulators import ACCUMULATORS
from tempolab.recall.fitted import FittedRecallModel
from tempolab.recall.outcomes.interface import ANALYSIS_KEYS
from tempolab.recall.regressors import REGRESSORS
from tempolab.recall.tables import Columns

LAYER_SETS = ("all", "each", "pairs")
EXTRACTION_KEYS = ("fps", "device", "backbone.weights", "backbone.image_size", "backbone.name", "gaze")
# Keys that only the analysis of responses reads.
RESPONSE_KEYS = (
    *("columns", "sheet", "include.rows", "exclude.rows", "exclude.participants", "outlier_threshold"),
    *("permutations", "shuffles", "controls", "sensitivity"),
)


def create_config(
    composition: Composition, fitted: FittedRecallModel | None = None, sweep_matrix: str | None = None
) -> RecallConfig:
    """Applies the implied defaults, which never replace an explicit value, and validates the result.

    Arguments:
        composition: The composed config.
        fitted: The model that `fitted=` names, which supplies the settings of traces and counts.
        sweep_matrix: The `untagged_matrix` of the format-1 sweep that this job continues, if any.
    """
    values = composition.omit_variables(composition.copy_values(), RecallConfig.model_fields)
    column_types = get_parameter_types(Columns)
    column_types["covariates"] |= None
    values["columns"] = convert_arguments("columns", values.get("columns"), column_types)
    convert_components(values)
    if fitted:
        apply_fitted_model(values, composition, fitted)
    else:
        _apply_accumulator_defaults(values, composition)
        _apply_backbone_defaults(values, composition)
        if sweep_matrix and not values["archive"]:
            _apply_sweep_matrix(values, composition, sweep_matrix)
    config = RecallConfig.from_dict(values)
    if fitted:
        check_fitted_preprocessing(config, fitted)
    require(not (config.videos and config.archive), "Give videos= or archive=, not both.")
    check_integer("shards", config.shards)
    require(0 <= config.shard < config.shards, f"shard must be at least 0 and below shards={config.shards}.")
    return config


def list_unused_keys(config: RecallConfig) -> Iterator[UnusedKeys]:
    """Yields the keys that have no effect on the run."""
    yield from list_unused_logger_keys(config.logger)
    if config.archive:
        reason = "archive= holds traces that are already extracted"
        yield UnusedKeys((*EXTRACTION_KEYS, *PREPROCESSING_FIELDS), reason, ("archive",))
    if not config.gaze:
        yield UnusedKeys(("gaze_window",), "it needs gaze=", ("gaze",))
    for key, reason in instantiate_measure(config.backbone).unused_keys.items():
        yield UnusedKeys((key,), reason, ("backbone",))
    if config.fitted:
        keys = (*RESPONSE_KEYS, "protocol", "outcome._target_")
        yield UnusedKeys(keys, "fitted= predicts and fits nothing", ("fitted",))
    else:
        yield from _list_unused_accumulator_keys(config)
        yield from _list_unused_analysis_keys(config)


def _list_unused_accumulator_keys(config: RecallConfig) -> Iterator[UnusedKeys]:
    keys = tuple(f"accumulator.{name}" for name in ACCUMULATORS.list_unused_settings(config.accumulator))
    reason = f"accumulator={config.accumulator['name']} has no such setting, unlike accumulator=threshold"
    yield UnusedKeys(keys, reason, ("accumulator", "backbone"))
    if config.layers not in LAYER_SETS:
        layers = (config.layers,) if isinstance(config.layers, str) else config.layers
        other_layers = [layer for layer in config.accumulator.get("thresholds", {}) if layer not in layers]
        keys = tuple(f"accumulator.thresholds.{layer}" for layer in other_layers)
        yield UnusedKeys(keys, "layers= does not include that layer", ("layers",))


def _list_unused_analysis_keys(config: RecallConfig) -> Iterator[UnusedKeys]:
    regressor = f"regressor={config.regressor['name']}"
    keys = tuple(f"regressor.{name}" for name in REGRESSORS.list_unused_settings(config.regressor))
    yield UnusedKeys(keys, f"{regressor} is not an SVR", ("regressor",))
    used_keys = instantiate_outcome(config.outcome).used_keys
    keys = tuple(key for key in ANALYSIS_KEYS if key not in used_keys)
    yield UnusedKeys(keys, "this outcome's analysis does not use it", ("outcome",))
    is_thesis_protocol = config.protocol == "navez2023"
    if (config.videos or config.archive) and not config.trials:
        protocol = () if is_thesis_protocol else ("protocol",)  # That protocol also excludes videos.
        yield UnusedKeys((*RESPONSE_KEYS, *protocol, "regressor", "outcome"), "it needs trials=", ("trials",))
    if is_thesis_protocol and not REGRESSORS.get_class(config.regressor).is_loglinear:
        reason = f"protocol=navez2023 with {regressor} follows the thesis, which has no controls"
        yield UnusedKeys(("controls",), reason, ("protocol", "regressor"))


def _apply_accumulator_defaults(values: dict[str, Any], composition: Composition) -> None:
    accumulator_class = ACCUMULATORS.get_class(values["accumulator"])
    if accumulator_class.required_fps:
        set_defaults(values, composition, {"fps": accumulator_class.required_fps})
    if accumulator_class.required_backbone:
        set_defaults(values, composition, {"layers": list(values["accumulator"].get("thresholds", ()))})
        if not is_selected_by_user(composition, "backbone"):
            select_builtin_option(values, "backbone", accumulator_class.required_backbone)


def _apply_backbone_defaults(values: dict[str, Any], composition: Composition) -> None:
    measure = instantiate_measure(values["backbone"])
    if measure.default_accumulator and not is_selected_by_user(composition, "accumulator"):
        select_builtin_option(values, "accumulator", measure.default_accumulator)
    regressor_class = REGRESSORS.get_class(values["regressor"])
    if measure.default_svr_grid and regressor_class.uses_backbone_grid:
        grid = {f"regressor.{name}": value for name, value in measure.default_svr_grid.items()}
        set_defaults(values, composition, grid)
    layers = regressor_class.default_layers.get(values["backbone"]["kind"])
    if layers and values["layers"] == "all":
        set_defaults(values, composition, {"layers": list(layers)})


def _apply_sweep_matrix(values: dict[str, Any], composition: Composition, matrix: str) -> None:
    set_defaults(values, composition, {"untagged_matrix": matrix})
    require(
        values["untagged_matrix"] == matrix,
        f"The finished jobs of this sweep used untagged_matrix={matrix}. "
        f"Remove untagged_matrix={values['untagged_matrix']}, or choose another hydra.sweep.dir.",
    )
