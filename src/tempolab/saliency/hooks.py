"""Optional protocols of a network. Each function accepts any module, whether it implements one or not."""

from collections.abc import Callable, Iterable
from typing import Protocol, runtime_checkable

from torch import nn

from tempolab.saliency.data.stimuli import Batch, Stimuli


@runtime_checkable
class DataInitialized(Protocol):
    """A network with statistics that are estimated once, before gradient descent."""

    def initialize_from_data(self, batches: Iterable[Batch]) -> None:
        """Estimate the statistics from training batches of (frames, masks)."""


@runtime_checkable
class StimulusDependent(Protocol):
    """A network that is constructed for each stimulus generator on which it is scored."""

    def supports_stimuli(self, stimuli: Stimuli) -> bool:
        """Whether `bind_stimuli` accepts `stimuli`."""

    def bind_stimuli(self, stimuli: Stimuli | None) -> nn.Module:
        """The module to score on `stimuli`, which is None for data without a generator."""


@runtime_checkable
class Reference(Protocol):
    """A network that is also scored beside every model, under `reference_name`."""

    reference_name: str


def initialize_from_data(network: nn.Module, get_batches: Callable[[], Iterable[Batch]]) -> bool:
    """Initialize a `DataInitialized` network from `get_batches()`. Returns whether it is one."""
    if not isinstance(network, DataInitialized):
        return False
    network.initialize_from_data(get_batches())
    return True


def supports_stimuli(network: nn.Module, stimuli: Stimuli) -> bool:
    """Whether `network` can be scored on `stimuli`."""
    return not isinstance(network, StimulusDependent) or network.supports_stimuli(stimuli)


def bind_stimuli(network: nn.Module, stimuli: Stimuli | None) -> nn.Module:
    """The module to score on `stimuli`: `network` itself, unless it is `StimulusDependent`."""
    return network.bind_stimuli(stimuli) if isinstance(network, StimulusDependent) else network


def get_reference_name(network: nn.Module) -> str | None:
    """The name of the reference whose scores equal those of `network`, or None."""
    return network.reference_name if isinstance(network, Reference) else None
