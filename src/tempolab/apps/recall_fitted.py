"""`fitted=`: the settings that a stored model supplies, and those that conflict with it."""

from collections.abc import Mapping
from typing import Any

from tempolab.apps.composition import Composition, flatten_config, get_value, set_value
from tempolab.apps.recall_components import (
    convert_components,
    is_selected_by_user,
    select_builtin_option,
    set_defaults,
)
from tempolab.apps.recall_schema import PREPROCESSING_FIELDS, RecallConfig
from tempolab.apps.targets import TARGET_KEY, check_stored_targets, find_targets, is_builtin_target
from tempolab.errors import require
from tempolab.recall.fitted import FittedRecallModel, load_fitted_model
from tempolab.records.files import to_json_value


def read_fitted_model(composition: Composition) -> FittedRecallModel | None:
    """Returns the model that `fitted=` names, if any. It may import only the config's own `_target_`s."""
    path = composition.values["fitted"]
    components = [composition.values.get(group) for group in ("accumulator", "regressor")]
    return load_fitted_model(str(path), list(find_targets(components))) if path else None


def apply_fitted_model(values: dict[str, Any], composition: Composition, fitted: FittedRecallModel) -> None:
    """Writes the model's settings into `values`.

    An explicit setting that changes the traces stays, for `FittedRecallModel.check_provenance` to refuse.
    """
    _apply_fixed_settings(values, composition, fitted)
    _remove_regressor_settings(values, composition)
    preprocessing = {key: getattr(fitted.preprocessing, name) for key, name in PREPROCESSING_FIELDS.items()}
    set_defaults(values, composition, preprocessing)
    if stored_backbone := fitted.config["backbone"]:  # `Study.run` without a config stores none.
        set_defaults(values, composition, {"fps": fitted.config["fps"]})
        _apply_stored_backbone(values, composition, stored_backbone)
    convert_components(values)


def check_fitted_preprocessing(config: RecallConfig, fitted: FittedRecallModel) -> None:
    """Raises a UserError that names the first preprocessing key that differs from the model's."""
    uses_gaze = bool(fitted.provenance.get("gaze_window"))
    require(
        config.gaze or not uses_gaze,
        f"fitted: {fitted.path} was fitted with gaze=. Add gaze= with a table for the new videos.",
    )
    require(
        uses_gaze or not config.gaze,
        f"fitted: {fitted.path} was fitted without gaze=. Remove gaze=, or fit a new model.",
    )
    preprocessing = config.create_preprocessing()
    for key, name in PREPROCESSING_FIELDS.items():
        value = to_json_value(getattr(preprocessing, name))
        stored_value = to_json_value(getattr(fitted.preprocessing, name))
        require(
            value == stored_value,
            f"{key}={value} differs from the {key}={'null' if stored_value is None else stored_value} "
            f"of fitted={fitted.path}. Remove it, or fit a new model.",
        )


def _apply_fixed_settings(
    values: dict[str, Any], composition: Composition, fitted: FittedRecallModel
) -> None:
    accumulator = to_json_value(fitted.accumulator.to_dict())
    stored_seed = fitted.config["seed"]
    fixed_settings = {
        **{f"accumulator.{name}": value for name, value in accumulator.items() if name != "seed"},
        "seed": fitted.accumulator.seed if stored_seed is None else stored_seed,
        "layers": list(fitted.layers),
        "regressor.name": fitted.regressor_class.name,
    }
    if isinstance(values["layers"], str) and values["layers"] != "all":
        values["layers"] = [values["layers"]]
    for key, stored_value in fixed_settings.items():
        group, _, name = key.partition(".")
        value = get_value(values, key)
        is_selected = name == "name" and group in composition.explicit_groups
        is_explicit = is_selected or (bool(composition.find_explicit_keys(key)) and value != "all")
        require(
            not is_explicit or value == stored_value,
            f"{group if is_selected else key}={value} has no effect: fitted= uses the model's own "
            f"{stored_value}. Remove it, or fit a new model.",
        )
        set_value(values, key, stored_value)


def _remove_regressor_settings(values: dict[str, Any], composition: Composition) -> None:
    """Refuses a setting that differs from the selected option's own file, which only names the class."""
    option = composition.read_options("regressor").get(composition.choices.get("regressor", ""), {})
    option_values = flatten_config(option, "regressor")
    changed_keys = [
        key
        for key in composition.find_explicit_keys("regressor")
        if key != "regressor.name" and get_value(composition.values, key) != option_values.get(key)
    ]
    require(not changed_keys, f"{', '.join(changed_keys)} has no effect: fitted= fits nothing. Remove it.")
    if is_builtin_target(values["regressor"]):
        values["regressor"] = {"name": values["regressor"]["name"]}


def _apply_stored_backbone(
    values: dict[str, Any], composition: Composition, stored_backbone: Mapping[str, Any]
) -> None:
    is_same_kind = values["backbone"]["kind"] == stored_backbone["kind"]
    if not is_same_kind and is_selected_by_user(composition, "backbone"):
        return
    settings = dict(stored_backbone)
    is_builtin = TARGET_KEY not in settings or is_builtin_target(settings)
    if is_builtin:
        settings.pop(TARGET_KEY, None)
    check_stored_targets(settings, composition, "The model of fitted=")
    if not is_same_kind and is_builtin:
        select_builtin_option(values, "backbone", settings["kind"])
    elif not is_same_kind:
        values["backbone"] = {}
        composition.apply_explicit_values(values, "backbone")
    set_defaults(values, composition, {f"backbone.{name}": value for name, value in settings.items()})
