"""The dataset of a user's own sequences."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from tempolab.errors import UserError, check_number, make_choice_error, require
from tempolab.saliency.data.base import IN_SAMPLE, OUT_OF_SAMPLE, Device, Purpose, SequenceData, SplitSummary
from tempolab.saliency.data.splitting import assign_frame_ids, find_overlapping, split_sequences
from tempolab.saliency.data.stimuli import Batch


def read_sequences(key: str, path: str | Path) -> tuple[Batch, np.ndarray | None]:
    """Reads and validates an .npz file.

    Arguments:
        key: The config key that error messages name.
        path: A file with the arrays `frames`, `masks` and optionally `groups`.

    Returns:
        (frames, masks), each (sequence, step, height, width); and the group of each sequence, or None.
    """
    require(Path(path).is_file(), f"{key}: there is no file {path}.")
    try:
        with np.load(path) as arrays:
            names = arrays.files
            frames = arrays.get("frames")
            masks = arrays.get("masks")
            groups = arrays.get("groups")
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{key}: {path} is not an .npz file of numbers. Save it with numpy.savez, without object arrays."
        ) from error
    if frames is None or masks is None:
        raise make_choice_error(f"array in {path}:", "frames" if frames is None else "masks", names)
    require(
        frames.ndim == 4 and frames.shape == masks.shape and frames.size and frames.shape[1] > 1,
        f"{path}: frames {frames.shape} and masks {masks.shape} must both be (sequence, step, height, "
        "width), with two steps or more.",
    )
    require(
        frames.dtype.kind in "biuf" and np.isfinite(frames).all(), f"{path}: frames must be finite numbers."
    )
    is_positive = masks != 0
    require(is_positive.any(), f"{path}: every mask is blank.")
    require(
        masks.max() in (1, 255) and (masks[is_positive] == masks.max()).all(),
        f"{path}: masks must be 0 or 1.",
    )
    require(
        groups is None or groups.shape == (len(frames),),
        f"{path}: groups has shape {np.shape(groups)}. Give one label per sequence: ({len(frames)},).",
    )
    return (to_float_frames(frames), torch.from_numpy(is_positive)), groups


def to_float_frames(frames: np.ndarray) -> torch.Tensor:
    """Returns `frames` as float32, with uint8 and uint16 values scaled to [0, 1]."""
    scale = np.iinfo(frames.dtype).max if frames.dtype in (np.uint8, np.uint16) else 1
    return torch.from_numpy(frames.astype(np.float32)).div_(scale)


class Arrays(SequenceData):
    """Sequences from .npz files. No test sequence shares a frame with a training sequence.

    Arguments:
        in_sample: The file that is split into the training set and the in-sample test set.
        out_of_sample: A file that is only evaluated, or None.
        frame_size: None, or the (height, width) of the files.
        test_share: The fraction of `in_sample` to hold out.
        batch_size: Sequences per validation or test batch.
        batches_per_epoch: Training batches per epoch.
        seed: Determines the split and every batch.
        training_batch_size: Sequences per training batch, or None for `batch_size`.

    Attributes:
        training_indices: The sequences of `in_sample` that are trained on.
        test_indices: The sequences that are scored, by split.
    """

    def __init__(
        self,
        in_sample: str | Path | None,
        out_of_sample: str | Path | None = None,
        frame_size: Sequence[int] | None = None,
        test_share: float = 0.2,
        batch_size: int = 500,
        batches_per_epoch: int = 20,
        seed: int = 0,
        training_batch_size: int | None = None,
    ) -> None:
        super().__init__(batch_size, batches_per_epoch, seed, training_batch_size)
        if not in_sample:
            raise UserError("data=arrays needs data.in_sample=FILE.npz, with arrays named frames and masks.")
        check_number("data.test_share", test_share, 0, 0.99, above=True)
        sequences, groups = read_sequences("data.in_sample", in_sample)
        self.arrays = {IN_SAMPLE: sequences}
        sequence_count, self.steps, height, width = sequences[0].shape
        require(sequence_count > 1, f"{in_sample} needs two sequences or more, so that one can be held out.")
        require(
            list(frame_size or (height, width)) == [height, width], "data.frame_size follows from the files."
        )
        if out_of_sample:
            self.arrays[OUT_OF_SAMPLE], _ = read_sequences("data.out_of_sample", out_of_sample)
            require(
                self.arrays[OUT_OF_SAMPLE][0].shape[1:] == (self.steps, height, width),
                f"{out_of_sample} must have the steps and frame size of {in_sample}.",
            )
        self.frame_size = (height, width)
        self.splits = list(self.arrays)
        frame_ids = assign_frame_ids(
            [(frames.numpy(), masks.numpy()) for frames, masks in self.arrays.values()]
        )
        split = split_sequences(frame_ids[0], groups, test_share, seed)
        self.training_indices = split.training
        self.test_indices = {IN_SAMPLE: split.test}
        overlap_count = 0
        if out_of_sample:
            is_overlapping = find_overlapping(frame_ids[1], frame_ids[0][split.training])
            require(
                not is_overlapping.all(),
                f"data.out_of_sample: every sequence of {out_of_sample} shares frames with the training "
                "sequences. Use other footage, or data.out_of_sample=null.",
            )
            self.test_indices[OUT_OF_SAMPLE] = np.flatnonzero(~is_overlapping)
            overlap_count = int(is_overlapping.sum())
        self.split_summary = SplitSummary(
            method=split.method,
            training_count=len(split.training),
            test_count=len(split.test),
            dropped_count=sequence_count - len(split.training) - len(split.test),
            out_of_sample_dropped_count=overlap_count,
        )

    def count_test_sequences(self, split: str) -> int:
        return len(self.test_indices[split])

    def count_training_sequences(self, requested_count: int) -> int:
        return min(requested_count, len(self.training_indices))

    def get_batch(self, purpose: Purpose, split: str, index: int, device: Device = "cpu") -> Batch:
        is_training = purpose == "train"
        candidates = self.training_indices if is_training else self.test_indices[split]
        rng = np.random.default_rng([self.seed, int(is_training), index])
        indices = rng.choice(candidates, min(self.get_batch_size(purpose), len(candidates)), replace=False)
        return self._gather_batch(split, indices, device)

    def iterate_test_batches(self, split: str, device: Device = "cpu") -> Iterator[Batch]:
        return self._iterate_batches(split, self.test_indices[split], device)

    def iterate_training_batches(self, sequence_count: int, device: Device = "cpu") -> Iterator[Batch]:
        return self._iterate_batches(IN_SAMPLE, self.training_indices[:sequence_count], device)

    def _iterate_batches(self, split: str, indices: np.ndarray, device: Device) -> Iterator[Batch]:
        for start in range(0, len(indices), self.batch_size):
            yield self._gather_batch(split, indices[start : start + self.batch_size], device)

    def _gather_batch(self, split: str, indices: np.ndarray, device: Device) -> Batch:
        frames, masks = self.arrays[split]
        return frames[indices].to(device), masks[indices].to(device, torch.float32)
