"""The result of the reservoir diagnostics. It imports no torch, so that reports can read it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class ReservoirDiagnostics:
    """Task-independent properties of one reservoir.

    Attributes:
        memory_capacity: The sum over delays of the held-out R² with which the input is reconstructed.
        echo_gap: The largest fraction of the distance between two initial states that remains.
        echo_state: Whether the echo state property holds.
    """

    memory_capacity: float
    echo_gap: float
    echo_state: bool

    def to_dict(self) -> dict[str, Any]:
        """An entry of `reservoirs` in result.json."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(values["memory_capacity"], values["echo_gap"], values["echo_state"])
