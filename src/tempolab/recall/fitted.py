"""A fitted recall model, its predictions for new videos, and its file model.json."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tempolab.errors import UserError, require
from tempolab.recall.accumulators import ACCUMULATORS, Accumulator, Calibration, VideoFeatures
from tempolab.recall.extraction.preprocessing import Preprocessing
from tempolab.recall.regressors import REGRESSORS, Regressor, ResponseModel
from tempolab.recall.traces import Traces
from tempolab.records.formats import FITTED_MODEL_FORMAT

DURATION_TOLERANCE = 0.05  # relative; a video further outside the fitted durations is an extrapolation


@dataclass(frozen=True, kw_only=True)
class FittedRecallModel:
    """A model fitted on all trials, with the settings needed to apply it to new videos.

    Attributes:
        simulated: Whether the responses were simulated.
        config: The run's `backbone`, `fps` and `seed`. Each is None for a run without a config.
        provenance: How the training traces were extracted.
        layers: The names of the counted layers.
        accumulator: The counting rule.
        calibration: Its calibration on the training videos.
        regressor_class: The class that fitted `response_model.regressor`.
        columns: The indices in `layers` of the regressor's inputs.
        response_model: The fitted model of the responses.
        participants: The participant of each gain of `response_model`.
        covariate_means: The training mean of each covariate, in the order of the coefficients.
        duration_range_s: The shortest and the longest training video.
        video_interval: The factors from a prediction to the 95 % interval of a video's mean response.
        trial_interval: The factors from a prediction to the 95 % interval of one response.
        path: The file that the model was loaded from, if any.
    """

    simulated: bool
    config: Mapping[str, Any]
    provenance: Mapping[str, Any]
    layers: Sequence[str]
    accumulator: Accumulator
    calibration: Calibration
    regressor_class: type[Regressor]
    columns: Sequence[int]
    response_model: ResponseModel
    participants: Sequence[str]
    covariate_means: Mapping[str, float]
    duration_range_s: tuple[float, float]
    video_interval: tuple[float, float]
    trial_interval: tuple[float, float]
    path: Path | None = None

    @property
    def preprocessing(self) -> Preprocessing:
        """The preprocessing of the training videos."""
        return Preprocessing.from_provenance(dict(self.provenance))

    def check_provenance(self, provenance: Mapping[str, Any]) -> None:
        """Raises a UserError if traces with `provenance` were extracted unlike the training traces.

        Only the stored keys are compared. A new key that changes distances needs a migration that adds it.
        """
        expected = _drop_sampling_format(self.provenance)
        actual = _drop_sampling_format(provenance)
        subject = f"fitted: {self.path or 'the model'}"
        if expected["source"] == actual["source"] == "videos":
            expects_gaze = expected["gaze_window"] is not None
            has_gaze = actual["gaze_window"] is not None
            if expects_gaze and not has_gaze:
                raise UserError(
                    f"{subject} was fitted on gaze windows. Set gaze to a table for these videos."
                )
            if has_gaze and not expects_gaze:
                raise UserError(f"{subject} was fitted without gaze windows. Remove gaze.")
        differences = [
            f"{key} {value} there and {actual.get(key)} here"
            for key, value in expected.items()
            if value != actual.get(key)
        ]
        require(not differences, f"{subject} needs traces made as its own were: {'; '.join(differences)}.")

    def predict(self, traces: Traces) -> pd.DataFrame:
        """Predicts an average participant's response to each video of `traces`.

        Returns:
            One row per video: `video`, `duration_s`, `predicted_s`, the 95 % intervals of its mean
            (`low_s`, `high_s`) and of one trial (`trial_low_s`, `trial_high_s`), and `extrapolated`.
        """
        self.check_provenance(traces.provenance)
        traces = traces.select_layers(self.layers)
        features = VideoFeatures.from_calibration(traces, self.accumulator, self.calibration)
        inputs = features.get_inputs(0, self.columns, self.regressor_class)
        durations = np.array([trace.duration for trace in traces.videos.values()])
        covariates = [np.full(len(durations), mean) for mean in self.covariate_means.values()]
        terms = np.column_stack([np.log(durations), *covariates])
        predictions = self.response_model.predict(inputs, terms, np.arange(len(terms)))
        is_shorter = durations < (1 - DURATION_TOLERANCE) * self.duration_range_s[0]
        is_longer = durations > (1 + DURATION_TOLERANCE) * self.duration_range_s[1]
        return pd.DataFrame(
            {
                "video": list(traces.videos),
                "duration_s": durations,
                "predicted_s": predictions,
                "low_s": self.video_interval[0] * predictions,
                "high_s": self.video_interval[1] * predictions,
                "trial_low_s": self.trial_interval[0] * predictions,
                "trial_high_s": self.trial_interval[1] * predictions,
                "extrapolated": is_shorter | is_longer,
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the content of model.json, without the format number."""
        return {
            "simulated": self.simulated,
            "config": dict(self.config),
            "traces": dict(self.provenance),
            "layers": list(self.layers),
            "accumulator": self.accumulator.to_dict(),
            "calibration": asdict(self.calibration),
            "regressor": self.regressor_class.name,
            "columns": list(self.columns),
            "model": self.response_model.to_dict(),
            "participants": list(self.participants),
            "covariates": dict(self.covariate_means),
            "durations": list(self.duration_range_s),
            "intervals": {"video": list(self.video_interval), "trial": list(self.trial_interval)},
            "external_targets": {
                "accumulator": ACCUMULATORS.get_external_target(type(self.accumulator)),
                "regressor": REGRESSORS.get_external_target(self.regressor_class),
            },
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any], allowed_targets: Iterable[str] = ()) -> "FittedRecallModel":
        """Rebuilds a model from `to_dict`.

        Arguments:
            record: The content of a model.json in the current format.
            allowed_targets: The `_target_` of each external accumulator or regressor that may be imported.
        """
        allowed_targets = list(allowed_targets)
        targets = record["external_targets"]
        accumulator_class = ACCUMULATORS.find_stored_class(
            record["accumulator"]["name"], targets["accumulator"], allowed_targets
        )
        regressor_class = REGRESSORS.find_stored_class(
            record["regressor"], targets["regressor"], allowed_targets
        )
        calibration = record["calibration"]
        return cls(
            simulated=record["simulated"],
            config=record["config"],
            provenance=record["traces"],
            layers=record["layers"],
            accumulator=ACCUMULATORS.instantiate_class(accumulator_class, record["accumulator"]),
            calibration=Calibration(
                np.array(calibration["bounds"]), np.array(calibration["units"]), calibration["length"]
            ),
            regressor_class=regressor_class,
            columns=record["columns"],
            response_model=ResponseModel.from_dict(record["model"], regressor_class),
            participants=record["participants"],
            covariate_means=record["covariates"],
            duration_range_s=tuple(record["durations"]),
            video_interval=tuple(record["intervals"]["video"]),
            trial_interval=tuple(record["intervals"]["trial"]),
        )


def compute_ratio_interval(ratios: np.ndarray) -> tuple[float, float]:
    """Returns the log-normal 95 % prediction interval of held-out `ratios` of observed to predicted."""
    from scipy.special import stdtrit

    log_ratios = np.log(ratios[ratios > 0])
    count = len(log_ratios)
    half_width = stdtrit(count - 1, 0.975) * log_ratios.std(ddof=1) * np.sqrt(1 + 1 / count)
    low, high = np.exp(log_ratios.mean() + np.array([-half_width, half_width]))
    return float(low), float(high)


def save_fitted_model(path: Path, model: FittedRecallModel) -> None:
    """Writes `model` to the JSON file `path`."""
    FITTED_MODEL_FORMAT.write_json(path, model.to_dict())


def load_fitted_model(path: str | Path, allowed_targets: Iterable[str] = ()) -> FittedRecallModel:
    """Reads the model.json at `path`, in any format. It imports no class other than `allowed_targets`."""
    record = FITTED_MODEL_FORMAT.read_json(Path(path))
    require("calibration" in record, f"fitted: {path} is not the model.json of a run.")
    try:
        model = FittedRecallModel.from_dict(record, allowed_targets)
    except KeyError as error:
        raise UserError(f"fitted: {path} lacks the key {error}. Fit the model again.") from error
    return replace(model, path=Path(path))


def _drop_sampling_format(provenance: Mapping[str, Any]) -> Mapping[str, Any]:
    """`format` is [sampling, distances]. A decoding fix invalidates the cache, but not a fitted model."""
    if provenance["source"] != "videos":
        return provenance
    return {**provenance, "format": provenance["format"][1]}
