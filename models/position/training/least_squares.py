"""Levenberg-Marquardt on the normal equations.

For thousands of rows this is many times faster than scipy's, which factors the whole Jacobian at
each step. As a generator, it also lets the caller stop early on a validation set.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from models.arrays import FloatArray

_MIN_DAMPING = 1e-13
_MAX_DAMPING = 1e8


def iterate_levenberg_marquardt(
    compute_residuals: Callable[[FloatArray], FloatArray],
    compute_jacobian: Callable[[FloatArray], FloatArray],
    initial: FloatArray,
    regularization: float = 0.0,
    damping: float = 1e-3,
) -> Iterator[tuple[FloatArray, float]]:
    """Yield parameters and their decreasing cost, until no step reduces the cost.

    The cost is sum(residuals**2) + regularization * sum(parameters**2).
    """

    def compute_cost(parameters: FloatArray, residual: FloatArray) -> float:
        return float(residual @ residual + (regularization * parameters) @ parameters)

    best, residual = initial, compute_residuals(initial)
    cost = compute_cost(best, residual)
    identity = np.eye(len(initial))
    while True:
        jacobian_matrix = compute_jacobian(best)
        hessian = jacobian_matrix.T @ jacobian_matrix + regularization * identity
        gradient = jacobian_matrix.T @ residual + regularization * best
        scale = np.trace(hessian) / len(initial)
        while True:
            if damping > _MAX_DAMPING:
                return
            try:
                factor = cho_factor(hessian + damping * scale * identity, check_finite=False)
            except LinAlgError:
                damping *= 10
                continue
            trial = best - cho_solve(factor, gradient, check_finite=False)
            trial_residual = compute_residuals(trial)
            if compute_cost(trial, trial_residual) < cost:
                break
            damping *= 4
        best, residual, damping = trial, trial_residual, max(damping / 5, _MIN_DAMPING)
        cost = compute_cost(best, residual)
        yield best, cost
