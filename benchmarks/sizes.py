"""The switch between full-size benchmarks and the tiny ones that only check that they still run."""

import os
from typing import TypeVar

TINY_VARIABLE = "TEMPOLAB_BENCHMARK_TINY"  # an environment variable, so that child processes inherit it
Size = TypeVar("Size")


def is_tiny() -> bool:
    """Whether the benchmarks run at a tiny size, where their times mean nothing."""
    return TINY_VARIABLE in os.environ


def select_size(full: Size, tiny: Size) -> Size:
    """Returns `tiny` in a tiny run, and otherwise `full`."""
    return tiny if is_tiny() else full
