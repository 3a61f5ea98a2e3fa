"""Pretrained weights: the only thing that tempolab downloads."""

import logging
from pathlib import Path

from tempolab.errors import UserError

WEIGHTS_FILE = "model.safetensors"


def download_weights(repository: str, key: str) -> Path:
    """Returns the weights file of the Hugging Face `repository`, without a request if it is cached.

    `key` is the config key that an error message names.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    # A download with local_files_only would still call the hub, to describe its client.
    if isinstance(cached_path := try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return Path(cached_path)
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # The client raises many exception types.
        raise make_download_error(repository, key) from error


def make_download_error(source: str, key: str) -> UserError:
    """Returns the error for a failed download of `source`, which the config key `key` selected."""
    return UserError(
        f"Cannot download {source}. Check the connection, or set {key} to a local file or to random."
    )
