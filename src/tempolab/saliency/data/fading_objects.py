"""The dataset of generated sequences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tempolab.errors import check_integer, require
from tempolab.saliency.data.base import IN_SAMPLE, SPLITS, Device, Purpose, SequenceData
from tempolab.saliency.data.stimuli import Batch, Split, Stimuli

PURPOSE_SEEDS = {"train": 0, "validate": 1, "test": 2}
MAX_BATCH_PIXEL_COUNT = 100_000_000


class FadingObjects(SequenceData):
    """Sequences in which an object fades in. Each batch is seeded by (seed, purpose, split, index).

    Arguments:
        in_sample: The fields of the `Split` that is trained on.
        out_of_sample: The fields of a `Split` that is only evaluated, or None.
        frame_size: (height, width).
        steps: Frames per sequence.
        batch_size: Sequences per validation or test batch.
        batches_per_epoch: Training batches per epoch.
        test_batches: Test batches per split.
        sensor_noise: The standard deviation of Gaussian noise added to each pixel.
        seed: Determines every batch.
        training_batch_size: Sequences per training batch, or None for `batch_size`.
    """

    def __init__(
        self,
        in_sample: Mapping[str, Any],
        out_of_sample: Mapping[str, Any] | None = None,
        frame_size: Sequence[int] = (10, 10),
        steps: int = 10,
        batch_size: int = 500,
        batches_per_epoch: int = 20,
        test_batches: int = 10,
        sensor_noise: float = 0.0,
        seed: int = 0,
        training_batch_size: int | None = None,
    ) -> None:
        super().__init__(batch_size, batches_per_epoch, seed, training_batch_size)
        check_integer("data.test_batches", test_batches)
        require(in_sample, "data.in_sample cannot be null or empty.")
        self.stimuli = {
            name: Stimuli(Split(**options), frame_size, steps, sensor_noise, f"data.{name}")
            for name, options in zip(SPLITS, (in_sample, out_of_sample), strict=True)
            if options
        }
        self.frame_size = self.stimuli[IN_SAMPLE].frame_size
        self.steps = steps
        self.splits = list(self.stimuli)
        self.test_batches = test_batches
        pixel_count = max(batch_size, self.training_batch_size) * steps * frame_size[0] * frame_size[1]
        key = "data.training_batch_size" if self.training_batch_size > batch_size else "data.batch_size"
        require(
            pixel_count <= MAX_BATCH_PIXEL_COUNT,
            f"A batch has {pixel_count:,} pixels, and may hold at most {MAX_BATCH_PIXEL_COUNT:,}. "
            f"Lower {key}, data.steps or data.frame_size.",
        )

    def count_test_sequences(self, split: str) -> int:
        return self.test_batches * self.batch_size

    def get_batch(self, purpose: Purpose, split: str, index: int, device: Device = "cpu") -> Batch:
        seed_sequence = [self.seed, PURPOSE_SEEDS[purpose], SPLITS.index(split), index]
        return self.stimuli[split].generate_batch(self.get_batch_size(purpose), seed_sequence, device)

    def iterate_test_batches(self, split: str, device: Device = "cpu") -> Iterator[Batch]:
        return (self.get_batch("test", split, index, device) for index in range(self.test_batches))
