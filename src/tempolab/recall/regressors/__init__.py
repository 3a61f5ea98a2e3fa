"""Regressors from counts to responses."""

from tempolab.recall.components import ComponentRegistry
from tempolab.recall.regressors.interface import FittedRegressor, RegressionData, Regressor
from tempolab.recall.regressors.lasso import LassoRegressor
from tempolab.recall.regressors.loglinear import LogLinearRegressor
from tempolab.recall.regressors.response_model import LogLinearModel, ResponseModel
from tempolab.recall.regressors.svr import SeriesRegressor, SupportVectorRegressor, VanillaRegressor

REGRESSORS: ComponentRegistry[Regressor] = ComponentRegistry(
    group="regressor",
    builtin_classes=(
        LogLinearRegressor,
        LassoRegressor,
        SupportVectorRegressor,
        VanillaRegressor,
        SeriesRegressor,
    ),
    common_settings=("C", "epsilon", "gamma"),
)

__all__ = [
    "REGRESSORS",
    "FittedRegressor",
    "LassoRegressor",
    "LogLinearModel",
    "LogLinearRegressor",
    "RegressionData",
    "Regressor",
    "ResponseModel",
    "SeriesRegressor",
    "SupportVectorRegressor",
    "VanillaRegressor",
]
