"""Selection between the mean of all layers and each single layer, on one row per video."""

import numpy as np
from scipy.linalg import orth

from tempolab.recall.regressors.interface import residualize_values

SELECTION_STANDARD_ERRORS = 2.0  # by which a layer's error must be below that of the mean of all layers


def build_candidates(counts: np.ndarray) -> np.ndarray:
    """Returns log(1 + count) of (video, layer) `counts`: for the mean over layers, then for each layer."""
    candidates: np.ndarray = np.log1p(np.column_stack([counts.mean(1), counts]))
    return candidates


def select_candidate(
    basis: np.ndarray, effects: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Selects the candidate that best predicts `effects`. Candidate 0 is the default.

    Arguments:
        basis: (video, term) orthonormal basis of the baseline's terms.
        effects: (video,) values to predict.
        candidates: (..., video, candidate) predictors.

    Returns:
        The index of the selected candidate and its leave-one-video-out mean squared error, each (...).
    """
    residuals = residualize_values(effects, basis)[:, None]
    directions = residualize_values(candidates, basis)
    squared_norms = np.square(directions).sum(-2, keepdims=True)
    directions = directions / np.sqrt(np.where(squared_norms > 1e-12, squared_norms, np.inf))
    leverage = np.square(basis).sum(1)[:, None] + np.square(directions)
    fitted = directions * (directions * residuals).sum(-2, keepdims=True)
    errors = np.square((residuals - fitted) / np.maximum(1 - leverage, 1e-6))
    improvements = errors[..., :1] - errors
    mean_improvements = improvements.mean(-2)
    margins = SELECTION_STANDARD_ERRORS * improvements.std(-2, ddof=1) / np.sqrt(len(effects)) + 1e-12
    selected = np.where(mean_improvements > margins, mean_improvements, 0).argmax(-1)
    return selected, np.take_along_axis(errors.mean(-2), selected[..., None], -1)[..., 0]


def compute_basis(terms: np.ndarray) -> np.ndarray:
    """Returns an orthonormal (video, rank) basis of the columns of (video, term) `terms`."""
    norms = np.maximum(np.linalg.norm(terms, axis=0), 1e-300)
    basis: np.ndarray = orth(terms / norms, rcond=1e-9)
    return basis
