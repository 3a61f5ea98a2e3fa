"""The saliency task: predict an object's mask at each step of a sequence."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from tempolab.errors import require
from tempolab.progress import create_progress_bar
from tempolab.saliency.data.base import IN_SAMPLE, SequenceData
from tempolab.saliency.data.shifts import generate_shifts
from tempolab.saliency.diagnostics import (
    MAX_PLOTTED_UNIT_COUNT,
    check_diagnosable,
    compute_diagnostics,
    compute_spectrum,
    find_reservoirs,
)
from tempolab.saliency.diagnostics_result import ReservoirDiagnostics
from tempolab.saliency.evaluation import SHIFT_BATCH_COUNT, Evaluator
from tempolab.saliency.hooks import initialize_from_data
from tempolab.saliency.metrics import to_metrics_row
from tempolab.saliency.networks.network import check_sequence_size
from tempolab.saliency.result import (
    ReservoirSpectrum,
    SaliencyEvaluation,
    SaliencyResult,
    ShiftScores,
    SplitScores,
)
from tempolab.saliency.state_export import check_state_export, collect_states
from tempolab.training.interfaces import BatchSource, EvaluationContext, EvaluationOptions
from tempolab.training.optimizer import AdamConfig
from tempolab.training.parameters import count_parameters

if TYPE_CHECKING:
    from tempolab.training.module import TrainedModule


@dataclass(frozen=True)
class SaliencyTask:
    """Trains and scores networks that map (sequence, step, height, width) frames to masks. See `Task`."""

    data: SequenceData
    options: EvaluationOptions

    name = "saliency"
    output_keys = ("shifts", "diagnostics", "export_states")

    def check_network(self, network: nn.Module) -> None:
        if self.options.shifts:
            require(self.data.stimuli, "shifts=true needs generated data: data=box or data=line.")
        check_sequence_size(network, self.data.steps, self.data.frame_size)
        if self.options.diagnostics:
            check_diagnosable(network)
        if self.options.export_states:
            check_state_export(network, self.data)

    def initialize_network(self, network: nn.Module) -> None:
        sequence_count = self.data.batch_size * self.data.batches_per_epoch
        initialize_from_data(network, partial(self.data.iterate_training_batches, sequence_count))

    def create_batch_source(self) -> BatchSource:
        data = self.data
        get_validation_batch = data.get_validation_batch if data.validation_batch_count else None
        return BatchSource(
            data.get_training_batch, data.batches_per_epoch, data.training_batch_size, get_validation_batch
        )

    def create_module(self, network: nn.Module, adam: AdamConfig, seed: int) -> "TrainedModule":
        from tempolab.saliency.module import SaliencyModule  # Lightning takes seconds to import.

        return SaliencyModule(network, self.data.steps, adam, seed)

    def evaluate_network(self, network: nn.Module, context: EvaluationContext) -> SaliencyEvaluation:
        shift_count = self._count_shifts()
        observer_budget = self._estimate_cost_per_scored_sequence(network, context.example_count, shift_count)
        evaluator = Evaluator(network, self.data, context.device, observer_budget)
        scores: dict[str, SplitScores] = {}
        references: dict[str, dict[str, SplitScores]] = {}
        examples = {}
        with create_progress_bar() as progress:
            for split in self.data.splits:
                scores[split], split_references = evaluator.score_split(split, progress)
                for name, reference_scores in split_references.items():
                    references.setdefault(name, {})[split] = reference_scores
                examples[split] = evaluator.predict_example(split)
        context.on_scores(to_metrics_row(scores))
        shifts = self._score_shifts(evaluator, shift_count)
        result = SaliencyResult(
            parameters=count_parameters(network),
            fit_s=context.fit_s,
            scores=scores,
            references=references,
            split=self.data.split_summary,
            shifts=shifts,
            omitted_observers=tuple(evaluator.omitted_observers),
            reservoirs=self._diagnose_reservoirs(network),
        )
        spectra = self._compute_spectra(network)
        return SaliencyEvaluation(result, examples, spectra, self._collect_exports(network, context.device))

    def _count_shifts(self) -> int:
        if not self.options.shifts:
            return 0
        return sum(1 for _ in generate_shifts(self.data.stimuli[IN_SAMPLE]))

    def _estimate_cost_per_scored_sequence(
        self, network: nn.Module, fitted_count: int, shift_count: int
    ) -> float:
        """The run's multiply-adds, at one per weight and frame, divided by the number of scored sequences."""
        scored_count = sum(map(self.data.count_test_sequences, self.data.splits))
        scored_count += shift_count * SHIFT_BATCH_COUNT * self.data.batch_size
        weight_count = sum(count_parameters(network).values())
        return weight_count * self.data.steps * (fitted_count + scored_count) / scored_count

    def _score_shifts(self, evaluator: Evaluator, shift_count: int) -> tuple[ShiftScores, ...]:
        if not self.options.shifts:
            return ()
        with create_progress_bar() as progress:
            return evaluator.score_shifts(
                generate_shifts(self.data.stimuli[IN_SAMPLE]), shift_count, progress
            )

    def _diagnose_reservoirs(self, network: nn.Module) -> tuple[ReservoirDiagnostics, ...]:
        if not self.options.diagnostics:
            return ()
        with create_progress_bar() as progress:
            reservoirs = progress.track(find_reservoirs(network), description="Reservoir diagnostics")
            return tuple(map(compute_diagnostics, reservoirs))

    def _compute_spectra(self, network: nn.Module) -> tuple[ReservoirSpectrum, ...]:
        reservoirs = find_reservoirs(network)
        if self.options.diagnostics:
            with create_progress_bar() as progress:
                eigenvalues = list(
                    map(compute_spectrum, progress.track(reservoirs, description="Reservoir spectra"))
                )
        else:
            reservoirs = [reservoir for reservoir in reservoirs if reservoir.units <= MAX_PLOTTED_UNIT_COUNT]
            eigenvalues = list(map(compute_spectrum, reservoirs))
        matrices = [
            reservoir.recurrent_weight.detach().to("cpu", copy=True).numpy() for reservoir in reservoirs
        ]
        return tuple(map(ReservoirSpectrum, matrices, eigenvalues))

    def _collect_exports(self, network: nn.Module, device: torch.device) -> dict[str, dict[str, np.ndarray]]:
        if not self.options.export_states:
            return {}
        return {
            f"states_{split}": collect_states(network, next(self.data.iterate_test_batches(split, device)))
            for split in self.data.splits
        }
