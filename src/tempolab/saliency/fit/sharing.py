"""Results that the jobs of one process share. The caches are bounded, and hold only generated data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from tempolab.records.memory_cache import MemoryCache
from tempolab.saliency.cache_keys import compute_cache_key
from tempolab.saliency.data.base import SPLITS, Batch, SequenceData
from tempolab.saliency.fit.closed_form import NormalEquations
from tempolab.saliency.networks.layers import Dense
from tempolab.saliency.networks.network import Network
from tempolab.saliency.result import SplitScores

MAX_TEST_BATCH_BYTES = 64 << 20  # per split
MAX_TEST_STATE_BYTES = 128 << 20  # per split
MAX_EQUATION_BYTES = 256 << 20


@dataclass(frozen=True)
class TimedEquations:
    """Normal equations, and the seconds that their accumulation took."""

    equations: NormalEquations
    duration_s: float


@dataclass
class SharedStates:
    """What follows from one dataset and one set of feature layers, for any readout.

    Attributes:
        equations: The normal equations, by training sequence count.
        test_states: For each split that was scored, the states by microbatch index.
    """

    equations: MemoryCache[TimedEquations] = field(default_factory=lambda: MemoryCache(1))
    test_states: dict[str, dict[int, Tensor]] = field(default_factory=dict)


REFERENCE_SCORES: MemoryCache[SplitScores] = MemoryCache(256)
SPECTRA: MemoryCache[np.ndarray] = MemoryCache(16)
TEST_BATCHES: MemoryCache[list[Batch]] = MemoryCache(len(SPLITS))
STATES: MemoryCache[SharedStates] = MemoryCache(1)


def clear_caches() -> None:
    """Frees everything that earlier jobs of this process have cached."""
    for cache in (REFERENCE_SCORES, SPECTRA, TEST_BATCHES, STATES):
        cache.clear()


def iterate_test_batches(data: SequenceData, split: str, device: torch.device) -> Iterator[Batch]:
    """Yields `data.iterate_test_batches(split, device)`, generating a small test set only once."""
    byte_count = 2 * torch.float32.itemsize * _count_test_pixels(data, split)
    key = compute_cache_key(device, data, split) if byte_count <= MAX_TEST_BATCH_BYTES else None
    if key is None:
        return data.iterate_test_batches(split, device)
    batches = TEST_BATCHES.get_or_compute(key, lambda: list(data.iterate_test_batches(split, device)))
    # A user's network may modify its input in place.
    return ((frames.clone(), targets) for frames, targets in batches)


def get_shared_states(network: nn.Module, data: SequenceData, device: torch.device) -> SharedStates | None:
    """Returns the cache entry of a built-in `network` with frozen features, in evaluation mode, or None."""
    if type(network) is not Network or type(network.readout) is not Dense:
        return None
    if any(parameter.requires_grad for parameter in network.features.parameters()):
        return None
    attributes = {name: value for name, value in vars(network).items() if name not in ("_modules", "cutoff")}
    key = compute_cache_key(device, data, attributes, network.features, network.dropout)
    return None if key is None else STATES.get_or_compute(key, SharedStates)


def share_test_states(network: nn.Module, data: SequenceData, split: str, device: torch.device) -> nn.Module:
    """Returns a module that equals `network` for one pass over the test batches of `split`, in order."""
    shared = get_shared_states(network, data, device)
    if shared is None:
        return network
    assert isinstance(network, Network)
    assert isinstance(network.readout, Dense)
    output_count, feature_count = network.readout.weight.shape
    row_count = _count_test_pixels(data, split) // output_count
    if torch.float32.itemsize * row_count * feature_count > MAX_TEST_STATE_BYTES:
        return network
    if split not in shared.test_states:  # Most features are scored once, so only a second pass is stored.
        shared.test_states[split] = {}
        return network
    return Network(
        [CachedFeatures(network.features, shared.test_states[split])],
        network.readout,
        cutoff=network.cutoff,
        pixels_at_once=network.microbatch_pixel_count,
        activations_per_pixel=network.activations_per_pixel,
    )


class CachedFeatures(nn.Module):
    """Returns `states[index]` for the call with that index, and stores the output of `features` on a miss."""

    def __init__(self, features: nn.Module, states: dict[int, Tensor]) -> None:
        super().__init__()
        self.features = features
        self.states = states
        self.call_count = 0

    def forward(self, images: Tensor) -> Tensor:
        index = self.call_count
        self.call_count += 1
        if index not in self.states:
            self.states[index] = self.features(images)
        return self.states[index]


def _count_test_pixels(data: SequenceData, split: str) -> int:
    return data.count_test_sequences(split) * data.steps * math.prod(data.frame_size)
