"""Networks from timm: their layers, and their weights through timm's own loader."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from tempolab.errors import UserError, make_choice_error, require
from tempolab.recall.extraction.architectures import Architecture

# timm reports an unsupported input size with any of these.
INPUT_SIZE_ERRORS = (AssertionError, RuntimeError, ValueError)


class IntermediateFeatures(nn.Module):
    """Passes each tensor of timm's `forward_intermediates` through a submodule `stages.N`, for hooks."""

    def __init__(self, network: Any, stage_count: int) -> None:
        super().__init__()
        self.network = network
        self.stages = nn.ModuleList(nn.Identity() for _ in range(stage_count))

    def forward(self, images: Tensor) -> Tensor:
        """Maps (batch, 3, size, size) images to the network's output."""
        final_features, intermediates = self.network.forward_intermediates(images)
        for stage, features in zip(self.stages, intermediates, strict=True):
            stage(features)
        output: Tensor = self.network.forward_head(final_features)
        return output


def build_timm_network(architecture: Architecture, weights_path: Path | None) -> nn.Module:
    """Returns the network of `architecture`, with random weights if `weights_path` is None."""
    name = architecture.timm_name
    options: dict[str, Any] = {"img_size": architecture.image_size} if architecture.needs_img_size else {}
    network: nn.Module
    if weights_path is None:
        network = timm.create_model(name, **options)
    else:
        # This route applies the model's checkpoint filter, which renames keys and resizes embeddings.
        source = {"file": str(weights_path), "custom_load": weights_path.suffix == ".npz"}
        try:
            network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
        except Exception as error:  # timm, torch and safetensors raise many exception types
            raise UserError(
                f"backbone.weights: {weights_path} does not hold a state dict for {name} "
                f"at backbone.image_size={architecture.image_size}."
            ) from error
    if architecture.uses_intermediates:
        return IntermediateFeatures(network, len(architecture.layer_modules) - 1)
    return network


@torch.no_grad()
def inspect_timm_network(name: str, image_size: int | None) -> Architecture:
    """Finds the layers of the timm model `name`, at `image_size` or else at the size of its weights.

    The layers are the modules in timm's `feature_info`, and `output`. Where those modules do not exist or
    do not return a tensor, they are the results of `forward_intermediates`, named `stage1` onward.
    """
    if not timm.is_model(name):
        raise make_choice_error("backbone.name", name, timm.list_models())
    try:
        network: Any = timm.create_model(name).eval()
    except RuntimeError as error:
        raise make_choice_error(
            "backbone.name", name, timm.list_pretrained(f"{name.split('.')[0]}.*")
        ) from error
    config = network.pretrained_cfg
    native_size = config["input_size"][-1]
    size = image_size or native_size
    architecture = Architecture({}, size, name, config.get("hf_hub_id", ""), config["mean"], config["std"])
    images = torch.zeros(1, 3, size, size)
    try:
        layer_modules = _find_stage_modules(network, images)
        # MViTv2 accepts any size, but then indexes its relative position embeddings off-center.
        needs_img_size = not layer_modules and size != native_size and config.get("fixed_input_size", False)
    except INPUT_SIZE_ERRORS:
        needs_img_size = True
    if needs_img_size:
        architecture = replace(architecture, needs_img_size=True)
        try:
            network = timm.create_model(name, img_size=size).eval()
            layer_modules = _find_stage_modules(network, images)
        except (*INPUT_SIZE_ERRORS, TypeError) as error:  # TypeError: it has no img_size argument
            raise UserError(
                f"{name} does not take backbone.image_size={size}. Its weights were trained at {native_size}."
            ) from error
    if not layer_modules and hasattr(network, "forward_intermediates"):
        architecture = replace(architecture, uses_intermediates=True)
        stage_count = len(network.forward_intermediates(images, intermediates_only=True))
        layer_modules = {f"stage{index + 1}": f"stages.{index}" for index in range(stage_count)}
    require(
        layer_modules,
        f"backbone.name={name}: timm gives no intermediate features for it. Choose another network.",
    )
    return replace(architecture, layer_modules=layer_modules | {"output": ""})


def _find_stage_modules(network: nn.Module, images: Tensor) -> dict[str, str]:
    """Returns the modules in `feature_info`, or none unless each returns a tensor on `images`."""
    modules = dict(network.named_modules())
    names = [stage["module"] for stage in getattr(network, "feature_info", []) if stage["module"] in modules]
    returns_tensor: dict[nn.Module, bool] = {}

    def record_output_type(module: nn.Module, _inputs: object, output: object) -> None:
        returns_tensor[module] = isinstance(output, Tensor)

    for name in names:
        modules[name].register_forward_hook(record_output_type)
    network(images)
    if all(returns_tensor.get(modules[name]) for name in names):
        return {name: name for name in names}
    return {}
