"""The default training data as constant arrays, from which a peer draws batches on its own device."""

import numpy as np

from benchmarks.sizes import select_size
from tempolab.saliency.data.stimuli import Split, Stimuli

_STIMULI = Stimuli(Split())
FRAME_SIZE = _STIMULI.frame_size
MASKS = _STIMULI.placements.get_masks(np.arange(len(_STIMULI.placements))).reshape(-1, np.prod(FRAME_SIZE))
SMOOTHING = np.kron(*_STIMULI.smoothing).T.astype(np.float32)  # (pixel, pixel), multiplies from the right
FADE = _STIMULI.fade.numpy()  # (step,)


def get_steps_per_epoch() -> int:
    """The number of training steps between two reads of the loss."""
    return select_size(20, 1)
