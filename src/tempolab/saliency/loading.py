"""A trained network from its checkpoint, for use from Python."""

from pathlib import Path

import numpy as np
from torch import Tensor, nn

from tempolab.errors import require
from tempolab.saliency import references, scoring
from tempolab.saliency.data.arrays import to_float_frames
from tempolab.saliency.networks import architectures, robust
from tempolab.saliency.networks.limits import disable_size_limits
from tempolab.training.checkpoints import get_model_arguments, load_weights, read_checkpoint


def load(path: str | Path, network: nn.Module | None = None) -> nn.Module:
    """Load a checkpoint's network, on the CPU and in evaluation mode.

    Arguments:
        path: The checkpoint file.
        network: An instance that receives the weights. Required for a custom architecture.
    """
    checkpoint = read_checkpoint(path)
    if network is None:
        target = checkpoint["config"]["model"]["_target_"]
        builders = {
            f"{module.__name__}.{name}": builder
            for module in (architectures, robust, references)
            for name, builder in vars(module).items()
            if getattr(builder, "__module__", None) == module.__name__ and not name.startswith("_")
        }
        require(target in builders, f"{path} holds a {target}. Build one, and pass it as network=.")
        with disable_size_limits():
            network = builders[target](**get_model_arguments(checkpoint))
    load_weights(network, checkpoint)
    return network.eval()


def predict(network: nn.Module, frames: np.ndarray | Tensor) -> np.ndarray:
    """Predict masks with `network`, in evaluation mode.

    Arguments:
        network: A saliency network.
        frames: (sequence, step, height, width). `uint8` and `uint16` are scaled to [0, 1].

    Returns:
        Float32 masks of the same shape. A value above 0.5 is an object pixel.
    """
    require(frames.ndim == 4, f"frames must be (sequence, step, height, width), not {tuple(frames.shape)}.")
    return scoring.predict(network.eval(), to_float_frames(np.asarray(frames))).numpy()
