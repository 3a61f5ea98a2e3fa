"""Support vector regressions with an RBF kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import cdist

from tempolab.errors import check_number
from tempolab.recall.regressors.interface import FittedRegressor, RegressionData, Regressor
from tempolab.recall.regressors.scaling import FittedScaledRegressor, LogScaler, restore_scaling


@dataclass(frozen=True)
class FittedKernelRegressor(FittedRegressor):
    """Predicts Σ weights · exp(−gamma ‖input − support‖²) + intercept. `support` is (vector, feature)."""

    support: np.ndarray
    weights: np.ndarray
    intercept: float
    C: float
    epsilon: float
    gamma: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        support = self.support.reshape(-1, inputs.shape[1])  # JSON loses the shape of an empty array.
        kernel = np.exp(-self.gamma * cdist(inputs, support, "sqeuclidean"))
        predictions: np.ndarray = kernel @ self.weights + self.intercept
        return predictions

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def get_hyperparameters(self) -> dict[str, float]:
        return {"C": self.C, "epsilon": self.epsilon, "gamma": self.gamma}


@dataclass(frozen=True, kw_only=True)
class KernelRegressor(Regressor):
    """A support vector regression on unscaled inputs, tuned by a grid search.

    Attributes:
        C: The candidate costs.
        epsilon: The candidate widths of the insensitive zone.
        gamma: The kernel coefficient, or "scale" for scikit-learn's default.
    """

    C: Sequence[float] | float = (1, 1e1, 1e2, 1e3, 1e4, 1e5)
    epsilon: Sequence[float] | float = (0.1,)
    gamma: float | str = "scale"

    def __post_init__(self) -> None:
        for cost in _list_candidates(self.C):
            check_number("regressor.C", cost, above=True)
        for epsilon in _list_candidates(self.epsilon):
            check_number("regressor.epsilon", epsilon)
        if self.gamma != "scale":
            check_number("regressor.gamma", self.gamma, above=True)

    def fit(self, data: RegressionData) -> FittedRegressor:
        return self.cross_validate(data)[0]

    def cross_validate(self, data: RegressionData) -> tuple[FittedRegressor, np.ndarray]:
        from tempolab.recall.regressors.svr_solver import search_grid  # It imports scikit-learn.

        costs = np.ravel(self.C)
        epsilons = np.ravel(self.epsilon)
        model, predictions = search_grid(
            data.inputs, data.video_indices, data.targets, data.folds, costs, epsilons, self.gamma
        )
        # Targets of one video share a support vector, so their coefficients are summed.
        support_videos, vector_indices = np.unique(data.video_indices[model.support_], return_inverse=True)
        fitted = FittedKernelRegressor(
            support=data.inputs[support_videos],
            weights=np.bincount(vector_indices, model.dual_coef_[0]),
            intercept=float(model.intercept_[0]),
            C=float(model.C),
            epsilon=float(model.epsilon),
            gamma=float(model.gamma),
        )
        return fitted, predictions

    @classmethod
    def restore_fitted(cls, parameters: Mapping[str, Any]) -> FittedRegressor:
        fitted = FittedKernelRegressor(
            support=np.asarray(parameters["support"], float),
            weights=np.asarray(parameters["weights"], float),
            intercept=parameters["intercept"],
            C=parameters["C"],
            epsilon=parameters["epsilon"],
            gamma=parameters["gamma"],
        )
        return restore_scaling(fitted, parameters)


class SupportVectorRegressor(KernelRegressor):
    """A support vector regression on scaled log counts."""

    name: ClassVar[str] = "svr"
    uses_backbone_grid: ClassVar[bool] = True

    def fit(self, data: RegressionData) -> FittedRegressor:
        scaler = LogScaler.fit(data.inputs)
        scaled_data = replace(data, inputs=scaler.transform(data.inputs))
        return FittedScaledRegressor(scaler, super().fit(scaled_data))

    def describe_method(self) -> str:
        return "a support vector regression (RBF) on the layers' counts"


class VanillaRegressor(KernelRegressor):
    """The support vector regression of Roseboom et al. (2019) on raw counts. Its config has the settings."""

    name: ClassVar[str] = "vanilla"
    default_layers: ClassVar[Mapping[str, tuple[str, ...]]] = {"alexnet": ("conv2", "pool5", "fc7", "output")}

    def describe_method(self) -> str:
        return "a support vector regression (RBF) with fixed settings on the layers' counts"


class SeriesRegressor(KernelRegressor):
    """A support vector regression on the running sum of distances."""

    name: ClassVar[str] = "series"
    uses_running_sum: ClassVar[bool] = True

    def describe_method(self) -> str:
        return "a support vector regression (RBF) on the running sum of distances"


def get_default_grid() -> dict[str, Any]:
    """Returns the default C, epsilon and gamma, which result.json holds for every built-in regressor."""
    return asdict(SupportVectorRegressor())


def _list_candidates(values: Sequence[float] | float) -> list[object]:
    """Returns `values` as a list. An empty grid gives [None], which fails validation."""
    return list(np.ravel(values).tolist()) or [None]
