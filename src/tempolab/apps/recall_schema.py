"""The schema of the config of recall.py."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import StrictFloat, StrictInt

from tempolab.apps.validation import LoggerConfig, Names, Schema
from tempolab.recall.extraction.preprocessing import Preprocessing

# The field of Preprocessing for each key that model.json stores.
PREPROCESSING_FIELDS = {
    "trim.start_s": "trim_start_s",
    "trim.end_s": "trim_end_s",
    "crop": "crop",
    "gaze_window": "gaze_window",
    "untagged_matrix": "untagged_matrix",
}


class IncludeConfig(Schema):
    rows: Names = ()


class ExcludeConfig(Schema):
    rows: Names = ()
    videos: Names = ()
    participants: Names = ()


class TrimConfig(Schema):
    start_s: StrictFloat = 0.0
    end_s: StrictFloat = 0.0


class RecallConfig(Schema):
    """The keys of recall.py. Each mapping is checked against the signature of the class that receives it."""

    videos: str | None
    archive: str | None
    trials: str | None
    sheet: str | None
    include: IncludeConfig
    exclude: ExcludeConfig
    dry_run: bool
    fitted: str | None
    layers: str | tuple[str, ...]
    fps: StrictInt | StrictFloat
    trim: TrimConfig
    crop: tuple[StrictInt, ...] | None
    gaze: str | None
    gaze_window: StrictInt | tuple[StrictInt, ...]
    untagged_matrix: Literal["auto", "bt601", "bt709"]
    device: str
    cache_dir: str | None
    frame_cache_gb: StrictInt | StrictFloat
    shards: StrictInt
    shard: StrictInt
    protocol: str
    infer_groups: bool
    outlier_threshold: StrictFloat | None
    permutations: StrictInt
    controls: Literal["auto"] | Names
    sensitivity: bool
    shuffles: StrictInt
    seed: StrictInt
    logger: LoggerConfig
    backbone: Mapping[str, Any]
    accumulator: Mapping[str, Any]
    regressor: Mapping[str, Any]
    outcome: Mapping[str, Any]
    columns: Mapping[str, Any]

    def create_preprocessing(self) -> Preprocessing:
        """Returns the settings that select and convert frames."""
        return Preprocessing(
            trim_start_s=self.trim.start_s,
            trim_end_s=self.trim.end_s,
            crop=self.crop,
            gaze=self.gaze,
            gaze_window=self.gaze_window,
            untagged_matrix=self.untagged_matrix,
        )
