"""The readout of any network, and its states: the readout's input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tempolab.errors import UserError, require
from tempolab.saliency.networks.layers import Dense
from tempolab.saliency.networks.network import Network

AffineLayer = Dense | nn.Linear
NO_STATES_MESSAGE = (
    "This model has no states: its last trainable layer is neither a tempolab.nn.Readout nor an nn.Linear."
)


def find_readout(network: nn.Module) -> AffineLayer | None:
    """The affine layer that produces the output, or None.

    It is the attribute `readout` if that is a module, and otherwise the last trainable layer defined.
    """
    layer = getattr(network, "readout", None)
    if not isinstance(layer, nn.Module):
        trainable_layers = [
            module
            for module in network.modules()
            if any(parameter.requires_grad for parameter in module.parameters(recurse=False))
        ]
        layer = trainable_layers[-1] if trainable_layers else None
    return layer if isinstance(layer, AffineLayer) else None


def has_states(network: nn.Module) -> bool:
    """Whether `compute_states` applies to `network`."""
    return isinstance(network, Network) or find_readout(network) is not None


def compute_states(network: nn.Module, frames: Tensor) -> Tensor:
    """The readout's input in evaluation mode.

    Arguments:
        network: A built-in network, or any module that calls its readout once, on batch-first states.
        frames: (batch, step, height, width).

    Returns:
        (batch, step, feature), or (batch, step, ..., feature) for a readout that is shared by the pixels.
    """
    if isinstance(network, Network):
        return network.compute_states(frames)
    readout = find_readout(network)
    if readout is None:
        raise UserError(NO_STATES_MESSAGE)
    calls: list[Tensor] = []
    with _hook_readout(network, readout, lambda inputs, outputs: calls.append(inputs)):
        network(frames)
    require(len(calls) == 1, f"The model must call its readout once per batch, not {len(calls)} times.")
    states = calls[0]
    batch_size, step_count = frames.shape[:2]
    if states.ndim > 2 and states.shape[:2] == (batch_size, step_count):
        return states
    require(
        states.ndim > 1 and len(states) % (batch_size * step_count) == 0,
        f"The readout's input must be (batch, step, ..., feature), not {tuple(states.shape)} for frames of "
        f"{tuple(frames.shape)}.",
    )
    return states.reshape(batch_size, step_count, -1, states.shape[-1]).squeeze(2)


@torch.no_grad()
def check_states(network: nn.Module, step_count: int, frame_size: Sequence[int]) -> None:
    """Raise a UserError unless `compute_states` gives each sequence of this shape its own states."""
    require(has_states(network), f"export_states=true does not apply. {NO_STATES_MESSAGE}")
    if isinstance(network, Network):
        return
    frames = next(network.parameters()).new_full((2, step_count, *frame_size), 0.25)
    states = compute_states(network, frames)[0].clone()
    frames[1] = 0.75
    require(
        torch.allclose(compute_states(network, frames)[0], states, atol=1e-4),
        "export_states=true needs a batch-first readout, whose input is (batch, step, ..., feature).",
    )


@torch.no_grad()
def is_readout_output(network: nn.Module, frames: Tensor) -> bool:
    """Whether `network` calls its readout once on `frames`, and returns that output only reshaped.

    The test replaces the readout's output by distinct values in (0, 1), so a final clip to [0, 1] passes.
    """
    if isinstance(network, Network):
        return True
    readout = find_readout(network)
    if readout is None:
        return False
    probes: list[Tensor] = []

    def replace_output(inputs: Tensor, outputs: Tensor) -> Tensor:
        probes.append(torch.linspace(0.01, 0.99, outputs.numel()).to(outputs).view(outputs.shape))
        return probes[-1].clone()  # An in-place activation must not change the probe.

    with _hook_readout(network, readout, replace_output):
        masks = network(frames)
    return len(probes) == 1 and torch.equal(masks.flatten().float(), probes[0].flatten().float())


@contextmanager
def _hook_readout(
    network: nn.Module, readout: nn.Module, on_call: Callable[[Tensor, Tensor], Tensor | None]
) -> Iterator[None]:
    """Evaluation mode, with `on_call(inputs, outputs)` as the readout's forward hook."""

    def forward_call(module: nn.Module, arguments: Any, keywords: Any, outputs: Tensor) -> Tensor | None:
        inputs = arguments[0] if arguments else next(iter(keywords.values()))
        return on_call(inputs, outputs)

    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        with readout.register_forward_hook(forward_call, with_kwargs=True):
            yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training
