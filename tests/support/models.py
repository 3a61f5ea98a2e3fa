"""Every saliency model, built from its config."""

import os

import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

from tempolab.apps.launch import get_config_directory

TABLE_2 = {
    "cnn": 192_897,
    "rnn": 240_900,
    "res": 24_060,
    "cnn_rnn": 250_524,
    "mod_res": 13_560,
    "deep_res": 30_060,
    "deep_res2": 77_560,
    "cnn_res": 20_116,
    "cnn_lstm": 283_028,
}
MODELS = [*TABLE_2, "unet", "gru", "dense", "conv_res", "ngrc", "robust"]


def build_model(model, *overrides, seed=0):
    os.environ["TEMPOLAB_CONF"] = str(get_config_directory())
    with initialize_config_dir(str(get_config_directory() / "train"), version_base="1.3"):
        config = compose("config", [f"model={model}", f"seed={seed}", "data.frame_size=[6,10]", *overrides])
    torch.manual_seed(seed)
    network = instantiate(config.model, _convert_="all")
    if model == "robust":  # It starts blind to its input.
        torch.nn.init.normal_(network.effect.values, std=0.1)
    return network
