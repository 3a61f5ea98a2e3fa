"""The Lasso, with its penalty selected by cross-validation."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tempolab.recall.regressors.interface import (
    FittedRegressor,
    RegressionData,
    Regressor,
    residualize_values,
)
from tempolab.recall.regressors.scaling import FittedScaledRegressor, LogScaler, restore_scaling
from tempolab.recall.regressors.svr import get_default_grid


@dataclass(frozen=True)
class FittedLasso(FittedRegressor):
    """Predicts inputs · weights + intercept. `weights` is (layer,)."""

    weights: np.ndarray
    intercept: float
    penalty: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        predictions: np.ndarray = inputs @ self.weights + self.intercept
        return predictions

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def list_used_layers(self, layer_names: Sequence[str]) -> list[str]:
        return [layer for layer, weight in zip(layer_names, self.weights, strict=True) if weight != 0]

    def get_hyperparameters(self) -> dict[str, float]:
        return {"penalty": self.penalty}


@dataclass(frozen=True)
class LassoRegressor(Regressor):
    """A Lasso on scaled log counts."""

    name: ClassVar[str] = "lasso"

    def fit(self, data: RegressionData) -> FittedRegressor:
        scaler = LogScaler.fit(data.inputs)
        # The projection leaves duration and the covariates unpenalized.
        inputs = residualize_values(scaler.transform(data.inputs), data.basis)
        return FittedScaledRegressor(scaler, _fit_lasso(replace(data, inputs=inputs)))

    def cross_validate(self, data: RegressionData) -> tuple[FittedRegressor, np.ndarray]:
        from sklearn.linear_model import Lasso

        fitted = _fit_lasso(data)
        inputs = data.target_inputs
        predictions = np.empty(len(data.targets))
        with ignore_convergence_warnings():
            for fold in data.folds:
                model = Lasso(fitted.penalty).fit(inputs[~fold], data.targets[~fold])
                predictions[fold] = model.predict(inputs[fold])
        return fitted, predictions

    @classmethod
    def restore_fitted(cls, parameters: Mapping[str, Any]) -> FittedRegressor:
        weights = np.asarray(parameters["weights"], float)
        fitted = FittedLasso(weights, parameters["intercept"], parameters["penalty"])
        return restore_scaling(fitted, parameters)

    def describe_method(self) -> str:
        return "a Lasso on the layers' counts"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | get_default_grid()


@contextmanager
def ignore_convergence_warnings() -> Iterator[None]:
    """The smallest penalties of the path do not converge on highly correlated layers, as in the thesis."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def _fit_lasso(data: RegressionData) -> FittedLasso:
    from sklearn.linear_model import LassoCV

    splits = [(np.flatnonzero(~fold), np.flatnonzero(fold)) for fold in data.folds]
    with ignore_convergence_warnings():
        model = LassoCV(cv=splits).fit(data.target_inputs, data.targets)
    return FittedLasso(model.coef_, float(model.intercept_), float(model.alpha_))
