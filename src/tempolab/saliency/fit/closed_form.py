"""A readout solved in one pass: a weighted ridge regression for each output pixel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from tempolab.errors import UserError, check_number, require
from tempolab.saliency.data.stimuli import Batch
from tempolab.saliency.networks.layers import Dense
from tempolab.saliency.networks.network import get_microbatch_size
from tempolab.saliency.networks.readouts import AffineLayer, compute_states, find_readout, is_readout_output

MAX_FEATURE_COUNT = 5_000  # The solver holds several float64 matrices of this size squared.
MAX_GRAM_BYTES = 1 << 30  # beyond this, the outputs are solved in several passes over the data
MAX_CHUNK_STATE_COUNT = 40_000_000
MAX_CHUNK_TARGET_COUNT = 100_000_000
MIN_ROWS_PER_PATTERN = 16  # rarer target patterns are cheaper to accumulate per output
GRAM_BAND_HEIGHT = 100  # rows per product; lower bands skip more of the upper triangle, in slower products


def check_solvable(network: nn.Module, step_count: int, frame_size: Sequence[int]) -> None:
    """Raise a UserError unless `fit_readout` applies to `network` on sequences of this shape."""
    readout = _get_solvable_readout(network)
    require(
        is_readout_output(network, readout.weight.new_zeros(2, step_count, *frame_size)),
        "fit=closed_form needs a model that calls its readout once, batch-first, and returns the output only "
        "reshaped. Move any activation into tempolab.nn.Readout(activation=...), or use fit=adam.",
    )


def partition_outputs(network: nn.Module) -> tuple[Tensor, ...]:
    """The readout's output indices, one block per pass over the data. Raises if it cannot be solved."""
    output_count = len(_get_solvable_readout(network).weight)
    block_size = max(1, MAX_GRAM_BYTES // count_gram_bytes(network))
    return torch.split(torch.arange(output_count), block_size)


def count_gram_bytes(network: nn.Module) -> int:
    """The size of one output's Gram matrix."""
    size = _get_solvable_readout(network).weight.shape[1] + 1
    return torch.float32.itemsize * size * size


@torch.no_grad()
def fit_readout(
    network: nn.Module,
    batches: Callable[[], Iterable[Batch]],
    ridge: float,
    on_sequences: Callable[[int], None] = lambda count: None,
    on_outputs: Callable[[int], None] = lambda count: None,
) -> None:
    """Minimize Σ w (y − β·r − b)² + ridge |β|², where w is the loss's weight.

    A `Dense` readout's activation becomes a clip to [0, 1]. The network is left in evaluation mode.

    Arguments:
        network: A network that trains only its readout, which is overwritten.
        batches: Returns the training batches. It is called once per block of `partition_outputs`.
        ridge: The penalty.
        on_sequences: Receives the number of sequences accumulated since its last call.
        on_outputs: Receives the number of outputs solved since its last call.
    """
    check_number("fit.ridge", ridge, above=True)
    for block in partition_outputs(network):
        # No variable holds the equations, so they are freed before the next block's are allocated.
        solve_readout(
            network, accumulate_equations(network, batches(), block, on_sequences), ridge, on_outputs
        )


@torch.no_grad()
def accumulate_equations(
    network: nn.Module, batches: Iterable[Batch], output_indices: Tensor, on_sequences: Callable[[int], None]
) -> "NormalEquations":
    """The first stage of `fit_readout`, for one block of outputs. It does not depend on the penalty."""
    readout = _get_solvable_readout(network.eval())
    output_count, feature_count = readout.weight.shape
    equations = NormalEquations(feature_count, output_indices, readout.weight.device)
    for states, targets in _generate_chunks(network, batches, output_count, on_sequences):
        equations.add_rows(states, targets)
    return equations


@torch.no_grad()
def solve_readout(
    network: nn.Module, equations: "NormalEquations", ridge: float, on_outputs: Callable[[int], None]
) -> None:
    """The second stage of `fit_readout`, which overwrites one block of outputs. `equations` is unchanged."""
    readout = _get_solvable_readout(network)
    block = torch.from_numpy(equations.output_indices)
    readout.weight[block], readout.bias[block] = equations.solve(ridge, on_outputs)
    if isinstance(readout, Dense):
        readout.activation = "clip"


def _get_solvable_readout(network: nn.Module) -> AffineLayer:
    readout = find_readout(network)
    trainable = {parameter for parameter in network.parameters() if parameter.requires_grad}
    if readout is None or trainable != {readout.weight, readout.bias}:
        raise UserError(
            "fit=closed_form needs a model that trains only its readout: res, deep_res, mod_res, conv_res, "
            "ngrc, or a module whose only trainable layer is a tempolab.nn.Readout or an nn.Linear with bias."
        )
    feature_count = readout.weight.shape[1]
    require(
        feature_count <= MAX_FEATURE_COUNT,
        f"fit=closed_form solves at most {MAX_FEATURE_COUNT:,} features, and the readout has "
        f"{feature_count:,}. Lower model.units (for ngrc, model.delays or data.frame_size), or use fit=adam.",
    )
    return readout


class NormalEquations:
    """Gram matrices Σ r rᵀ: one over all rows, and one per output over the rows where its target is 1.

    They are symmetric, so only their lower triangles are valid.

    Arguments:
        feature_count: The number of features. Each row r has a trailing 1 in addition.
        output_indices: The target columns to solve.
        device: The device that accumulates.
    """

    def __init__(self, feature_count: int, output_indices: Tensor, device: torch.device) -> None:
        size = feature_count + 1
        self.output_indices = output_indices.numpy()
        self.shared_gram = torch.zeros(size, size, device=device)
        self.positive_grams = torch.zeros(len(output_indices), size, size, device=device)
        self.center: Tensor | None = None
        self.target_count = 0
        self.positive_count = 0

    def add_rows(self, states: Tensor, targets: np.ndarray) -> None:
        """Accumulate `states` of (row, feature + 1), centered in place, and `targets` of (row, output)."""
        if self.center is None:  # Centering limits the cancellation error in float32.
            self.center = states.mean(0)
            self.center[-1] = 0
        states -= self.center
        self.target_count += targets.size
        self.positive_count += int(np.count_nonzero(targets))
        targets = targets[:, self.output_indices]
        packed = np.ascontiguousarray(np.packbits(targets, axis=1))
        _, pattern_indices, counts = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True
        )
        if len(counts) * MIN_ROWS_PER_PATTERN > len(states):
            _add_gram(self.shared_gram, states)
            for output in np.flatnonzero(targets.any(0)):
                _add_gram(
                    self.positive_grams[output], _select_rows(states, np.flatnonzero(targets[:, output]))
                )
            return
        # Rows with one mask are multiplied once, however many pixels the mask covers.
        gram = torch.empty_like(self.shared_gram)
        for rows in np.split(np.argsort(pattern_indices, kind="stable"), np.cumsum(counts)[:-1]):
            _add_gram(gram.zero_(), _select_rows(states, rows))
            self.shared_gram += gram
            for output in np.flatnonzero(targets[rows[0]]):
                self.positive_grams[output].add_(gram)

    def solve(self, ridge: float, on_outputs: Callable[[int], None]) -> tuple[Tensor, Tensor]:
        """The weight, of (output, feature), and the bias. `on_outputs` is as in `fit_readout`."""
        assert self.center is not None
        object_weight = self.target_count / max(self.positive_count, 1)
        shared_gram = self.shared_gram.to("cpu", torch.float64, copy=True)
        shared_gram.diagonal()[:-1] += ridge
        # Reused buffers: allocating matrices per output fragments the heap to several times their size.
        system = torch.empty_like(shared_gram)
        factor = torch.empty_like(shared_gram).T  # LAPACK's column-major layout
        error_code = torch.empty((), dtype=torch.int32)
        solutions = shared_gram.new_empty(len(self.positive_grams), len(shared_gram))
        # An eigendecomposition would serve every `ridge`, but costs about 15 of these factorizations.
        for index, positive_gram in enumerate(self.positive_grams):
            right_side = object_weight * system.copy_(positive_gram)[-1, :, None]
            torch.add(shared_gram, system, alpha=object_weight - 1, out=system)
            torch.linalg.cholesky_ex(system, out=(factor, error_code))
            if error_code:
                raise UserError(
                    f"Cholesky factorization failed with fit.ridge={ridge}: the Gram matrix is not positive "
                    "definite. Increase fit.ridge."
                )
            intermediate = torch.linalg.solve_triangular(factor, right_side, upper=False)
            solutions[index] = torch.linalg.solve_triangular(factor.T, intermediate, upper=True)[:, 0]
            on_outputs(1)
        bias = solutions[:, -1] - solutions @ self.center.cpu().double()
        return solutions[:, :-1].to(self.shared_gram), bias.to(self.shared_gram)


def _select_rows(states: Tensor, row_indices: np.ndarray) -> Tensor:
    return states.index_select(0, torch.from_numpy(row_indices).to(states.device))


def _add_gram(gram: Tensor, rows: Tensor) -> None:
    """Add rowsᵀ rows to the lower triangle of `gram`, in horizontal bands that end at the diagonal."""
    band_count = max(1, len(gram) // GRAM_BAND_HEIGHT)
    for start, stop in pairwise(len(gram) * index // band_count for index in range(band_count + 1)):
        gram[start:stop, :stop].addmm_(rows[:, start:stop].T, rows[:, :stop])


def _generate_chunks(
    network: nn.Module, batches: Iterable[Batch], output_count: int, on_sequences: Callable[[int], None]
) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Rows of states, with a 1 appended, and their targets, gathered in one reused buffer."""
    buffer = None
    row_count = 0
    targets: list[np.ndarray] = []
    for batch in batches:
        if buffer is None:
            check_solvable(network, batch[0].shape[1], batch[0].shape[2:])
        microbatch_size = get_microbatch_size(network, batch[0])
        for frames, masks in zip(*(torch.split(tensor, microbatch_size) for tensor in batch), strict=True):
            # Time-first rows are the memory order of the built-in networks' states.
            states = compute_states(network, frames).transpose(0, 1).flatten(0, -2)
            if buffer is None:
                capacity = min(
                    MAX_CHUNK_STATE_COUNT // states.shape[1], MAX_CHUNK_TARGET_COUNT // output_count
                )
                buffer = states.new_ones(max(len(states), capacity), states.shape[1] + 1)
            if row_count + len(states) > len(buffer):
                yield buffer[:row_count], np.concatenate(targets)
                row_count = 0
                targets = []
            buffer[row_count : row_count + len(states), :-1] = states
            row_count += len(states)
            targets.append(masks.transpose(0, 1).reshape(-1, output_count).cpu().numpy() > 0)
            on_sequences(len(frames))
        del batch, frames, masks  # Free the batch before the next one is generated.
    assert buffer is not None
    yield buffer[:row_count], np.concatenate(targets)
