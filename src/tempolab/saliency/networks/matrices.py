"""Random weight matrices. Entry (i, j) of a recurrent matrix is the weight from unit j to unit i."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from scipy.linalg import qr

RING_NEIGHBOR_COUNT = 4  # on each side
REWIRING_PROBABILITY = 0.1
TRUNCATION_BOUND = 2  # in standard deviations
TRUNCATED_MASS = math.erf(TRUNCATION_BOUND / math.sqrt(2))  # of a standard normal, within the bounds
BOUND_DENSITY = math.exp(-(TRUNCATION_BOUND**2) / 2) / math.sqrt(2 * math.pi)
TRUNCATED_VARIANCE = 1 - 2 * TRUNCATION_BOUND * BOUND_DENSITY / TRUNCATED_MASS


def sample_orthogonal(units: int, rng: Generator) -> np.ndarray:
    """A Haar-distributed orthogonal matrix of (units, units)."""
    # In Fortran order, LAPACK factorizes in place.
    matrix = np.asfortranarray(rng.standard_normal((units, units)))
    orthogonal, triangular = qr(matrix, overwrite_a=True, mode="economic", check_finite=False)
    orthogonal *= np.sign(np.diag(triangular))
    return np.asarray(orthogonal)


def sample_gaussian(units: int, rng: Generator) -> np.ndarray:
    """A matrix of (units, units) with independent normal entries of variance 1 / units."""
    return np.asarray(rng.standard_normal((units, units)) / np.sqrt(units))


def create_ring(units: int, rng: Generator) -> np.ndarray:
    """The cyclic permutation matrix of (units, units). `rng` is unused."""
    return np.roll(np.eye(units), 1, axis=0)


def sample_small_world(units: int, rng: Generator) -> np.ndarray:
    """A ring lattice of (units, units), whose edges get a random source with `REWIRING_PROBABILITY`."""
    offsets = np.r_[-RING_NEIGHBOR_COUNT:0, 1 : RING_NEIGHBOR_COUNT + 1]
    targets = np.arange(units)[:, None]
    sources = (targets + offsets) % units
    is_rewired = rng.random(sources.shape) < REWIRING_PROBABILITY
    sources = np.where(is_rewired, rng.integers(units, size=sources.shape), sources)
    matrix = np.zeros((units, units))
    matrix[targets, sources] = rng.standard_normal(sources.shape) / np.sqrt(len(offsets))
    return matrix


MATRIX_SAMPLERS: dict[str, Callable[[int, Generator], np.ndarray]] = {
    "orthogonal": sample_orthogonal,
    "random": sample_gaussian,
    "ring": create_ring,
    "small_world": sample_small_world,
    "es2n": sample_gaussian,
}


def sample_coupling(units: int, density: float, weight: float, rng: Generator) -> np.ndarray:
    """A block of (units, units) in which the fraction `density` is ±`weight`, half of each sign."""
    block = np.zeros(units * units)
    edge_count = round(density * block.size)
    block[:edge_count] = weight * (-1.0) ** np.arange(edge_count)
    return rng.permutation(block).reshape(units, units)


def compute_spectral_radius(matrix: np.ndarray) -> float:
    """The largest absolute eigenvalue of a square matrix."""
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def sample_glorot_normal(row_count: int, column_count: int, fan_sum: int, rng: Generator) -> np.ndarray:
    """Normal entries, truncated at two standard deviations and rescaled to a variance of 2 / `fan_sum`."""
    # Inverse transform sampling, in place. Importing scipy.stats.truncnorm takes longer than all sampling.
    matrix = rng.uniform(-TRUNCATED_MASS, TRUNCATED_MASS, (row_count, column_count))
    torch.from_numpy(matrix).erfinv_().mul_(math.sqrt(2))
    matrix *= math.sqrt(2 / fan_sum / TRUNCATED_VARIANCE)
    return matrix
