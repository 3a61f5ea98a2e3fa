"""The config keys and the provenance that the built-in measures share."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tempolab.errors import check_integer, require
from tempolab.recall.extraction.architectures import MIN_IMAGE_SIZE, Architecture
from tempolab.recall.extraction.measure import ChangeMeasure
from tempolab.records.cache import Cache
from tempolab.records.hub import download_weights

PRETRAINED = "pretrained"
RANDOM = "random"
WEIGHTS_KEY = "backbone.weights"
MAX_IMAGE_SIZE = 2048


@dataclass
class BuiltInMeasure(ChangeMeasure):
    """A measure with the keys of the built-in `backbone` configs.

    Attributes:
        kind: The name of the `backbone` option.
        weights: "pretrained", "random" or the path of a file.
        image_size: The side of a sample in pixels. None for the size that the weights were trained at.
        name: The timm model, for `kind="timm"`.
    """

    kind: str
    weights: str | None = PRETRAINED
    image_size: int | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._resolution: _Resolution | None = None

    def resolve(self, cache: Cache, seed: int) -> Self:
        self._check_weights()
        if self.image_size is not None:
            check_integer("backbone.image_size", self.image_size, self._get_min_image_size())
            require(
                self.image_size <= MAX_IMAGE_SIZE, f"backbone.image_size may be at most {MAX_IMAGE_SIZE}."
            )
        architecture = self._find_architecture(cache)
        resolved = copy(self)
        resolved._resolution = _Resolution(
            replace(architecture, image_size=self.image_size or architecture.image_size), cache, seed
        )
        return resolved

    @property
    def architecture(self) -> Architecture:
        return self._get_resolution().architecture

    @property
    def seed(self) -> int:
        return self._get_resolution().seed

    @property
    def frame_size(self) -> int:
        return self.architecture.image_size

    @property
    def is_thread_safe(self) -> bool:
        return True

    @property
    def layer_names(self) -> list[str]:
        return [layer for layer in self.architecture.layer_modules if layer != self.softmax_layer]

    @property
    def unused_keys(self) -> Mapping[str, str]:
        return {"backbone.name": "it needs backbone=timm"}

    def create_random_control(self) -> Self:
        control = copy(self)
        control.weights = RANDOM
        return control

    def get_weights_file(self) -> Path | None:
        """Returns the file of the weights, downloading it if necessary, or None if there is no such file."""
        if self.weights == RANDOM:
            return None
        if self.weights != PRETRAINED:
            return Path(str(self.weights))
        repository = self.architecture.repository
        return download_weights(repository, WEIGHTS_KEY) if repository else None

    def get_cache_key(self) -> dict[str, Any]:
        architecture = self.architecture
        key: dict[str, Any] = {
            "backbone": architecture.timm_name or self.kind,
            "weights": self._identify_weights(),
            "image_size": architecture.image_size,
            "normalisation": [*architecture.mean, *architecture.std],
        }
        if architecture.needs_img_size:  # Absent otherwise, as in stored models.
            key["built_for_image_size"] = True
        return key

    def _describe_network(self) -> str:
        weights = "random weights" if self.weights == RANDOM else f"weights {self._identify_weights()[:12]}"
        return f"{self.architecture.timm_name or self.kind} ({weights})"

    def _identify_weights(self) -> str:
        if weights_file := self.get_weights_file():
            return self._get_resolution().cache.compute_content_digest(weights_file)
        return f"{RANDOM} {self.seed}" if self.weights == RANDOM else str(self.weights)

    def _check_weights(self) -> None:
        require(
            self.weights in (PRETRAINED, RANDOM) or Path(str(self.weights)).is_file(),
            f"{WEIGHTS_KEY}: there is no file {self.weights}. "
            "Choose from: pretrained, random, or a local file.",
        )

    def _get_min_image_size(self) -> int:
        return MIN_IMAGE_SIZE

    @abstractmethod
    def _find_architecture(self, cache: Cache) -> Architecture:
        """Returns the architecture. `resolve` applies `image_size` to it."""

    def _get_resolution(self) -> "_Resolution":
        if self._resolution is None:
            raise RuntimeError(f"Call resolve(cache, seed) on the {self.kind} measure before using it.")
        return self._resolution


@dataclass(frozen=True)
class _Resolution:
    architecture: Architecture
    cache: Cache
    seed: int
