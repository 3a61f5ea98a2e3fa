"""Loads a trained DR-TANet from its checkpoint."""

from pathlib import Path
from typing import Any

from tempolab.change.network import DRTANet
from tempolab.errors import require
from tempolab.training.checkpoints import get_model_arguments, load_weights, read_checkpoint


def read_detector_checkpoint(path: str | Path) -> dict[str, Any]:
    """Returns the checkpoint at `path`. Raises a UserError if it is another model's."""
    checkpoint = read_checkpoint(path)
    require(
        checkpoint["config"]["model"]["_target_"].endswith(DRTANet.__name__), f"{path} holds no DR-TANet."
    )
    return checkpoint


def load_detector(path: str | Path) -> DRTANet:
    """Returns the network of the checkpoint at `path`, in evaluation mode. Nothing is downloaded."""
    checkpoint = read_detector_checkpoint(path)
    options: dict[str, Any] = get_model_arguments(checkpoint) | {"encoder_weights": "random"}
    network = DRTANet(**options)
    load_weights(network, checkpoint)
    return network.eval()
