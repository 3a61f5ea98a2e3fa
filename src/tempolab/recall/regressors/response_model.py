"""The fitted model of a response: a regressor on the counts, within a log-linear model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tempolab.recall.regressors.interface import FittedRegressor, Regressor


@dataclass(frozen=True)
class LogLinearModel:
    """response = exp(intercept + terms · coefficients) × the participant's gain.

    Attributes:
        intercept: The intercept, in log seconds.
        coefficients: (term,).
        gains: (participant,) factors. The average trial and an unseen participant have 1.
    """

    intercept: float
    coefficients: np.ndarray
    gains: np.ndarray

    def predict(self, terms: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Returns (trial,) seconds at gain 1, for (trial, term) `terms` and an `offset` in log seconds."""
        seconds: np.ndarray = np.exp(self.intercept + terms @ self.coefficients + offset)
        return seconds


@dataclass(frozen=True)
class ResponseModel:
    """Predicts responses from counts, duration and covariates.

    Attributes:
        regressor: The function of the counts.
        loglinear: The model that contains the regressor's output. With None, that output is the response.
        typical_s: If set, the regressor's output is in seconds, and enters `loglinear` as the offset
            output / typical_s. Otherwise the output is the last term of `loglinear`.
    """

    regressor: FittedRegressor
    loglinear: LogLinearModel | None = None
    typical_s: float | None = None

    def predict(self, inputs: np.ndarray, terms: np.ndarray, video_indices: np.ndarray) -> np.ndarray:
        """Returns (trial,) seconds for an average participant.

        Arguments:
            inputs: (video, feature) inputs of the regressor.
            terms: (trial, term) log duration and covariates.
            video_indices: (trial,) the row of `inputs` for each trial.
        """
        outputs: np.ndarray = self.regressor.predict(inputs)[video_indices]
        if self.loglinear is None:
            return outputs
        if self.typical_s:
            return self.loglinear.predict(terms, outputs / self.typical_s)
        return self.loglinear.predict(np.column_stack([terms, outputs]))

    def to_dict(self) -> dict[str, Any]:
        """Returns the entry `model` of model.json."""
        return {
            "curve": self.regressor.to_dict(),
            "loglinear": asdict(self.loglinear) if self.loglinear else None,
            "typical_s": self.typical_s,
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any], regressor_class: type[Regressor]) -> "ResponseModel":
        """Rebuilds a model from `to_dict`. `regressor_class` is the class that fitted it."""
        loglinear = None
        if stored := record["loglinear"]:
            coefficients = np.asarray(stored["coefficients"], float)
            loglinear = LogLinearModel(stored["intercept"], coefficients, np.asarray(stored["gains"], float))
        return cls(regressor_class.restore_fitted(record["curve"]), loglinear, record["typical_s"])
