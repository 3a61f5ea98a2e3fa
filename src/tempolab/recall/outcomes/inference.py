"""The `inference` entry of result.json: how the test and the intervals were computed."""

from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.intervals import R2Intervals
from tempolab.recall.outcomes.permutation import PermutationResult
from tempolab.recall.outcomes.results import Inference

NO_TEST_REASON = (
    "Too few independent videos or groups remain after duration and the covariates for a permutation test."
)


def summarize_inference(
    design: Design, test: PermutationResult, intervals: R2Intervals, config: AnalysisConfig
) -> Inference:
    """Returns how `test` and `intervals` were computed, with their methods text."""
    return Inference(
        group_count=design.group_count,
        permuted_within_groups=test.p_value is not None and test.scheme == "within_groups",
        permutation_scheme=test.scheme,
        tested_model="loglinear",
        no_test_reason=None if test.scheme else NO_TEST_REASON,
        interval_unit=intervals.unit,
        no_interval_reason=intervals.no_interval_reason,
        description=f"{_describe_test(design, test, config)} {_describe_intervals(intervals)}",
    )


def _describe_test(design: Design, test: PermutationResult, config: AnalysisConfig) -> str:
    if test.scheme is None:
        return NO_TEST_REASON
    if test.p_value is None:
        return "No permutation test was run."
    rows = {
        "videos": "whole videos",
        "within_groups": "whole videos within their groups",
        "groups": f"the means of {design.group_count} groups of videos",
    }[test.scheme]
    terms = "log duration and its square" if test.keeps_curvature else "log duration"
    if design.covariate_names:
        terms = f"the covariates and {terms}"
    description = (
        f"The p-value compares the leave-one-out error of the log-linear model with its error in "
        f"{config.permutations:,} permutations of {rows}. Each permutation moved the part of the log counts "
        f"not explained by {terms}, and repeated the layer search."
    )
    if not config.regressor.is_loglinear:
        name = config.regressor.name
        description += f" The p-value does not test the {name} regressor, which the scores describe."
    return description


def _describe_intervals(intervals: R2Intervals) -> str:
    if intervals.no_interval_reason:
        return f"No intervals are given. {intervals.no_interval_reason}"
    return f"Intervals are 95 % jackknife t intervals over held-out {intervals.unit}."
