"""Size limits that bound a network's memory. Each is checked before the allocation."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tempolab.errors import require

MAX_UNIT_COUNT = 10_000
MAX_WEIGHT_COUNT = 120_000_000
TRAINABLE_WEIGHT_COST = 3  # Adam stores two moments per trainable weight.
MAX_ACTIVATION_COUNT = 100_000_000  # per microbatch
_limits_enabled = ContextVar("limits_enabled", default=True)


@contextmanager
def disable_size_limits() -> Iterator[None]:
    """Disable the limits in this context, so that a checkpoint loads regardless of its size."""
    token = _limits_enabled.set(False)
    try:
        yield
    finally:
        _limits_enabled.reset(token)


def check_unit_count(unit_count: int) -> None:
    """Raise a UserError for a reservoir of more than `MAX_UNIT_COUNT` units."""
    require(
        unit_count <= MAX_UNIT_COUNT or not _limits_enabled.get(),
        f"model.units gives a reservoir of {unit_count:,} units; the limit is {MAX_UNIT_COUNT:,}.",
    )


def check_weight_count(trainable_count: int, frozen_count: int = 0) -> None:
    """Raise a UserError if the weights and their optimizer state exceed `MAX_WEIGHT_COUNT` values."""
    value_count = frozen_count + TRAINABLE_WEIGHT_COST * trainable_count
    require(
        value_count <= MAX_WEIGHT_COUNT or not _limits_enabled.get(),
        f"The model has at least {frozen_count:,} frozen and {trainable_count:,} trainable weights; "
        f"the limit is frozen + {TRAINABLE_WEIGHT_COST} × trainable ≤ {MAX_WEIGHT_COUNT:,}. "
        "Lower data.frame_size, or the model's size (model.units, model.filters, model.delays).",
    )
