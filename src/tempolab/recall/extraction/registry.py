"""The built-in measures by `backbone.kind`, for callers and stored configs that have no `_target_`."""

from tempolab.errors import check_choice
from tempolab.recall.extraction.activations import NETWORK_KINDS, ActivationChange
from tempolab.recall.extraction.built_in import PRETRAINED, BuiltInMeasure
from tempolab.recall.extraction.dr_tanet import DRTANetChange
from tempolab.recall.extraction.measure import ChangeMeasure
from tempolab.recall.extraction.pixels import PixelChange

MEASURE_CLASSES: dict[str, type[BuiltInMeasure]] = {
    **dict.fromkeys(NETWORK_KINDS, ActivationChange),
    PixelChange.kind: PixelChange,
    DRTANetChange.kind: DRTANetChange,
}


def create_measure(
    kind: str, weights: str | None = PRETRAINED, image_size: int | None = None, name: str | None = None
) -> BuiltInMeasure:
    """Returns the unresolved built-in measure `kind`. `BuiltInMeasure` documents the arguments."""
    check_choice("backbone", kind, list(MEASURE_CLASSES))
    return MEASURE_CLASSES[kind](kind, weights, image_size, name)


def find_measure(kind: str) -> ChangeMeasure | None:
    """Returns the unresolved built-in measure `kind` with default settings, or None if there is none."""
    return create_measure(kind) if kind in MEASURE_CLASSES else None
