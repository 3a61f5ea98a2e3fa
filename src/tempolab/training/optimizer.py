"""The optimizer's hyperparameters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tempolab.errors import check_number, require


@dataclass(frozen=True)
class AdamConfig:
    """The hyperparameters of AdamW. The field names are the `fit.*` keys.

    Attributes:
        lr: The initial learning rate.
        eps: The term added to the denominator of the update.
        weight_decay: The decoupled weight decay.
        linear_decay: Whether the learning rate decreases linearly to zero, once per epoch.
    """

    lr: float = 1e-3
    eps: float = 1e-7
    weight_decay: float = 0.0
    linear_decay: bool = False

    def __post_init__(self) -> None:
        check_number("fit.lr", self.lr, above=True)
        check_number("fit.eps", self.eps)
        check_number("fit.weight_decay", self.weight_decay)


def check_convergence(epoch: int, values: Iterable[float]) -> None:
    """Raises a UserError unless `values`, the loss and sums of the weights after `epoch`, are finite."""
    require(
        all(map(math.isfinite, values)),
        f"The loss diverged in epoch {epoch}. Lower fit.lr; a run directory keeps the earlier epochs.",
    )
