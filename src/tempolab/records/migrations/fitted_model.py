"""Migrations of `model.json`."""

from tempolab.records.migrations import Migration, StoredRecord


def disable_noise_floor(record: StoredRecord) -> StoredRecord:
    """Format 1 was fitted on counts that included codec noise."""
    return record | {"accumulator": record["accumulator"] | {"noise_floor": False}}


def add_preprocessing(record: StoredRecord) -> StoredRecord:
    """Formats 1 and 2 measured whole videos, and read untagged video as BT.601 at every resolution."""
    if record["traces"]["source"] != "videos":
        return record
    preprocessing = {
        "trim.start_s": 0.0,
        "trim.end_s": 0.0,
        "crop": None,
        "gaze_window": None,
        "untagged_matrix": "bt601",
    }
    return record | {"traces": record["traces"] | preprocessing}


def add_external_targets(record: StoredRecord) -> StoredRecord:
    """Formats 1 to 3 had built-in accumulators and regressors only."""
    return record | {"external_targets": {"accumulator": None, "regressor": None}}


MIGRATIONS: tuple[Migration, ...] = (disable_noise_floor, add_preprocessing, add_external_targets)
