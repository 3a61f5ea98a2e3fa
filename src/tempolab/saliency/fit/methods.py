"""The fit methods that are specific to saliency networks."""

import time
from dataclasses import dataclass
from functools import partial

from torch import nn

from tempolab.errors import check_integer, check_number, require
from tempolab.progress import create_progress_bar
from tempolab.saliency.data.base import SequenceData
from tempolab.saliency.fit.closed_form import (
    accumulate_equations,
    check_solvable,
    count_gram_bytes,
    fit_readout,
    partition_outputs,
    solve_readout,
)
from tempolab.saliency.fit.sharing import MAX_EQUATION_BYTES, TimedEquations, get_shared_states
from tempolab.training.interfaces import FitContext, FitSummary, RunSettings, Task


@dataclass(frozen=True)
class ClosedForm:
    """Solves a linear readout by weighted ridge regression. See `FitMethod`.

    Attributes:
        ridge: The L2 penalty on the readout's weights.
        sequences: The maximum number of training sequences.
    """

    ridge: float = 1.0
    sequences: int = 20_000

    used_keys = ("data.training_batch_size",)

    def __post_init__(self) -> None:
        check_number("fit.ridge", self.ridge, above=True)
        check_integer("fit.sequences", self.sequences)

    def check_network(self, network: nn.Module, task: Task, settings: RunSettings) -> None:
        require(
            isinstance(task.data, SequenceData),
            "fit=closed_form needs a saliency model and sequence data. Use fit=adam or fit=none.",
        )
        check_solvable(network, task.data.steps, task.data.frame_size)

    def fit(self, network: nn.Module, context: FitContext) -> FitSummary:
        data: SequenceData = context.task.data
        blocks = partition_outputs(network.to(context.device).eval())
        sequence_count = data.count_training_sequences(self.sequences)
        output_count = sum(map(len, blocks))
        get_batches = partial(data.iterate_training_batches, self.sequences, context.device)
        shared = get_shared_states(network, data, context.device)
        is_small = len(blocks) == 1 and output_count * count_gram_bytes(network) <= MAX_EQUATION_BYTES
        with create_progress_bar() as progress:
            sequence_task = progress.add_task("Closed form: accumulating", total=len(blocks) * sequence_count)
            output_task = progress.add_task("Closed form: solving", total=output_count)
            on_sequences = partial(progress.advance, sequence_task)
            on_outputs = partial(progress.advance, output_task)
            if shared is None or not is_small:
                fit_readout(network, get_batches, self.ridge, on_sequences, on_outputs)
                return FitSummary(sequence_count)
            start_time = time.perf_counter()

            def accumulate_timed_equations() -> TimedEquations:
                equations = accumulate_equations(network, get_batches(), blocks[0], on_sequences)
                return TimedEquations(equations, time.perf_counter() - start_time)

            entry = shared.equations.get_or_compute(str(sequence_count), accumulate_timed_equations)
            # On a miss, this job's own elapsed time already covers the accumulation.
            reused_s = max(0.0, entry.duration_s - (time.perf_counter() - start_time))
            progress.update(sequence_task, completed=sequence_count)
            solve_readout(network, entry.equations, self.ridge, on_outputs)
        return FitSummary(sequence_count, reused_s=reused_s)

    def describe_method(self) -> str:
        return (
            f"The readout was solved by weighted ridge regression, with a penalty of {self.ridge:g}, "
            f"on at most {self.sequences:,} training sequences."
        )
