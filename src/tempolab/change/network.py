"""DR-TANet (Chen, Yang and Stiefelhagen 2021). Images are uint8 RGB, (batch, 3, height, width)."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from tempolab.change.attention import TemporalAttention
from tempolab.errors import check_choice, require
from tempolab.records.hub import download_weights
from tempolab.training.weights import load_weights_file

ENCODER_CHANNELS = (64, 128, 256, 512)
DECODER_CHANNELS = (32, 64, 128, 128)
ENCODER_WEIGHTS_KEY = "model.encoder_weights"


class Encoder(nn.Module):
    """A ResNet-18 without its classifier. `weights` is "pretrained", "random" or a file's path."""

    mean: Tensor
    std: Tensor

    def __init__(self, weights: str) -> None:
        super().__init__()
        resnet = timm.create_model("resnet18")
        if weights != "random":
            path = Path(weights)
            if weights == "pretrained":
                path = download_weights("timm/resnet18.tv_in1k", ENCODER_WEIGHTS_KEY)
            load_weights_file(resnet, path, ENCODER_WEIGHTS_KEY)
        layers = list(resnet.children())
        self.stem = nn.Sequential(*layers[:4])
        self.stages = nn.ModuleList(layers[4:8])
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Returns the (batch, channel, height, width) feature maps at strides 4, 8, 16 and 32."""
        feature_maps = [self.stem((images.float() - self.mean) / self.std)]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]


def _create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class DRTANet(nn.Module):
    """Two encoders, temporal attention at each scale, and a decoder with skip connections.

    Equal `windows` without `chva` give the plain TANet. The submodules' names are checkpoint keys.

    Arguments:
        windows: The side of the attention window at each of the four scales, or one side for all.
        chva: Whether to also attend along horizontal and vertical strips.
        heads: The number of attention heads.
        compare: Whether attention outputs a distance from the earlier image's values, unlike in the paper.
        encoder_weights: "pretrained", "random", or the path of a ResNet-18 weights file.
        freeze_encoders: Whether the encoders' weights and batch-norm statistics are fixed.
    """

    task_target: ClassVar[str] = "tempolab.change.task.ChangeTask"

    def __init__(
        self,
        windows: Sequence[int] = (7, 5, 3, 1),
        chva: bool = True,
        heads: int = 4,
        compare: bool = True,
        encoder_weights: str = "pretrained",
        freeze_encoders: bool = False,
    ) -> None:
        super().__init__()
        windows = [windows] * 4 if isinstance(windows, int) else windows
        require(
            len(windows) == 4 and all(isinstance(size, int) and size in range(1, 32, 2) for size in windows),
            "model.windows must be one odd number below 32, or four, such as [7,5,3,1].",
        )
        check_choice("model.heads", heads, (1, 2, 4, 8, 16))
        self.freeze_encoders = freeze_encoders
        self.earlier = Encoder(encoder_weights).requires_grad_(not freeze_encoders)
        self.later = copy.deepcopy(self.earlier)
        self.attend = nn.ModuleList(
            TemporalAttention(channels, window, heads, chva, compare)
            for channels, window in zip(ENCODER_CHANNELS, windows, strict=True)
        )
        self.normalise = nn.ModuleList(nn.BatchNorm2d(channels) for channels in ENCODER_CHANNELS)
        fused_channels = [
            channels + previous_channels
            for channels, previous_channels in zip(ENCODER_CHANNELS, (0, *ENCODER_CHANNELS), strict=False)
        ]
        self.halve = nn.ModuleList(
            _create_conv_block(fused_channels[scale], ENCODER_CHANNELS[scale], stride=2) for scale in range(3)
        )
        self.skip = nn.ModuleList(
            _create_conv_block(fused_channels[scale], DECODER_CHANNELS[scale], 1) for scale in range(4)
        )
        self.decode = nn.ModuleList(
            _create_conv_block(DECODER_CHANNELS[scale] + DECODER_CHANNELS[scale + 1], DECODER_CHANNELS[scale])
            for scale in range(3)
        )
        self.classify = nn.Conv2d(DECODER_CHANNELS[0], 2, 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode, except that frozen encoders stay in evaluation mode."""
        super().train(mode)
        for encoder in (self.earlier, self.later):
            encoder.train(mode and not self.freeze_encoders)
        return self

    def forward(self, earlier: Tensor, later: Tensor) -> Tensor:
        """Returns the logits of (unchanged, changed) for each pixel, (batch, 2, height, width)."""
        fused_maps: list[Tensor] = []
        for scale, pair in enumerate(zip(self.earlier(earlier), self.later(later), strict=True)):
            channels_last_pair = [features.permute(0, 2, 3, 1) for features in pair]
            attention = self.attend[scale](*channels_last_pair).permute(0, 3, 1, 2)
            fused = self.normalise[scale](attention).relu()
            if fused_maps:
                fused = torch.cat([fused, self.halve[scale - 1](fused_maps[-1])], 1)
            fused_maps.append(fused)
        decoded = self.skip[-1](fused_maps[-1])
        for scale in (2, 1, 0):
            skipped = self.skip[scale](fused_maps[scale])
            upsampled = functional.interpolate(decoded, skipped.shape[2:])
            decoded = self.decode[scale](torch.cat([upsampled, skipped], 1))
        return functional.interpolate(self.classify(decoded).float(), earlier.shape[2:], mode="bilinear")

    def predict_mask(self, earlier: Tensor, later: Tensor) -> Tensor:
        """Returns the bool (batch, height, width) mask of the pixels that changed."""
        return logits_to_mask(self(earlier, later))


def logits_to_mask(logits: Tensor) -> Tensor:
    """Converts (batch, 2, height, width) logits to a bool (batch, height, width) change mask."""
    return logits[:, 1] > logits[:, 0]
