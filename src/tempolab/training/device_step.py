"""The training step and the validation step of the device loop."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from tempolab.training.device_state import DeviceState
from tempolab.training.executors import CaptureError, CudaExecutor, Executor
from tempolab.training.interfaces import FitContext
from tempolab.training.objectives import create_objective
from tempolab.training.optimizer import AdamConfig


class DeviceStep:
    """Moves `network` to the run's device. On a GPU, each of the two steps is one CUDA graph.

    Call `run_training` and `run_validation` inside `executor.activate_stream()`.

    Attributes:
        state: The weights and the optimizer's state.
        objective: The batches, loss and metrics.
        executor: Runs the steps.
        get_validation_batch: Returns an epoch's validation batch; None if the run has no validation.
    """

    def __init__(self, network: nn.Module, adam: AdamConfig, context: FitContext) -> None:
        device = context.device
        options = context.settings.trainer
        self.network = network.to(device, torch.float32)
        self.state = DeviceState(network, adam, options)
        self.objective = create_objective(context.task, device)
        is_mixed = options.resolved_precision == "bf16-mixed"
        self.autocast = partial(torch.autocast, device.type, torch.bfloat16, is_mixed, cache_enabled=False)
        self.get_validation_batch = None
        self.validation_inputs: list[Tensor] = []
        get_batch = context.task.create_batch_source().get_validation_batch
        if get_batch and options.validation_fraction:
            self.get_validation_batch = lambda epoch_index: get_batch(epoch_index, device)
            batch = get_batch(0, device)
            size = math.ceil(options.validation_fraction * len(batch[0]))
            self.validation_inputs = [tensor[:size].clone() for tensor in batch]
        self.executor = CudaExecutor(device) if device.type == "cuda" else Executor()
        try:
            self._capture_steps()
        except CaptureError as error:
            context.history.notices.append(f"CUDA graph capture failed, so training ran eagerly: {error}")
            self.executor.record_event()()
            self.executor = CudaExecutor(device, use_graphs=False)
            self._capture_steps()

    def run_training(self, seed: int) -> None:
        """Enqueues one optimizer step. `seed` determines its batch and its dropout masks."""
        self.executor.seed_generator(seed)
        self._training_function()

    def run_validation(self, batch: Sequence[Tensor]) -> None:
        """Enqueues the validation of a result of `get_validation_batch`."""
        for static_input, tensor in zip(self.validation_inputs, batch, strict=True):
            static_input.copy_(tensor[: len(static_input)])
        self._validation_function()

    def reset_metrics(self) -> None:
        """Enqueues zeroing the objective's sums."""
        for sums in self.objective.metric_sums:
            sums.zero_()

    def _capture_steps(self) -> None:
        with self.executor.activate_stream():
            initial_values = self.state.clone_tensors()
            self.network.zero_grad()
            try:
                self._training_function = self.executor.capture_function(self._train_batch)
                if self.validation_inputs:
                    self._validation_function = self.executor.capture_function(self._validate_batch)
            finally:
                self.state.restore_tensors(initial_values)
                self.reset_metrics()

    def _train_batch(self) -> None:
        self.network.train()
        self.objective.accumulate_gradients(self.network, self.autocast)
        self.state.apply_gradients()

    def _validate_batch(self) -> None:
        self.network.eval()
        with self.autocast():
            self.objective.validate_batch(self.network, self.validation_inputs)
