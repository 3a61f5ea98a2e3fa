"""The arrays of `export_states=true`: the readout's input for one test batch per split."""

import numpy as np
import torch
from torch import nn

from tempolab.errors import require
from tempolab.saliency.data.base import SequenceData
from tempolab.saliency.data.stimuli import Batch
from tempolab.saliency.networks.network import get_microbatch_size
from tempolab.saliency.networks.readouts import check_states, compute_states

MAX_EXPORTED_STATE_COUNT = 250_000_000


@torch.no_grad()
def check_state_export(network: nn.Module, data: SequenceData) -> None:
    """Raises a UserError if `network` has no states, or if one test batch of `data` has too many."""
    check_states(network, data.steps, data.frame_size)
    sequence = next(network.parameters()).new_zeros(1, data.steps, *data.frame_size)
    sequence_count = min(data.batch_size, max(map(data.count_test_sequences, data.splits)))
    state_count = sequence_count * compute_states(network, sequence).numel()
    require(
        state_count <= MAX_EXPORTED_STATE_COUNT,
        f"export_states=true would write {state_count:,} values per split; the limit is "
        f"{MAX_EXPORTED_STATE_COUNT:,}. Lower data.batch_size.",
    )


@torch.no_grad()
def collect_states(network: nn.Module, batch: Batch) -> dict[str, np.ndarray]:
    """Returns the batch's `frames` and `masks`, and its `states` as (sequence, step, ..., feature)."""
    frames, masks = batch
    microbatch_size = get_microbatch_size(network, frames)
    states = None
    for start in range(0, len(frames), microbatch_size):
        microbatch_states = compute_states(network, frames[start : start + microbatch_size])
        if states is None:  # Preallocated, because concatenation would double the peak memory.
            states = microbatch_states.new_empty((len(frames), *microbatch_states.shape[1:]), device="cpu")
        states[start : start + microbatch_size] = microbatch_states
    assert states is not None
    return {"frames": frames.cpu().numpy(), "masks": masks.cpu().numpy(), "states": states.numpy()}
