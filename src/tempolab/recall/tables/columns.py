"""The config that assigns a column to each role."""

from collections.abc import Sequence
from dataclasses import dataclass

from tempolab.errors import check_choice, require

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3}
COVARIATE_PREFIX = "covariate "


@dataclass(frozen=True)
class Columns:
    """The column name of each role, as set by the keys `columns.*`. `unit` is that of the responses."""

    video: str = "video"
    participant: str | None = "participant"  # the default also accepts the usual synonyms, or no column
    response: str = "response"
    unit: str = "s"
    group: str | None = None
    duration: str | None = None  # in seconds
    condition: str | None = None
    covariates: Sequence[str] | str = ()

    def __post_init__(self) -> None:
        check_choice("columns.unit", self.unit, SECONDS_PER_UNIT)
        require(self.video and self.response, "columns.video and columns.response must each name a column.")

    def get_names_by_role(self) -> dict[str, str]:
        """Returns the column name of each role that is set. A covariate's role is `covariate NAME`."""
        roles = ("video", "participant", "response", "group", "duration", "condition")
        covariates = [self.covariates] if isinstance(self.covariates, str) else self.covariates or ()
        names = {role: getattr(self, role) for role in roles}
        names |= {f"{COVARIATE_PREFIX}{name}": name for name in covariates}
        return {role: str(name) for role, name in names.items() if name is not None}
