"""Linear minimum mean-square error estimation, and the Kalman update that follows from it."""

from functools import cache

import numpy as np

from models.arrays import FloatArray


def compute_lmmse(
    cov_xx: FloatArray, cov_xy: FloatArray, cov_yy: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gain K of the estimate mean_x + K (y - mean_y), and its error covariance."""
    gain = np.asarray(np.linalg.solve(cov_yy, cov_xy.T).T, dtype=np.float64)
    error_covariance = cov_xx - gain @ cov_xy.T
    # Rounding breaks the symmetry, and a recursion would amplify that.
    return gain, (error_covariance + error_covariance.T) / 2


def compute_kalman_update(
    prior: FloatArray, jacobian: FloatArray, noise: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gain and posterior covariance for y = jacobian @ x + v, with cov(v) = noise."""
    cross_covariance = prior @ jacobian.T
    return compute_lmmse(prior, cross_covariance, jacobian @ cross_covariance + noise)


def compute_posterior_covariance(prior: FloatArray, information: FloatArray) -> FloatArray:
    """Return the posterior covariance, given information = jacobian.T @ inv(noise) @ jacobian.

    This form is faster for many readings of few states, and allows a singular `prior`.
    """
    return np.linalg.solve(_get_identity(len(prior)) + prior.dot(information), prior)


@cache
def _get_identity(size: int) -> FloatArray:
    return np.eye(size)
