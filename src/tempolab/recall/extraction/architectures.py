"""The layers, input size and weights repository of each network. Imports no torch."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass

from tempolab.recall.extraction.measure import DEFAULT_FRAME_SIZE, ArchiveLayout
from tempolab.records.cache import Cache
from tempolab.records.files import write_json

MIN_IMAGE_SIZE = 32
SOFTMAX_LAYER = "softmax"  # AlexNet's output as Roseboom et al. (2019) used it


@dataclass(frozen=True)
class Architecture:
    """What is needed to build a network and read its activations.

    Attributes:
        layer_modules: The submodule whose output is each layer. "" is the whole network.
        image_size: The side of the input in pixels.
        timm_name: The model's name in timm, or "".
        repository: The Hugging Face repository of its weights, or "".
        mean, std: The normalization of RGB values in [0, 1].
        needs_img_size: Whether timm must build the network for `image_size`.
        uses_intermediates: Whether `layer_modules` are those of `timm_networks.IntermediateFeatures`.
        torchvision_name: The model's name in torchvision, for a network that timm lacks.
    """

    layer_modules: dict[str, str]
    image_size: int = DEFAULT_FRAME_SIZE
    timm_name: str = ""
    repository: str = ""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    needs_img_size: bool = False
    uses_intermediates: bool = False
    torchvision_name: str = ""


@dataclass(frozen=True)
class NetworkPreset:
    """A network with a `backbone` option of its own. `ChangeMeasure` documents the like-named attributes."""

    architecture: Architecture
    parameter_count: int
    archive_name: str
    min_image_size: int = MIN_IMAGE_SIZE
    softmax_layer: str | None = None

    @property
    def archive_layout(self) -> ArchiveLayout:
        # The first value was taken against zeros, and the second is a spike at the start of the clip.
        return ArchiveLayout(
            f"videos_l2_*_{self.archive_name}.p", f"videos_accs_*_{self.archive_name}.p", unreliable_start=2
        )


def _create_timm_architecture(name: str, layer_modules: dict[str, str], image_size: int) -> Architecture:
    return Architecture(layer_modules, image_size, name, f"timm/{name}")


_ALEXNET_MODULES = {
    "conv1": "features.1",
    "pool1": "features.2",
    "conv2": "features.4",
    "pool2": "features.5",
    "conv3": "features.7",
    "conv4": "features.9",
    "conv5": "features.11",
    "pool5": "features.12",
    "fc6": "classifier.2",
    "fc7": "classifier.5",
    "output": "",
    SOFTMAX_LAYER: "",
}
_RESNET_MODULES = {
    **{name: name for name in ("conv1", "layer1", "layer2", "layer3", "layer4")},
    "avgpool": "global_pool",
    "fc": "",
}
_EFFICIENTNET_MODULES = {
    "conv1": "bn1",  # timm's batch norms include the activation.
    **{f"mbconv{stage + 1}": f"blocks.{stage}" for stage in range(7)},
    "conv2": "bn2",
    "pool": "global_pool",
    "output": "",
}
NETWORK_PRESETS = {
    "alexnet": NetworkPreset(
        Architecture(_ALEXNET_MODULES, torchvision_name="alexnet"),
        parameter_count=61_100_000,
        archive_name="alexnet",
        min_image_size=64,
        softmax_layer=SOFTMAX_LAYER,
    ),
    "resnet18": NetworkPreset(
        _create_timm_architecture("resnet18.tv_in1k", _RESNET_MODULES, 224),
        parameter_count=11_700_000,
        archive_name="resnet18",
    ),
    "effnet_b0": NetworkPreset(
        _create_timm_architecture("efficientnet_b0.ra_in1k", _EFFICIENTNET_MODULES, 224),
        parameter_count=5_300_000,
        archive_name="efficientnetB0",
    ),
    "effnet_b4": NetworkPreset(
        _create_timm_architecture("efficientnet_b4.ra2_in1k", _EFFICIENTNET_MODULES, 320),
        parameter_count=19_300_000,
        archive_name="efficientnetB4",
    ),
    "effnet_b7": NetworkPreset(
        _create_timm_architecture("tf_efficientnet_b7.ra_in1k", _EFFICIENTNET_MODULES, 600),
        parameter_count=66_300_000,
        archive_name="efficientnetB7",
    ),
}


def load_architecture(
    cache: Cache, key: tuple[object, ...], inspect_network: Callable[[], Architecture]
) -> Architecture:
    """Returns the cached result of `inspect_network`, so that a cached run need not import torch.

    Arguments:
        cache: Holds the result.
        key: JSON values that determine the result.
        inspect_network: Called on a cache miss.
    """
    entry = cache.get_entry_path("architectures", ".json", *key)
    with suppress(OSError, ValueError, TypeError):  # missing or corrupt
        return Architecture(**json.loads(entry.read_bytes()))
    architecture = inspect_network()
    write_json(entry, asdict(architecture))
    return architecture
