"""Saves checkpoints in a background thread, at a limited rate."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from tempolab.training.checkpoints import Checkpoint
from tempolab.training.history import TrainingHistory

CHECKPOINT_INTERVAL_S = 3.0


class CheckpointWriter:
    """Saves the first checkpoint, then at most one per `CHECKPOINT_INTERVAL_S`, and the last on `close`."""

    def __init__(self, history: TrainingHistory) -> None:
        self.history = history
        self.thread_pool = ThreadPoolExecutor(1)
        self.last_write: Future[None] | None = None
        self.last_write_time = -math.inf
        self.pending_write: Callable[[], None] | None = None

    def submit_checkpoint(self, create_checkpoint: Callable[[], Checkpoint]) -> None:
        """Replaces the pending checkpoint. Raises the error of an earlier write, if one failed."""
        history = replace(self.history)  # The original gains rows during the write.

        def write_files() -> None:
            history.save_checkpoint(create_checkpoint())
            history.save_metrics()
            self.history.has_checkpoint = True

        self.pending_write = write_files
        if self.last_write:
            if not self.last_write.done():
                return
            self.last_write.result()
        if time.monotonic() - self.last_write_time >= CHECKPOINT_INTERVAL_S:
            self.last_write_time = time.monotonic()
            self.last_write = self.thread_pool.submit(write_files)
            self.pending_write = None

    def close(self) -> None:
        """Blocks until the latest checkpoint is saved."""
        self.thread_pool.shutdown()
        if self.pending_write:
            self.pending_write()
        elif self.last_write:
            self.last_write.result()
