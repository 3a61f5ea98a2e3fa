"""Scaling of counts, so that a penalty or a kernel weights all layers equally."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tempolab.recall.regressors.interface import FittedRegressor


@dataclass(frozen=True)
class LogScaler:
    """Divides log(1 + count) by `std`, its (layer,) standard deviation over the training videos."""

    std: np.ndarray

    @classmethod
    def fit(cls, counts: np.ndarray) -> "LogScaler":
        """Fits (video, layer) `counts`. A constant layer is divided by 1."""
        return cls(np.where(np.ptp(counts, axis=0) > 0, np.log1p(counts).std(0), 1))

    def transform(self, counts: np.ndarray) -> np.ndarray:
        """Scales (video, layer) `counts`."""
        scaled: np.ndarray = np.log1p(counts) / self.std
        return scaled


@dataclass(frozen=True)
class FittedScaledRegressor(FittedRegressor):
    """A regressor that was fitted to the output of `scaler`."""

    scaler: LogScaler
    regressor: FittedRegressor

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self.regressor.predict(self.scaler.transform(inputs))

    def to_dict(self) -> dict[str, Any]:
        return self.regressor.to_dict() | {"spread": self.scaler.std}

    def list_used_layers(self, layer_names: Sequence[str]) -> list[str]:
        return self.regressor.list_used_layers(layer_names)

    def get_hyperparameters(self) -> dict[str, float]:
        return self.regressor.get_hyperparameters()


def restore_scaling(regressor: FittedRegressor, parameters: Mapping[str, Any]) -> FittedRegressor:
    """Returns `regressor` preceded by the scaler that `parameters` store, if they store one."""
    if "spread" not in parameters:
        return regressor
    return FittedScaledRegressor(LogScaler(np.asarray(parameters["spread"], float)), regressor)
