"""A cross-validated grid search over RBF support vector regressions.

Trials of one video share their inputs, so a Newton step of the dual problem needs one equation per
video. That solves a whole grid much faster than libsvm, which breaks near ties and fits the best setting.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from sklearn.svm import SVR

from tempolab.runtime import get_thread_count

TIE_TOLERANCE = 2e-4  # relative; above the difference between the two solvers
MAX_ITERATION_COUNT = 80
DUALITY_GAP_TOLERANCE = 1e-7
CENTERING_FACTOR = 0.2  # the fraction of the duality gap that a step aims for
MAX_STEP_FRACTION = 0.99  # of the distance to the nearest bound


def resolve_gamma(gamma: float | str, inputs: np.ndarray) -> float:
    """Returns `gamma`, or for "scale" scikit-learn's value for the (trial, feature) `inputs`."""
    if gamma != "scale":
        return float(gamma)
    return float(1 / (inputs.shape[1] * inputs.var() or 1))


def search_grid(
    inputs: np.ndarray,
    video_indices: np.ndarray,
    responses: np.ndarray,
    folds: Sequence[np.ndarray],
    costs: np.ndarray,
    epsilons: np.ndarray,
    gamma: float | str,
) -> tuple[SVR, np.ndarray]:
    """Selects the cost and epsilon with the lowest mean squared error over `folds`.

    Arguments:
        inputs: (video, feature).
        video_indices: (trial,) the row of `inputs` for each trial.
        responses: (trial,).
        folds: One (trial,) mask of the held-out trials per fold.
        costs: The candidates for C.
        epsilons: The candidates for epsilon.
        gamma: The kernel coefficient, or "scale".

    Returns:
        The best setting fitted to all trials, and its (trial,) held-out predictions.
    """
    grid = np.array(list(product(costs, epsilons)), float)
    trial_inputs = inputs[video_indices]
    squared_distances = cdist(inputs, inputs, "sqeuclidean")
    predictions = np.empty((len(grid), len(responses)))
    for fold in folds:
        kernel = np.exp(-resolve_gamma(gamma, trial_inputs[~fold]) * squared_distances)
        video_predictions = solve_dual(kernel, video_indices[~fold], responses[~fold], *grid.T)
        predictions[:, fold] = video_predictions[:, video_indices[fold]]

    def compute_error(setting_index: int) -> float:
        squared_errors = np.square(predictions[setting_index] - responses)
        return float(np.mean([squared_errors[fold].mean() for fold in folds]))

    def fit_libsvm(setting_index: int, training: np.ndarray) -> SVR:
        cost, epsilon = grid[setting_index]
        model = SVR(C=cost, epsilon=epsilon, gamma=resolve_gamma(gamma, trial_inputs[training]))
        return model.fit(trial_inputs[training], responses[training])

    errors = np.array([compute_error(setting_index) for setting_index in range(len(grid))])
    tied_indices = np.flatnonzero(errors <= errors.min() * (1 + TIE_TOLERANCE)).tolist()
    if len(tied_indices) > 1:
        parallel = Parallel(get_thread_count(), prefer="threads")
        for setting_index in tied_indices:
            models = parallel(delayed(fit_libsvm)(setting_index, ~fold) for fold in folds)
            for fold, model in zip(folds, models, strict=True):
                predictions[setting_index, fold] = model.predict(trial_inputs[fold])
            errors[setting_index] = compute_error(setting_index)
    best_index = tied_indices[errors[tied_indices].argmin()]
    return fit_libsvm(best_index, np.ones(len(responses), bool)), predictions[best_index]


def solve_dual(
    kernel: np.ndarray,
    video_indices: np.ndarray,
    responses: np.ndarray,
    costs: np.ndarray,
    epsilons: np.ndarray,
) -> np.ndarray:
    """Solves the dual problem of each (cost, epsilon) by a primal-dual interior-point method.

    With s = ±1 and α in [0, 1] for each trial, and β the sum of s α over a video's trials, it minimizes
    ½ C βᵀKβ + Σ (ε − s y) α subject to Σ β = 0. The prediction is C K β + b.

    Arguments:
        kernel: (video, video) kernel matrix K, which may include videos without trials.
        video_indices: (trial,) the video of each training trial.
        responses: (trial,) the targets y.
        costs: (setting,) C.
        epsilons: (setting,) ε.

    Returns:
        The predictions as (setting, video).
    """
    variable_videos = np.tile(video_indices, 2)
    order = np.argsort(variable_videos, kind="stable")
    training_videos, starts, variable_counts = np.unique(
        variable_videos[order], return_index=True, return_counts=True
    )
    sign = np.repeat([1.0, -1.0], len(video_indices))[order]
    linear_term = epsilons[:, None] - sign * np.tile(responses, 2)[order]
    video_count = len(training_videos)
    diagonal = np.arange(video_count)
    hessian = costs[:, None, None] * kernel[np.ix_(training_videos, training_videos)]
    kkt_matrix = np.ones((len(costs), video_count + 1, video_count + 1))
    kkt_matrix[:, -1, -1] = 0
    alpha = np.full(linear_term.shape, 0.5)
    slack = np.full(linear_term.shape, 0.5)  # 1 − α
    beta = np.zeros((len(costs), video_count))
    bias = np.full((len(costs), 1), np.median(responses))
    gradient = linear_term + sign * bias
    lower_multiplier = np.maximum(gradient, 0) + 1
    upper_multiplier = np.maximum(-gradient, 0) + 1
    for _ in range(MAX_ITERATION_COUNT):
        duality_gap = (lower_multiplier * alpha + upper_multiplier * slack).mean(1, keepdims=True) / 2
        if duality_gap.max() < DUALITY_GAP_TOLERANCE:
            break
        barrier_weight = np.maximum(CENTERING_FACTOR * duality_gap, DUALITY_GAP_TOLERANCE / 2)
        lower_barrier = barrier_weight / alpha
        upper_barrier = barrier_weight / slack
        inverse_hessian = 1 / (lower_multiplier / alpha + upper_multiplier / slack)  # of the barrier

        # Eliminating α leaves a linear system in the steps of β and the bias.
        uncoupled_step = (lower_barrier - upper_barrier - gradient) * inverse_hessian
        video_hessian = 1 / np.add.reduceat(inverse_hessian, starts, 1)
        uncoupled_beta_step = np.add.reduceat(sign * uncoupled_step, starts, 1)
        kkt_matrix[:, :video_count, :video_count] = hessian
        kkt_matrix[:, diagonal, diagonal] += video_hessian
        right_side = np.concatenate([video_hessian * uncoupled_beta_step, -beta.sum(1, keepdims=True)], 1)
        solution = np.linalg.solve(kkt_matrix, right_side[..., None])[..., 0]
        beta_step = solution[:, :video_count]
        bias_step = solution[:, video_count:]
        gradient_step = sign * np.repeat(
            video_hessian * (uncoupled_beta_step - beta_step), variable_counts, 1
        )
        alpha_step = uncoupled_step - inverse_hessian * gradient_step
        lower_step = lower_barrier - lower_multiplier * (1 + alpha_step / alpha)
        upper_step = upper_barrier - upper_multiplier * (1 - alpha_step / slack)

        relative_steps = [
            alpha_step / alpha,
            -alpha_step / slack,
            lower_step / lower_multiplier,
            upper_step / upper_multiplier,
        ]
        max_decrease = -np.min([relative_step.min(1) for relative_step in relative_steps], 0)
        step_size = MAX_STEP_FRACTION / np.maximum(max_decrease, MAX_STEP_FRACTION)[:, None]
        alpha = alpha + step_size * alpha_step
        slack = slack - step_size * alpha_step
        gradient = gradient + step_size * gradient_step
        lower_multiplier = lower_multiplier + step_size * lower_step
        upper_multiplier = upper_multiplier + step_size * upper_step
        beta = beta + step_size * beta_step
        bias = bias + step_size * bias_step
    predictions: np.ndarray = costs[:, None] * beta @ kernel[training_videos] + bias
    return predictions
