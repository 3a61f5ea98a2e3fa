"""The typed parts of a result that an outcome supplies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

# From the smallest nested model to the largest. Only "model" uses change.
MODEL_NAMES = ("mean", "participant", "duration", "covariates", "model")


@dataclass(frozen=True)
class Scores:
    """Prediction errors in the response's unit. An undefined score is NaN, and null in result.json."""

    mse: float
    mae: float
    r2: float
    max_error: float
    explained_variance: float

    def to_dict(self) -> dict[str, float]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, stored: Mapping[str, float | None]) -> Self:
        values = {field.name: stored[field.name] for field in fields(cls)}
        return cls(**{name: math.nan if value is None else value for name, value in values.items()})


@dataclass(frozen=True)
class FoldSpread:
    """The mean and standard deviation of one metric over the folds in which it is defined."""

    mean: float | None
    sd: float | None


def _spreads_to_dict(spreads: Mapping[str, FoldSpread]) -> dict[str, Any]:
    return {metric: asdict(spread) for metric, spread in spreads.items()}


def _spreads_from_dict(stored: Mapping[str, Any]) -> dict[str, FoldSpread]:
    return {metric: FoldSpread(**spread) for metric, spread in stored.items()}


@dataclass(frozen=True)
class ModelScores:
    """One model's held-out scores, per trial (`scores`) and of video means (`video_scores`)."""

    scores: Scores
    video_scores: Scores

    def to_dict(self) -> dict[str, Any]:
        return {"scores": self.scores.to_dict(), "video_scores": self.video_scores.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ModelScores":
        return ModelScores(Scores.from_dict(stored["scores"]), Scores.from_dict(stored["video_scores"]))


@dataclass(frozen=True)
class LayerSetScores(ModelScores):
    """The scores with only `layers`. The thesis's protocol adds the inner folds' `validation`."""

    layers: tuple[str, ...]
    validation: Mapping[str, FoldSpread] | None = None

    def to_dict(self) -> dict[str, Any]:
        entries = {"layers": list(self.layers), **super().to_dict()}
        if self.validation is not None:
            entries["validation"] = _spreads_to_dict(self.validation)
        return entries

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        levels = ModelScores.from_dict(stored)
        validation = _spreads_from_dict(stored["validation"]) if "validation" in stored else None
        return cls(levels.scores, levels.video_scores, tuple(stored["layers"]), validation)


@dataclass(frozen=True)
class SensitivityScores(ModelScores):
    """The scores with the accumulator's parameter `key` set to `value`."""

    key: str
    value: float | tuple[float, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"key": self.key, "value": self.value, **super().to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        levels = ModelScores.from_dict(stored)
        value = tuple(stored["value"]) if isinstance(stored["value"], list) else stored["value"]
        return cls(levels.scores, levels.video_scores, stored["key"], value)


@dataclass(frozen=True)
class Inference:
    """How the permutation test and the intervals were computed. `description` is their methods text."""

    group_count: int
    permuted_within_groups: bool
    permutation_scheme: str | None
    tested_model: str
    no_test_reason: str | None
    interval_unit: str
    no_interval_reason: str | None
    description: str


@dataclass(frozen=True)
class ShuffleTest:
    """A Kolmogorov–Smirnov test of each split's MSE with `real` against `shuffled` responses."""

    statistic: float
    p_value: float
    real: tuple[float, ...]
    shuffled: tuple[float, ...]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["statistic"], stored["p_value"], tuple(stored["real"]), tuple(stored["shuffled"]))


@dataclass(frozen=True)
class NestedModelResult:
    """The comparison of nested models on held-out videos.

    Attributes:
        models: The scores of each model, by its name in `MODEL_NAMES`.
        selected_layers: The layers that the final model uses.
        p_value: Of the permutation test of change; None if it was not run.
        protocol: How videos were held out, with `auto` resolved.
        inference: None in a format-1 result.
        intervals: `intervals[level][name]` is the 95 % interval of R². A level is `scores` or
            `video_scores`, and a name is a model's or `gain`. None if `inference` gives a reason.
        noise_ceiling: The split-half reliability of video means.
        fold_count: The number of outer folds.
        follows_thesis: Whether the regressions are those of Navez (2023), not nested models.
        hyperparameters: Those of the final regressor.
        layer_sets: The scores of single layers, and of pairs if requested.
        validation: The spread over folds, by metric.
        layers_by_fold: The number of folds that used each layer.
        coefficients: The final model's coefficients, by term.
        controls: The scores of each control, by name.
        sensitivity: The scores under other parameters of the accumulator.
        shuffle_test: The thesis's shuffle test, if requested.
    """

    models: Mapping[str, ModelScores]
    selected_layers: tuple[str, ...]
    p_value: float | None
    protocol: str
    inference: Inference | None
    intervals: Mapping[str, Mapping[str, Sequence[float]]] | None
    noise_ceiling: float | None
    fold_count: int
    follows_thesis: bool
    hyperparameters: Mapping[str, float]
    layer_sets: tuple[LayerSetScores, ...]
    validation: Mapping[str, FoldSpread]
    layers_by_fold: Mapping[str, int] | None = None
    coefficients: Mapping[str, float] | None = None
    controls: Mapping[str, ModelScores] | None = None
    sensitivity: tuple[SensitivityScores, ...] | None = None
    shuffle_test: ShuffleTest | None = None

    @property
    def model_names(self) -> list[str]:
        """The keys of `models`, from the smallest model to the largest."""
        return [name for name in MODEL_NAMES if name in self.models]

    @property
    def baseline_name(self) -> str:
        """The name of the largest model without change."""
        return self.model_names[-2]

    def to_dict(self) -> dict[str, Any]:
        """Returns top-level entries of result.json."""
        entries: dict[str, Any] = {
            "selected_layers": list(self.selected_layers),
            "p_value": self.p_value,
            "scores": {name: self.models[name].scores.to_dict() for name in self.model_names},
            "video_scores": {name: self.models[name].video_scores.to_dict() for name in self.model_names},
            "layer_sets": [entry.to_dict() for entry in self.layer_sets],
            "validation": _spreads_to_dict(self.validation),
            "protocol": self.protocol,
            "intervals": self.intervals,
            "noise_ceiling": self.noise_ceiling,
            "folds": self.fold_count,
            "as_in_thesis": self.follows_thesis,
            "chosen": dict(self.hyperparameters),
        }
        if self.inference is not None:
            entries["inference"] = asdict(self.inference)
        if self.layers_by_fold is not None:
            entries["layers_by_fold"] = dict(self.layers_by_fold)
        if self.coefficients is not None:
            entries["coefficients"] = dict(self.coefficients)
        if self.controls is not None:
            entries["controls"] = {name: scores.to_dict() for name, scores in self.controls.items()}
        if self.sensitivity is not None:
            entries["sensitivity"] = [entry.to_dict() for entry in self.sensitivity]
        if self.shuffle_test is not None:
            entries["shuffle_test"] = asdict(self.shuffle_test)
        return entries

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the content of a result.json that has scores."""
        models = {
            name: ModelScores(Scores.from_dict(scores), Scores.from_dict(stored["video_scores"][name]))
            for name, scores in stored["scores"].items()
        }
        controls = None
        if "controls" in stored:
            controls = {name: ModelScores.from_dict(entry) for name, entry in stored["controls"].items()}
        sensitivity = None
        if "sensitivity" in stored:
            sensitivity = tuple(map(SensitivityScores.from_dict, stored["sensitivity"]))
        return cls(
            models=models,
            selected_layers=tuple(stored["selected_layers"]),
            p_value=stored["p_value"],
            protocol=stored.get("protocol", stored["method"]["protocol"]),  # Format 1 has no `auto`.
            inference=Inference(**stored["inference"]) if "inference" in stored else None,
            intervals=stored["intervals"],
            noise_ceiling=stored["noise_ceiling"],
            fold_count=stored["folds"],
            follows_thesis=stored["as_in_thesis"],
            hyperparameters=stored["chosen"],
            layer_sets=tuple(map(LayerSetScores.from_dict, stored["layer_sets"])),
            validation=_spreads_from_dict(stored["validation"]),
            layers_by_fold=stored.get("layers_by_fold"),
            coefficients=stored.get("coefficients"),
            controls=controls,
            sensitivity=sensitivity,
            shuffle_test=ShuffleTest.from_dict(stored["shuffle_test"]) if "shuffle_test" in stored else None,
        )


@dataclass(frozen=True)
class ConditionSummary:
    """The means of one condition: of counts over videos and layers, and of duration / response per trial."""

    condition: str
    videos: int
    trials: int
    count: float
    response_s: float
    compression_rate: float


@dataclass(frozen=True)
class Outlier:
    """A trial that the outlier rule excluded."""

    video: str
    participant: str
    response_s: float
    robust_z: float


@dataclass(frozen=True)
class OutcomeSummary:
    """The result of an outcome without nested models: the report's first sentence, and one table."""

    sentence: str
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str | float | None, ...], ...] = ()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["sentence"], tuple(stored["header"]), tuple(map(tuple, stored["rows"])))
