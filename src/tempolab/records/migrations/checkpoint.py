"""Migrations of checkpoints."""

from typing import Any

from tempolab.records.migrations import Migration, StoredRecord

# The `_target_` and the keys of each fit method of format 1.
FORMAT_1_FITS = {
    "adam": ("tempolab.training.methods.Adam", ("lr", "eps", "weight_decay", "linear_decay")),
    "closed_form": ("tempolab.saliency.fit.methods.ClosedForm", ("ridge", "sequences")),
    "none": ("tempolab.training.methods.NoFit", ()),
}
# Format 1 stored these unconverted, and any string in them acted as true.
FORMAT_1_BOOLEAN_KEYS = (
    *("shifts", "diagnostics", "export_states", "linear_decay", "freeze_encoders", "chva", "compare"),
    *("train_links", "rotate", "new_background", "invert_masks"),
)
# Format 1 accepted these Trainer arguments, which did not affect its weights and are now refused.
FORMAT_1_TRAINER_KEYS = (
    *("log_every_n_steps", "enable_autolog_hparams", "limit_test_batches", "limit_predict_batches"),
    *("inference_mode", "model_registry", "use_distributed_sampler"),
)


def migrate_to_format_2(record: StoredRecord) -> StoredRecord:
    """Format 2 stores the config as the run interpreted it, with the `_target_` of its fit method."""
    if "config" not in record:  # Spawned DDP returns its weights as a bare state dict.
        return record
    config = _convert_booleans(record["config"])
    config["fit"] = _migrate_fit(config["fit"])
    config["trainer"] = {
        key: value for key, value in config["trainer"].items() if key not in FORMAT_1_TRAINER_KEYS
    }
    if config["logger"]["name"] != "wandb":  # Any other name disabled W&B.
        config["logger"] = {"name": "csv"}
    return record | {"config": config}


def _migrate_fit(fit: dict[str, Any]) -> dict[str, Any]:
    """Format 1 ran Adam under any unknown name, and ignored the keys of other methods."""
    name = fit["name"] if fit["name"] in FORMAT_1_FITS else "adam"
    target, keys = FORMAT_1_FITS[name]
    return {"name": name, "_target_": target} | {key: fit[key] for key in keys if key in fit}


def _convert_booleans(node: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of `node`. The arguments of a user's own `_target_` stay as they are."""
    converted = dict(node)
    if not str(node.get("_target_", "tempolab.")).startswith("tempolab."):
        return converted
    for key, value in node.items():
        if isinstance(value, dict):
            converted[key] = _convert_booleans(value)
        elif isinstance(value, str) and key in FORMAT_1_BOOLEAN_KEYS:
            converted[key] = bool(value)
    return converted


MIGRATIONS: tuple[Migration, ...] = (migrate_to_format_2,)
