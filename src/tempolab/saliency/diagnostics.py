"""Task-independent reservoir diagnostics: spectrum, memory capacity and the echo state property."""

import numpy as np
import torch
from torch import Tensor, nn

from tempolab.errors import require
from tempolab.saliency.cache_keys import compute_cache_key
from tempolab.saliency.diagnostics_result import ReservoirDiagnostics
from tempolab.saliency.fit.sharing import SPECTRA
from tempolab.saliency.networks.reservoir import Reservoir

MAX_ECHO_GAP = 1e-3
WASHOUT_STEP_COUNT = 200
STREAM_COUNT = 20
INITIAL_STATE_PAIR_COUNT = 4  # One pair can converge by chance in a reservoir with several attractors.
MAX_DIAGNOSED_UNIT_COUNT = 5_000  # The memory capacity stores 10 × units² states.
MAX_PLOTTED_UNIT_COUNT = 1_000  # eigenvalues of larger matrices take longer than the fit


def find_reservoirs(network: nn.Module) -> list[Reservoir]:
    """The reservoirs of `network`, time-first or batch-first, in order of definition."""
    return [layer for layer in network.modules() if isinstance(layer, Reservoir)]


def check_diagnosable(network: nn.Module) -> None:
    """Raise a UserError unless `network` has reservoirs, all within the diagnostics' size limit."""
    unit_counts = [reservoir.units for reservoir in find_reservoirs(network)]
    require(unit_counts, "diagnostics=true needs a model with a reservoir.")
    require(
        max(unit_counts) <= MAX_DIAGNOSED_UNIT_COUNT,
        f"diagnostics=true takes reservoirs of at most {MAX_DIAGNOSED_UNIT_COUNT:,} units, not "
        f"{max(unit_counts):,}. Lower model.units.",
    )


def compute_spectrum(reservoir: Reservoir) -> np.ndarray:
    """The complex eigenvalues of the recurrent matrix, as (units,)."""
    matrix = reservoir.recurrent_weight.detach().cpu()
    key = compute_cache_key(matrix.device, matrix)
    return SPECTRA.get_or_compute(key, lambda: torch.linalg.eigvals(matrix).numpy()).copy()


def generate_input(
    reservoir: Reservoir, step_count: int, stream_count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The input of both diagnostics: white noise u in ±0.5, fed to each of n inputs as u / √n.

    Returns:
        u as (step, stream), and the reservoir's input as (step, stream, n).
    """
    input_count = reservoir.input_weight.shape[1]
    signal = torch.rand(step_count, stream_count, generator=generator) - 0.5
    scaled = (signal[..., None] / input_count**0.5).to(reservoir.bias.device)
    return signal, scaled.expand(-1, -1, input_count)


@torch.no_grad()
def compute_memory_capacity(reservoir: Reservoir, max_delay: int = 100, seed: int = 0) -> float:
    """Σ over k = 1..max_delay of the held-out R² of a linear readout for u(t − k) (Jaeger)."""
    step_count = max(250, reservoir.units // 2)
    generator = torch.Generator().manual_seed(seed)
    signal, inputs = generate_input(
        reservoir, WASHOUT_STEP_COUNT + max_delay + step_count, STREAM_COUNT, generator
    )
    # One stream at a time is converted to float64, which bounds the memory.
    streams = reservoir.compute_trajectory(inputs)[-step_count:].cpu().unbind(1)
    lagged = [signal[-step_count - delay : -delay].T for delay in range(1, max_delay + 1)]
    targets = torch.stack(lagged, -1).double()
    mean = torch.stack([stream.double().mean(0) for stream in streams]).mean(0)
    training_count = STREAM_COUNT // 2
    gram = torch.eye(reservoir.units, dtype=torch.float64).mul_(1e-8)
    moments = gram.new_zeros(reservoir.units, max_delay)
    for stream, target in zip(streams[:training_count], targets[:training_count], strict=True):
        centered = stream - mean
        gram.addmm_(centered.T, centered)
        moments.addmm_(centered.T, target)
    weights = torch.linalg.solve(gram, moments)
    predictions = torch.cat([(stream - mean) @ weights for stream in streams[training_count:]])
    held_out = targets[training_count:].flatten(0, 1)
    explained = 1 - (predictions - held_out).square().mean(0) / held_out.var(0)
    return float(explained.clamp(min=0).sum())


@torch.no_grad()
def compute_echo_gap(reservoir: Reservoir, step_count: int = 500, seed: int = 0) -> float:
    """The largest fraction of the distance between two initial states that remains after the same input."""
    generator = torch.Generator().manual_seed(seed)
    _, inputs = generate_input(reservoir, step_count, 1, generator)
    initial_states = 2 * torch.rand(INITIAL_STATE_PAIR_COUNT, 2, reservoir.units, generator=generator) - 1
    gaps = []
    for first, second in initial_states.to(inputs.device):
        first_state = reservoir.compute_trajectory(inputs, first)[-1]
        second_state = reservoir.compute_trajectory(inputs, second)[-1]
        gaps.append(float((first_state - second_state).norm() / (first - second).norm()))
    return max(gaps)


def compute_diagnostics(reservoir: Reservoir) -> ReservoirDiagnostics:
    """The memory capacity and the echo state property of `reservoir`."""
    echo_gap = compute_echo_gap(reservoir)
    return ReservoirDiagnostics(compute_memory_capacity(reservoir), echo_gap, echo_gap < MAX_ECHO_GAP)
