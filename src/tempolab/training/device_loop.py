"""A training loop in which the host only enqueues steps, and reads each epoch's results one epoch later."""

import math
import signal
import sys
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from tempolab.errors import UserError
from tempolab.progress import create_progress_bar
from tempolab.training.checkpoint_writer import CheckpointWriter
from tempolab.training.checkpoints import Checkpoint, load_weights
from tempolab.training.device_step import DeviceStep
from tempolab.training.executors import Function
from tempolab.training.interfaces import FitContext
from tempolab.training.optimizer import AdamConfig, check_convergence
from tempolab.training.options import UNLIMITED, parse_duration
from tempolab.training.preparation import prepare_history
from tempolab.training.resuming import RANK_STATES, TrainingPosition


@dataclass(frozen=True)
class EpochSnapshot:
    """Copies of the state after an epoch or a stop. They are valid once `wait_for_copies` returns."""

    epoch_index: int
    position: TrainingPosition
    values: list[Tensor]
    metric_sums: list[Tensor]
    weight_sum: Tensor
    wait_for_copies: Function


class DeviceFit:
    """Trains `network` on batches drawn on the run's device. See `find_unsupported_setting` for its limits.

    Attributes:
        position: The next batch to enqueue.
        total_steps: The run's number of optimizer steps, or None if only time limits it.
    """

    def __init__(self, network: nn.Module, adam: AdamConfig, context: FitContext) -> None:
        self.adam = adam
        self.seed = context.settings.seed
        self.history = context.history
        self.options = context.settings.trainer
        batches = context.task.create_batch_source()
        self.batch_count = self.options.count_epoch_batches(batches.batches_per_epoch)
        self.total_steps = self.options.count_total_steps(self.batch_count)
        checkpoint = prepare_history(context.settings, batches, self.history)
        self.start_time = time.monotonic() - self.history.fit_s
        self.deadline = math.inf
        self.is_timed_out = False
        self.position = TrainingPosition()
        if checkpoint:
            self.position = TrainingPosition.from_checkpoint(checkpoint)
            load_weights(network, checkpoint)
            self.history.save_checkpoint(checkpoint)  # The run may have no step left, and then saves none.
        if not self._is_finished():
            self.step = DeviceStep(network, adam, context)
            if checkpoint:
                self._restore_state(checkpoint)

    def iterate_epochs(self) -> Generator[None, None, None]:
        """Trains, and yields after enqueuing each epoch. Closing it saves the last recorded epoch."""
        if self._is_finished():
            return
        if self.options.max_time is not None:
            self.deadline = time.monotonic() + parse_duration(self.options.max_time)
        with closing(CheckpointWriter(self.history)) as writer, ThreadPoolExecutor(1) as prefetcher:
            previous_snapshot = None
            next_batch = prefetcher.submit(self._load_validation_batch, self.position.epoch_index)
            while not self._is_finished():
                batch = next_batch
                next_batch = prefetcher.submit(self._load_validation_batch, self.position.epoch_index + 1)
                with self.step.executor.activate_stream():
                    snapshot = self._enqueue_epoch(batch)
                if previous_snapshot:
                    self._record_epoch(previous_snapshot, writer)
                previous_snapshot = snapshot
                yield
            self._record_epoch(snapshot, writer)

    def _is_finished(self) -> bool:
        return (
            self.is_timed_out
            or self.position.epoch_index == self.options.max_epochs
            or self.position.step_count == self.options.max_steps
        )

    def _restore_state(self, checkpoint: Checkpoint) -> None:
        objective = self.step.objective
        rank_states = checkpoint.get(RANK_STATES, [])
        with self.step.executor.activate_stream():
            self.step.state.load_optimizer_state(checkpoint)
            if len(rank_states) == 1:
                for name, sums in objective.name_training_sums(objective.metric_sums).items():
                    sums.copy_(rank_states[0]["metric"][name])

    def _load_validation_batch(self, epoch_index: int) -> Sequence[Tensor]:
        """Empty for an epoch without validation."""
        if not self.step.get_validation_batch or (epoch_index + 1) % self.options.check_val_every_n_epoch:
            return ()
        with self.step.executor.activate_stream():
            return self.step.get_validation_batch(epoch_index)

    def _enqueue_epoch(self, validation_batch: Future[Sequence[Tensor]]) -> EpochSnapshot:
        step = self.step
        epoch_index = self.position.epoch_index
        step.state.learning_rate.fill_(self._compute_learning_rate())
        # Each step has its own seed, so a checkpoint needs no generator state.
        seed_sequence = np.random.SeedSequence([self.seed, step.objective.data_seed, epoch_index])
        seeds = seed_sequence.generate_state(self.batch_count, np.uint64)
        for seed in seeds[self.position.batch_index :].tolist():
            step.run_training(seed)
            self.position = self.position.advance_batch(self.batch_count)
            if self.options.max_time is not None:
                self._check_deadline()
            if self._is_finished():
                break
        if batch := validation_batch.result():
            step.run_validation(batch)
        values = step.state.clone_tensors()
        weight_sum = torch.stack([weight.sum() for weight in values[: len(step.state.weights)]]).sum()
        *metric_sums, weight_sum = (
            tensor.to("cpu", non_blocking=True, copy=True)
            for tensor in (*step.objective.metric_sums, weight_sum)
        )
        step.reset_metrics()
        wait_for_copies = step.executor.record_event()
        return EpochSnapshot(epoch_index, self.position, values, metric_sums, weight_sum, wait_for_copies)

    def _compute_learning_rate(self) -> float:
        position = self.position
        epoch_count = self.options.max_epochs
        if epoch_count == UNLIMITED:
            remaining_steps = self.options.max_steps - position.step_count + position.batch_index
            epoch_count = position.epoch_index + math.ceil(remaining_steps / self.batch_count)
        return self.adam.lr * (1 - position.epoch_index / epoch_count if self.adam.linear_decay else 1)

    def _check_deadline(self) -> None:
        self.step.executor.record_event()()  # The limit applies to finished steps, not to enqueued ones.
        self.is_timed_out = (
            time.monotonic() >= self.deadline
            and self.position.epoch_index >= self.options.min_epochs
            and self.position.step_count >= self.options.min_steps
        )

    def _record_epoch(self, snapshot: EpochSnapshot, writer: CheckpointWriter) -> None:
        snapshot.wait_for_copies()
        row = self.step.objective.create_metrics_row(snapshot.metric_sums)
        epoch = snapshot.epoch_index + 1
        check_convergence(epoch, [next(iter(row.values())), snapshot.weight_sum.item()])
        self.history.fit_s = time.monotonic() - self.start_time
        self.history.add_epoch(
            {"epoch": epoch, "elapsed_s": self.history.fit_s, **row},
            complete=not snapshot.position.batch_index,
        )
        writer.submit_checkpoint(partial(self._create_checkpoint, snapshot))

    def _create_checkpoint(self, snapshot: EpochSnapshot) -> Checkpoint:
        checkpoint = self.step.state.create_checkpoint(snapshot.values, snapshot.position)
        if snapshot.position.batch_index:
            sums = self.step.objective.name_training_sums(snapshot.metric_sums)
            checkpoint[RANK_STATES] = [{"generators": {"cpu": torch.get_rng_state()}, "metric": sums}]
        return checkpoint


def run_fits(fits: Sequence[DeviceFit]) -> list[UserError | OSError]:
    """Trains `fits` side by side, each to the result that it has alone.

    Returns:
        The errors of the fits that failed. The others continue.
    """
    errors: list[UserError | OSError] = []
    step_counts = [fit.total_steps for fit in fits if fit.total_steps]
    progress = create_progress_bar()
    task_id = progress.add_task("Training", total=sum(step_counts) or None)
    with _exit_on_sigterm(), ExitStack() as stack:
        if fits[0].options.enable_progress_bar:
            stack.enter_context(progress)
        active_loops = [stack.enter_context(closing(fit.iterate_epochs())) for fit in fits]
        while active_loops:
            for loop in list(active_loops):
                try:
                    next(loop)
                except StopIteration:
                    active_loops.remove(loop)
                except (UserError, OSError) as error:
                    errors.append(error)
            progress.update(task_id, completed=sum(fit.position.step_count for fit in fits))
    return errors


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Raises SystemExit on SIGTERM, so that pending checkpoints are saved. A launcher's handler is kept."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        if is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield
