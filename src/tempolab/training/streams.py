"""Batches made on demand, each from its own number."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from typing import Generic, TypeVar

import torch
from pytorch_lightning import Trainer

from tempolab.training.module import TrainedModule

Batch = TypeVar("Batch")


@dataclass
class EpochStream(Generic[Batch]):
    """Numbers batches by epoch and rank, so that none repeats and a resumed run picks up where it left."""

    make: Callable[[int, torch.device], Batch]
    length: int
    trainer: Trainer | None

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch | None]:
        """Yields None, which Lightning skips, for each batch that a resumed epoch has trained on."""
        trainer, device, indices = self.trainer, torch.device("cpu"), range(self.length)
        if trainer:
            device, size = trainer.strategy.root_device, self.length * trainer.world_size
            start = trainer.current_epoch * size
            indices = range(start + trainer.global_rank, start + size, trainer.world_size)
            module = trainer.lightning_module
            if trainer.training and isinstance(module, TrainedModule):
                yield from repeat(None, module.first_batch_index)
                indices = indices[module.first_batch_index :]
        if device.type != "cuda" or len(indices) < 2:
            yield from (self.make(index, device) for index in indices)
            return
        # The first step may record a CUDA graph, during which no other thread may use the GPU.
        yield self.make(indices[0], device)
        with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as ahead:
            ready = ahead.submit(self.make, indices[1], device)
            for index in indices[2:]:
                batch, ready = ready, ahead.submit(self.make, index, device)
                yield batch.result()
            yield ready.result()
