"""Change as the fraction of pixels that DR-TANet marks as changed."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from tempolab.errors import require
from tempolab.recall.extraction.architectures import Architecture, load_architecture
from tempolab.recall.extraction.built_in import PRETRAINED, RANDOM, BuiltInMeasure
from tempolab.recall.extraction.measure import ArchiveLayout, Measurement, VideoInput
from tempolab.records.cache import Cache
from tempolab.video.workers import call_in_main_thread

if TYPE_CHECKING:
    from tempolab.change.network import DRTANet

TRAINING_COMMAND = "python train.py experiment=dr_tanet_quick data.root=VIDEO_DIRECTORY"
LAYER_MODULES = {"changed": ""}
ENCODER_STRIDE = 32
OVERLAY_COLOR = np.array([255, 0, 255], np.uint8)


@dataclass
class DRTANetChange(BuiltInMeasure):
    """The fraction of pixels in DR-TANet's change mask. `weights` is a checkpoint of train.py."""

    kind: str = "dr_tanet"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.network: DRTANet | None = None

    @property
    def layer_names(self) -> list[str]:
        return list(LAYER_MODULES)

    @property
    def is_network(self) -> bool:
        return True

    @property
    def thumbnail_note(self) -> str:
        return "Thumbnails show the pixels marked as changed in magenta."

    @property
    def archive_layout(self) -> ArchiveLayout:
        return ArchiveLayout("DRTANet_history_accs_*.p", "DRTANet_accs_*.p", is_cumulative=True)

    @property
    def default_accumulator(self) -> str:
        return "sum"

    @property
    def default_svr_grid(self) -> Mapping[str, float | list[float]]:
        return {"C": [1e1, 1e2, 1e3, 1e4], "epsilon": [0.01, 0.1, 1, 10], "gamma": 1e-4}

    def describe_method(self) -> str:
        return (
            f"Samples were passed through {self._describe_network()}. "
            "We took the fraction of pixels marked as changed between successive samples."
        )

    def resolve(self, cache: Cache, seed: int) -> Self:
        require(
            self.weights not in (None, PRETRAINED),
            f"backbone=dr_tanet needs backbone.weights=CHECKPOINT. Train one with: {TRAINING_COMMAND}",
        )
        resolved = super().resolve(cache, seed)
        require(
            resolved.frame_size % ENCODER_STRIDE == 0,
            f"backbone.image_size must be a multiple of {ENCODER_STRIDE} for dr_tanet.",
        )
        return resolved

    def load(self, device: str, cache: Cache) -> Self:
        from tempolab.change.detector import load_detector
        from tempolab.change.network import DRTANet
        from tempolab.recall.extraction.torch_settings import seed_initialization
        from tempolab.training.hardware import select_device

        torch_device = select_device(device)
        weights_file = self.get_weights_file()
        with seed_initialization(self.seed):
            network = load_detector(weights_file) if weights_file else DRTANet(encoder_weights="random")
        loaded = copy(self)
        loaded.network = network.eval().to(torch_device)
        return loaded

    def compute_distances(self, video: VideoInput) -> Iterator[Measurement]:
        for earlier, later in pairwise(video.frames):
            mask = call_in_main_thread(partial(self._predict_mask, earlier, later))
            overlay = np.where(mask[..., None], later // 2 + OVERLAY_COLOR // 2, later)
            yield Measurement(np.array([mask.mean()]), overlay)

    def _predict_mask(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        import torch

        from tempolab.recall.extraction.torch_settings import limit_torch_threads, use_float32_inference

        if self.network is None:
            raise RuntimeError("Call load(device, cache) before compute_distances.")
        device = next(self.network.parameters()).device
        with limit_torch_threads(), use_float32_inference():
            images = torch.from_numpy(np.stack([earlier, later])).to(device).permute(0, 3, 1, 2)
            return self.network.predict_mask(images[:1], images[1:])[0].cpu().numpy()

    def _find_architecture(self, cache: Cache) -> Architecture:
        if self.weights == RANDOM:
            return Architecture(LAYER_MODULES)
        key = (self.kind, cache.compute_content_digest(Path(str(self.weights))))
        return load_architecture(cache, key, self._inspect_checkpoint)

    def _inspect_checkpoint(self) -> Architecture:
        from tempolab.change.detector import read_detector_checkpoint

        checkpoint = read_detector_checkpoint(str(self.weights))
        return Architecture(LAYER_MODULES, checkpoint["config"]["data"]["image_size"])
