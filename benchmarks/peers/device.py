"""The peers that use PyTorch run on a GPU if there is one, as our commands do."""

from functools import partial

import torch

from benchmarks import peers

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
measure_call_time = partial(peers.measure_call_time, synchronize=torch.get_device_module(DEVICE).synchronize)
