"""A regressor: `recall.py --config-dir examples/extensions regressor=ridge`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import Ridge

from tempolab.recall.regressors.interface import (
    FittedRegressor,
    RegressionData,
    Regressor,
    residualize_values,
)


@dataclass(frozen=True)
class FittedRidge(FittedRegressor):
    """Predicts log(1 + counts) · weights + intercept. `weights` is (layer,)."""

    weights: list[float]
    intercept: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.log1p(inputs) @ self.weights + self.intercept

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class RidgeRegressor(Regressor):
    """Ridge regression on log counts, with a fixed `penalty`."""

    name: ClassVar[str] = "ridge"
    penalty: float = 1.0

    def fit(self, data: RegressionData) -> FittedRidge:
        # The targets have had duration and the covariates projected out, so the inputs must too.
        inputs = residualize_values(np.log1p(data.inputs), data.basis)
        model = Ridge(self.penalty).fit(inputs[data.video_indices], data.targets)
        return FittedRidge(model.coef_.tolist(), float(model.intercept_))

    @classmethod
    def restore_fitted(cls, parameters: Mapping[str, Any]) -> FittedRidge:
        return FittedRidge(**parameters)

    def describe_method(self) -> str:
        return f"a ridge regression (penalty {self.penalty:g}) on the layers' log counts"
