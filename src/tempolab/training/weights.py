"""Loads pretrained weights from a local file."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from tempolab.errors import UserError


def load_weights_file(network: nn.Module, path: Path, key: str) -> None:
    """Loads the state dict in a safetensors or `torch.save` file. Errors name the config `key`."""
    try:
        if path.suffix == ".safetensors":
            network.load_state_dict(load_file(path))
        else:
            network.load_state_dict(torch.load(path, "cpu", weights_only=True))
    except Exception as error:  # torch and safetensors raise many exception types
        raise UserError(f"{key}: {path} does not hold a state dict for {type(network).__name__}.") from error
