"""The interfaces of a regressor and of its fitted state, and the data that it is fitted to."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from tempolab.recall.components import get_settings

INNER_FOLD_COUNT = 5


@dataclass(frozen=True)
class RegressionData:
    """The training data of a regressor.

    Attributes:
        inputs: (video, feature). It can include videos that have no target.
        video_indices: (target,) the row of `inputs` for each target.
        targets: (target,) values in seconds, or log seconds for the log-linear regressor.
        folds: For tuning, one (target,) mask of the held-out targets per fold.
        basis: (video, term) orthonormal basis of the terms that were projected out of the targets, if any.
    """

    inputs: np.ndarray
    video_indices: np.ndarray
    targets: np.ndarray
    folds: Sequence[np.ndarray]
    basis: np.ndarray | None = None

    @classmethod
    def from_video_effects(
        cls, inputs: np.ndarray, effects: np.ndarray, basis: np.ndarray, scale: float
    ) -> "RegressionData":
        """Returns one target per video: `scale` times the part of its effect that `basis` does not explain.

        Arguments:
            inputs: (video, feature) of the training videos.
            effects: (video,) mean residuals of the log response.
            basis: (video, term) orthonormal basis of the intercept, log duration and covariates.
            scale: The factor from log units to the unit of the targets.
        """
        video_indices = np.arange(len(inputs))
        fold_count = min(INNER_FOLD_COUNT, len(inputs))
        folds = [video_indices % fold_count == fold_index for fold_index in range(fold_count)]
        return cls(inputs, video_indices, scale * residualize_values(effects, basis), folds, basis)

    @property
    def target_inputs(self) -> np.ndarray:
        """The inputs of each target, as (target, feature)."""
        rows: np.ndarray = self.inputs[self.video_indices]
        return rows

    def select_targets(self, mask: np.ndarray) -> "RegressionData":
        """Returns the targets in `mask`, with the folds that still hold one out."""
        folds = [fold[mask] for fold in self.folds if fold[mask].any()]
        return replace(self, video_indices=self.video_indices[mask], targets=self.targets[mask], folds=folds)


class FittedRegressor(Protocol):
    """The fitted state of a regressor. A subclass inherits the defaults below."""

    @abstractmethod
    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Returns (video,) predictions for (video, feature) `inputs`."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Returns the numbers and arrays from which `Regressor.restore_fitted` rebuilds this object."""

    def list_used_layers(self, layer_names: Sequence[str]) -> list[str]:
        """Returns those of the input layers `layer_names` that affect the predictions."""
        return list(layer_names)

    def get_hyperparameters(self) -> dict[str, float]:
        """Returns the settings that tuning selected."""
        return {}


class Regressor(Protocol):
    """Fits a function from a video's counts to its responses. A subclass inherits the defaults below.

    Attributes:
        name: The value of `regressor.name`.
        is_loglinear: Whether the prediction is one more term of the log-linear model, which is the model
            that the permutation test evaluates. Otherwise it is in seconds.
        uses_running_sum: Whether the inputs are the running sum of distances instead of the counts.
        uses_backbone_grid: Whether a backbone with its own default grid replaces the grid of the config.
        default_layers: The layers to use in place of `layers=all`, by `backbone.kind`.
    """

    name: ClassVar[str]
    is_loglinear: ClassVar[bool] = False
    uses_running_sum: ClassVar[bool] = False
    uses_backbone_grid: ClassVar[bool] = False
    default_layers: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    @abstractmethod
    def fit(self, data: RegressionData) -> FittedRegressor:
        """Fits all targets of `data`, tuning any hyperparameters over its folds."""

    @classmethod
    @abstractmethod
    def restore_fitted(cls, parameters: Mapping[str, Any]) -> FittedRegressor:
        """Rebuilds a fitted regressor from its `to_dict`, in which arrays may have become lists."""

    @abstractmethod
    def describe_method(self) -> str:
        """Returns a noun phrase for the methods text, such as "a Lasso on the layers' counts"."""

    def cross_validate(self, data: RegressionData) -> tuple[FittedRegressor, np.ndarray]:
        """Returns the fit to all targets, and the (target,) predictions from fits without each fold.

        `protocol=navez2023` calls this with one target per trial. Like the thesis, the built-in regressors
        then leave their inputs unscaled.
        """
        predictions = np.empty(len(data.targets))
        target_inputs = data.target_inputs
        for fold in data.folds:
            predictions[fold] = self.fit(data.select_targets(~fold)).predict(target_inputs[fold])
        return self.fit(data), predictions

    def to_dict(self) -> dict[str, Any]:
        """Returns the name and the settings, as result.json stores them."""
        return {"name": self.name, **get_settings(self)}


def residualize_values(values: np.ndarray, basis: np.ndarray | None) -> np.ndarray:
    """Returns (..., video, column) or (video,) `values` minus their projection on the orthonormal `basis`."""
    if basis is None:
        return values
    residuals: np.ndarray = values - basis @ (basis.T @ values)
    return residuals
