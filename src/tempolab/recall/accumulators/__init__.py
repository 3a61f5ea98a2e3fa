"""Rules that count events in a trace."""

from tempolab.recall.accumulators.decaying_threshold import (
    Navez2023Accumulator,
    Roseboom2019Accumulator,
    ThresholdAccumulator,
)
from tempolab.recall.accumulators.features import Calibration, VideoFeatures
from tempolab.recall.accumulators.interface import (
    Accumulator,
    CountStatistics,
    SensitivityVariant,
    VideoEvents,
)
from tempolab.recall.accumulators.totals import StoredAccumulator, SumAccumulator
from tempolab.recall.components import ComponentRegistry

ACCUMULATORS: ComponentRegistry[Accumulator] = ComponentRegistry(
    group="accumulator",
    builtin_classes=(
        ThresholdAccumulator,
        Navez2023Accumulator,
        Roseboom2019Accumulator,
        SumAccumulator,
        StoredAccumulator,
    ),
    common_settings=("tau", "alpha", "percentiles", "thresholds", "draws", "seed"),
)

__all__ = [
    "ACCUMULATORS",
    "Accumulator",
    "Calibration",
    "CountStatistics",
    "Navez2023Accumulator",
    "Roseboom2019Accumulator",
    "SensitivityVariant",
    "StoredAccumulator",
    "SumAccumulator",
    "ThresholdAccumulator",
    "VideoEvents",
    "VideoFeatures",
]
