"""What the nested models and the thesis's regressions have in common."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tempolab.progress import create_progress_bar
from tempolab.recall.accumulators import VideoFeatures
from tempolab.recall.outcomes.results import FoldSpread, LayerSetScores
from tempolab.recall.regressors import ResponseModel


@dataclass(frozen=True)
class ModelFit:
    """A final model, and the held-out predictions behind its scores.

    Attributes:
        model: The final model.
        features: The counts of each fold. The last fold has the final model's calibration.
        columns: The indices of the layers that are the model's input.
        predictions: (trial,) seconds by model name; NaN for a trial that was never held out.
        layer_sets: The scores of subsets of the layers.
        validation: The spread over folds, by metric.
        layers_by_fold: The number of folds that used each layer.
        coefficients: The final model's coefficients, by term.
    """

    model: ResponseModel
    features: VideoFeatures
    columns: list[int]
    predictions: Mapping[str, np.ndarray]
    layer_sets: tuple[LayerSetScores, ...]
    validation: Mapping[str, FoldSpread]
    layers_by_fold: Mapping[str, int] | None = None
    coefficients: Mapping[str, float] | None = None


def iterate_layer_sets(layer_count: int, include_pairs: bool) -> Iterator[list[int]]:
    """Yields the index of each layer, then optionally each pair of indices, with a progress bar."""
    layer_sets = [[index] for index in range(layer_count)]
    if include_pairs:
        layer_sets += map(list, combinations(range(layer_count), 2))
    with create_progress_bar() as progress_bar:
        yield from progress_bar.track(layer_sets, description="Scoring layers")
