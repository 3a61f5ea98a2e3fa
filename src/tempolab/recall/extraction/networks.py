"""Networks as torch modules that return the activations of their layers."""

import warnings
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from tempolab.errors import UserError, require
from tempolab.recall.extraction.architectures import Architecture
from tempolab.recall.extraction.built_in import PRETRAINED, RANDOM, WEIGHTS_KEY, BuiltInMeasure
from tempolab.recall.extraction.torch_settings import limit_torch_threads, seed_initialization
from tempolab.records.files import write_atomically
from tempolab.records.hub import make_download_error
from tempolab.training.weights import load_weights_file


class FeatureExtractor(nn.Module):
    """Maps (batch, size, size, 3) uint8 RGB frames to one (batch, ...) tensor per layer.

    Arguments:
        network: Takes normalized (batch, 3, size, size) images.
        architecture: Names the layers and gives the normalization.
        softmax_layer: The layer, if any, to which a softmax is applied.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, architecture: Architecture, softmax_layer: str | None) -> None:
        super().__init__()
        self.network = network
        self.layer_modules = architecture.layer_modules
        self.image_size = architecture.image_size
        self.softmax_layer = softmax_layer
        self.register_buffer("mean", 255 * torch.tensor(architecture.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(architecture.std).view(3, 1, 1))

    def forward(self, frames: Tensor) -> list[Tensor]:
        outputs: dict[str, Tensor] = {}

        def record_output(name: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
            outputs[name] = output.clone()  # A later in-place ReLU or residual sum would overwrite it.

        hooks = [
            self.network.get_submodule(name).register_forward_hook(partial(record_output, name))
            for name in set(self.layer_modules.values())
        ]
        try:
            self.network((frames.permute(0, 3, 1, 2).float() - self.mean) / self.std)
        finally:
            for hook in hooks:
                hook.remove()
        return [
            outputs[name].softmax(1) if layer == self.softmax_layer else outputs[name]
            for layer, name in self.layer_modules.items()
        ]

    def create_example_input(self) -> Tensor:
        """Returns one black frame, (1, size, size, 3)."""
        return torch.zeros(1, self.image_size, self.image_size, 3, dtype=torch.uint8)


@limit_torch_threads()
def build_feature_extractor(measure: BuiltInMeasure) -> FeatureExtractor:
    """Returns the network of a resolved `measure` with its weights, on the CPU and in evaluation mode."""
    architecture = measure.architecture
    with seed_initialization(measure.seed):
        if architecture.torchvision_name:
            network = _build_torchvision_network(measure)
        else:
            network = _build_timm_network(measure)
    extractor = FeatureExtractor(network, architecture, measure.softmax_layer).eval().requires_grad_(False)
    try:
        extractor(extractor.create_example_input())
    except (AssertionError, RuntimeError) as error:
        raise UserError(
            f"This backbone does not take backbone.image_size={architecture.image_size}: {error}"
        ) from error
    return extractor


@limit_torch_threads()
def export_onnx(extractor: FeatureExtractor, path: Path) -> None:
    """Writes `extractor` to `path` as an ONNX model for one frame, with one output per layer."""
    with write_atomically(path) as temporary_path, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            extractor,
            (extractor.create_example_input(),),
            temporary_path,
            output_names=list(extractor.layer_modules),
            dynamo=False,
        )


def _build_timm_network(measure: BuiltInMeasure) -> nn.Module:
    from tempolab.recall.extraction.timm_networks import build_timm_network

    weights_file = measure.get_weights_file()
    require(
        weights_file or measure.weights == RANDOM,
        f"{measure.architecture.timm_name} has no weights on the hub. Set {WEIGHTS_KEY} to a file.",
    )
    return build_timm_network(measure.architecture, weights_file)


def _build_torchvision_network(measure: BuiltInMeasure) -> nn.Module:
    from torchvision.models import get_model

    name = measure.architecture.torchvision_name
    try:
        network: nn.Module = get_model(
            name, weights="IMAGENET1K_V1" if measure.weights == PRETRAINED else None
        )
    except (OSError, RuntimeError) as error:
        raise make_download_error(f"the weights of {name}", WEIGHTS_KEY) from error
    if weights_file := measure.get_weights_file():
        load_weights_file(network, weights_file, WEIGHTS_KEY)
    return network
