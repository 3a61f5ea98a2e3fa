"""Checkpoint files. They contain only tensors and primitive values, so loading one executes no code."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tempolab.errors import UserError, require
from tempolab.records.files import write_bytes
from tempolab.records.formats import CHECKPOINT_FORMAT

LAST_CHECKPOINT = Path("checkpoints/last.ckpt")
NETWORK_PREFIX = "network."  # the attribute of the Lightning module that holds the network
Checkpoint = dict[str, Any]


def serialize_checkpoint(checkpoint: Checkpoint) -> bytes:
    """Returns the file contents for `checkpoint`, with the current format number."""
    buffer = io.BytesIO()
    torch.save(CHECKPOINT_FORMAT.add_format_number(checkpoint), buffer)
    return buffer.getvalue()


def deserialize_checkpoint(source: str | Path | io.BytesIO) -> Checkpoint:
    """Loads a file or buffer onto the CPU, without migrating it."""
    checkpoint: Checkpoint = torch.load(source, map_location="cpu", weights_only=True)
    return checkpoint


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Writes `checkpoint` to `path` atomically."""
    write_bytes(path, serialize_checkpoint(checkpoint))


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Returns the checkpoint at `path` in the current format. Raises a UserError for an invalid file."""
    require(
        Path(path).is_file(), f"There is no checkpoint at {path}. A run saves its own as {LAST_CHECKPOINT}."
    )
    try:
        checkpoint = deserialize_checkpoint(path)
    except Exception as error:  # torch raises many exception types for a corrupt file
        raise UserError(f"{path} is damaged, or is not a tempolab checkpoint.") from error
    return CHECKPOINT_FORMAT.migrate_record(checkpoint, Path(path))


def get_network_state(network: nn.Module) -> dict[str, Any]:
    """Returns the state dict of `network`, with the keys that it has in a Lightning checkpoint."""
    return network.state_dict(prefix=NETWORK_PREFIX)


def load_weights(network: nn.Module, checkpoint: Checkpoint) -> None:
    """Loads the checkpoint's state dict into `network`. Raises a UserError if the two do not match."""
    state = {name.removeprefix(NETWORK_PREFIX): value for name, value in checkpoint["state_dict"].items()}
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise UserError(
            f"The checkpoint's weights do not fit: keep its model.* and data.frame_size. ({detail})"
        ) from error


def get_model_arguments(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the keyword arguments that built the checkpoint's network."""
    return {key: value for key, value in checkpoint["config"]["model"].items() if key != "_target_"}
