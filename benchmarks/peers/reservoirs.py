"""ResDAG's states for a batch, and ReservoirPy's fit per sequence: 400 units, 100 inputs and 10 steps."""

from functools import partial

import numpy as np

from benchmarks.peers import get_batch_size, measure_call_time
from benchmarks.sizes import select_size


def measure_resdag_states() -> float:
    """Returns the seconds per batch."""
    import torch
    from resdag.layers import ESNLayer

    layer = ESNLayer(400, 100, spectral_radius=1.0, leak_rate=0.95)
    inputs = torch.rand(get_batch_size(), 10, 100)
    with torch.no_grad():
        return measure_call_time(lambda: (layer.reset_state(), layer(inputs)))


def measure_tempolab_states() -> float:
    """Returns the seconds per batch."""
    import torch

    from tempolab.runtime import disable_malloc_trim
    from tempolab.saliency.networks.architectures import res
    from tempolab.training.hardware import select_precision

    disable_malloc_trim()
    network = res((10, 10), 400)
    frames = torch.rand(get_batch_size(), 10, 10, 10)
    with torch.no_grad(), torch.autocast("cpu", enabled=select_precision(frames.device) != "32-true"):
        return measure_call_time(lambda: network.compute_states(frames))


def measure_reservoirpy_fit() -> float:
    """Returns the seconds per sequence, for the faster of one worker and all cores."""
    from reservoirpy.nodes import Reservoir, Ridge

    sequence_count = select_size(4000, 4)
    rng = np.random.default_rng(0)
    inputs = rng.random((sequence_count, 10, 100))
    targets = (rng.random((sequence_count, 10, 100)) < 0.11).astype(float)
    model = Reservoir(400, lr=0.95, seed=0) >> Ridge(1.0)
    fits = [partial(model.fit, inputs, targets, workers=count) for count in select_size((1, -1), (1,))]
    return min(measure_call_time(fit, 0) for fit in fits) / sequence_count
