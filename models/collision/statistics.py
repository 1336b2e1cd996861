"""Statistical estimators shared by the training modules."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, stats

from models.arrays import FloatArray
from models.collision.spectral import compute_autocorrelation

_MAX_AR_COEFFICIENT = 0.95
_TAIL_FRACTION = 0.3
_OBSERVED_MAX_MARGIN = 1.25
_RARE_EVENT_MARGIN = 2.2
_OUTLIER_ODDS = 5


def compute_whitener(covariance: FloatArray) -> FloatArray:
    """Return W such that `rows @ W` has unit covariance if `rows` has `covariance`."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)).T)


def compute_distance_threshold(
    probability: float, dimensions: int, observation_count: float
) -> float:
    """Return the Mahalanobis distance that a new sample exceeds with `probability` (Hotelling)."""
    degrees_of_freedom = max(observation_count - dimensions, 3.0)
    quantile = stats.f.isf(probability, dimensions, degrees_of_freedom)
    squared = dimensions * quantile * (degrees_of_freedom + dimensions) / degrees_of_freedom
    return float(np.sqrt(squared))


def estimate_tail_threshold(maxima: FloatArray, probability: float) -> float:
    """Return the level that a block maximum exceeds with `probability`, for an exponential tail."""
    count = max(round(_TAIL_FRACTION * len(maxima)), 1)
    highest = np.sort(maxima)[::-1][: count + 1]
    # Add one standard error: an underestimated slope causes false alarms, which cost more.
    slope = (highest[:count].mean() - highest[-1]) * (1 + 1 / np.sqrt(count))
    fitted = highest[-1] + slope * np.log(count / len(maxima) / probability)
    # Two maxima above the fit indicate rare events, whose largest is probably not in the data.
    has_outliers = highest[:2].min() > highest[-1] + slope * np.log(count * _OUTLIER_ODDS)
    margin = _RARE_EVENT_MARGIN if has_outliers else _OBSERVED_MAX_MARGIN
    return float(max(fitted, margin * highest[0], 1e-6))


def estimate_frame_correlation(
    runs: Sequence[FloatArray], length: int, min_white_fraction: float
) -> FloatArray:
    """Return the correlation matrix of `length` frames, modelled as AR(1) plus white noise.

    Each of `runs` holds levels by frame and band, with the overall mean removed. Adjacent frames
    overlap, so the fit starts at lag 2.
    """
    lag_count = 7
    usable = [run for run in runs if len(run) > lag_count]
    total = np.sum(
        [len(run) * compute_autocorrelation(run.T, lag_count).sum(axis=0) for run in usable], axis=0
    )
    near, far = np.clip(total[[2, lag_count - 1]] / max(total[0], 1e-30), 1e-3, 1)
    ar_coefficient = min((far / near) ** (1 / (lag_count - 3)), _MAX_AR_COEFFICIENT)
    ar_fraction = min(near / ar_coefficient**2, 1 - min_white_fraction)
    correlation = ar_fraction * linalg.toeplitz(ar_coefficient ** np.arange(length))
    return np.asarray(correlation + (1 - ar_fraction) * np.eye(length))


def compute_min_variance_weights(correlation: FloatArray, shape: FloatArray) -> FloatArray:
    """Return the minimum-variance unbiased weights for the amplitude of a known `shape`."""
    weights = np.linalg.solve(correlation, shape)
    return np.asarray(weights / (weights @ shape))
