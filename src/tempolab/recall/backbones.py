"""Selects a built-in change measure by name."""

from tempolab.recall.extraction.built_in import PRETRAINED, BuiltInMeasure
from tempolab.recall.extraction.registry import create_measure
from tempolab.records.cache import Cache

__all__ = ["choose_backbone"]


def choose_backbone(
    kind: str,
    cache: Cache,
    weights: str | None = PRETRAINED,
    image_size: int | None = None,
    name: str | None = None,
    seed: int = 0,
) -> BuiltInMeasure:
    """Returns a resolved measure for `Extractor`.

    Arguments:
        kind: An option of the `backbone` config group, such as "resnet18".
        cache: Holds file digests and the layers of inspected networks.
        weights: "pretrained", "random" or the path of a file.
        image_size: The side of a sample in pixels. None for the size that the weights were trained at.
        name: The timm model, for `kind="timm"`.
        seed: The seed of random weights.
    """
    return create_measure(kind, weights, image_size, name).resolve(cache, seed)
