"""The dataset of image pairs."""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from tempolab.change.generated import GeneratedPairs, Pair
from tempolab.change.labeled import LabeledPairs, SamplePaths, find_pairs
from tempolab.errors import UserError, check_integer, check_number, require
from tempolab.video.discovery import find_videos

# (earlier, later, masks): uint8 images (batch, 3, height, width), and bool masks (batch, height, width).
Batch = tuple[Tensor, Tensor, Tensor]
Device = torch.device | str
MAX_IMAGE_SIZE = 2048


class Pairs:
    """Batches of image pairs and their change masks, addressed by index.

    Arguments:
        root: A directory with t0/, t1/ and mask/; or with train/ and test/ that each have those; or with
            videos, from which pairs are generated.
        image_size: The side of the square to which images are resized.
        batch_size: Pairs per batch.
        batches_per_epoch: Training batches per epoch.
        test_pairs: The size of the test set, if pairs are generated.
        test_share: The fraction of videos or pairs to hold out, unless `root` has test/.
        invert_masks: Whether black means changed in the mask files.
        seed: Determines the split and every batch.

    Attributes:
        task_target: The dotted path of the `Task` class that trains and evaluates on this data.
        is_generated: Whether the pairs are generated from videos.
        held_out: The test videos or earlier images, relative to `root`.
    """

    task_target: ClassVar[str] = "tempolab.change.task.ChangeTask"
    validation_batch_count = 0

    def __init__(
        self,
        root: str | Path | None,
        image_size: int = 256,
        batch_size: int = 16,
        batches_per_epoch: int = 100,
        test_pairs: int = 512,
        test_share: float = 0.25,
        invert_masks: bool = False,
        seed: int = 0,
    ) -> None:
        if not root:
            raise UserError(
                "data=pairs needs data.root=DIRECTORY, with videos or with t0/, t1/ and mask/ inside."
            )
        check_integer("data.image_size", image_size, 64)
        require(
            image_size % 32 == 0 and image_size <= MAX_IMAGE_SIZE,
            f"data.image_size must be a multiple of 32, up to {MAX_IMAGE_SIZE}.",
        )
        check_integer("data.batch_size", batch_size)
        check_integer("data.batches_per_epoch", batches_per_epoch)
        check_integer("data.test_pairs", test_pairs)
        check_number("data.test_share", test_share, 0, 0.99, above=True)
        self.batch_size = batch_size
        self.batches_per_epoch = batches_per_epoch
        self.seed = seed
        root = Path(root)
        self.is_generated = not any((root / name).is_dir() for name in ("t0", "mask", "train/t0"))
        self.training_source: GeneratedPairs | LabeledPairs
        self.test_source: GeneratedPairs | LabeledPairs
        if self.is_generated:
            videos: list[SamplePaths] = [(path,) for path in find_videos(root, "data.root").values()]
            training, test = split_samples(videos, test_share, seed)
            self.training_source = GeneratedPairs([path for (path,) in training], image_size, add_cuts=True)
            self.test_source = GeneratedPairs([path for (path,) in test], image_size, add_cuts=False)
        else:
            if (root / "train/t0").is_dir():
                training = find_pairs(root / "train")
                test = find_pairs(root / "test")
            else:
                training, test = split_samples(find_pairs(root), test_share, seed)
            self.training_source = LabeledPairs(training, image_size, invert_masks, random_flip=True)
            self.test_source = LabeledPairs(test, image_size, invert_masks, random_flip=False)
        self.test_pair_count = test_pairs if self.is_generated else len(test)
        self.held_out = [paths[0].relative_to(root).as_posix() for paths in test]

    def get_training_batch(self, index: int, device: Device = "cpu") -> Batch:
        """Returns training batch `index` on `device`."""
        rng = np.random.default_rng([self.seed, 0, index])
        pair_indices = rng.integers(1 << 62, size=self.batch_size)
        return _collate_pairs([self.training_source.get_pair(i, rng) for i in pair_indices], device)

    def get_test_batch(self, index: int, device: Device = "cpu") -> Batch:
        """Returns test batch `index` on `device`. The last one may be smaller than `batch_size`."""
        start = index * self.batch_size
        pairs = [
            self.test_source.get_pair(pair_index, np.random.default_rng([self.seed, 1, pair_index]))
            for pair_index in range(start, min(start + self.batch_size, self.test_pair_count))
        ]
        return _collate_pairs(pairs, device)

    def iterate_test_batches(self, device: Device = "cpu") -> Iterator[Batch]:
        """Yields the test set."""
        batch_count = math.ceil(self.test_pair_count / self.batch_size)
        return (self.get_test_batch(index, device) for index in range(batch_count))


def split_samples(
    samples: list[SamplePaths], test_fraction: float, seed: int
) -> tuple[list[SamplePaths], list[SamplePaths]]:
    """Returns (training, test). Samples with an identical video or image stay on one side."""
    components = DisjointSet(range(len(samples)))
    first_index_by_digest: dict[bytes, int] = {}
    for index, paths in enumerate(samples):
        for path in paths[:2]:  # Unrelated pairs may have equal masks.
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
            components.merge(index, first_index_by_digest.setdefault(digest, index))
    groups = sorted(sorted(group) for group in components.subsets())
    require(
        len(groups) > 1,
        "data.root needs two unrelated videos or pairs at least, so that one can be held out.",
    )
    test_group_count = min(len(groups) - 1, max(1, round(test_fraction * len(groups))))
    test_groups = np.random.default_rng(seed).permutation(len(groups))[:test_group_count]
    test_indices = {index for group in test_groups for index in groups[group]}
    training = [paths for index, paths in enumerate(samples) if index not in test_indices]
    test = [samples[index] for index in sorted(test_indices)]
    return training, test


def _collate_pairs(pairs: list[Pair], device: Device) -> Batch:
    earlier, later, masks = (torch.from_numpy(np.stack(part)).to(device) for part in zip(*pairs, strict=True))
    return earlier.permute(0, 3, 1, 2), later.permute(0, 3, 1, 2), masks
