"""The typed result of a saliency run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

import numpy as np

from tempolab.saliency.diagnostics_result import ReservoirDiagnostics


@dataclass(frozen=True)
class SplitScores:
    """The scores of one model on one split.

    Attributes:
        loss: The weighted mean squared error.
        precision: Pooled over all steps, including step 0.
        recall: Pooled over all steps.
        iou: The intersection over union at each step, from step 1.
        precision_by_step: From step 1.
        recall_by_step: From step 1.
        mean_iou: The mean of `iou`.
    """

    loss: float
    precision: float
    recall: float
    iou: tuple[float, ...]
    precision_by_step: tuple[float, ...]
    recall_by_step: tuple[float, ...]
    mean_iou: float

    def to_dict(self) -> dict[str, Any]:
        """Returns the scores as result.json stores them."""
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        arguments: dict[str, Any] = {}
        for score in fields(cls):
            value = values[score.name]
            arguments[score.name] = tuple(value) if isinstance(value, list) else value
        return cls(**arguments)


@dataclass(frozen=True)
class ShiftScores:
    """The scores under one distribution shift.

    Attributes:
        kind: The property that is shifted.
        shift: The label of its value.
        model: None if the model does not apply to the shifted stimuli.
        references: The scores of each reference that applies, by name.
    """

    kind: str
    shift: str
    model: SplitScores | None
    references: Mapping[str, SplitScores]

    def to_dict(self) -> dict[str, Any]:
        """Returns one entry of `shifts` in result.json."""
        model = self.model.to_dict() if self.model else None
        return {"kind": self.kind, "shift": self.shift, "model": model, **_serialize_scores(self.references)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        model = SplitScores.from_dict(values["model"]) if values["model"] else None
        references = {
            name: scores
            for name, scores in values.items()
            if name not in ("kind", "shift", "model") and scores
        }
        return cls(values["kind"], values["shift"], model, _parse_scores(references))


@dataclass(frozen=True)
class SplitSummary:
    """How a user's sequences were split. A dropped sequence shares frames with the other side."""

    method: str
    training_count: int
    test_count: int
    dropped_count: int
    out_of_sample_dropped_count: int


@dataclass(frozen=True)
class SaliencyResult:
    """The scores of a saliency run.

    Attributes:
        parameters: The numbers of `trainable` and `frozen` parameters.
        fit_s: The duration of the fit, in seconds.
        scores: The network's scores, by split.
        references: The references' scores, by name and then by split.
        split: None for generated data.
        shifts: Empty without `shifts=true`.
        omitted_observers: The splits and shifts on which the observer exceeded its compute budget.
        reservoirs: Empty without `diagnostics=true`.
    """

    parameters: Mapping[str, int]
    fit_s: float
    scores: Mapping[str, SplitScores]
    references: Mapping[str, Mapping[str, SplitScores]]
    split: SplitSummary | None = None
    shifts: tuple[ShiftScores, ...] = ()
    omitted_observers: tuple[str, ...] = ()
    reservoirs: tuple[ReservoirDiagnostics, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Returns the entries of result.json. An empty optional entry is left out."""
        values: dict[str, Any] = {
            "parameters": dict(self.parameters),
            "timing": {"fit_s": self.fit_s},
            "scores": _serialize_scores(self.scores),
            "references": {name: _serialize_scores(scores) for name, scores in self.references.items()},
        }
        if self.split:
            values["split"] = asdict(self.split)
        if self.shifts:
            values["shifts"] = [shift.to_dict() for shift in self.shifts]
        if self.omitted_observers:
            values["omitted_references"] = {"observer": list(self.omitted_observers)}
        if self.reservoirs:
            values["reservoirs"] = [diagnostics.to_dict() for diagnostics in self.reservoirs]
        return values

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Reads the contents of result.json, and ignores the entries that `to_dict` does not write."""
        return cls(
            parameters=dict(values["parameters"]),
            fit_s=values["timing"]["fit_s"],
            scores=_parse_scores(values["scores"]),
            references={name: _parse_scores(scores) for name, scores in values["references"].items()},
            split=SplitSummary(**values["split"]) if "split" in values else None,
            shifts=tuple(map(ShiftScores.from_dict, values.get("shifts", ()))),
            omitted_observers=tuple(values.get("omitted_references", {}).get("observer", ())),
            reservoirs=tuple(map(ReservoirDiagnostics.from_dict, values.get("reservoirs", ()))),
        )


@dataclass(frozen=True, eq=False)
class SequenceExample:
    """One test sequence. Each array is (step, height, width)."""

    frames: np.ndarray
    targets: np.ndarray
    predictions: np.ndarray


@dataclass(frozen=True, eq=False)
class ReservoirSpectrum:
    """A (unit, unit) recurrent matrix and its complex eigenvalues."""

    recurrent_weight: np.ndarray
    eigenvalues: np.ndarray


@dataclass(frozen=True, eq=False)
class SaliencyEvaluation:
    """A result, and the arrays that are saved or plotted with it.

    Attributes:
        result: The scores.
        examples: The first test sequence of each split.
        spectra: One per reservoir. Large reservoirs are included only with `diagnostics=true`.
        exports: With `export_states=true`, the `frames`, `masks` and `states` under `states_<split>`.
    """

    result: SaliencyResult
    examples: Mapping[str, SequenceExample]
    spectra: tuple[ReservoirSpectrum, ...] = ()
    exports: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)


def _serialize_scores(scores: Mapping[str, SplitScores]) -> dict[str, Any]:
    return {name: split_scores.to_dict() for name, split_scores in scores.items()}


def _parse_scores(values: Mapping[str, Any]) -> dict[str, SplitScores]:
    return {name: SplitScores.from_dict(scores) for name, scores in values.items()}
