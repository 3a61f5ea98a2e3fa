"""The private PyTorch operators in use. A release may drop any of them, so each caller has a fallback."""

from collections.abc import Callable
from typing import Any

import torch

_CANDIDATES = {
    "linear_pointwise": getattr(torch.ops.mkldnn, "_linear_pointwise", None),
    "threshold_backward": getattr(torch.ops.aten, "threshold_backward", None),
    "tanh_backward": getattr(torch.ops.aten, "tanh_backward", None),
    "sigmoid_backward": getattr(torch.ops.aten, "sigmoid_backward", None),
    "hardtanh_backward": getattr(torch.ops.aten, "hardtanh_backward", None),
    "lstm": getattr(torch, "lstm", None),
    "gru": getattr(torch, "gru", None),
}
PRIVATE_OPERATORS: dict[str, Callable[..., Any]] = {
    name: operator for name, operator in _CANDIDATES.items() if operator is not None
}
