"""The typed result of a change detection run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class MaskScores:
    """Scores pooled over all pixels. `loss` is the cross-entropy, and None for a thresholding baseline."""

    f1: float
    iou: float
    precision: float
    recall: float
    loss: float | None = None

    def to_dict(self) -> dict[str, float]:
        """Returns the scores in the column order of metrics.csv, without a missing loss."""
        scores = asdict(self)
        loss = scores.pop("loss")
        return scores if loss is None else {"loss": loss, **scores}

    @classmethod
    def from_dict(cls, values: Mapping[str, float]) -> Self:
        """The inverse of `to_dict`."""
        return cls(**values)


@dataclass(frozen=True)
class ChangeResult:
    """The scores of a change detection run.

    Attributes:
        parameters: The numbers of `trainable` and `frozen` parameters.
        fit_s: The duration of the fit, in seconds.
        scores: The network's scores, under `test`.
        references: The scores of the `pixel_difference` baseline, by name and then by split.
        generated_pairs: Whether the pairs were generated from videos.
        held_out: The test files, relative to `data.root`.
    """

    parameters: Mapping[str, int]
    fit_s: float
    scores: Mapping[str, MaskScores]
    references: Mapping[str, Mapping[str, MaskScores]]
    generated_pairs: bool
    held_out: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Returns the entries of result.json."""
        return {
            "parameters": dict(self.parameters),
            "timing": {"fit_s": self.fit_s},
            "scores": {"test": self.scores["test"].to_dict()},
            "references": {
                name: {"test": scores["test"].to_dict()} for name, scores in self.references.items()
            },
            "generated_pairs": self.generated_pairs,
            "held_out": list(self.held_out),
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Reads the contents of result.json, and ignores the entries that `to_dict` does not write."""
        return cls(
            parameters=dict(values["parameters"]),
            fit_s=values["timing"]["fit_s"],
            scores={"test": MaskScores.from_dict(values["scores"]["test"])},
            references={
                name: {"test": MaskScores.from_dict(scores["test"])}
                for name, scores in values["references"].items()
            },
            generated_pairs=values["generated_pairs"],
            held_out=tuple(values["held_out"]),
        )


@dataclass(frozen=True, eq=False)
class PairExample:
    """One test pair: two (height, width, 3) uint8 images, and two (height, width) boolean masks."""

    earlier: np.ndarray
    later: np.ndarray
    target: np.ndarray
    prediction: np.ndarray


@dataclass(frozen=True, eq=False)
class ChangeEvaluation:
    """A result and the first test pairs. The task exports no arrays."""

    result: ChangeResult
    examples: tuple[PairExample, ...]
    exports: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
