"""The default regressor, which selects the count term of the log-linear model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tempolab.recall.regressors.interface import FittedRegressor, RegressionData, Regressor
from tempolab.recall.regressors.layer_search import build_candidates, select_candidate
from tempolab.recall.regressors.svr import get_default_grid


@dataclass(frozen=True)
class FittedLogCount(FittedRegressor):
    """Predicts log(1 + the mean count of the layers with the indices `columns`)."""

    columns: Sequence[int]

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        log_counts: np.ndarray = np.log1p(inputs[:, list(self.columns)].mean(1))
        return log_counts

    def to_dict(self) -> dict[str, Any]:
        return {"average": list(self.columns)}

    def list_used_layers(self, layer_names: Sequence[str]) -> list[str]:
        return [layer_names[column] for column in self.columns]


@dataclass(frozen=True)
class LogLinearRegressor(Regressor):
    """Selects the mean of all layers or one layer. The log-linear model then fits the coefficient."""

    name: ClassVar[str] = "loglinear"
    is_loglinear: ClassVar[bool] = True

    def fit(self, data: RegressionData) -> FittedRegressor:
        if data.basis is None:
            raise ValueError("LogLinearRegressor needs data from RegressionData.from_video_effects.")
        candidate_index, _ = select_candidate(data.basis, data.targets, build_candidates(data.inputs))
        if candidate_index == 0:
            return FittedLogCount(list(range(data.inputs.shape[1])))
        return FittedLogCount([int(candidate_index) - 1])

    @classmethod
    def restore_fitted(cls, parameters: Mapping[str, Any]) -> FittedRegressor:
        return FittedLogCount(list(parameters["average"]))

    def describe_method(self) -> str:
        return (
            "log(1 + count), averaged over layers unless one layer alone had a "
            "leave-one-video-out error lower by two standard errors"
        )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | get_default_grid()
