"""The settings of an analysis."""

from dataclasses import dataclass, field

from tempolab.errors import check_choice, check_integer, check_number
from tempolab.recall.accumulators import Accumulator, ThresholdAccumulator
from tempolab.recall.regressors import LogLinearRegressor, Regressor

THESIS_PROTOCOL = "navez2023"
PROTOCOLS = ("auto", "by_video", "by_group", THESIS_PROTOCOL)
DEFAULT_OUTLIER_THRESHOLD = 6.0


@dataclass(frozen=True)
class AnalysisConfig:
    """How events are counted, and how the counts are related to the responses.

    Arguments:
        accumulator: Converts distances to counts.
        regressor: Predicts from the counts.
        protocol: How videos are held out; one of `PROTOCOLS`.
        layer_sets: `all`; `each` also scores every layer, and `pairs` every layer and pair.
        permutations: The number of permutations in the test of change; 0 skips it.
        shuffles: The number of splits in the thesis's shuffle test; 0 skips it.
        sensitivity: Whether to score other parameters of the accumulator.
        seed: Seeds the folds, the permutations and the split halves.
        outlier_threshold: In robust SDs; None keeps every trial.
    """

    accumulator: Accumulator = field(default_factory=ThresholdAccumulator)
    regressor: Regressor = field(default_factory=LogLinearRegressor)
    protocol: str = "auto"
    layer_sets: str = "all"
    permutations: int = 1000
    shuffles: int = 0
    sensitivity: bool = True
    seed: int = 0
    outlier_threshold: float | None = DEFAULT_OUTLIER_THRESHOLD

    def __post_init__(self) -> None:
        check_choice("protocol", self.protocol, PROTOCOLS)
        check_integer("permutations", self.permutations, 0)
        check_integer("shuffles", self.shuffles, 0)
        if self.outlier_threshold is not None:
            check_number("outlier_threshold", self.outlier_threshold, 2)

    @property
    def follows_thesis(self) -> bool:
        """Whether the regressions are those of Navez (2023), rather than nested models."""
        return self.protocol == THESIS_PROTOCOL and not self.regressor.is_loglinear

    @property
    def active_outlier_threshold(self) -> float | None:
        """None for the thesis's regressions, which used every trial."""
        return None if self.follows_thesis else self.outlier_threshold
