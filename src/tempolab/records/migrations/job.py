"""Migrations of a sweep's `.hydra/job.json`.

A new config key needs no step. A changed default needs one that adds the old value to `superseded_defaults`,
and a renamed or removed key needs one that edits `config`.
"""

from tempolab.records.migrations import Migration, StoredRecord


def migrate_to_format_2(record: StoredRecord) -> StoredRecord:
    """Format 2 has a fingerprint per input key, and new defaults for three keys of recall.py."""
    config = record["config"]
    if "videos" in config:  # Format 1 had no such key, and read all untagged video as BT.601.
        config = config | {"untagged_matrix": "bt601"}
    fit = config.get("fit", {})
    if (
        "linear_decay" in fit and "eps" not in fit
    ):  # Two models added their Adam defaults to every fit method.
        adam_keys = ("lr", "linear_decay")
        config = config | {"fit": {key: value for key, value in fit.items() if key not in adam_keys}}
    return {
        "config": config,
        "inputs": {},
        "format_1_fingerprint": record["inputs"],
        "superseded_defaults": {"protocol": "by_video", "controls": ["sum"], "untagged_matrix": "bt601"},
    }


MIGRATIONS: tuple[Migration, ...] = (migrate_to_format_2,)
