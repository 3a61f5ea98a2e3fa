"""The base class of saliency datasets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal

import torch

from tempolab.errors import check_integer
from tempolab.saliency.data.stimuli import Batch, Stimuli
from tempolab.saliency.result import SplitSummary

__all__ = [
    "IN_SAMPLE",
    "OUT_OF_SAMPLE",
    "SPLITS",
    "Batch",
    "Device",
    "Purpose",
    "SequenceData",
    "SplitSummary",
]

IN_SAMPLE = "in_sample"
OUT_OF_SAMPLE = "out_of_sample"
SPLITS = (IN_SAMPLE, OUT_OF_SAMPLE)
Purpose = Literal["train", "validate", "test"]
Device = torch.device | str


class SequenceData(ABC):
    """Batches of (frames, targets), each (sequence, step, height, width), addressed by index.

    Arguments:
        batch_size: Sequences per validation or test batch.
        batches_per_epoch: Training batches per epoch.
        seed: Determines every batch.
        training_batch_size: Sequences per training batch, or None for `batch_size`.

    Attributes:
        task_target: The dotted path of the `Task` class that trains and evaluates on this data.
        frame_size: (height, width).
        steps: Frames per sequence.
        splits: `IN_SAMPLE`, and `OUT_OF_SAMPLE` if the dataset has it.
        stimuli: The generator of each split; empty unless the sequences are generated.
        split_summary: How a user's sequences were split; None if the sequences are generated.
    """

    task_target: ClassVar[str] = "tempolab.saliency.task.SaliencyTask"
    frame_size: tuple[int, int]
    steps: int
    splits: list[str]

    def __init__(
        self, batch_size: int, batches_per_epoch: int, seed: int, training_batch_size: int | None
    ) -> None:
        check_integer("data.batch_size", batch_size)
        check_integer("data.batches_per_epoch", batches_per_epoch)
        self.batch_size = batch_size
        self.batches_per_epoch = batches_per_epoch
        self.seed = seed
        self.training_batch_size = training_batch_size or batch_size
        check_integer("data.training_batch_size", self.training_batch_size)
        self.stimuli: Mapping[str, Stimuli] = {}
        self.split_summary: SplitSummary | None = None

    @abstractmethod
    def get_batch(self, purpose: Purpose, split: str, index: int, device: Device = "cpu") -> Batch:
        """Returns batch `index` of `split` on `device`. Equal arguments give equal batches."""

    @abstractmethod
    def iterate_test_batches(self, split: str, device: Device = "cpu") -> Iterator[Batch]:
        """Yields the test set of `split`."""

    @abstractmethod
    def count_test_sequences(self, split: str) -> int:
        """Returns the number of sequences in `iterate_test_batches(split)`."""

    @property
    def validation_batch_count(self) -> int:
        """Validation batches per epoch: one if there is an out-of-sample split."""
        return 1 if OUT_OF_SAMPLE in self.splits else 0

    def get_batch_size(self, purpose: Purpose) -> int:
        """Returns the number of sequences in a full batch for `purpose`."""
        return self.training_batch_size if purpose == "train" else self.batch_size

    def get_training_batch(self, index: int, device: Device = "cpu") -> Batch:
        """Returns in-sample training batch `index`."""
        return self.get_batch("train", IN_SAMPLE, index, device)

    def get_validation_batch(self, index: int, device: Device = "cpu") -> Batch:
        """Returns out-of-sample validation batch `index`."""
        return self.get_batch("validate", OUT_OF_SAMPLE, index, device)

    def count_training_sequences(self, requested_count: int) -> int:
        """Returns the number of sequences in `iterate_training_batches(requested_count)`."""
        return requested_count

    def iterate_training_batches(self, sequence_count: int, device: Device = "cpu") -> Iterator[Batch]:
        """Yields the first `sequence_count` training sequences."""
        for index, start in enumerate(range(0, sequence_count, self.training_batch_size)):
            frames, targets = self.get_training_batch(index, device)
            remaining_count = sequence_count - start
            yield frames[:remaining_count], targets[:remaining_count]
