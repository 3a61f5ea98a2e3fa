"""Change as the distance between a network's activations."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from tempolab.errors import check_choice, require
from tempolab.recall.extraction.architectures import (
    MIN_IMAGE_SIZE,
    NETWORK_PRESETS,
    Architecture,
    NetworkPreset,
    load_architecture,
)
from tempolab.recall.extraction.backend import ActivationBatch, Backend
from tempolab.recall.extraction.built_in import BuiltInMeasure
from tempolab.recall.extraction.distances import Array, compute_euclidean_distances
from tempolab.recall.extraction.measure import ArchiveLayout, Measurement, VideoInput
from tempolab.recall.extraction.openvino_backend import OpenVinoBackend
from tempolab.records.cache import Cache
from tempolab.records.files import write_text
from tempolab.video.pool import create_entry_lock
from tempolab.video.workers import call_in_main_thread

NETWORK_KINDS = (*NETWORK_PRESETS, "timm")
EXPORT_FORMAT = 1  # part of the cache key: increment it when the exported graph changes
DIGEST_SUFFIX = ".sha256"


@dataclass
class ActivationChange(BuiltInMeasure):
    """The Euclidean distance between the activations of successive samples, in each layer of a network.

    `kind` is a key of `NETWORK_PRESETS`, or "timm" for the timm model `name`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.backend: Backend | None = None

    @property
    def is_network(self) -> bool:
        return True

    @property
    def parameter_count(self) -> int | None:
        return self._preset.parameter_count if self._preset else None

    @property
    def softmax_layer(self) -> str | None:
        return self._preset.softmax_layer if self._preset else None

    @property
    def archive_layout(self) -> ArchiveLayout | None:
        return self._preset.archive_layout if self._preset else None

    @property
    def unused_keys(self) -> Mapping[str, str]:
        return super().unused_keys if self._preset else {}

    def describe_method(self) -> str:
        return (
            f"Samples were passed through {self._describe_network()}. "
            "We took the Euclidean distance between successive samples."
        )

    def load(self, device: str, cache: Cache) -> Self:
        loaded = copy(self)
        loaded.backend = self._create_backend(device, cache)
        return loaded

    def compute_distances(self, video: VideoInput) -> Iterator[Measurement]:
        if self.backend is None:
            raise RuntimeError("Call load(device, cache) before compute_distances.")
        return compute_activation_distances(self.backend, video.frames)

    @property
    def _preset(self) -> NetworkPreset | None:
        return NETWORK_PRESETS.get(self.kind)

    def _get_min_image_size(self) -> int:
        return self._preset.min_image_size if self._preset else MIN_IMAGE_SIZE

    def _find_architecture(self, cache: Cache) -> Architecture:
        check_choice("backbone", self.kind, NETWORK_KINDS)
        if self._preset:
            return self._preset.architecture
        require(self.name, "backbone=timm needs backbone.name=, such as resnet50.a1_in1k.")
        key = (self.kind, version("timm"), self.name, self.image_size)
        return load_architecture(cache, key, self._inspect_timm_network)

    def _inspect_timm_network(self) -> Architecture:
        from tempolab.recall.extraction.timm_networks import inspect_timm_network

        return inspect_timm_network(str(self.name), self.image_size)

    def _create_backend(self, device_name: str, cache: Cache) -> Backend:
        from tempolab.recall.extraction.networks import build_feature_extractor, export_onnx
        from tempolab.recall.extraction.torch_backend import TorchBackend
        from tempolab.training.hardware import ONEDNN, select_device

        device = select_device(device_name)
        if device.type == "cpu" and ONEDNN and find_spec("openvino"):
            key = (EXPORT_FORMAT, self.get_cache_key(), self.architecture.layer_modules)
            onnx_path = cache.get_entry_path("networks", ".onnx", *key)
            with suppress(RuntimeError):  # Some timm networks cannot be exported.
                with create_entry_lock(cache, onnx_path):
                    if not _matches_stored_digest(onnx_path, cache):
                        export_onnx(build_feature_extractor(self), onnx_path)
                        write_text(
                            onnx_path.with_suffix(DIGEST_SUFFIX), cache.compute_content_digest(onnx_path)
                        )
                return OpenVinoBackend(onnx_path)
        return TorchBackend(build_feature_extractor(self), device)


def _matches_stored_digest(onnx_path: Path, cache: Cache) -> bool:
    try:
        return onnx_path.with_suffix(DIGEST_SUFFIX).read_text() == cache.compute_content_digest(onnx_path)
    except (OSError, ValueError):  # missing or corrupt
        return False


def compute_activation_distances(backend: Backend, frames: Iterable[np.ndarray]) -> Iterator[Measurement]:
    """Yields the (layer,) distances from the previous frame, for each frame after the first.

    Activations stay on the backend's device. Only the distances are copied to the host.

    Arguments:
        backend: Runs the network.
        frames: Each (size, size, 3) uint8.
    """
    comparator = _ActivationComparator(backend)
    if backend.batch_size is None:
        yield from comparator.compare_frames(frames)
        return
    # Each worker decodes a batch, and the main thread runs one batch at a time from any of them.
    remaining_frames = iter(frames)
    while batch := list(islice(remaining_frames, backend.batch_size)):
        yield from call_in_main_thread(partial(list, comparator.compare_frames(batch)))


class _ActivationComparator:
    """Compares the successive frames of one video, which may arrive over several calls."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.previous_layers: list[Array] = []

    def compare_frames(self, frames: Iterable[np.ndarray]) -> Iterator[Measurement]:
        namespace = self.backend.namespace
        for batch in self.backend.compute_activations(frames):
            later_frames = batch.frames if self.previous_layers else batch.frames[1:]
            if later_frames:
                yield from map(Measurement, self._compute_distances(batch, len(later_frames)), later_frames)
            # A view would keep a whole batch in memory for every video in progress.
            self.previous_layers = [
                layer if len(layer) == 1 else namespace.asarray(layer[-1:], copy=True)
                for layer in batch.layers
            ]

    def _compute_distances(self, batch: ActivationBatch, row_count: int) -> np.ndarray:
        namespace = self.backend.namespace
        layer_distances = []
        for index, layer in enumerate(batch.layers):
            if not self.previous_layers:
                earlier = layer[:-1]
            elif len(layer) == 1:
                earlier = self.previous_layers[index]
            else:
                earlier = namespace.concatenate([self.previous_layers[index], layer[:-1]])
            layer_distances.append(compute_euclidean_distances(earlier, layer[-row_count:], namespace))
        return self.backend.convert_to_numpy(namespace.stack(layer_distances, 1))
