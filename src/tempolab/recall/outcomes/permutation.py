"""The permutation test of whether change adds to duration and the covariates."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tempolab.recall.outcomes.design import MIN_RESIDUAL_DF, Design
from tempolab.recall.regressors.interface import residualize_values
from tempolab.recall.regressors.layer_search import build_candidates, compute_basis, select_candidate

MAX_BLOCK_VALUES = 15_000  # few enough to stay in the CPU cache
MIN_CURVATURE_ROW_COUNT = 12
MIN_PERMUTED_GROUP_COUNT = 6
MIN_WITHIN_VARIANCE_RATIO = 0.1  # within-group over between-group sum of squares of the log count

Scheme = Literal["videos", "within_groups", "groups"]


@dataclass(frozen=True)
class PermutationResult:
    """`p_value` is None when no test was run, and `scheme` too when the design allows none."""

    p_value: float | None
    scheme: Scheme | None
    keeps_curvature: bool = False


@dataclass(frozen=True)
class _Rows:
    """The rows that are permuted: videos, or means over duplicates or over groups."""

    terms: np.ndarray  # (row, term); column 1 is log duration
    effects: np.ndarray  # (row,)
    features: np.ndarray  # (row, candidate)
    strata: np.ndarray  # (row,); a row moves within its stratum only

    def average_by(self, index: np.ndarray) -> "_Rows":
        """Replaces the rows that share a value of `index` with their mean."""
        _, first_rows, index = np.unique(index, return_index=True, return_inverse=True)

        def compute_means(values: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(first_rows), *values.shape[1:]))
            np.add.at(sums, index, values)
            return np.asarray((sums.T / np.bincount(index)).T)

        means = [compute_means(values) for values in (self.terms, self.effects, self.features)]
        return _Rows(means[0], means[1], means[2], self.strata[first_rows])

    def merge_strata(self) -> "_Rows":
        return _Rows(self.terms, self.effects, self.features, np.zeros_like(self.strata))

    @property
    def keeps_curvature(self) -> bool:
        return len(self.effects) >= MIN_CURVATURE_ROW_COUNT

    def compute_nuisance_basis(self) -> np.ndarray:
        """An orthonormal basis of the part of the features that is not permuted.

        Counts grow with duration, so without the squared term they would be credited with its curvature.
        """
        columns = [self.terms, self.strata[:, None] == np.unique(self.strata)]
        if self.keeps_curvature:
            columns.append(np.square(self.terms[:, 1] - self.terms[:, 1].mean()))
        return compute_basis(np.column_stack(columns))

    def is_testable(self) -> bool:
        residual_df: int = len(self.effects) - self.compute_nuisance_basis().shape[1]
        return residual_df >= MIN_RESIDUAL_DF

    def compute_residual_sum_of_squares(self) -> float:
        """Returns the sum of squares of the layer-averaged log count that these rows can permute."""
        return float(np.square(residualize_values(self.features[:, 0], self.compute_nuisance_basis())).sum())


def run_permutation_test(
    design: Design, effects: np.ndarray, counts: np.ndarray, permutation_count: int, seed: int
) -> PermutationResult:
    """Tests whether the counts lower the log-linear model's leave-one-out error more than permuted ones do.

    Arguments:
        design: The study. Its groups select the permutation scheme, whatever the protocol.
        effects: (video,) mean log residual after participant, duration and covariates.
        counts: (video, layer) change counts.
        permutation_count: The number of permutations; 0 skips the test.
        seed: Seeds the permutations.

    Returns:
        The p-value and the scheme that produced it.
    """
    rows, scheme = _select_rows(design, effects, build_candidates(counts))
    if not rows.is_testable():
        return PermutationResult(None, None)
    p_value = _compute_p_value(rows, permutation_count, seed) if permutation_count else None
    return PermutationResult(p_value, scheme, rows.keeps_curvature)


def _select_rows(design: Design, effects: np.ndarray, features: np.ndarray) -> tuple[_Rows, Scheme]:
    """Selects the scheme from groups and features alone; responses would bias the choice."""
    videos = _Rows(design.video_terms, effects, features, design.unit_indices)
    if not design.group_count:
        return videos.merge_strata(), "videos"
    # Copies of one video share its random effect, so they count once.
    identity = np.column_stack([design.unit_indices, design.durations, features])
    within = videos.average_by(np.unique(identity, axis=0, return_inverse=True)[1].ravel())
    between = videos.average_by(design.unit_indices).merge_strata()
    if not within.is_testable():
        return between, "groups"
    if design.group_count < MIN_PERMUTED_GROUP_COUNT or not between.is_testable():
        return within, "within_groups"
    has_more_rows = len(within.effects) - design.group_count > design.group_count
    min_sum_of_squares = MIN_WITHIN_VARIANCE_RATIO * between.compute_residual_sum_of_squares()
    if has_more_rows and within.compute_residual_sum_of_squares() > min_sum_of_squares:
        return within, "within_groups"
    return between, "groups"


def _compute_p_value(rows: _Rows, permutation_count: int, seed: int) -> float:
    """Nuisance terms constrain the permutations only. The statistic has the predictor's terms and search."""
    model_basis = compute_basis(rows.terms)
    nuisance_basis = rows.compute_nuisance_basis()
    residuals = residualize_values(rows.features, nuisance_basis)
    fitted = rows.features - residuals
    residual_norms = np.linalg.norm(residuals, axis=0)
    observed_error = select_candidate(model_basis, rows.effects, rows.features)[1]
    rng = np.random.default_rng(seed)
    stratum_order = np.argsort(rows.strata)
    block_size = max(1, MAX_BLOCK_VALUES // residuals.size)
    extreme_count = 0
    for start in range(0, permutation_count, block_size):
        orders = np.empty((min(block_size, permutation_count - start), len(residuals)), int)
        orders[:, stratum_order] = np.argsort(rows.strata + rng.random(orders.shape), 1)
        # Like the observed residuals, permuted ones must be orthogonal to the nuisance terms and as large.
        permuted = residualize_values(residuals[orders], nuisance_basis)
        permuted *= residual_norms / np.maximum(np.linalg.norm(permuted, axis=1, keepdims=True), 1e-12)
        errors = select_candidate(model_basis, rows.effects, fitted + permuted)[1]
        extreme_count += int((errors <= observed_error * (1 + 1e-9)).sum())
    return (1 + extreme_count) / (1 + permutation_count)
