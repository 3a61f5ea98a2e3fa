"""The usual script: OpenCV, torchvision transforms and hooks, one frame at a time. Set-up is not timed."""

import time
from pathlib import Path

import cv2
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision import transforms

from benchmarks.peers.device import DEVICE

# By backbone: timm's name, and the modules whose outputs tempolab compares. "" is the whole network.
NETWORKS = {
    "resnet18": ("resnet18.tv_in1k", ["conv1", "layer1", "layer2", "layer3", "layer4", "global_pool", ""]),
    "effnet_b0": (
        "efficientnet_b0.ra_in1k",
        ["bn1", *(f"blocks.{stage}" for stage in range(7)), "bn2", "global_pool", ""],
    ),
}
PREPROCESS = transforms.Compose(
    [
        transforms.ToPILImage(),
        transforms.Resize((224, 224)),
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ]
)


def create_hooked_network(backbone: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    """Returns the warmed-up network, and the dict that each forward pass fills with activations."""
    timm_name, module_names = NETWORKS[backbone]
    network = timm.create_model(timm_name, pretrained=True).eval().to(DEVICE)
    activations: dict[str, torch.Tensor] = {}
    for name in module_names:
        network.get_submodule(name).register_forward_hook(
            lambda _module, _inputs, output, name=name: activations.update({name: output.clone()})
        )
    network(torch.zeros(1, 3, 224, 224, device=DEVICE))
    return network, activations


@torch.no_grad()
def measure_extraction(backbone: str, video_directory: Path, fps: float) -> float:
    """Returns the seconds that the traces of every video take."""
    network, activations = create_hooked_network(backbone)
    distances = []
    start_time = time.perf_counter()
    for path in sorted(video_directory.iterdir()):
        video = cv2.VideoCapture(str(path))
        stride = round(video.get(cv2.CAP_PROP_FPS) / fps)
        previous: dict[str, torch.Tensor] = {}
        frame_index = 0
        while (frame := video.read()[1]) is not None:
            if frame_index % stride == 0:
                network(PREPROCESS(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))[None].to(DEVICE))
                distances.append([torch.dist(previous[name], activations[name]).item() for name in previous])
                previous = dict(activations)
            frame_index += 1
    return time.perf_counter() - start_time
