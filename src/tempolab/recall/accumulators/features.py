"""The inputs of a regressor for each video, calibrated on the training videos alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tempolab.recall.accumulators.interface import Accumulator
from tempolab.recall.regressors.interface import Regressor
from tempolab.recall.traces import Traces


@dataclass(frozen=True)
class Calibration:
    """The values that one set of training videos determines.

    Attributes:
        bounds: (2, layer) the accumulator's lower and upper bounds.
        units: (layer,) the divisor of a sum of distances.
        length: The number of samples of a running sum.
    """

    bounds: np.ndarray
    units: np.ndarray
    length: int


@dataclass(frozen=True)
class VideoFeatures:
    """Traces with one calibration per fold. `bounds`, `units` and `lengths` stack `Calibration`'s fields."""

    traces: Traces
    accumulator: Accumulator
    bounds: np.ndarray
    units: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_training_videos(
        cls, traces: Traces, accumulator: Accumulator, training: np.ndarray, *, normalize_sums: bool = True
    ) -> "VideoFeatures":
        """Calibrates `accumulator` once for each fold.

        Arguments:
            traces: The traces of all videos.
            accumulator: The counting rule.
            training: (fold, video) mask of the training videos.
            normalize_sums: Whether to divide sums by the layer's mean distance, so layers can be averaged.
        """
        video_distances = traces.get_reliable_distances()
        units = np.ones((len(training), len(traces.layers)))
        if normalize_sums:
            video_means = np.array([distances.mean(0, dtype=float) for distances in video_distances])
            fold_means = training @ video_means / training.sum(1)[:, None]
            units = np.where(fold_means > 0, fold_means, units)
        sample_counts = [len(distances) for distances in video_distances]
        lengths = np.where(training, sample_counts, 0).max(1)
        return cls(traces, accumulator, accumulator.calibrate(traces, training), units, lengths)

    @classmethod
    def from_calibration(
        cls, traces: Traces, accumulator: Accumulator, calibration: Calibration
    ) -> "VideoFeatures":
        """Returns features whose only fold has `calibration`."""
        lengths = np.array([calibration.length])
        return cls(traces, accumulator, calibration.bounds[None], calibration.units[None], lengths)

    @cached_property
    def counts(self) -> np.ndarray:
        """The mean counts, as (fold, video, layer)."""
        counts = self.accumulator.count_events(self.traces, self.bounds).mean
        if self.accumulator.sums_distances:
            counts = counts / self.units[:, None]
        return counts

    def get_calibration(self, fold: int) -> Calibration:
        """Returns the calibration of the fold with this index."""
        return Calibration(self.bounds[fold], self.units[fold], int(self.lengths[fold]))

    def get_inputs(
        self, fold: int, columns: Sequence[int], regressor: Regressor | type[Regressor]
    ) -> np.ndarray:
        """Returns the (video, feature) inputs of `regressor`, from the layers with the indices `columns`."""
        if regressor.uses_running_sum:
            return self._compute_running_sums(fold, list(columns))
        inputs: np.ndarray = self.counts[fold][:, list(columns)]
        return inputs

    def _compute_running_sums(self, fold: int, columns: list[int]) -> np.ndarray:
        """Returns running sums, averaged over layers and zero-padded to the longest training video."""
        length = self.lengths[fold]
        running_sums = np.zeros((len(self.traces.videos), length))
        traces = self.accumulator.apply_noise_floor(self.traces)
        for row, distances in zip(running_sums, traces.get_reliable_distances(), strict=True):
            normalized = distances[:length, columns] / self.units[fold, columns]
            row[: len(normalized)] = normalized.mean(1).cumsum()
        return running_sums
